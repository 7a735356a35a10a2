defaults:
  - override /task@_global_.task: train

source: convnet
image_size: 128
default: {batch_size: 2, optimizer: adam, lr: 0.001}
