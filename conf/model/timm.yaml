source: timm
name: ???
pretrained: false
input_shape: null # the model's own
