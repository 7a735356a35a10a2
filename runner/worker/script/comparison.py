"""Does a script under some way compute what it does under the baseline's? There is no second model to ask."""

import math
from statistics import fmean, median, stdev

from runner.records.samples import OTHER_RANDOM_NUMBERS, Deviation, Inspection
from runner.records.setup import Setup
from runner.worker.check.against_baseline import LARGEST_ERROR
from runner.worker.script.evidence import COMPARED_STEPS, Evidence

FIRST_RESULT = 1e-4  # or as in `References.tolerance`, if the numbers are coarser
# In a deep network, rounding alone moves the gradients by this much, and so the losses after them.
UPDATE, LATER_LOSS = 0.05, 0.01
MEAN_LOSS, STANDARD_ERRORS = 0.05, 3


def compare(ours: Evidence, theirs: Evidence, setup: Setup, name: str, may_redraw: bool, is_coarse: bool) -> Inspection:
    """`may_redraw`: the two cells need not draw the same dropout masks from one seed."""
    if ours.shapes != theirs.shapes:
        return Inspection(not_compared="its batches have another shape")
    if not (errors := _errors(ours, theirs, 0.02 if is_coarse else FIRST_RESULT)):
        return Inspection(not_compared="no loss was seen, as backward is not called on one number")
    same = all(error <= tolerance for error, tolerance in errors.values())
    is_redrawn = (may_redraw and ours.is_random) or not _alike(
        ours.inputs + ours.weights, theirs.inputs + theirs.weights
    )
    steps, compared = (
        min(len(ours.losses), len(theirs.losses)),
        ["losses", "weight updates"][: 1 + bool(theirs.updates)],
    )
    if not same and is_redrawn and not _trains_alone(ours, theirs):
        if not steps:
            return Inspection(not_compared="it has other random weights, inputs or masks")
        errors, same = {f"the mean loss of {steps} steps": (_mean_error(ours.losses, theirs.losses), 0)}, False
        if not setup.is_lossy and _is_within_chance(ours.losses, theirs.losses):
            return Inspection(
                not_compared=f"{OTHER_RANDOM_NUMBERS}; its mean loss over {steps} steps agrees, which is weak evidence"
            )
    elif setup.is_lossy and steps:
        late = _mean_error(ours.losses[steps // 2 :], theirs.losses[steps // 2 :])
        errors = {key: one for key, one in errors.items() if "loss" in key or _trains_alone(ours, theirs)}
        errors[f"the mean loss of steps {steps // 2 + 1} to {steps}"], same = (late, 0), False
    where = max(errors, key=lambda key: (errors[key][0] > errors[key][1], errors[key][0]))
    error = min(errors[where][0], LARGEST_ERROR)
    caveats = [f"it was compared on the script's first {COMPARED_STEPS} steps"] * same
    same = same and (not setup.is_lossy or error <= FIRST_RESULT)
    found = Deviation(
        error, same, baseline=name, where=where, compared=compared if steps else ["outputs"], caveats=caveats * same
    )
    return Inspection(deviation=found)


def _errors(ours: Evidence, theirs: Evidence, first_tolerance: float) -> dict[str, tuple[float, float]]:
    """By what was compared: its relative error, and the one that passes."""
    found = {}
    for step, (got, wanted) in enumerate(zip(ours.losses[:COMPARED_STEPS], theirs.losses, strict=False)):
        tolerance = max(first_tolerance, LATER_LOSS) if step else first_tolerance
        found[f"the loss of step {step + 1}"] = _error([got], [wanted]), tolerance
    if theirs.outputs:
        found["outputs"] = _error(ours.outputs, theirs.outputs), first_tolerance
    if theirs.updates and found:
        worst = max(map(_usual_error, ours.updates, theirs.updates), default=1)
        found["weight updates"] = 1 if _trains_alone(ours, theirs) else worst, max(UPDATE, 10 * first_tolerance)
    return found


def _error(got: list[float], wanted: list[float]) -> float:
    if len(got) != len(wanted) or not all(map(math.isfinite, got + wanted)):
        return 0 if str(got) == str(wanted) else math.inf
    size = sorted(map(abs, wanted))[len(wanted) * 9 // 10]
    return max(abs(a - b) / (max(abs(b), size) or 1) for a, b in zip(got, wanted, strict=True))


def _usual_error(got: list[float], wanted: list[float]) -> float:
    """The median element's, since rounding flips the sign of Adam's update in a few."""
    errors = [_error([a], [b]) for a, b in zip(got, wanted, strict=False) if b]
    return median(errors) if len(errors) > len(wanted) / 4 else 0


def _trains_alone(ours: Evidence, theirs: Evidence) -> bool:
    """Whether one side moves most of a weight that the other leaves as it is."""
    moved = [[fmean(map(bool, update or [0])) for update in side.updates] for side in (ours, theirs)]
    return len(moved[0]) != len(moved[1]) or any(
        min(pair) == 0 and max(pair) > 0.9 for pair in zip(*moved, strict=True)
    )


def _mean_error(got: list[float], wanted: list[float]) -> float:
    steps = min(len(got), len(wanted))
    return _error([fmean(got[:steps])], [fmean(wanted[:steps])])


def _is_within_chance(got: list[float], wanted: list[float]) -> bool:
    gaps = [a - b for a, b in zip(got, wanted, strict=False)]
    if not all(map(math.isfinite, gaps)):
        return False
    chance = STANDARD_ERRORS * stdev(gaps) / math.sqrt(len(gaps)) if len(gaps) > 1 else 0
    return abs(fmean(gaps)) <= chance or _mean_error(got, wanted) <= MEAN_LOSS


def _alike(ours: list[float], theirs: list[float]) -> bool:
    return len(ours) == len(theirs) and all(
        math.isclose(a, b, rel_tol=1e-2, abs_tol=1e-6) for a, b in zip(ours, theirs, strict=True)
    )
