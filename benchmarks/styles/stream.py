"""A stream without a length, shared out among workers. The flag adds two."""

import sys
import time

import torch
from parts import mlp, train_on
from torch.utils.data import DataLoader, IterableDataset, get_worker_info


class Stream(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        for row in rows[worker.id :: worker.num_workers] if worker else rows:
            time.sleep(0.0003)
            yield row, row[:4].argmax()


rows, model = torch.randn(1600, 64), mlp()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for epoch in range(10_000):
    for batch, labels in DataLoader(Stream(), 16, num_workers=2 * int(sys.argv[1])):
        train_on(model, optimizer, batch, labels)
    print(epoch, flush=True)
