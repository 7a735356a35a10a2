prepare: genai
compiles: true
traits:
  search_order: 6
  own_kernels: true
  own_loop: true
  packages: [onnxruntime_genai, onnx_ir]
  applies: [device, threads, quantize]
  quantizes: [int8, int4]
