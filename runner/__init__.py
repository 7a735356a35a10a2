"""Measure which way of running a PyTorch model is fastest.

>>> runner.sweep(model, inputs, mode=["eager", "trace"])
"""

TYPE_CHECKING = False  # not from `typing`: a file in the current folder could shadow it until `__main__` has run

if TYPE_CHECKING:
    from runner.api import Sweep, best, sweep
    from runner.records.errors import UserError

__all__ = ["Sweep", "UserError", "best", "sweep"]


def __getattr__(name: str) -> object:
    # Imported lazily: the API needs torch and Hydra, but the controller needs no torch and a replicate no Hydra.
    if name in ("Sweep", "best", "sweep"):
        from runner import api

        return getattr(api, name)
    if name == "UserError":
        from runner.records import errors

        return errors.UserError
    raise AttributeError(f"module 'runner' has no attribute {name!r}")
