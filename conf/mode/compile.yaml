prepare: compile
compiles: true
backend: inductor
compile_mode: default
dynamic: null # torch's default: static until a size changes
fullgraph: false
freezing: false # Inductor takes the weights as constants
traits:
  in_place: true
  search_order: 8
  inductor: true
  own_guards: true
