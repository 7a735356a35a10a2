source: torchvision
fixed: {name: vit_b_16}
weights: null
input_shape: null
kwargs: {}
checkpoint: null
