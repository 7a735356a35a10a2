prepare: onnx
compiles: true
traits:
  search_order: 4
  own_kernels: true
  packages: [onnxruntime, onnx, onnxscript]
  applies: [device, threads, quantize, tf32]
  cannot: [train, generate]
  misfits: # the fields of `Misfit`; each concerns every mode that has its package
    - {package: onnxscript, below: "0.6.2", problem: fails to export most models, install: onnxscript>=0.6.2}
    - {package: onnxscript, torch_below: "2.7", problem: cannot export BatchNorm with this torch, install: torch>=2.9}
    - {package: onnxruntime, below: "1.24", problem: has no quantize=int8_weights, install: onnxruntime>=1.24, quantize: int8_weights}
    - {package: onnxruntime-gpu, below: "1.25", problem: cannot take tensors on a GPU, install: onnxruntime-gpu>=1.25}
