"""Does a cell compute what the group's baseline computes?"""

import dataclasses
import math

import torch

from runner.records.samples import Check, Deviation
from runner.records.setup import Setup
from runner.worker.check import updates
from runner.worker.check.against_eager import RANDOMNESS_ALLOWANCE, mean_square
from runner.worker.check.caveats import caveats
from runner.worker.check.differences import MISSING, Difference, differences, largest, pairs
from runner.worker.check.error import GAP, as_real, in_pieces
from runner.worker.check.evaluation import declared_kind
from runner.worker.check.metrics import evident_kind
from runner.worker.check.recording import OUTPUTS, Key, Recording
from runner.worker.check.references import References
from runner.worker.check.rounding import Rounding
from runner.worker.tasks.task import Task

LARGEST_ERROR = 1e6  # stands for a NaN or an infinity too, which JSON cannot hold
CAST_ERROR = 0.02  # the same values in another data type, or drawn on another CPU


class NotComparableError(Exception):
    """Raised with a message that completes "X cannot be compared with the baseline: ..."."""


class RandomVariationError(NotComparableError):
    """The difference from the baseline is no larger than that between two seeds."""


def deviation(references: References, check: Check | None, baseline: Recording, its_setup: Setup) -> Deviation:
    """Find how far the cell's results are from the baseline's, and whether rounding explains that."""
    setup = references.task.setup
    if setup.task.code != its_setup.task.code:
        raise NotComparableError("it does another task")
    has_other_strategy = setup.requires_grad != its_setup.requires_grad
    common_part = _CommonPart(references.cell, baseline, has_other_strategy)
    baseline = common_part.baseline

    # What a lossy setting costs would drown in other dropout masks. The cell's own eager has the baseline's.
    has_other_masks = check is not None and check.method == "distribution" and check.random
    is_judged_by_its_eager = setup.is_lossy and has_other_masks
    cell = common_part(references.eager if is_judged_by_its_eager else references.cell)
    found = _comparable_differences(cell, baseline)
    worst = largest(found)

    tolerance, tf32_tolerance = references.tolerance(cell.output_dtypes & baseline.output_dtypes), None
    # A lossy setting must not hide in TF32's allowance, and nor must other code or other weights.
    if worst.error > tolerance and not setup.is_lossy and setup.program == its_setup.program:
        tf32_tolerance = references.tf32_tolerance
        tolerance = tf32_tolerance or tolerance
    same = worst.error <= tolerance
    if not same:
        if not alike(cell.inputs, baseline.inputs):
            raise NotComparableError("it gets other inputs")
        # A mode that has passed its check has the results of its own eager, which can be run more exactly.
        has_passed_strictly = check is not None and check.method != "distribution"
        judged = common_part(references.eager) if has_passed_strictly else cell
        same = not setup.is_lossy and _is_rounding(references, common_part, judged, tolerance)
    is_repeatable = baseline.shared_calls is not None and setup.program == its_setup.program
    if not same and not is_repeatable and _is_random_variation(references, differences(cell, baseline)):
        raise RandomVariationError("its results vary from run to run about as much as they differ from the baseline's")

    own_updates = [] if has_other_strategy else references.cell.updates
    of_updates = updates.compare(references, own_updates, baseline.updates, by_value=same)
    worst = largest([worst, *of_updates.faults])
    same = same and not of_updates.faults

    where = worst.where
    if worst.problem:
        where += ", which is missing"
    if is_judged_by_its_eager:
        where += " of eager in its settings"
    if same:
        remarks = caveats(references, baseline)
    else:
        remarks = [] if alike(cell.weights, baseline.weights) else ["their weights differ"]
    return Deviation(
        error=min(worst.error or of_updates.error or 0, LARGEST_ERROR),
        same=same,
        cosine=_cosine(cell, baseline),
        top1=_top1(cell, baseline, references.task),
        baseline=baseline.name,
        where=where,
        compared=baseline.kinds + of_updates.kinds,
        caveats=remarks,
        tf32_tolerance=tf32_tolerance if same else None,
        inputs=min(cell.length, baseline.length) if references.sequence.is_unseen else 1,
    )


def _comparable_differences(cell: Recording, baseline: Recording) -> list[Difference]:
    """The differences, with an error of 1 for a missing tensor. Raises if the results are of another form."""
    found = differences(cell, baseline)
    if not found:
        raise NotComparableError("their outputs hold no tensor that can be reached")
    for one in found:
        if one.problem and one.problem != MISSING:
            raise NotComparableError(f"it has {one.problem} in {one.where}")
    return [dataclasses.replace(one, error=1.0) if one.problem else one for one in found]


class _CommonPart:
    """Reduces a recording to the tensors that both cells produce, under the baseline's names."""

    def __init__(self, cell: Recording, baseline: Recording, other_strategy: bool) -> None:
        ours, theirs = ([key for key in side.keys if key[0] == "gradients"] for side in (cell, baseline))
        shapes = [[side.series(key)[0].shape for key in keys] for side, keys in ((cell, ours), (baseline, theirs))]
        were_renamed = set(ours) != set(theirs) and shapes[0] == shapes[1] and not other_strategy
        self._renamed = dict(zip(ours, theirs, strict=True)) if were_renamed else {}
        self._left_out = set(ours) ^ set(theirs) if other_strategy else set()
        # A buffer that no step writes to shows in the outputs, if it matters.
        buffers = {key for side in (cell, baseline) for key in side.keys if key[0] == "buffers"}
        self._left_out |= {key for key in buffers if not _is_written(key, cell, baseline)}
        self.baseline = self(baseline, rename=False)

    def __call__(self, recording: Recording, rename: bool = True) -> Recording:
        renamed = self._renamed if rename else {}
        calls = []
        for call in recording.before_update().calls:
            kept: dict[str, dict[str, torch.Tensor]] = {kind: {} for kind in call}
            for kind, tensors in call.items():
                for path, tensor in tensors.items():
                    if (kind, path) not in self._left_out:
                        _, new_path = renamed.get((kind, path), (kind, path))
                        kept[kind][new_path] = tensor
            calls.append(kept)
        return dataclasses.replace(recording, calls=calls, ends_with_update=False)


def _is_written(buffer: Key, cell: Recording, baseline: Recording) -> bool:
    """Whether both recordings have the buffer in one shape, and at least one of them changes it."""
    sides = cell.series(buffer), baseline.series(buffer)
    if not all(sides) or len({tensor.shape for series in sides for tensor in series}) > 1:
        return False
    return any(not torch.equal(series[0], series[-1]) for series in sides)


def _is_rounding(references: References, common_part: _CommonPart, judged: Recording, tolerance: float) -> bool:
    """Whether rounding explains the difference: both sides are near the more exact run.

    Otherwise one side has lost precision, or computes something else.
    """
    if largest(differences(judged, common_part.baseline)).error <= tolerance:
        return True
    exact = common_part(references.exact or references.jittered or references.eager)
    return not any(
        Rounding(side, exact).unexplained(judged, common_part.baseline, tolerance, references.gradient_sensitivity)
        for side in (judged, common_part.baseline)
    )


def _is_random_variation(references: References, found: list[Difference]) -> bool:
    """Whether the difference is about as large as that between two seeds of eager."""
    kind = references.eager.kinds[0]
    distance = mean_square([one for one in found if one.key[0] == kind])
    spread = mean_square([one for repeat in references.reseeded for one in repeat if one.key[0] == kind])
    return spread / RANDOMNESS_ALLOWANCE**2 < distance < spread * RANDOMNESS_ALLOWANCE**2


def alike(ours: list[float], theirs: list[float]) -> bool:
    return len(ours) == len(theirs) and all(
        math.isclose(a, b, rel_tol=CAST_ERROR, abs_tol=1e-6) for a, b in zip(ours, theirs, strict=True)
    )


def _paired_floats(cell: Recording, baseline: Recording) -> dict[Key, list[tuple[torch.Tensor, torch.Tensor]]]:
    """Pair the cell's float outputs with the baseline's. A task without outputs uses the first kind it records."""
    found: dict[Key, list[tuple[torch.Tensor, torch.Tensor]]] = {}
    for _, key, got, wanted in pairs(cell, baseline):
        if got is not None and key[0] == baseline.kinds[0] and wanted.is_floating_point() and wanted.numel():
            found.setdefault(key, []).append((as_real(got), as_real(wanted)))
    return found


def _cosine(cell: Recording, baseline: Recording) -> float | None:
    """The lowest cosine similarity of any tensor. Masked values are left out: they make any two tensors parallel."""
    cosines = []
    for key, paired in _paired_floats(cell, baseline).items():
        products = torch.zeros(2, 2, dtype=torch.float64)
        for got, wanted in (piece for pair in paired for piece in in_pieces(*pair)):
            both = torch.stack([got.flatten(), wanted.flatten()]).double()
            both = both.where(both[1].abs() <= GAP * baseline.size(key), 0)
            products += both @ both.T
        if products[1, 1]:
            cosines.append((products[0, 1] / products.diag().sqrt().prod()).nan_to_num(0).clamp(-1, 1).item())
    return min(cosines, default=None)


def _top1(cell: Recording, baseline: Recording, task: Task) -> float | None:
    """Top-1 agreement in the first output that is known to hold class scores, for rows or for their positions."""
    for (kind, path), paired in _paired_floats(cell, baseline).items():
        first = paired[0][1]
        is_shaped_so = kind == OUTPUTS and first.dim() in (2, 3) and first.shape[-1] > 1
        if is_shaped_so and (declared_kind(task) or evident_kind(path, first, _labels_for(first, task))) == "classes":
            agree = torch.cat([(got.argmax(-1) == wanted.argmax(-1)).flatten() for got, wanted in paired])
            return agree.float().mean().item()
    return None


def _labels_for(output: torch.Tensor, task: Task) -> torch.Tensor | None:
    targets = task.batches[0].targets
    return targets.cpu() if isinstance(targets, torch.Tensor) and targets.shape[:1] == output.shape[:1] else None
