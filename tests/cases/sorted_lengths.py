"""A loader sorted by length, and a model that treats long texts differently."""

import torch
from torch import nn
from torch.utils.data import DataLoader


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 16)
        self.head = nn.Linear(16, 4)

    def forward(self, tokens):
        hidden = self.embed(tokens)
        if tokens.shape[1] > 24:
            hidden = hidden[:, ::4]
        return self.head(hidden.mean(1))


def build():
    return Reader()


def pad(rows):
    return nn.utils.rnn.pad_sequence(rows, batch_first=True)


def data(batch_size):
    lengths = sorted(torch.randint(4, 48, (60 * batch_size,)).tolist())
    return DataLoader([torch.randint(50, (length,)) for length in lengths], batch_size, collate_fn=pad)
