prepare: onnx
compiles: true
