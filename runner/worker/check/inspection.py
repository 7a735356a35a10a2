"""Checking a timed cell: against eager, against the group's baseline, and against the user's limits."""

import dataclasses
import traceback
from pathlib import Path
from typing import Literal

import torch

from runner.records.axes import name_prefix, spelled
from runner.records.errors import CellError
from runner.records.parts import EAGER
from runner.records.protocol import Baseline, Checked
from runner.records.samples import Check, Deviation, Inspection, Scores, is_only_random
from runner.records.setup import Setup
from runner.worker import error_kinds
from runner.worker.check import evaluation, memoizing, scores
from runner.worker.check.against_baseline import NotComparableError, deviation
from runner.worker.check.against_eager import check_against_eager
from runner.worker.check.fitness import Place, unfit
from runner.worker.check.recording import Recording
from runner.worker.check.references import References, Subject, has_random_weights
from runner.worker.check.sequence import FEWEST_INPUTS, MOST_INPUTS
from runner.worker.tasks.build import reference_setup
from runner.worker.tasks.task import Task
from runner.worker.timing.clock import Clock

FLOAT32_ROUNDING = 1e-7

# A follower is compared with the baseline's files; a cell that is apart has other weights or rows than those.
Role = Literal["exact baseline", "lossy baseline", "follower", "apart"]


def check_cell(
    subject: Subject, clock: Clock, baseline: Baseline, is_baseline: bool, frozen: list[Place], evaluates: bool
) -> Checked:
    """Run all checks on a timed cell. The baseline is checked first, and saves its recording for the other cells."""
    task, mode = subject.task, subject.task.setup.mode
    stored = None if is_baseline or not baseline.recording else Recording.load(Path(baseline.recording))
    inputs = stored.length if stored else FEWEST_INPUTS
    # After a tracer warning, use all inputs however long they take: any of them may show a frozen branch.
    resizes = is_baseline or not (mode.is_eager or mode.traits.own_guards)
    references = References(subject, MOST_INPUTS if frozen else inputs, not stored, resizes)
    check = check_against_eager(references)
    repeat_speedup = _repeat_speedup(references, clock) if task.setup.runs_own_code and not task.data else None
    cell = references.cell
    cell.name = baseline.name

    shapes = [list(batch.tensors[0].shape) for batch in references.sequence.resized]
    found, expected = Inspection(repeat_speedup=repeat_speedup, shapes=shapes), stored or cell
    try:
        is_own_reference = is_baseline and not task.setup.is_lossy
        if _ignores_the_seed(references, stored, baseline.setup) if stored else not is_own_reference:
            expected = _record_here(references, baseline)
        if expected is not cell:
            found = dataclasses.replace(found, deviation=deviation(references, check, expected, baseline.setup))
    except NotComparableError as error:
        found = dataclasses.replace(found, not_compared=str(error))
    _refuse_global_changes(task.setup, baseline.setup, check, found.deviation)
    if is_baseline and baseline.recording:
        expected.save(Path(baseline.recording))
    differs = task.setup.is_lossy or bool(found.deviation and not found.deviation.same)
    if evaluates and _is_worth_evaluating(task, is_baseline or differs, differs):
        role: Role = "exact baseline" if is_own_reference else "lossy baseline" if is_baseline else "follower"
        found = _evaluated(found, references, baseline, role if is_baseline or expected is stored else "apart")
    if found.scores or differs:
        is_random = {"weights": has_random_weights(task), "inputs": references.sequence.is_unseen and not task.data}
        found = dataclasses.replace(found, random_data=[kind for kind in is_random if is_random[kind]])
    is_same_code = task.setup.as_shipped or task.setup.program == baseline.setup.program
    reason = over_limit(found, expected.name, task.setup, is_same_code)
    return Checked(check, dataclasses.replace(found, over_limit=reason, unfit=unfit(references, expected, frozen)))


def _is_worth_evaluating(task: Task, has_news: bool, differs: bool) -> bool:
    if task.source.metric or task.setup.limit.metric_drop is not None:
        return True
    is_inference = task.setup.task.code == "inference" and task.data is not None
    return is_inference and (has_news if task.setup.model.options.get("dataset") else differs)


def _evaluated(found: Inspection, references: References, baseline: Baseline, role: Role) -> Inspection:
    try:
        scored = _scores(references, baseline, role)
    except scores.NoMetricError as error:
        return dataclasses.replace(found, not_evaluated=str(error))
    if role == "exact baseline" and scored.name in ("agreement", "cosine"):
        return found  # with itself
    compared = found.deviation and dataclasses.replace(
        found.deviation, metric=scored.value, baseline_metric=scored.baseline
    )
    return dataclasses.replace(found, scores=scored, metric=scored.value, deviation=compared)


def _scores(references: References, baseline: Baseline, role: Role) -> Scores:
    """Score the cell against the baseline, whose answers are loaded from its file if valid here, or else computed."""
    task, file, is_fixed = references.task, Path(f"{baseline.recording}.answers"), references.sequence.is_fixed
    ours = theirs = evaluation.evaluate(task, evaluation.evaluation_set(task, is_fixed))
    if role == "follower" and file.exists():
        theirs = scores.load(torch.load(file, weights_only=True))
    elif role != "exact baseline":
        if baseline.setup.program != task.setup.program:
            raise scores.NoMetricError(f"{baseline.name} was not evaluated; add limit.metric_drop")
        theirs = evaluation.evaluate(references.build(_exact(baseline)), evaluation.evaluation_set(task, is_fixed))
    if baseline.recording and role != "apart":
        torch.save(scores.dump(theirs), file)
    calibrating = {*task.data.survey.calibration, task.data.survey.example} if task.data else {0} if is_fixed else set()
    is_only_a_start = bool(task.data and not task.data.survey.epoch.is_whole)
    return scores.paired(ours, theirs, calibrating if task.setup.is_calibrated else set(), is_only_a_start)


def _repeat_speedup(references: References, clock: Clock) -> float | None:
    """The model's speedup on a repeated input. A mode that adds to it is wrong: we would be timing a cache lookup."""
    varied = references.sequence.is_resampled
    gain = memoizing.repeat_speedup(references.task, clock, varied)
    if gain and not references.task.setup.mode.built_in:
        eagers_gain = memoizing.repeat_speedup(references.eager_task, clock, varied) or 1
        if gain > memoizing.SMALLEST_GAIN * eagers_gain:
            reason = f"it remembers its inputs: a new one takes {gain:,.1f} times as long as one that it has had"
            raise CellError("wrong", reason)
    return gain


def _ignores_the_seed(references: References, stored: Recording, baseline: Setup) -> bool:
    """Whether the same program has made other weights or inputs in this process than in the baseline's."""
    cell = references.cell
    is_same_program = references.task.setup.program == baseline.program
    return is_same_program and (cell.weights != stored.weights or cell.inputs != stored.inputs)


def _record_here(references: References, baseline: Baseline) -> Recording:
    """Record the baseline's settings in eager, with lossy ones off, on this process's weights and inputs."""
    if references.task.setup.dtype != "auto" and not references.can_be_built_afresh():
        raise NotComparableError("its weights were cast, and model.factory does not make the same ones afresh")
    try:
        recording = references.sequence.record(exact := references.build(_exact(baseline)))
        recording.updates = references.sequence.updates(exact)
    except Exception as error:
        if error_kinds.is_infrastructure_error(error):
            raise
        traceback.print_exc()
        raise NotComparableError(f"in float32 and eager, the model raises {error_kinds.one_line(error)}") from error
    recording.weights, recording.name = references.cell.weights, _exact_name(baseline)
    return recording


def _exact(baseline: Baseline) -> Setup:
    return baseline.setup.changed(**baseline.setup.lossy_axes)


def _exact_name(baseline: Baseline) -> str:
    """The baseline's name, with the exact value in place of each lossy one."""
    setup = baseline.setup
    exact = {
        f"{name_prefix(k)}{spelled(getattr(setup, k))}": f"{name_prefix(k)}{v}" for k, v in setup.lossy_axes.items()
    }
    words = [(exact | {setup.mode.name: EAGER.name}).get(word, word) for word in baseline.name.split(" ")]
    unnamed = [word for word in [EAGER.name] * setup.mode.lossy + [*exact.values()] if word not in words]
    return " in ".join([" ".join(words), *unnamed])


def _refuse_global_changes(setup: Setup, baseline: Setup, check: Check | None, found: Deviation | None) -> None:
    """Raise if a user's mode agrees with eager in its own process, but not with the eager baseline.

    Such a mode patches torch or the model's class, which changes the eager model in its process as well.
    """
    if not check or not found or found.same or setup.mode.built_in or setup.is_lossy:
        return
    in_eager = dataclasses.replace(reference_setup(setup), label=baseline.label, import_paths=baseline.import_paths)
    if in_eager == baseline:
        where = f"{found.where} (relative error {found.error:.2g})"
        raise CellError("wrong", f"it disagrees with eager in {where}, by changing something for its whole process")


def over_limit(found: Inspection, baseline: str, setup: Setup, is_same_code: bool) -> str | None:
    limit = setup.limit
    is_exact = is_only_random(found.not_compared) and is_same_code and not setup.is_lossy
    if limit.error is not None and found.not_compared and not is_exact:
        return f"limit.error is set, and it cannot be compared with {baseline}: {found.not_compared}"
    if limit.error is not None and found.deviation and found.deviation.error > limit.error:
        return (
            f"its results differ from those of {baseline} by {found.deviation.error:.2g} in "
            f"{found.deviation.where}, beyond limit.error={limit.error:g}"
            + (" (rounding explains it, so that limit may be too tight)" if found.deviation.same else "")
        )
    if limit.metric_drop is None:
        return None
    if found.not_evaluated and (setup.is_lossy or found.not_compared or (found.deviation and not found.deviation.same)):
        return f"limit.metric_drop is set, and {found.not_evaluated}"
    scored = found.scores
    if scored and scored.baseline - scored.value > limit.metric_drop + FLOAT32_ROUNDING * abs(scored.baseline):
        return (
            f"its {scored.name} is {scored.value:.4g}, against {scored.baseline:.4g} for {baseline}, "
            f"beyond limit.metric_drop={limit.metric_drop:g} (on {scored.rows:,} rows)"
        )
    return None
