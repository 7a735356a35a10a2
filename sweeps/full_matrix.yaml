# How do model, batch size, mode, requires_grad and bailout depth interact?
model: [squeezenet1_0, pointwise_mlp]
batch_size: [1, 8]
mode: [eager, trace, script]
requires_grad: [no_grad, inference_mode, params]
bailout_depth: [default, 0]
