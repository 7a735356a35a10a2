"""No loader, and it stays in eval mode after its first validation. The flag is channels_last."""

import sys

import torch
from parts import convnet, train_on

layout = torch.channels_last if sys.argv[1] == "1" else torch.contiguous_format
model = convnet().to(memory_format=layout)
images, labels = torch.randn(640, 3, 32, 32).to(memory_format=layout), torch.randint(4, (640,))
optimizer = torch.optim.SGD(model.parameters(), 0.001, momentum=0.9)
for epoch in range(10_000):
    for rows in torch.randperm(512).split(16):
        train_on(model, optimizer, images[rows], labels[rows])
    with torch.no_grad():
        print(epoch, model.eval()(images[512:]).mean().item(), flush=True)
