"""The settings that only a script needs, since it makes its own optimizers and loaders, and computes its own loss."""

import warnings
from typing import Any

import torch
from torch.utils.data import DataLoader

from runner.ways.structures import converted
from runner.ways.way import Call, Setting
from runner.workloads.script.ways.outline import outline_of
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
    """Keeps a loader's workers from epoch to epoch, unless what the dataset reads has changed: they hold copies."""

    def in_process(self) -> None:
        wrap(DataLoader, "__iter__", self._iterate)

    def _iterate(self, plain: Call, loader: Any) -> Any:
        if loader.num_workers:
            outline = outline_of([loader.dataset, loader.collate_fn], set())
            if outline != vars(loader).get("outline"):
                vars(loader).update(_iterator=None, persistent_workers=True, outline=outline)
        return plain(loader)


class Float32Outputs(Setting):
    """Casts what autocast has made back to float32. The code that takes it, such as the loss, is not under autocast."""

    def __init__(self, dtype: str) -> None:
        self.dtype = getattr(torch, dtype)

    def around(self, call: Call) -> Call:
        def widened(tensor: Any) -> Any:
            return tensor.float() if tensor.dtype == self.dtype else tensor

        return lambda *args, **kwargs: converted(widened, call(*args, **kwargs))
