"""Scoring a cell and the baseline by the metric. The baseline's answers are computed once, and kept in a file."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import torch

from runner.records.protocol import Baseline
from runner.records.samples import LIKENESSES, Inspection, Scores
from runner.worker.check import evaluation, scores
from runner.worker.check.generated.scoring import generated_scores
from runner.worker.check.looks import Looks
from runner.worker.check.references import References
from runner.worker.data.user_data import FromFiles
from runner.worker.tasks.task import Task

# A follower is compared with the baseline's files. A cell that is apart has other weights or rows than those.
Role = Literal["exact baseline", "lossy baseline", "follower", "apart"]


def is_worth_evaluating(task: Task, is_baseline: bool, may_lose: bool) -> bool:
    """Whether the user has asked for a metric, or it would tell something that the deviation does not."""
    setup = task.setup
    if task.source.metric or setup.limit.on_metric is not None:
        return True
    if setup.task.code not in ("inference", "generate") or task.data is None:
        return False
    return may_lose or (is_baseline and bool(setup.model.options.get("dataset")))


def with_metric(found: Inspection, references: References, baseline: Baseline, role: Role) -> Inspection:
    try:
        scored = _scores(references, baseline, role)
    except scores.NoMetricError as error:
        return dataclasses.replace(found, not_evaluated=str(error))
    if scored is None or (role == "exact baseline" and _only_agrees_with_itself(scored)):
        return found
    deviation = found.deviation
    if deviation:
        deviation = dataclasses.replace(deviation, metric=scored.value, baseline_metric=scored.baseline)
    return dataclasses.replace(found, scores=scored, metric=scored.value, deviation=deviation)


def _only_agrees_with_itself(scored: Scores) -> bool:
    if scored.name == "word_accuracy":
        return not scored.has_transcripts
    return scored.name in LIKENESSES or (scored.name, scored.value) == ("r2", 1)


def _scores(references: References, baseline: Baseline, role: Role) -> Scores | None:
    task, is_fixed = references.task, references.sequence.is_fixed
    if task.new_tokens and not task.source.metric:
        return generated_scores(references, baseline, role.endswith("baseline"), role == "apart")
    if role == "exact baseline" and _can_wait(references):
        return None
    left_out, theirs = _calibrating_batches(task, is_fixed), BaselineAnswers(references, baseline, role)
    looks, ours = Looks(task, left_out), scores.Run()
    for index, scored in evaluation.evaluate(task, is_fixed, theirs.known if role == "exact baseline" else None):
        ours[index] = scored
        if role == "follower" and looks.is_due(ours) and looks.rules_the_limit_out(ours, theirs.up_to(index)):
            break
    if role == "exact baseline":
        theirs.known = ours
    answers = theirs.up_to(max(ours, default=0))
    theirs.save()
    is_only_a_start = task.data is not None and not task.data.survey.epoch.is_whole
    found = scores.paired(ours, answers, left_out, is_only_a_start)
    return dataclasses.replace(found, is_cut_short=looks.has_ruled_it_out)


class BaselineAnswers:
    """Read from the file, and computed here as far as that lacks them."""

    def __init__(self, references: References, baseline: Baseline, role: Role) -> None:
        self._references, self._baseline = references, baseline
        self._file = Path(baseline.answers) if baseline.answers and role != "apart" else None
        self._weights, self.known = references.task.initial_weights, scores.Run()
        if self._file and self._file.exists():
            weights, dumped = torch.load(self._file, weights_only=True)
            if role == "follower" or weights == self._weights:  # a resumed baseline may have made other weights
                self._weights, self.known = weights, scores.load(dumped)
        self._is_another_program = baseline.setup.program != references.task.setup.program
        if self._is_another_program and not self.known:
            raise scores.NoMetricError(f"{baseline.name} was not evaluated; add limit.metric_drop")

    def up_to(self, last: int) -> scores.Run:
        if last not in self.known and not self._is_another_program:
            for index, scored in self._computed:
                self.known[index] = scored
                if index >= last:
                    break
        return self.known

    def save(self) -> None:
        if self._file:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            torch.save([self._weights, scores.dump(self.known)], self._file.with_suffix(".partial"))
            self._file.with_suffix(".partial").replace(self._file)

    @functools.cached_property
    def _computed(self) -> Iterator[tuple[int, scores.Scored]]:
        exact = self._references.build(self._baseline.setup.lossless)
        return evaluation.evaluate(exact, self._references.sequence.is_fixed, dict(self.known))


def _can_wait(references: References) -> bool:
    """Whether the baseline has no score of its own, and any process gives its answers. A search may need only a few."""
    task = references.task
    has_score = task.source.metric or task.batches[0].targets is not None
    return task.setup.as_shipped and isinstance(task.data, FromFiles) and not has_score and references.is_pure


def _calibrating_batches(task: Task, is_fixed: bool) -> set[int]:
    """The numbers of the batches that the cell was calibrated on, and so must not be scored on."""
    if not task.setup.is_calibrated:
        return set()
    if task.data:
        return {*task.data.survey.calibration, task.data.survey.example}
    return {0} if is_fixed else set()
