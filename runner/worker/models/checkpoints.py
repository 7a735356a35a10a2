"""Weights as training code saves them."""

import argparse
import pickle
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from runner.records.errors import UserError

# Where a checkpoint holds the model more than once (beside a moving average, say), these come first.
USUAL_KEYS = ("state_dict", "model_state_dict", "model")
WRAPPER = re.compile(r"(?<![^.])_orig_mod\.")


def load_into(model: torch.nn.Module, path: str) -> None:
    state = model.state_dict()
    wanted = list(state)
    content, ignored = _read(Path(path))
    candidates = list(_state_dicts(content))
    if not candidates:
        holds = f"{', '.join(ignored[-3:])}, and unpickling that could run code" if ignored else "no state dict"
        raise UserError(f"{Path(path).name} holds {holds}. Save the weights with torch.save(model.state_dict(), path).")
    best = max((_strip_prefix(candidate, wanted) for candidate in candidates), key=lambda c: len(c.keys() & wanted))
    loaded = {tensor.data_ptr() for name, tensor in state.items() if name in best}
    # A tied weight is saved under one of its names only.
    missing = [name for name, tensor in state.items() if name not in best and tensor.data_ptr() not in loaded]
    mismatches = {"lacks": missing, "adds": [name for name in best if name not in state]}
    if problems := [f"it {verb} {len(names)}, such as {names[0]}" for verb, names in mismatches.items() if names]:
        raise UserError(f"the tensors of {Path(path).name} do not fit the model: {'; '.join(problems)}")
    model.load_state_dict(best, strict=False)


def _read(path: Path) -> tuple[Any, list[str]]:
    """Return the checkpoint's content, or None, and the names of the classes and functions that were not loaded."""
    if path.suffix == ".safetensors":
        from safetensors.torch import load_file

        return load_file(path), []
    others: list[str] = []
    try:
        others = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path)) if zipfile.is_zipfile(path) else []
        stand_ins: list[Any] = [(type("Ignored", (_Ignored,), {}), name) for name in others]
        with torch.serialization.safe_globals(stand_ins or [argparse.Namespace]):  # the old format cannot be listed
            return torch.load(path, map_location="cpu", weights_only=True), others
    except (pickle.UnpicklingError, TypeError, AttributeError) as error:
        return None, others or re.findall(r"GLOBAL ([\w.]+)", str(error))


class _Ignored:
    """Takes the place of any other class or function in a checkpoint, such as a config or a NumPy score."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def _state_dicts(content: Any) -> Iterator[dict[str, Any]]:
    if isinstance(content, Mapping):
        if any(isinstance(value, torch.Tensor) for value in content.values()):
            yield {WRAPPER.sub("", str(name)): value for name, value in content.items()}
        for key in sorted(content, key=lambda key: key not in USUAL_KEYS):
            yield from _state_dicts(content[key])


def _strip_prefix(state: dict[str, Any], wanted: list[str]) -> dict[str, Any]:
    """Drop the `module.` of DataParallel, or the `model.` of a trainer along with the trainer's own tensors."""
    prefixes = {""} | {
        name[: dot.end()] for name in state for dot in re.finditer(r"\.", name) if name[dot.end() :] in wanted[:1]
    }
    prefix = max(sorted(prefixes, key=len), key=lambda prefix: sum(prefix + name in state for name in wanted))
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
