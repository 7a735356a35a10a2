"""Does a script compute the same under a cell's way as under the baseline's? There is no reference model to run."""

import math
from statistics import fmean, median, stdev

from runner.records.samples import Deviation, Inspection
from runner.records.setup import Setup
from runner.worker.check.against_baseline import LARGEST_ERROR, alike
from runner.worker.check.updates import KIND as UPDATES
from runner.worker.script.evidence import COMPARED_STEPS, SAMPLE, Evidence

FIRST_RESULT, COARSE_RESULT = 1e-4, 0.02  # tolerances; the coarse one is for half precision or TF32
# In a deep network, rounding alone moves the gradients by this much, and so the losses after them.
UPDATE, LATER_LOSS = 0.05, 0.01
MEAN_LOSS, PARTED, STANDARD_ERRORS = 0.05, 0.25, 3


def compare(ours: Evidence, theirs: Evidence, setup: Setup, name: str, may_redraw: bool, is_coarse: bool) -> Inspection:
    """Compare a cell's evidence with the baseline's. With `may_redraw`, one seed may give them other dropout masks."""
    if ours.elements != theirs.elements:
        return Inspection(
            not_compared=f"its first step takes {ours.elements:,} input values, and not {theirs.elements:,}"
        )
    if step := _first_step_astray(ours.losses, theirs.losses):
        where = f"the loss of step {step}, which is not finite"
        return Inspection(Deviation(LARGEST_ERROR, False, baseline=name, where=where, compared=["losses"]))
    if not (errors := _errors(ours, theirs, COARSE_RESULT if is_coarse else FIRST_RESULT)):
        return Inspection(not_compared="no loss was seen, as backward is not called on one number")
    same, steps = all(error <= most for error, most in errors.values()), min(len(ours.losses), len(theirs.losses))
    has_other_data = not alike(ours.inputs + ours.weights, theirs.inputs + theirs.weights)
    if not same and (has_other_data or (may_redraw and ours.is_random)) and not _trains_alone(ours, theirs):
        return _by_mean_loss(ours.losses[:steps], theirs.losses[:steps], setup, name)
    late = slice(steps // 2, steps)
    if steps and (setup.is_lossy or _has_parted(ours.losses, theirs.losses, late)):
        # Lossy updates are off by design, and matter only through the loss.
        errors, same = {key: one for key, one in errors.items() if key != UPDATES or _trains_alone(ours, theirs)}, False
        errors[f"the mean loss of steps {late.start + 1} to {steps}"] = (
            _mean_error(ours.losses[late], theirs.losses[late]),
            0,
        )
    where = max(errors, key=lambda key: (errors[key][0] > errors[key][1], errors[key][0]))
    error = min(errors[where][0], LARGEST_ERROR)
    same = not error if setup.is_lossy else same
    compared = ["losses", *[UPDATES] * bool(theirs.updates)] if steps else ["outputs"]
    caveats = [f"compared on the first {COMPARED_STEPS} steps, and on {SAMPLE} values of each tensor"] * same
    return Inspection(Deviation(error, same, baseline=name, where=where, compared=compared, caveats=caveats))


def _by_mean_loss(ours: list[float], theirs: list[float], setup: Setup, name: str) -> Inspection:
    """Compare only the mean losses, for cells that drew different random numbers."""
    if not ours:
        return Inspection(not_compared="it has other random weights, inputs or masks")
    where, error = f"mean loss over {len(ours)} steps", _mean_error(ours, theirs)
    if not setup.is_lossy and (error <= MEAN_LOSS or _is_within_chance(ours, theirs)):
        why = f"it draws other random numbers, as for dropout or shuffling; its {where} agrees, which is weak evidence"
        return Inspection(not_compared=why, draws_other_numbers=True)
    where = f"its {where}, on other random numbers"
    return Inspection(Deviation(min(error, LARGEST_ERROR), False, baseline=name, where=where, compared=["losses"]))


def _first_step_astray(ours: list[float], theirs: list[float]) -> int | None:
    """Return the first step whose loss is not finite, if our last loss is not finite while the baseline's is finite.

    Only the last loss decides, since under a gradient scaler a loss may overflow once.
    """
    if not ours or math.isfinite(ours[-1]) or not all(map(math.isfinite, theirs[-1:])):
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
    return abs(fmean(gaps)) <= STANDARD_ERRORS * min(stdev(gaps), math.sqrt(2) * stdev(theirs)) / math.sqrt(len(gaps))


def _errors(ours: Evidence, theirs: Evidence, first_tolerance: float) -> dict[str, tuple[float, float]]:
    """Return the relative error and the tolerance for each thing that was compared."""
    found = {}
    for step, (got, wanted) in enumerate(zip(ours.losses[:COMPARED_STEPS], theirs.losses, strict=False)):
        tolerance = max(first_tolerance, LATER_LOSS) if step else first_tolerance
        found[f"the loss of step {step + 1}"] = _error([got], [wanted]), tolerance
    if theirs.outputs:
        found["outputs"] = _error(ours.outputs, theirs.outputs), first_tolerance
    if theirs.updates and found:
        worst = max(map(_usual_error, ours.updates, theirs.updates), default=1)
        found[UPDATES] = 1 if _trains_alone(ours, theirs) else worst, max(UPDATE, 10 * first_tolerance)
    return found


def _error(got: list[float], wanted: list[float]) -> float:
    if len(got) != len(wanted) or not all(map(math.isfinite, got + wanted)):
        return 0 if str(got) == str(wanted) else math.inf
    size = sorted(map(abs, wanted))[len(wanted) * 9 // 10]
    return max(abs(a - b) / (max(abs(b), size) or 1) for a, b in zip(got, wanted, strict=True))


def _usual_error(got: list[float], wanted: list[float]) -> float:
    """Return the median element's error, since rounding flips the sign of Adam's update in a few elements.

    Errors in a minority of the elements still give a small result above 0.
    """
    errors = [_error([a], [b]) for a, b in zip(got, wanted, strict=False) if b]
    return (median(errors) or min(fmean(errors), FIRST_RESULT)) if len(errors) > len(wanted) / 4 else 0


def _trains_alone(ours: Evidence, theirs: Evidence) -> bool:
    """Whether one side moves most of a weight that the other leaves as it is."""
    if abs(ours.vectors_moved - theirs.vectors_moved) > 0.5:
        return True
    moved = [[fmean(map(bool, update or [0])) for update in side.updates] for side in (ours, theirs)]
    return len(moved[0]) != len(moved[1]) or any(
        min(pair) == 0 and max(pair) > 0.9 for pair in zip(*moved, strict=True)
    )


def _mean_error(got: list[float], wanted: list[float]) -> float:
    return _error([sum(got)], [sum(wanted)])
