"""Checking a timed cell against eager and against the group's baseline. `records/verdict.py` judges what is found."""

import dataclasses
import traceback
from pathlib import Path

from runner.records.axes import name_prefix, spelled
from runner.records.errors import CellError
from runner.records.parts import EAGER
from runner.records.protocol import Baseline, Checked
from runner.records.samples import Check, Deviation, Inspection
from runner.records.setup import Setup
from runner.worker import error_kinds
from runner.worker.check import memoizing
from runner.worker.check.against_baseline import NotComparableError, RandomVariationError, deviation
from runner.worker.check.against_eager import check_against_eager
from runner.worker.check.by_metric import Role, is_worth_evaluating, with_metric
from runner.worker.check.fitness import Place, named, reading_values, unfit
from runner.worker.check.recording import Recording
from runner.worker.check.references import References, Subject, has_random_weights
from runner.worker.check.sequence import FEWEST_INPUTS, MOST_INPUTS, CallSequence
from runner.worker.tasks.build import reference_setup
from runner.worker.tasks.task import Task
from runner.worker.timing.clock import Clock


def check_cell(
    subject: Subject, clock: Clock, baseline: Baseline, is_baseline: bool, frozen: list[Place], evaluates: bool
) -> Checked:
    """Run all checks on a timed cell. The baseline is checked first, and saves its recording for the other cells.

    `frozen` has the places at which tracing has warned. `evaluates` allows the metric, which is slow, to run.
    """
    task, setup = subject.task, subject.task.setup
    stored = None
    if baseline.recording and not is_baseline:
        stored = Recording.load(Path(baseline.recording))

    references = _references(subject, stored, baseline.setup, is_baseline, has_frozen_values=bool(frozen))
    if is_baseline and baseline.recording and references.is_eager and not setup.is_lossy and references.is_pure:
        references.cell.shared_calls = references.sequence.to_share()
    references.cell.name = baseline.name
    check = _against_eager(references, frozen)
    repeat_speedup = None
    if setup.runs_own_code and not task.data:
        repeat_speedup = _repeat_speedup(references, clock)

    found, expected = _against_the_baseline(references, check, baseline, is_baseline, stored)
    _refuse_global_changes(setup, baseline.setup, check, found.deviation)
    if is_baseline and baseline.recording:
        expected.save(Path(baseline.recording))
    if is_baseline and setup.as_shipped:
        has_random_weights(task)  # handing over asks, in a process that holds the winner's copy of the weights too

    may_lose = setup.is_lossy or (found.deviation is not None and not found.deviation.same)
    if evaluates and is_worth_evaluating(task, is_baseline, may_lose):
        found = with_metric(found, references, baseline, _role(setup, is_baseline, uses_its_files=expected is stored))
    found = dataclasses.replace(
        found,
        repeat_speedup=repeat_speedup,
        shapes=[list(batch.tensors[0].shape) for batch in references.sequence.resized],
        random_data=_random_data(references) if found.scores or may_lose else [],
        unfit=unfit(references, expected, frozen),
        output_sample=references.cell.output_sample(),
    )
    return Checked(check, found)


def only_sample_outputs(task: Task) -> Checked:
    """For a cell with nothing to be held against in its own sweep. A reproduction will be held against it."""
    try:
        recording = CallSequence(task, resizes=False).begin(task, FEWEST_INPUTS, open_ended=False)
    except Exception:  # it takes only the inputs that it was timed on, or there is no room for others
        traceback.print_exc()
        return Checked(None, Inspection())
    return Checked(None, Inspection(output_sample=recording.output_sample()))


def _references(
    subject: Subject, stored: Recording | None, baseline: Setup, is_baseline: bool, has_frozen_values: bool
) -> References:
    """Record the cell and its eager twin, on at least as many inputs as the baseline had."""
    if has_frozen_values:  # any input may show a frozen branch, so all are used, however long they take
        fewest_inputs = MOST_INPUTS
    elif stored:
        fewest_inputs = stored.length
    else:
        fewest_inputs = FEWEST_INPUTS
    mode = subject.task.setup.mode
    takes_any_size = mode.is_eager or mode.traits.own_guards
    offered = stored if subject.task.setup.program == baseline.program else None
    return References(subject, fewest_inputs, not stored, resizes=is_baseline or not takes_any_size, offered=offered)


def _against_eager(references: References, frozen: list[Place]) -> Check | None:
    try:
        return check_against_eager(references)
    except CellError as error:
        if error.status != "wrong" or not frozen:
            raise
        place = reading_values(references.eager_task, frozen) or frozen[0]  # a test of a shape is seldom to blame
        raise CellError("wrong", f"{error.reason}; tracing froze a value at {named(place)}") from error


def _against_the_baseline(
    references: References, check: Check | None, baseline: Baseline, is_baseline: bool, stored: Recording | None
) -> tuple[Inspection, Recording]:
    """Return the cell's deviation or why it has none, and the exact results that it was held against."""
    setup = references.task.setup
    expected = stored or references.cell
    if stored:
        needs_own_recording = _ignores_the_seed(references, stored, baseline.setup)
    else:
        needs_own_recording = setup.is_lossy or not is_baseline
    try:
        if needs_own_recording:
            expected = _record_here(references, baseline)
        if expected is references.cell:
            return Inspection(), expected
        return Inspection(deviation=deviation(references, check, expected, baseline.setup)), expected
    except NotComparableError as error:
        is_same_code = setup.as_shipped or setup.program == baseline.setup.program
        is_only_random = isinstance(error, RandomVariationError) and is_same_code
        return Inspection(not_compared=str(error), draws_other_numbers=is_only_random), expected


def _role(setup: Setup, is_baseline: bool, uses_its_files: bool) -> Role:
    if is_baseline:
        return "lossy baseline" if setup.is_lossy else "exact baseline"
    return "follower" if uses_its_files else "apart"


def _random_data(references: References) -> list[str]:
    """Which of the weights and the inputs are random, and so say little of a trained model."""
    found = []
    if has_random_weights(references.task):
        found.append("weights")
    if references.sequence.is_unseen and not references.task.data:
        found.append("inputs")
    return found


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
        exact = references.build(baseline.setup.lossless)
        recording = references.sequence.record(exact)
        recording.updates = references.sequence.updates(exact)
    except Exception as error:
        if error_kinds.is_infrastructure_error(error):
            raise
        traceback.print_exc()
        raise NotComparableError(f"in float32 and eager, the model raises {error_kinds.one_line(error)}") from error
    recording.weights = references.cell.weights
    recording.name = _exact_name(baseline)
    return recording


def _exact_name(baseline: Baseline) -> str:
    """The baseline's name with the exact value in place of each lossy one, or else after it: `trace in float32`."""
    setup, words = baseline.setup, baseline.name.split(" ")
    exact_words = {setup.mode.name: EAGER.name}
    needed = [EAGER.name] if setup.mode.lossy else []
    for key, exact in setup.lossy_axes.items():
        exact_words[name_prefix(key) + spelled(getattr(setup, key))] = f"{name_prefix(key)}{exact}"
        needed.append(f"{name_prefix(key)}{exact}")
    words = [exact_words.get(word, word) for word in words]
    return " in ".join([" ".join(words), *(word for word in needed if word not in words)])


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
