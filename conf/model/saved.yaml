source: saved
path: ???
inputs: null # an exported program brings its own
input_shape: null
targets: null
loss: null
