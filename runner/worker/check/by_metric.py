"""Scoring a cell and the baseline by the metric. The baseline's answers are computed once, and kept in a file."""

import dataclasses
from pathlib import Path
from typing import Literal

import torch

from runner.records.protocol import Baseline
from runner.records.samples import Inspection, Scores
from runner.worker.check import evaluation, scores
from runner.worker.check.references import References
from runner.worker.tasks.task import Task

# A follower is compared with the baseline's files. A cell that is apart has other weights or rows than those.
Role = Literal["exact baseline", "lossy baseline", "follower", "apart"]


def is_worth_evaluating(task: Task, is_baseline: bool, may_lose: bool) -> bool:
    """Whether the user has asked for a metric, or it would tell something that the deviation does not."""
    setup = task.setup
    if task.source.metric or setup.limit.metric_drop is not None:
        return True
    if setup.task.code != "inference" or task.data is None:
        return False
    return may_lose or (is_baseline and bool(setup.model.options.get("dataset")))


def with_metric(found: Inspection, references: References, baseline: Baseline, role: Role) -> Inspection:
    try:
        scored = _scores(references, baseline, role)
    except scores.NoMetricError as error:
        return dataclasses.replace(found, not_evaluated=str(error))
    if role == "exact baseline" and (
        scored.name in ("agreement", "cosine") or (scored.name, scored.value) == ("r2", 1)
    ):
        return found  # it could only agree with itself
    deviation = found.deviation
    if deviation:
        deviation = dataclasses.replace(deviation, metric=scored.value, baseline_metric=scored.baseline)
    return dataclasses.replace(found, scores=scored, metric=scored.value, deviation=deviation)


def _scores(references: References, baseline: Baseline, role: Role) -> Scores:
    task, is_fixed = references.task, references.sequence.is_fixed
    file = Path(f"{baseline.recording}.answers")
    ours = evaluation.evaluate(task, evaluation.evaluation_set(task, is_fixed))
    if role == "exact baseline":
        theirs = ours
    elif role == "follower" and file.exists():
        theirs = scores.load(torch.load(file, weights_only=True))
    elif baseline.setup.program == task.setup.program:
        exact = references.build(baseline.setup.lossless)
        theirs = evaluation.evaluate(exact, evaluation.evaluation_set(task, is_fixed))
    else:
        raise scores.NoMetricError(f"{baseline.name} was not evaluated; add limit.metric_drop")
    if baseline.recording and role != "apart":
        torch.save(scores.dump(theirs), file)
    is_only_a_start = task.data is not None and not task.data.survey.epoch.is_whole
    return scores.paired(ours, theirs, _calibrating_batches(task, is_fixed), is_only_a_start)


def _calibrating_batches(task: Task, is_fixed: bool) -> set[int]:
    """The numbers of the batches that the cell was calibrated on, and so must not be scored on."""
    if not task.setup.is_calibrated:
        return set()
    if task.data:
        return {*task.data.survey.calibration, task.data.survey.example}
    return {0} if is_fixed else set()
