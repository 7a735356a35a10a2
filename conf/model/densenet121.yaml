source: torchvision
fixed: {name: densenet121}
weights: null
input_shape: null
kwargs: {}
checkpoint: null
