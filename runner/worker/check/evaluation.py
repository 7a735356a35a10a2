"""The metric over the whole evaluation set, paired row by row with the baseline's."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from runner.records.errors import CellError
from runner.records.samples import Scores
from runner.ways.sizes import resized
from runner.ways.structures import map_tensors
from runner.worker import error_kinds
from runner.worker.check import metrics
from runner.worker.data import counting
from runner.worker.data.source import Batch, seed_everything
from runner.worker.data.user_data import evaluated_rows
from runner.worker.tasks.task import Task

DRAWS_WITHOUT_A_LIMIT = 16
LEAST_KAPPA = 0.1  # the share of the way from chance to perfect
ONE_CLASS = 0.99


class NoMetricError(Exception):
    """Its message says why a cell cannot be evaluated."""


@dataclass(frozen=True)
class Scored:
    """One batch, as one model has done on it."""

    rows: int
    own_metric: float | None
    answers: metrics.Answers | None
    labels: torch.Tensor | None


Run = dict[int, Scored]  # by the batch's index


def evaluate(task: Task, batches: Iterator[tuple[int, Batch]]) -> Run:
    run, left = {}, evaluated_rows(task.setup)
    with task.running():
        task.state.rewind()
        for index, given in batches:
            rows = task.rows_of(given)
            if (whole := _filled(task, given, rows)) is None:
                continue
            task.put_state_back()
            batch = task.copy_of(whole)
            seed_everything(task.setup.seed + index)
            output = map_tensors(torch.Tensor.detach, task.forward(batch))
            if (kept := min(rows, left) if run else rows) < (ran := task.rows_of(whole)) and _is_all_rows(whole, ran):
                output, batch = map_tensors(lambda t: t[:kept] if t.shape[:1] == (ran,) else t, (output, batch))
                rows = kept
            elif rows > left and run:
                break
            found = None if task.is_in_training_mode() else metrics.answers(output, batch, rows)
            own = _score(task.source.metric, output, batch.targets) if task.source.metric else None
            if own is None and found is None:
                raise NoMetricError("its output has no class scores or embeddings to compare; add model.metric")
            run[index] = Scored(rows, own, found, found and metrics.labels(batch, found))
            if (left := left - rows) <= 0:
                break
    return run


def evaluation_set(task: Task, is_fixed: bool) -> Iterator[tuple[int, Batch]]:
    """The user's data from its start, or as many draws of `model.inputs`. Inputs that never change are one batch."""
    setup = task.setup
    if task.data:
        return enumerate(task.data.epoch())
    is_asked = setup.limit.metric_drop is not None or setup.model.options.get("eval_rows")
    numbers = itertools.count() if is_asked else range(DRAWS_WITHOUT_A_LIMIT)
    return enumerate([task.sample(0)] if is_fixed else (task.unseen(number, varied=False) for number in numbers))


def paired(cell: Run, baseline: Run, left_out: set[int]) -> Scores:
    pairs = [
        (cell[n], baseline[n]) for n in cell if n in baseline and n not in left_out and cell[n].rows == baseline[n].rows
    ]
    if not pairs:
        raise NoMetricError("it has no rows besides those that it was calibrated on")
    references = [theirs for _, theirs in pairs]
    weights = None
    if all(one.own_metric is not None for pair in pairs for one in pair):
        name, weights = "metric", torch.tensor([one.rows for one in references], dtype=torch.float64)
        ours, theirs = torch.tensor([[one.own_metric for one in pair] for pair in pairs], dtype=torch.float64).T
    elif not all(one.answers for pair in pairs for one in pair):
        raise NoMetricError("its output is of another kind than the baseline's")
    elif all(one.labels is not None for pair in pairs for one in pair):
        name, (ours, theirs) = "accuracy", (_are_right([pair[side] for pair in pairs]) for side in (0, 1))
    else:
        both = [(a.answers, b.answers) for a, b in pairs if a.answers and b.answers]
        name = "cosine" if both[0][1].values.is_floating_point() else "agreement"
        ours = torch.cat([a.against(b).double() for a, b in both])
        theirs = torch.ones_like(ours)
    weights = torch.ones_like(ours) if weights is None else weights
    value, baseline_value = (float(side @ weights / weights.sum()) for side in (ours, theirs))
    counts = torch.cat([ours * weights, theirs * weights])
    return Scores(
        name,
        rows=int(weights.sum()),
        units=len(weights),
        value=value,
        baseline=baseline_value,
        squares=float((weights * (theirs - ours - (baseline_value - value))).square().sum()),
        is_count=name != "cosine" and bool(((counts - counts.round()).abs() < 1e-3).all()),
        doubt=_doubt(references),
    )


def dump(run: Run) -> dict[int, Any]:
    return {index: dataclasses.asdict(one) for index, one in run.items()}


def load(dumped: dict[int, Any]) -> Run:
    return {
        n: Scored(**one | {"answers": one["answers"] and metrics.Answers(**one["answers"])})
        for n, one in dumped.items()
    }


def _are_right(batches: list[Scored]) -> torch.Tensor:
    return torch.cat([(one.answers.values == one.labels).flatten() for one in batches if one.answers]).double()


def _doubt(batches: list[Scored]) -> str | None:
    """A baseline that guesses has nothing to lose, so every way would pass."""
    found = [one.answers for one in batches if one.answers and one.answers.classes]
    if len(found) < len(batches) or len(chosen := torch.cat([one.values.flatten() for one in found])) < 20:
        return None
    classes, shares = chosen.unique(return_counts=True)
    if any(one.labels is None for one in batches):
        is_constant = shares.max() >= ONE_CLASS * len(chosen)
        return "the baseline gives nearly every row the same class, so agreement says little" if is_constant else None
    labels = torch.cat([one.labels.flatten() for one in batches if one.labels is not None])
    accuracy = float((labels == chosen).double().mean())
    chance = float(((labels[:, None] == classes).double().mean(0) * shares / len(chosen)).sum())
    chance = chance if len(labels.unique()) > 1 else 1 / (found[0].classes or 1)
    if accuracy - chance > max(LEAST_KAPPA * (1 - chance), 2 * math.sqrt(chance * (1 - chance) / len(chosen))):
        return None
    return (
        f"the baseline gets {accuracy:.1%} of the labels right, where guessing would get {chance:.1%}; "
        "check the weights, the labels and the preprocessing"
    )


def _filled(task: Task, batch: Batch, rows: int) -> Batch | None:
    """A last, smaller batch gets its rows again, since a mode may take only whole ones. None if that cannot be done."""
    found = task.data.survey if task.data else None
    if not found or len(set(found.rows[: found.epoch.batches])) > 1 or rows >= (whole := found.rows[0]):
        return batch
    filled = map_tensors(lambda tensor: resized(tensor, 0, whole) if tensor.dim() else tensor, batch)
    return filled if _is_all_rows(batch, rows) and task.is_within_its_ranges(filled) else None


def _is_all_rows(batch: Batch, rows: int) -> bool:
    """Whether its rows are the first dimension of tensors, and nothing else."""
    lists = (size for place, size in counting.extents(batch).items() if place.endswith("]"))
    is_plain = batch.targets is None or isinstance(batch.targets, torch.Tensor)
    return is_plain and rows not in lists and all(one.shape[:1] in ((), (rows,)) for one in batch.tensors)


def _score(metric: Callable[[Any, Any], Any], output: Any, targets: Any) -> float:
    try:
        value = float(metric(output, targets))
    except Exception as error:
        if error_kinds.is_out_of_memory(error):
            raise
        reason = f"model.metric(output, targets) must return one number: {error_kinds.one_line(error)}"
        raise CellError("failed", reason) from error
    if not math.isfinite(value):
        raise CellError("failed", f"model.metric returned {value}; it must return a finite number")
    return value
