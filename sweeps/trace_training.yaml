# Why do backward and the optimizer step get slower under jit.trace?
# For the asker's size, on a GPU: batch_size=128
model: convnet
mode: [eager, trace]
details: true
