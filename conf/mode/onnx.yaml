prepare: onnx
compiles: true
traits:
  search_order: 4
  own_kernels: true
  packages: [onnxruntime, onnx, onnxscript]
  applies: [device, threads, quantize, tf32]
  cannot: [train, generate]
