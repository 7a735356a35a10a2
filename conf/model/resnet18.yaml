source: torchvision
fixed: {name: resnet18}
weights: null
input_shape: null
kwargs: {}
checkpoint: null
