source: torchvision
fixed: {name: mobilenet_v3_small}
weights: null
input_shape: null
kwargs: {}
checkpoint: null
