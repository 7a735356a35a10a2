"""How far two recordings are apart, tensor by tensor and call by call."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch

from runner.worker.check.error import is_inexact, largest_errors, relative_errors
from runner.worker.check.recording import OUTPUTS, Key, Recording

OTHER_COUNT, OTHER_SHAPE, MISSING = "another number of tensors", "another shape", "missing"


@dataclass(frozen=True, order=True)
class Difference:
    error: float = 0.0
    key: Key = (OUTPUTS, "")
    call: int = 0
    problem: str = ""  # why no error could be computed

    @property
    def where(self) -> str:
        return "".join(self.key)

    @property
    def is_gradient(self) -> bool:
        return is_gradient(self.key)


def differences(actual: Recording, expected: Recording, noise: Mapping[Key, float] | None = None) -> list[Difference]:
    """Compare each tensor, over the calls and kinds that both have. Absolute differences up to `noise` are ignored."""
    found = []
    for call, key, got, wanted in pairs(actual, expected):
        if got is None:
            found.append(Difference(math.inf, key, call, OTHER_COUNT if key[0] == OUTPUTS else MISSING))
        elif got.shape != wanted.shape:
            found.append(Difference(math.inf, key, call, OTHER_SHAPE))
        elif not got.numel() or (got.dtype == wanted.dtype and torch.equal(got, wanted)):
            found.append(Difference(0.0, key, call))
        else:
            found.append(Difference(_error(got, wanted, expected, key, (noise or {}).get(key, 0)), key, call))
    return found


def largest(found: list[Difference]) -> Difference:
    return max(found, default=Difference())


def pairs(actual: Recording, expected: Recording) -> Iterator[tuple[int, Key, torch.Tensor | None, torch.Tensor]]:
    """Each expected tensor with its counterpart, if it has one."""
    for call, (ours, theirs) in enumerate(zip(actual.calls, expected.calls, strict=False)):
        for kind in (kind for kind in theirs if kind in ours):
            got, wanted = ours[kind], theirs[kind]
            if kind == OUTPUTS and got.keys() != wanted.keys():
                if len(got) != len(wanted):
                    yield call, (kind, ""), None, torch.empty(0)
                    continue
                # Scripted code returns the same tensors in other containers: a tuple for a dataclass, say.
                got = dict(zip(wanted, got.values(), strict=True))
            if kind.endswith("gradients"):  # an all-zero gradient equals a missing one
                got = {path: torch.zeros_like(t) for path, t in wanted.items() if path not in got and not t.any()} | got
                wanted = wanted | {path: torch.zeros_like(t) for path, t in got.items() if path not in wanted}
            for path, tensor in wanted.items():
                if path in got or kind != "buffers":  # a mode may drop buffers that nothing reads
                    yield call, (kind, path), got.get(path), tensor


def is_gradient(key: Key) -> bool:
    return key[0].endswith("gradients")


def _error(got: torch.Tensor, wanted: torch.Tensor, expected: Recording, key: Key, noise: float) -> float:
    if not is_inexact(wanted):
        return (got != wanted).float().mean().item()  # ids and masks: the share that differs
    if not is_gradient(key):
        return max(largest_errors(got, wanted, expected.scale(key), noise))
    errors = relative_errors(got, wanted, expected.scale(key), noise)
    # Rounding can flip one ReLU, which changes a few elements of a gradient entirely.
    touched = int(((got != 0) | (wanted != 0)).count_nonzero())
    return torch.linalg.vector_norm(errors, dtype=torch.float64).item() / math.sqrt(max(1, touched))
