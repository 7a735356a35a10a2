"""What a model's attributes or a call's arguments hold, kept so that it can be put back in place."""

import collections
from collections.abc import Callable, Collection, MutableMapping, MutableSequence
from typing import Any

import torch
from torch import nn

from runner.ways.structures import PLAIN, children, is_object, tensors

MODULE_MACHINERY = frozenset(vars(nn.Module())) | {"_compiled_call_impl"}
MOST_VALUES = 200_000  # an attribute may lead to a whole data set
MISSING = object()
UNCHANGING = (*PLAIN, torch.dtype, torch.device)


class Snapshot:
    """The saved contents of an object, stored by attribute name so that single attributes can be restored."""

    def __init__(self, root: Any, copies_values_of: Callable[[str, torch.Tensor], bool] = lambda *_: True) -> None:
        self._owners: list[tuple[Any, dict[str, Any]]] = []
        self._containers: list[tuple[str, Any, dict[Any, Any]]] = []
        self._tensors: list[tuple[str, torch.Tensor, torch.Tensor]] = []
        waiting = collections.deque([("", root)])
        seen: dict[int, Any] = {}
        while waiting and len(seen) < MOST_VALUES:
            name, value = waiting.popleft()
            if isinstance(value, UNCHANGING) or id(value) in seen:
                continue
            seen[id(value)] = value  # kept alive, or its id could be used again
            if isinstance(value, torch.Tensor):
                if _is_dense(value) and copies_values_of(name, value):
                    self._tensors.append((name, value, value.detach().clone()))
            elif isinstance(value, nn.Module) or is_object(value):
                attributes = _attributes(value)
                self._owners.append((value, attributes))
                waiting += [*attributes.items(), *(value.named_children() if isinstance(value, nn.Module) else ())]
            elif (items := children(value)) is not None:
                if isinstance(value, MutableMapping | MutableSequence):
                    self._containers.append((name, value, items))
                waiting += [(name, item) for item in items.values()]
        self.bytes = sum(copy.nbytes for *_, copy in self._tensors)

    def changed(self) -> set[str]:
        names = {name for name, tensor, copy in self._tensors if not _equal(tensor, copy)}
        names |= {name for name, container, items in self._containers if _differing(children(container) or {}, items)}
        return names.union(*(_differing(_attributes(owner), saved) for owner, saved in self._owners))

    def sizes(self) -> collections.Counter[str]:
        """How much each attribute holds now: the length of its lists, and the elements of its tensors."""
        sizes: collections.Counter[str] = collections.Counter()
        for name, container, _ in self._containers:
            sizes[name] += len(container)
        for owner, _ in self._owners:
            for name, value in _attributes(owner).items():
                sizes[name] += sum(tensor.numel() for tensor in tensors(value))
        return sizes

    def counters(self) -> set[str]:
        """The attributes that held a whole number."""
        names = {name for _, saved in self._owners for name, value in saved.items() if type(value) is int}
        return names | {name for name, _, copy in self._tensors if is_counter(name, copy)}

    @torch.no_grad()
    def restore(self, names: Collection[str] | None = None) -> None:
        """Put back the attributes of these names, or all."""
        for name, tensor, copy in self._tensors:
            if (names is None or name in names) and not _equal(tensor, copy):
                (tensor if tensor.shape == copy.shape else tensor.resize_as_(copy)).copy_(copy)
        for name, container, items in self._containers:
            if (names is None or name in names) and _differing(children(container) or {}, items):
                _refill(container, items)
        for owner, saved in self._owners:
            if names is None or any(name in saved or hasattr(owner, name) for name in names):
                for name in _differing(_attributes(owner), saved):
                    if names is None or name in names:
                        _assign(owner, name, saved.get(name, MISSING))


def is_counter(name: str, tensor: torch.Tensor) -> bool:
    """Whether the tensor is one whole number, other than the count that BatchNorm keeps with its statistics."""
    if tensor.numel() != 1 or name.endswith("num_batches_tracked") or tensor.is_complex():
        return False
    return float(tensor.item()).is_integer()


def is_scripted(module: Any) -> bool:
    return isinstance(module, getattr(torch.jit, "ScriptModule", ()))


def _attributes(owner: Any) -> dict[str, Any]:
    if is_scripted(owner) and not hasattr(owner, "_concrete_type"):  # it is frozen, and keeps only what changes
        found = dict(torch._C._jit_debug_module_iterators(owner._c)["named_attributes"])  # type: ignore[attr-defined]
    elif is_scripted(owner):
        declared = owner._concrete_type.get_attributes()
        found = {name: getattr(owner, name) for name, (_, is_parameter) in declared.items() if not is_parameter}
    elif isinstance(owner, nn.Module):
        found = vars(owner) | owner._buffers
    else:
        return children(owner) or {}
    return {k: v for k, v in found.items() if k not in MODULE_MACHINERY and not isinstance(v, torch._C.ScriptObject)}


def _assign(owner: Any, name: str, value: Any) -> None:
    kind = type(owner) if isinstance(owner, nn.Module) else object  # a dataclass may be frozen
    if value is MISSING:
        kind.__delattr__(owner, name)
    else:
        kind.__setattr__(owner, name, value)


def _refill(container: Any, items: dict[Any, Any]) -> None:
    container.clear()
    if isinstance(container, MutableSequence):
        container.extend(items.values())
    else:
        for key, item in items.items():
            container[key] = item


def _differing(now: dict[Any, Any], saved: dict[Any, Any]) -> set[Any]:
    return {key for key in now.keys() | saved.keys() if not _same(now.get(key, MISSING), saved.get(key, MISSING))}


def _same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, list | tuple):  # a scripted module hands out a new one each time
        return len(a) == len(b) and all(map(_same, a, b))
    return isinstance(a, UNCHANGING) and a == b


def _is_dense(tensor: torch.Tensor) -> bool:
    return type(tensor) is torch.Tensor and tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_meta)


def _equal(tensor: torch.Tensor, copy: torch.Tensor) -> bool:
    """Whether the values are equal, NaN included. The version counter would miss a write through `.data`."""
    if tensor.shape != copy.shape:
        return False
    return torch.equal(tensor, copy) or bool(((tensor == copy) | ((tensor != tensor) & (copy != copy))).all())
