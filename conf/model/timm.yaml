source: timm
name: ???
pretrained: false
input_shape: null # the model's own
kwargs: {} # for the library's builder, such as num_classes
checkpoint: null
