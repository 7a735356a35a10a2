source: function
function: ???
kwargs: {}
inputs: null
input_shape: null
targets: null
loss: null
