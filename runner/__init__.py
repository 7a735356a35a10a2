"""Measure which way of running a PyTorch model is fastest.

>>> runner.sweep(model, inputs, mode=["eager", "trace"])
"""

from typing import TYPE_CHECKING, Any

from runner.records.errors import UserError

if TYPE_CHECKING:
    from runner.api import Sweep, sweep

__all__ = ["Sweep", "UserError", "sweep"]


def __getattr__(name: str) -> Any:
    # Imported lazily: the API needs torch and Hydra, but the controller needs no torch and a replicate no Hydra.
    if name in ("Sweep", "sweep"):
        from runner import api

        return getattr(api, name)
    raise AttributeError(f"module 'runner' has no attribute {name!r}")
