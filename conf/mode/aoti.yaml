prepare: aoti
compiles: true
freezing: false # Inductor takes the weights as constants
traits:
  search_order: 9
  inductor: true
  for_short_steps: true
  cannot: [train, generate]
