"""A model's initial weights and buffers, kept so that every cell does the same work."""

from collections.abc import Iterator

import torch
from torch import nn


def named_state(module: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    yield from module.named_parameters(remove_duplicate=False)
    yield from module.named_buffers(remove_duplicate=False)


class State:
    def __init__(self, model: nn.Module, trains: bool) -> None:
        self._flags = {name: tensor.requires_grad for name, tensor in named_state(model)}
        self._buffers = {name for name, _ in model.named_buffers(remove_duplicate=False)}
        copies: dict[torch.Tensor, torch.Tensor] = {}
        self._saved: dict[str, torch.Tensor] = {}
        for name, tensor in named_state(model):
            if tensor.layout == torch.strided and (name in self._buffers or (trains and tensor.requires_grad)):
                if tensor not in copies:
                    copies[tensor] = tensor.detach().clone()
                self._saved[name] = copies[tensor]
        self.bytes = sum(copy.nbytes for copy in copies.values())
        self.follow(model)

    def follow(self, module: nn.Module) -> None:
        """Look after a prepared model from now on. It may hold copies of the tensors, under longer names."""
        self._places: dict[str, tuple[nn.Module, str, torch.Tensor]] = {}
        owners = dict(module.named_modules(remove_duplicate=False))
        for path, tensor in named_state(module):
            words = path.split(".")
            endings = (".".join(words[start:]) for start in range(len(words)))
            if name := next((ending for ending in endings if ending in self._flags), None):
                self._places[name] = owners[".".join(words[:-1])], words[-1], tensor
                if tensor.is_leaf:
                    tensor.requires_grad_(self._flags[name])
        self._restored = [
            (*self._places[n], s, n in self._buffers) for n, s in self._saved.items() if n in self._places
        ]

    @torch.no_grad()
    def restore(self) -> None:
        for owner, attribute, tensor, saved, is_buffer in self._restored:
            if not is_buffer:
                tensor.copy_(saved)
                continue
            current = getattr(owner, attribute)
            if getattr(current, "shape", None) != saved.shape:
                continue  # a cache that has grown, whose size the model may have noted elsewhere
            if current is not tensor:
                setattr(owner, attribute, tensor)  # forward rebound it
            if not torch.equal(tensor, saved):
                tensor.copy_(saved)

    def parameters(self) -> dict[str, torch.Tensor]:
        """Those that train, under their names in the user's model."""
        return {name: tensor for name, (_, _, tensor) in self._places.items() if tensor.requires_grad}

    def buffers(self) -> dict[str, torch.Tensor]:
        return {name: getattr(*place[:2]) for name, place in self._places.items() if name in self._buffers}
