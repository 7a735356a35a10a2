defaults:
  - override /task@_global_.task: input_grad

source: regression_mlp
default: {batch_size: 500, lr: 0.01, samples: 10000}
