prepare: aoti
compiles: true
freezing: false # Inductor takes the weights as constants
