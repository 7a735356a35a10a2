"""torch's own encoder with a padding mask. Without gradients it takes a fast path that zeroes padded rows."""

import torch
from torch import nn


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.stack = nn.TransformerEncoder(layer, 1)

    def forward(self, tokens, padding):
        return self.stack(tokens, src_key_padding_mask=padding)


def build():
    return Encoder()


def inputs(batch_size):
    lengths = torch.randint(3, 9, (batch_size, 1))
    lengths[0] = 8
    return torch.randn(batch_size, 8, 16), torch.arange(8) >= lengths
