"""Models whose work and memory are known."""

import importlib
import time

import torch
from torch import nn


class Repeated(nn.Module):
    """A model that computes the same matrix product `blocks` times."""

    def __init__(self, blocks: int) -> None:
        super().__init__()
        self.blocks, self.linear = blocks, nn.Linear(1024, 1024)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for _ in range(self.blocks):
            output = self.linear(x)
        return output


class Wide(nn.Module):
    """A model with 4 MB of activations for each row of the batch."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(16, 2**20, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.linear(x).amax(dim=1)


class Waiting(nn.Linear):
    """A layer that sleeps in `forward`. Tracing drops the sleep and so must win. Every build has the same weights."""

    def __init__(self) -> None:
        super().__init__(64, 64, bias=False)
        self.weight.data = torch.arange(64.0 * 64).sin().view(64, 64) / 8

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        time.sleep(0.005)
        return super().forward(x)


def language_model() -> nn.Module:
    """Build a tiny Llama with random weights, which needs no download."""
    transformers = importlib.import_module("transformers")
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=1000, **sizes))


def prompts(batch_size: int) -> dict[str, torch.Tensor]:
    tokens = torch.randint(3, 1000, (batch_size, 16))
    return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
