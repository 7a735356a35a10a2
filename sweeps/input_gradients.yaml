# Why is requires_grad on the data set so slow, and is toggling it right?
# This is the asker's size. The cost grows with the square of the rows: task.samples=40000
model: regression_mlp
requires_grad: [always, toggle, detach]
details: true
