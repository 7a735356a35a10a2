step: inference
strategies: [no_grad, inference_mode, frozen, params, inputs] # values of requires_grad; the first is `auto`
