step: train
strategies: [params, inputs, head]
optimizer: ${model.default.optimizer}
lr: ${model.default.lr}
fused: false
clip: null # the largest norm of the gradient
accumulate: 1 # micro-batches in a step
find_unused: false # under ranks: true if some steps leave out weights that the first one uses
