"""Do two cells update the weights in the same way?

An optimizer such as Adam blows rounding up, most of all where a gradient is zero in theory. So an update is judged by
how far eager's own moves when its weights are jittered, and only by its presence if numbers are coarse or random.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

import torch

from runner.worker.check.differences import Difference
from runner.worker.check.references import HALF, References
from runner.worker.check.rounding import ALLOWANCE
from runner.worker.tasks.task import Updates

KIND = "weight updates"
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Compared:
    faults: list[Difference]
    error: float | None  # the median over the weights; None unless most were compared and agree

    @property
    def kinds(self) -> list[str]:
        return [KIND] if self.error is not None or self.faults else []


def compare(references: References, actual: list[Updates], expected: list[Updates], by_value: bool) -> Compared:
    """Compare the weight updates of a step on each of the same few inputs. Weights that one side lacks are skipped."""
    errors = _errors(actual, expected)
    is_coarse = bool(references.dtypes & HALF) or references.task.setup.is_lossy
    if not by_value or is_coarse or (max(errors.values(), default=0) > TOLERANCE and references.tf32_tolerance):
        errors = {}
    suspects = {name: error for name, error in errors.items() if error > TOLERANCE}
    usual = median(errors.values()) if 2 * len(suspects) < len(errors) else None
    suspects = _beyond_noise(references, suspects)
    suspects |= dict.fromkeys(_not_by_rounding(references, _changed_by_one_side(actual, expected)), 1.0)
    return Compared([Difference(error, (KIND, f"[{name!r}]")) for name, error in suspects.items()], usual)


def _changed_by_one_side(actual: list[Updates], expected: list[Updates]) -> list[str]:
    """The weights that one side changes in every step, and the other side in none."""
    if not actual or not expected:
        return []
    found = []
    for name in expected[0]:
        if name in actual[0]:
            ours = [step[name] is not None for step in actual]
            theirs = [step[name] is not None for step in expected]
            if (all(ours) and not any(theirs)) or (all(theirs) and not any(ours)):
                found.append(name)
    return found


def _not_by_rounding(references: References, names: list[str]) -> list[str]:
    """Keep the weights whose gradient is more than rounding: one that is zero in theory may be 0 on one side only."""
    recording = references.eager

    def is_real(key: tuple[str, str]) -> bool:
        series = recording.series(key)
        return not series or max(one.abs().max().item() for one in series) > TOLERANCE * recording.size(key)

    return [name for name in names if is_real(("gradients", f"[{name!r}]"))]


def _beyond_noise(references: References, errors: dict[str, float]) -> dict[str, float]:
    if not errors or references.shares_one_model:
        return {}
    own, sequence = references.eager.updates, references.sequence
    noise = _errors(sequence.updates(references.build_jittered()), own, max)
    usual = median(noise.values()) if noise else 0
    errors = {name: one for name, one in errors.items() if one > ALLOWANCE * max(noise.get(name, math.inf), usual)}
    # A count of steps that is out of our reach, as in a global schedule, makes eager differ from itself.
    varying = _errors(sequence.updates(references.eager_task), own, max) if errors else {}
    return {name: error for name, error in errors.items() if varying.get(name, math.inf) <= TOLERANCE / 100}


def _errors(actual: list[Updates], expected: list[Updates], over_steps: Callable[..., float] = min) -> dict[str, float]:
    """Return each weight's relative update error, over the steps in which both sides changed the weight.

    By default the smallest error counts, since a flipped ReLU spoils one step.
    """
    found: dict[str, list[float]] = {}
    for ours, theirs in zip(actual, expected, strict=False):
        for name, wanted in theirs.items():
            if wanted is not None and (got := ours.get(name)) is not None and got.shape == wanted.shape:
                error = torch.linalg.vector_norm(got - wanted) / torch.linalg.vector_norm(wanted)
                found.setdefault(name, []).append(error.nan_to_num(1, 1).item())
    return {name: over_steps(errors) for name, errors in found.items()}
