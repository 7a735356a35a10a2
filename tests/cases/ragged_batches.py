"""Each batch is padded to its own longest text."""

import torch
from torch import nn
from torch.utils.data import DataLoader


class Pooler(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 16)
        self.attend = nn.MultiheadAttention(16, 2, batch_first=True)
        self.head = nn.Linear(16, 3)

    def forward(self, tokens, padding):
        x = self.embed(tokens)
        x = self.attend(x, x, x, key_padding_mask=padding, need_weights=False)[0]
        return self.head(x[:, 0])


def build():
    return Pooler()


def pad(rows):
    tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return {"tokens": tokens, "padding": tokens == 0}


def data(batch_size):
    rows = [torch.randint(1, 50, (length,)) for length in torch.randint(4, 40, (400,)).tolist()]
    return DataLoader(rows, batch_size, collate_fn=pad)
