"""Did the mode break the model? The reference is eager with the cell's own other settings."""

import math
from statistics import fmean

import torch

from runner.records.errors import CellError
from runner.records.samples import Check, CheckMethod
from runner.worker.check import updates
from runner.worker.check.caveats import caveats, frozen_counters
from runner.worker.check.differences import MISSING, Difference, differences, largest
from runner.worker.check.references import References
from runner.worker.check.rounding import Rounding

NO_REFERENCE_FACTOR = 10  # times the tolerance, where there is no more exact result to judge by
COARSE_ROUNDING = 0.1
RANDOMNESS_ALLOWANCE = 3  # times eager's own spread


def check_against_eager(references: References) -> Check | None:
    """Compare the cell with eager, and raise CellError if it is wrong.

    Returns None for eager itself, and for a cell that is meant to differ from eager.
    """
    if references.is_eager:
        return None
    cell, eager = references.cell, references.eager
    _refuse_other_precision(references)
    found = differences(cell, eager)
    if references.task.setup.approximates:
        if missing := [one for one in found if one.problem == MISSING and one.is_gradient]:
            raise _wrong(missing[0])
        return None
    tolerance = references.tolerance(references.dtypes)
    tf32_tolerance = references.tf32_tolerance if largest(found).error > tolerance else None
    tolerance = tf32_tolerance or tolerance
    method: CheckMethod = "close"
    is_random = False
    if largest(found).error > tolerance:
        method = "rounding"
        if unexplained := _beyond_rounding(references, tolerance, largest(found).call):
            method, is_random = "distribution", _within_spread(references, found, unexplained)
    of_updates = updates.compare(references, cell.updates, eager.updates, by_value=method != "distribution")
    if of_updates.faults:
        worst = largest(of_updates.faults)
        raise CellError(
            "wrong", f"it leaves other weights than eager: {worst.where} (relative error {worst.error:.2g})"
        )

    error = largest(found).error or of_updates.error or 0
    remarks = [*caveats(references, eager.before_update()), *frozen_counters(references)]
    if method == "rounding" and error > COARSE_ROUNDING:
        remarks.append(f"rounding alone moves its results by up to {error:.0%}, so agreement is weak evidence")
    if references.ran_elsewhere:
        remarks.append("eager ran on the CPU for this check, as it does not fit on the device")
    return Check(
        inputs=len(references.sequence),
        compared=eager.kinds + of_updates.kinds,
        largest_error=error if math.isfinite(error) else None,
        method=method,
        unseen=references.sequence.is_unseen,
        random=is_random,
        caveats=remarks,
        tf32_tolerance=tf32_tolerance,
    )


def mean_square(found: list[Difference]) -> float:
    return fmean(min(one.error, 1e6) ** 2 for one in found) if found else 0.0


def _beyond_rounding(references: References, tolerance: float, worst_call: int) -> list[Difference]:
    cell, eager = references.cell, references.eager
    # One call shows less of eager's own rounding than all do, so what it explains is explained.
    partly = references.exact_in_one_call(worst_call)
    if partly and not Rounding(eager, partly).unexplained(cell, eager, tolerance, references.gradient_sensitivity):
        return []
    exact = references.exact
    if exact is None:
        exact = references.jittered or eager
        tolerance = max(tolerance, NO_REFERENCE_FACTOR * references.tolerance(references.dtypes))
    return Rounding(eager, exact).unexplained(cell, eager, tolerance, references.gradient_sensitivity)


def _within_spread(references: References, found: list[Difference], unexplained: list[Difference]) -> bool:
    """Raise unless eager varies as much between its own runs. Returns whether random numbers cause that variation."""
    repeats, is_random = references.repeated, False
    draws_others = references.task.setup.mode.own_random_numbers or references.ran_elsewhere
    if draws_others and not any(largest(repeat).error for repeat in repeats):
        repeats, is_random = references.reseeded, True
    varying = [one for repeat in repeats for one in repeat if one.error]
    # State that cannot be put back may wear off after a call or two. From there on, eager is a strict reference.
    lasting = {one.key for one in varying if is_random or 2 * one.call >= len(references.eager.calls)}
    passing = {(one.key, one.call) for one in varying}
    if strict := [one for one in unexplained if one.key not in lasting and (one.key, one.call) not in passing]:
        # Report the first mismatch with its full error: those in `strict` have had rounding subtracted.
        first = next(one for one in found if (one.key, one.call) == (strict[0].key, strict[0].call))
        raise _wrong(first)
    keys = {one.key for one in unexplained}
    spread = mean_square([one for repeat in repeats for one in repeat if one.key in keys])
    if mean_square([one for one in found if one.key in keys]) > RANDOMNESS_ALLOWANCE**2 * spread:
        worst = largest(unexplained)
        if worst.problem:
            raise _wrong(worst)
        raise CellError("wrong", f"{worst.where} lies further from eager's than eager's own runs lie from each other")
    return is_random


def _wrong(found: Difference) -> CellError:
    if found.problem == MISSING:
        return CellError("wrong", f"{found.where} is missing: eager computes it, and this cell does not")
    size = found.problem or (f"relative error {found.error:.2g}" if math.isfinite(found.error) else "NaN or infinity")
    where = f"{found.where} at call {found.call + 1}"
    return CellError("wrong", f"on unseen inputs it disagrees with eager in {where} ({size})")


def _refuse_other_precision(references: References) -> None:
    precision = references.task.setup.precision
    only_in_eager = references.eager.output_dtypes - references.cell.output_dtypes
    if precision != "float32" and getattr(torch, precision) in only_in_eager:
        raise CellError("unsupported", f"this mode ignores autocast: its outputs are not {precision}, as eager's are")
