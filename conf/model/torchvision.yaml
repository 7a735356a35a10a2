source: torchvision
name: ???
weights: null # random; DEFAULT or IMAGENET1K_V1 downloads them
input_shape: null # the model's own
kwargs: {} # for the library's builder, such as num_classes
checkpoint: null
