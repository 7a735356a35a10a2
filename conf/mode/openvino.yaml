prepare: openvino
compiles: true
traits:
  search_order: 5
  own_kernels: true
  packages: [openvino, onnx, onnxscript]
  applies: [device, threads, precision]
  cannot: [train, generate]
