prepare: aoti
compiles: true
