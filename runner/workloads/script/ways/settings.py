"""The settings that only a script needs, since it makes its own optimizers and loaders, and computes its own loss."""

import itertools
import warnings
from typing import Any

import torch
from torch.utils.data import DataLoader

from runner.ways.structures import converted
from runner.ways.way import Call, Setting
from runner.workloads.script.ways.patching import wrap


class FusedOptimizers(Setting):
    def in_process(self) -> None:
        wrap(torch.optim.Optimizer, "__init__", self._make)

    def _make(self, plain: Call, optimizer: Any, params: Any, defaults: dict[str, Any]) -> None:
        if "fused" in defaults:
            defaults = defaults | {"fused": True, "foreach": None}
        else:
            warnings.warn(f"{type(optimizer).__name__} has no fused form.", stacklevel=1)
        plain(optimizer, params, defaults)


class LoaderWorkers(Setting):
    def __init__(self, count: int) -> None:
        self.count = count

    def in_process(self) -> None:
        wrap(DataLoader, "__iter__", self._iterate)

    def _iterate(self, plain: Call, loader: Any) -> Any:
        if self.count:
            vars(loader).update(num_workers=self.count, prefetch_factor=loader.prefetch_factor or 2)
        else:
            vars(loader).update(num_workers=0, prefetch_factor=None, persistent_workers=False)
        return plain(loader)


class PersistentWorkers(Setting):
    """Keeps a loader's workers from epoch to epoch. They hold a copy of the dataset, so not if that has changed."""

    def in_process(self) -> None:
        wrap(DataLoader, "__iter__", self._iterate)

    def _iterate(self, plain: Call, loader: Any) -> Any:
        if loader.num_workers:
            outline = self._outline([loader.dataset, loader.collate_fn], depth=8)
            if outline != vars(loader).get("outline"):
                vars(loader).update(_iterator=None, persistent_workers=True, outline=outline)
        return plain(loader)

    def _outline(self, value: Any, depth: int) -> Any:
        """The plain values that an object leads to. A long collection is sampled."""
        if isinstance(value, int | float | str | None):
            return repr(value)
        if isinstance(value, torch.Tensor):
            return id(value), 0 if value.is_inference() else value._version
        if hasattr(value, "flat") and hasattr(value, "size"):  # an array
            return id(value), repr(value.flat[:: 1 + value.size // 16].tolist())
        if depth and isinstance(value, list | tuple):
            return len(value), [self._outline(item, depth - 1) for item in value[:: 1 + len(value) // 32]]
        members = value if isinstance(value, dict) else getattr(value, "__dict__", None)
        if depth and isinstance(members, dict):
            return len(members), [self._outline(item, depth - 1) for item in itertools.islice(members.values(), 64)]
        return id(value)


class Float32Outputs(Setting):
    """Casts what autocast has made back to float32. The code that takes it, such as the loss, is not under autocast."""

    def __init__(self, dtype: str) -> None:
        self.dtype = getattr(torch, dtype)

    def around(self, call: Call) -> Call:
        def widened(tensor: Any) -> Any:
            return tensor.float() if tensor.dtype == self.dtype else tensor

        return lambda *args, **kwargs: converted(widened, call(*args, **kwargs))
