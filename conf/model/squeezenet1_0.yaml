source: torchvision
fixed: {name: squeezenet1_0}
weights: null
input_shape: null
kwargs: {}
checkpoint: null
