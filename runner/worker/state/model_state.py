"""A model's initial weights, buffers and attributes, kept so that every cell does the same work."""

from collections.abc import Collection, Iterator

import torch
from torch import nn

from runner.worker.state.snapshot import Snapshot, is_counter, is_scripted

LARGEST_COPIED_ATTRIBUTE = 256 * 2**20


def named_state(module: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    yield from module.named_parameters(remove_duplicate=False)
    yield from module.named_buffers(remove_duplicate=False)


class State:
    def __init__(self, model: nn.Module, trains: bool, keeps_frozen: bool = False) -> None:
        self._model = model
        self._originals = dict(named_state(model))
        self._flags = {name: tensor.requires_grad for name, tensor in self._originals.items()}
        self._buffers = {name for name, _ in model.named_buffers(remove_duplicate=False)}
        copies: dict[torch.Tensor, torch.Tensor] = {}
        self._saved: dict[str, torch.Tensor] = {}
        for name, tensor in self._originals.items():
            if tensor.layout == torch.strided and (name in self._buffers or (trains and tensor.requires_grad)):
                if tensor not in copies:
                    copies[tensor] = tensor.detach().clone()
                self._saved[name] = copies[tensor]
        self._counters = {name for name in self._buffers & self._saved.keys() if is_counter(name, self._saved[name])}
        self._weight_bytes = sum(copy.nbytes for copy in copies.values())
        # On the host, since they can be most of a large model.
        frozen = [(name, one) for name, one in model.named_parameters() if keeps_frozen and name not in self._saved]
        self._frozen = {name: one.detach().to("cpu", copy=True) for name, one in frozen if _is_plain(one)}
        self._weight_bytes += sum(one.nbytes for name, one in frozen if name in self._frozen and one.is_cpu)
        self._modules = [model]
        self._as_built = self._as_prepared = self.snapshot()
        self._settle(self._find(model))

    @property
    def bytes(self) -> int:
        """The memory that the saved copies take."""
        return self._weight_bytes + sum(snapshot.bytes for snapshot in {self._as_built, self._as_prepared})

    def follow(self, prepared: nn.Module) -> None:
        """Track a prepared model from now on. It may hold copies of the tensors, under longer names."""
        found = self._find(prepared)
        by_original = {self._originals[name]: place for name, place in found.items()}
        # It may use tensors that it does not list: a tied weight under its other name, or a layer kept in a list.
        hidden = {n: by_original.get(self._originals[n], p) for n, p in self._find(self._model).items()}
        self._settle({n: place for n, place in hidden.items() if n not in self._buffers} | found)
        kinds = {type(module) for module in self._model.modules()}
        self._modules = [self._model, *(m for m in prepared.modules() if type(m) in kinds or is_scripted(m))]
        self.restore(counters=True)
        self._as_prepared = self.snapshot()

    @torch.no_grad()
    def restore(self, counters: bool = False) -> None:
        """Restore weights and buffers. Counters keep counting by default, as they may trigger a periodic cost."""
        for name, (owner, attribute, tensor), saved in self._restored:
            if name not in self._buffers:
                tensor.data.copy_(saved)  # unnoticed, or a guard would take them for new weights
            elif counters or name not in self._counters:
                current = getattr(owner, attribute)
                if getattr(current, "shape", None) != saved.shape:
                    continue  # a cache that has grown, whose size the model may have noted elsewhere
                if current is not tensor:
                    setattr(owner, attribute, tensor)  # forward rebound it
                if not torch.equal(tensor, saved):
                    tensor.copy_(saved)

    def rewind(self, called_attributes: Collection[str] = ()) -> None:
        """Restore the state before the first call. A mode's own calls may have changed `called_attributes`."""
        self._as_prepared.restore()
        self._as_built.restore(called_attributes)
        self.restore(counters=True)
        self.restore_frozen()

    def restore_frozen(self) -> None:
        for name, saved in self._frozen.items():
            self._originals[name].data.copy_(saved)

    def weight_changes(self) -> dict[str, torch.Tensor | None]:
        """Return the change in each saved weight, on the host. None for a weight that has not changed."""
        trained = {name: (place[2], saved) for name, place, saved in self._restored if name not in self._buffers}
        pairs = trained | {name: (self._originals[name], saved) for name, saved in self._frozen.items()}
        changes = ((name, now.detach().to(saved.device) - saved) for name, (now, saved) in pairs.items())
        return {
            name: change.cpu().to(torch.promote_types(change.dtype, torch.float32)) if change.any() else None
            for name, change in changes
        }

    def saved_tensors(self) -> list[torch.Tensor]:
        return [*dict.fromkeys(self._saved.values())]

    def changed_attributes(self) -> set[str]:
        return self._as_prepared.changed()

    def has_changed_buffers(self) -> bool:
        now = dict(self._model.named_buffers(remove_duplicate=False))
        return now.keys() != self._buffers or not all(
            name in self._saved and buffer is self._originals[name] and torch.equal(buffer, self._saved[name])
            for name, buffer in now.items()
        )

    def counters(self) -> set[str]:
        return self._as_prepared.counters()

    def snapshot(self, only_counters: bool = False) -> Snapshot:
        """A snapshot of the plain attributes. Weights and buffers are saved already."""
        known = {id(tensor) for module in self._modules for _, tensor in named_state(module)}

        def copies_values_of(name: str, tensor: torch.Tensor) -> bool:
            is_plain = id(tensor) not in known and tensor.nbytes <= LARGEST_COPIED_ATTRIBUTE
            return (is_plain and not only_counters) or (not tensor.requires_grad and is_counter(name, tensor))

        return Snapshot(tuple(self._modules), copies_values_of)

    def parameters(self) -> dict[str, torch.Tensor]:
        """The trainable parameters, under their names in the user's model."""
        return {name: tensor for name, (_, _, tensor) in self._places.items() if tensor.requires_grad}

    def buffers(self) -> dict[str, torch.Tensor]:
        return {name: getattr(*place[:2]) for name, place in self._places.items() if name in self._buffers}

    def _find(self, module: nn.Module) -> dict[str, tuple[nn.Module, str, torch.Tensor]]:
        """The owner, attribute and tensor for each of the model's names that `module` has."""
        places, owners = {}, dict(module.named_modules(remove_duplicate=False))
        for path, tensor in named_state(module):
            words = path.split(".")
            endings = (".".join(words[start:]) for start in range(len(words)))
            name = next((ending for ending in endings if ending in self._flags), None)
            if name and _is_like(tensor, self._originals[name]):
                places[name] = owners[".".join(words[:-1])], words[-1], tensor
        return places

    def _settle(self, places: dict[str, tuple[nn.Module, str, torch.Tensor]]) -> None:
        self._places = places
        self._restored = [(name, places[name], saved) for name, saved in self._saved.items() if name in places]
        for name, (_, _, tensor) in places.items():
            if tensor.is_leaf:
                tensor.requires_grad_(self._flags[name])


def _is_plain(weight: torch.Tensor) -> bool:
    return type(weight) is nn.Parameter and weight.layout == torch.strided and weight.is_floating_point()


def _is_like(tensor: torch.Tensor, original: torch.Tensor) -> bool:
    """Whether a tensor has the original's shape and kind. A mode may reuse the name for a pruned or quantized one."""
    kinds = [(one.is_floating_point(), type(one) in (torch.Tensor, nn.Parameter)) for one in (tensor, original)]
    return tensor.shape == original.shape and kinds[0] == kinds[1]
