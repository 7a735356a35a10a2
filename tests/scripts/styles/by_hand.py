"""A recurrent language model whose time comes first, and whose weights are updated without an optimizer."""

import torch
from torch import nn


class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.recur, self.decode = nn.Embedding(30, 8), nn.LSTM(8, 8), nn.Linear(8, 30)

    def forward(self, words, state):
        hidden, state = self.recur(self.embed(words), state)
        return self.decode(hidden).flatten(0, 1), state


text, model = torch.randint(30, (61, 4)), Words()
while True:
    state = None
    model.train()
    for start in range(0, 60, 5):
        model.zero_grad()
        scores, state = model(text[start : start + 5], state and tuple(part.detach() for part in state))
        nn.functional.cross_entropy(scores, text[start + 1 : start + 6].flatten()).backward()
        for weight in model.parameters():
            weight.data -= weight.grad
    model.eval()
    with torch.no_grad():
        model(text, None)
