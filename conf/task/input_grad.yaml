step: input_grad
strategies: [toggle, always, detach]
optimizer: ${model.default.optimizer}
lr: ${model.default.lr}
samples: ${model.default.samples}
