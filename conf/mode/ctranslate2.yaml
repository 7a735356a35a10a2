prepare: ctranslate2
compiles: true
traits:
  search_order: 7
  own_kernels: true
  own_loop: true
  packages: [ctranslate2]
  applies: [device, threads, quantize]
  quantizes: [int8]
