"""Running a model over the whole evaluation set, outside the timing."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from runner.records.errors import CellError
from runner.ways.sizes import resized
from runner.ways.structures import map_tensors
from runner.worker import error_kinds, stages
from runner.worker.check import metrics
from runner.worker.check.scores import NoMetricError, Run, Scored
from runner.worker.data import counting
from runner.worker.data.source import Batch, seed_everything
from runner.worker.data.user_data import evaluated_rows
from runner.worker.tasks.task import Task

DRAWS_WITHOUT_A_LIMIT = 16


def evaluate(task: Task, is_fixed: bool, known: Run | None = None) -> Iterator[tuple[int, Scored]]:
    """Yield the results on each batch of the evaluation set. The model is not called on those that are `known`."""
    left, expected = evaluated_rows(task.setup), expected_rows(task)
    with task.running():
        task.state.rewind()
    for number, (index, given) in enumerate(evaluation_set(task, is_fixed)):
        rows = task.rows_of(given)
        can_be_cut = _is_all_rows(given, rows)
        if left <= 0 or (number and rows > left and not can_be_cut):
            return
        stages.announce("evaluating", f"{evaluated_rows(task.setup) - left:,} of {expected:,} rows")
        scored = (known or {}).get(index)
        if not scored and (whole := _filled(task, given, rows)) is not None:
            with task.running():
                seed_everything(task.setup.seed + index)
                scored = _scored(task, task.copy_of(whole), min(rows, left) if can_be_cut else rows)
        if scored:
            left -= scored.rows
            yield index, scored


def expected_rows(task: Task) -> int:
    """The most rows that the evaluation set can have."""
    most, found = evaluated_rows(task.setup), task.data.survey if task.data else None
    return min(most, sum(found.rows)) if found and found.epoch.is_whole and all(found.rows) else most


def evaluation_set(task: Task, is_fixed: bool) -> Iterator[tuple[int, Batch]]:
    """Batches from all over the user's data, or draws of `model.inputs`. Inputs that never change are one batch."""
    setup = task.setup
    if task.data:
        unevaluated = set(task.data.survey.unevaluated)
        return ((index, batch) for index, batch in enumerate(task.data.epoch()) if index not in unevaluated)
    is_asked = setup.limit.on_metric is not None or setup.model.options.get("eval_rows")
    numbers = itertools.count() if is_asked else range(DRAWS_WITHOUT_A_LIMIT)
    return enumerate([task.sample(0)] if is_fixed else (task.unseen(number, varied=False) for number in numbers))


def _scored(task: Task, batch: Batch, rows: int) -> Scored:
    """Run the model on the batch, and score the first `rows` rows."""
    output, ran = map_tensors(torch.Tensor.detach, task.forward(batch)), task.rows_of(batch)
    task.put_state_back()
    if rows < ran:
        output, batch = map_tensors(lambda one: one[:rows] if one.shape[:1] == (ran,) else one, (output, batch))
    kind, pooling = declared_kind(task), task.source.pooling
    found = None if task.is_in_training_mode() else metrics.answers(output, batch, rows, kind, pooling)
    own = _score(task.source.metric, output, batch.targets) if task.source.metric else None
    if own is None and found is None:
        raise NoMetricError("its output has nothing to compare row by row; add model.metric")
    if found and found.classes and _problem_type(task) == "multi_label_classification":
        found = dataclasses.replace(found, doubt=metrics.NOT_ONE_CLASS)
    return Scored(rows, own, found, metrics.labels(batch, found) if found else None)


def declared_kind(task: Task) -> str | None:
    """What the user or the model's library says that its output is."""
    model = task.setup.model
    if model.options.get("output"):
        return model.options["output"]
    if _problem_type(task) == "regression":
        return "values"
    if model.options.get("method"):
        return None
    if model.code == "timm":
        return "classes" if task.written.num_classes else "embedding"
    is_a_classifier = type(task.written).__module__.rpartition(".")[0] == "torchvision.models"
    return "classes" if model.code == "torchvision" and is_a_classifier else None


def _problem_type(task: Task) -> str | None:
    return getattr(getattr(task.written, "config", None), "problem_type", None)  # as transformers names it


def _filled(task: Task, batch: Batch, rows: int) -> Batch | None:
    """Fill a short last batch by repeating its rows, since a mode may take only full ones. None if impossible."""
    found = task.data.survey if task.data else None
    if not found or len(set(found.rows[: found.epoch.batches])) > 1:
        return batch
    whole = found.rows[0]
    if rows >= whole:
        return batch
    filled = map_tensors(lambda tensor: resized(tensor, 0, whole) if tensor.dim() else tensor, batch)
    return filled if _is_all_rows(batch, rows) and task.is_within_its_ranges(filled) else None


def _is_all_rows(batch: Batch, rows: int) -> bool:
    """Whether the batch has its rows only along the first dimension of tensors, so that it can be cut or filled."""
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
