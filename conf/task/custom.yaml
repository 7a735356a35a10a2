step: custom
strategies: [params, no_grad, inference_mode]
function: null
kwargs: {}
train: null # whether the model is in training mode; by default, if the function takes an optimizer
optimizer: ${model.default.optimizer}
lr: ${model.default.lr}
fused: false
find_unused: false # under ranks: true if some steps leave out weights that the first one uses
