defaults:
  - override /task@_global_.task: train

source: simple_net
default: {batch_size: 32, lr: 0.01}
