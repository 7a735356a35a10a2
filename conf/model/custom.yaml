source: custom
factory: ???
kwargs: {}
inputs: null
input_shape: null
targets: null
loss: null
checkpoint: null
