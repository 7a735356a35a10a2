step: train
strategies: [params, inputs, head]
optimizer: ${model.default.optimizer}
lr: ${model.default.lr}
