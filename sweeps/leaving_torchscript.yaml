# What should replace TorchScript for my model?
# For your own: model=custom model.factory=net.py:build 'model.input_shape=[3,224,224]'
mode: [eager, trace, script, compile, export, aoti]
details: true
