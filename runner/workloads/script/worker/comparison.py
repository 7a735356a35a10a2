"""Does a script compute the same under a cell's way as under the baseline's? There is no reference model to run."""

import math
from dataclasses import dataclass
from statistics import fmean, median, stdev

import torch

from runner.records.samples import Deviation, Inspection
from runner.worker.check.against_baseline import LARGEST_ERROR, alike
from runner.worker.check.error import largest_error, relative_errors
from runner.worker.check.updates import KIND as UPDATES
from runner.workloads.script.worker.evidence import COMPARED_STEPS, SAMPLE, Evidence

FIRST_RESULT, COARSE_RESULT = 1e-4, 0.02  # tolerances; the coarse one is for half precision or TF32
# In a deep network, rounding alone moves the gradients by this much, and so the losses after them.
UPDATE, LATER_LOSS = 0.05, 0.01
MEAN_LOSS, PARTED, STANDARD_ERRORS = 0.05, 0.25, 3


@dataclass(frozen=True)
class Leeway:
    """What may make a cell differ from the baseline without a fault."""

    is_lossy: bool
    is_coarse: bool  # the script computes in half precision or TF32
    may_redraw: bool  # one seed may give the two other dropout masks
    has_other_arguments: bool = False


@dataclass(frozen=True)
class Error:
    size: float
    tolerance: float

    @property
    def is_beyond(self) -> bool:
        return self.size > self.tolerance


def compare(ours: Evidence, theirs: Evidence, name: str, leeway: Leeway) -> Inspection:
    """Compare a cell's evidence with that of the baseline, which has this name."""
    if why := _other_batches(ours, theirs):
        return Inspection(not_compared=why, does_other_work=True)
    if leeway.has_other_arguments and ours.switched != theirs.switched:
        why = "it freezes or unfreezes other weights after its first steps"
        return Inspection(not_compared=why, does_other_work=True)
    if step := _first_step_astray(ours.losses, theirs.losses):
        where = f"the loss of step {step}, which is not finite"
        return Inspection(Deviation(LARGEST_ERROR, same=False, baseline=name, where=where, compared=["losses"]))
    errors = _errors(ours, theirs, COARSE_RESULT if leeway.is_coarse else FIRST_RESULT)
    if not errors:
        return Inspection(not_compared="no loss was seen, as backward is not called on one number")

    same = not any(error.is_beyond for error in errors.values())
    if not same and ours.shapes != theirs.shapes:
        return Inspection(not_compared=_another_model(ours, theirs), does_other_work=True)
    if not same and _has_other_data_by_design(ours, theirs, leeway):
        return Inspection(not_compared="it gets other batches from the same seed", does_other_work=True)
    steps = min(len(ours.losses), len(theirs.losses))
    trains_other_weights = _trains_other_weights(ours, theirs)
    has_other_data = not alike(ours.inputs + ours.weights, theirs.inputs + theirs.weights)
    has_other_masks = leeway.may_redraw and ours.is_random
    if not same and (has_other_data or has_other_masks) and not trains_other_weights:
        return _by_mean_loss(ours.losses[:steps], theirs.losses[:steps], name, leeway)

    late = slice(steps // 2, steps)
    if steps and (leeway.is_lossy or _has_parted(ours.losses, theirs.losses, late)):
        same = False
        if not trains_other_weights:  # lossy updates are off by design, and matter only through the loss
            errors.pop(UPDATES, None)
        size = _mean_error(ours.losses[late], theirs.losses[late])
        errors[f"the mean loss of steps {late.start + 1} to {steps}"] = Error(size, tolerance=0)

    if leeway.is_lossy:  # it has no tolerance, only the user's limit
        where = max(errors, key=lambda key: errors[key].size)
        same = errors[where].size == 0
    else:
        where = max(errors, key=lambda key: (errors[key].is_beyond, errors[key].size))
    size = min(errors[where].size, LARGEST_ERROR)
    caveats = [f"compared on the first {COMPARED_STEPS} steps, and on {SAMPLE} values of each tensor"] if same else []
    compared = _kinds(theirs) if steps else ["outputs"]
    return Inspection(Deviation(size, same, baseline=name, where=where, compared=compared, caveats=caveats))


def _other_batches(ours: Evidence, theirs: Evidence) -> str | None:
    if ours.stream_copies != theirs.stream_copies:
        whose, copies = ("its", ours) if ours.stream_copies > 1 else ("the baseline's", theirs)
        return (
            f"{whose} {copies.stream_copies} loader workers each read the whole stream, and so may repeat its rows; "
            "share the rows out with get_worker_info()"
        )
    if ours.repeats_a_batch and not theirs.repeats_a_batch:
        return "it repeats its batches"
    if ours.elements != theirs.elements:
        return f"its first step takes {ours.elements:,} input values, and not {theirs.elements:,}"
    return None


def _has_other_data_by_design(ours: Evidence, theirs: Evidence, leeway: Leeway) -> bool:
    """Whether its own flags have given the script other data, where nothing would make it draw other numbers."""
    draws_alike = ours.loading == theirs.loading and alike(ours.weights, theirs.weights) and not leeway.may_redraw
    is_comparable = leeway.has_other_arguments and draws_alike and ours.calls == theirs.calls
    return is_comparable and not alike(ours.inputs[:SAMPLE], theirs.inputs[:SAMPLE])


def _another_model(ours: Evidence, theirs: Evidence) -> str:
    count, its_count = (sum(map(math.prod, side.shapes)) for side in (ours, theirs))
    if count == its_count:
        return "it trains another model, whose weights have other shapes"
    return f"it trains another model, with {count:,} weights and not {its_count:,}"


def _kinds(training: Evidence) -> list[str]:
    return ["losses", UPDATES] if training.updates else ["losses"]


def _by_mean_loss(ours: list[float], theirs: list[float], name: str, leeway: Leeway) -> Inspection:
    """Compare only the mean losses, for cells that drew different random numbers."""
    if not ours:
        return Inspection(not_compared="it has other random weights, inputs or masks")
    what, error = f"mean loss over {len(ours)} steps", _mean_error(ours, theirs)
    if not leeway.is_lossy and (error <= MEAN_LOSS or _is_within_chance(ours, theirs)):
        why = f"it draws other random numbers, as for dropout or shuffling; its {what} agrees, which is weak evidence"
        return Inspection(not_compared=why, draws_other_numbers=True)
    where = f"its {what}, on other random numbers"
    return Inspection(Deviation(min(error, LARGEST_ERROR), same=False, baseline=name, where=where, compared=["losses"]))


def _first_step_astray(ours: list[float], theirs: list[float]) -> int | None:
    """Return the first step whose loss is not finite, if our last loss is not finite while the baseline's is finite.

    Only the last loss decides, since under a gradient scaler a loss may overflow once.
    """
    if not ours or math.isfinite(ours[-1]) or (theirs and not math.isfinite(theirs[-1])):
        return None
    return next(step for step, loss in enumerate(ours, 1) if not math.isfinite(loss))


def _has_parted(ours: list[float], theirs: list[float], late: slice) -> bool:
    """Whether the late losses differ by more than amplified rounding usually explains.

    The scale includes the early losses, since late ones may be 0.
    """
    return abs(fmean(ours[late]) - fmean(theirs[late])) > PARTED * fmean(map(abs, theirs))


def _is_within_chance(ours: list[float], theirs: list[float]) -> bool:
    """Whether the mean gap in loss is within noise. The baseline caps the noise, so an exploding loss cannot pass."""
    gaps = [a - b for a, b in zip(ours, theirs, strict=True)]
    if len(gaps) < 2 or not math.isfinite(sum(gaps)):
        return False
    standard_error = min(stdev(gaps), math.sqrt(2) * stdev(theirs)) / math.sqrt(len(gaps))
    return abs(fmean(gaps)) <= STANDARD_ERRORS * standard_error


def _errors(ours: Evidence, theirs: Evidence, first_tolerance: float) -> dict[str, Error]:
    """The error of each thing that both have, by its name."""
    found = {}
    for step, (got, wanted) in enumerate(zip(ours.losses[:COMPARED_STEPS], theirs.losses, strict=False), 1):
        tolerance = first_tolerance if step == 1 else max(first_tolerance, LATER_LOSS)
        found[f"the loss of step {step}"] = Error(_error([got], [wanted]), tolerance)
    if theirs.outputs:
        found["outputs"] = Error(_outputs_error(ours.outputs, theirs.outputs), first_tolerance)
    if theirs.updates and found:
        size = 1 if _trains_other_weights(ours, theirs) else max(map(_update_error, ours.updates, theirs.updates))
        found[UPDATES] = Error(size, max(UPDATE, 10 * first_tolerance))
    return found


def _error(got: list[float], wanted: list[float]) -> float:
    return largest_error(_as_tensor(got), [_as_tensor(wanted)])


def _outputs_error(got: list[list[float]], wanted: list[list[float]]) -> float:
    """Each tensor on its own scale, so that one model's large outputs cannot hide another's."""
    return max(map(_error, got, wanted)) if len(got) == len(wanted) else math.inf


def _mean_error(got: list[float], wanted: list[float]) -> float:
    return _error([sum(got)], [sum(wanted)])


def _update_error(got: list[float], wanted: list[float]) -> float:
    """Return the median element's error, since rounding flips the sign of Adam's update in a few elements.

    Errors in a minority of the elements still give a small result above 0.
    """
    moved = [(ours, theirs) for ours, theirs in zip(got, wanted, strict=False) if theirs]
    if len(moved) <= len(wanted) / 4:
        return 0
    actual, expected = _as_tensor(moved).T
    errors = relative_errors(actual, expected, size=0).tolist()
    return median(errors) or min(fmean(errors), FIRST_RESULT)


def _trains_other_weights(ours: Evidence, theirs: Evidence) -> bool:
    """Whether one side moves most of a weight that the other leaves as it is."""
    if abs(ours.vectors_moved - theirs.vectors_moved) > 0.5 or len(ours.updates) != len(theirs.updates):
        return True
    for updates in zip(ours.updates, theirs.updates, strict=True):
        shares = [_share_moved(update) for update in updates]
        if min(shares) == 0 and max(shares) > 0.9:
            return True
    return False


def _share_moved(update: list[float]) -> float:
    return sum(change != 0 for change in update) / len(update) if update else 0


def _as_tensor(values: list[float] | list[tuple[float, float]]) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float64, device="cpu")
