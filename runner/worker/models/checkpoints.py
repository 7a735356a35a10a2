"""Weights as training code saves them."""

import argparse
import pickle
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from runner.records.errors import UserError, suggest

# Where a checkpoint holds the model more than once (beside a moving average, say), these come first.
USUAL_KEYS = ("state_dict", "model_state_dict", "model")
WRAPPER = re.compile(r"(?<![^.])_orig_mod\.")


def load_into(model: torch.nn.Module, path: str, key: str | None = None) -> list[str]:
    """Load the state dict under `key`, or the one that fits best. Returns a note if others fit as well."""
    state = model.state_dict()
    wanted, file = list(state), Path(path).name
    content, ignored = _read(Path(path))
    candidates: dict[str, dict[str, Any]] = {}
    for place, found in _state_dicts(content):
        candidates |= _under_each_prefix(place, found, wanted)
    if not candidates:
        holds = f"{', '.join(ignored[-3:])}, and unpickling that could run code" if ignored else "no state dict"
        raise UserError(f"{file} holds {holds}. Save the weights with torch.save(model.state_dict(), path).")
    fitting = [place for place, found in candidates.items() if found.keys() >= set(wanted)]
    if key:
        named = {place: found for place, found in candidates.items() if f".{key}." in f".{place}."}
        if not named:
            raise UserError(f"{file} has no state dict under `{key}`. {suggest(key, fitting or candidates)}")
        candidates = named
    chosen = max(candidates, key=lambda place: len(candidates[place].keys() & wanted))
    best = candidates[chosen]
    loaded = {tensor.data_ptr() for name, tensor in state.items() if name in best}
    # A tied weight is saved under one of its names only.
    missing = [name for name, tensor in state.items() if name not in best and tensor.data_ptr() not in loaded]
    mismatches = {"lacks": missing, "adds": [name for name in best if name not in state]}
    if problems := [f"it {verb} {len(names)}, such as {names[0]}" for verb, names in mismatches.items() if names]:
        raise UserError(f"the tensors of {file} do not fit the model: {'; '.join(problems)}")
    _refuse_other_shapes(file, best, state)
    model.load_state_dict(best, strict=False)
    others = [place for place in fitting if place and place != chosen]
    if key or not others:
        return []
    taken = f"`{chosen}`" if chosen else "the first state dict"
    return [
        f"the weights are {taken} of {file}, and `{others[0]}` fits too; model.checkpoint={file}:{others[0]} takes that"
    ]


def _refuse_other_shapes(file: str, saved: dict[str, Any], state: dict[str, Any]) -> None:
    for name, tensor in saved.items():
        own = state[name]
        if isinstance(tensor, torch.Tensor) and not torch.nn.parameter.is_lazy(own) and tensor.numel() != own.numel():
            raise UserError(
                f"{name} is {list(tensor.shape)} in {file}, and {list(own.shape)} in the model. Build the model as it "
                f"was trained: for other classes, add +model.kwargs.num_classes={len(tensor)} (num_labels under hf)."
            )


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


def _state_dicts(content: Any, place: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Each mapping with tensors in it, after the keys that lead to it."""
    if isinstance(content, Mapping):
        if any(isinstance(value, torch.Tensor) for value in content.values()):
            yield place, {WRAPPER.sub("", str(name)): value for name, value in content.items()}
        for key in sorted(content, key=lambda key: key not in USUAL_KEYS):
            yield from _state_dicts(content[key], f"{place}.{key}".lstrip("."))


def _under_each_prefix(place: str, state: dict[str, Any], wanted: list[str]) -> dict[str, dict[str, Any]]:
    """Drop the `module.` of DataParallel, or the `model.` of a trainer along with the trainer's own tensors.

    A trainer may hold the model twice, as `model.` and `ema.`. Those are then places of their own.
    """
    prefixes = {""} | {
        name[: dot.end()] for name in state for dot in re.finditer(r"\.", name) if name[dot.end() :] in wanted[:1]
    }
    counts = {prefix: sum(prefix + name in state for name in wanted) for prefix in prefixes}
    best = [prefix for prefix in prefixes if counts[prefix] == max(counts.values())]
    found = {}
    for prefix in sorted(best, key=lambda prefix: (prefix not in ("", "model."), len(prefix), prefix)):
        own = f"{place}.{prefix}".strip(".") if len(best) > 1 else place
        found[own] = {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
    return found
