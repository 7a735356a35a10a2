# Which layers make my backward pass slow?
# simple_net is the asker's model. To load a GPU: batch_size=128
model: [simple_net, resnet18]
task: train
layers: true
