"""Checking each cell's results after it is timed. A check that runs out of memory never discards the timing."""

import contextlib
import dataclasses
from collections.abc import Callable

from runner.analysis.accuracy.limits import why_wrong
from runner.analysis.summary import described
from runner.records.errors import CellError
from runner.records.parts import Part
from runner.records.protocol import Baseline, Checked, Replicate
from runner.records.results import PlannedCell
from runner.records.samples import JIT_CALLS, CellSamples, Inspection
from runner.scheduling.testbed import Testbed

NO_ROOM = "there is not enough memory to run eager for comparison"


class Checker:
    """Checks a group's cells. The first that agrees with eager saves its results, as the reference for the rest."""

    def __init__(self, testbed: Testbed, is_alone: bool, evaluates_all: bool = True) -> None:
        """Without `evaluates_all`, the metric runs only for the baseline and in `evaluate`."""
        self._testbed, self._is_alone, self._evaluates = testbed, is_alone, evaluates_all
        self.baseline: PlannedCell | None = None
        self.seconds = 0.0

    def check(
        self, cell: PlannedCell, replicate: Replicate | None, device_mb: float, close_others: Callable[[], None]
    ) -> Checked:
        """Check the cell in its timed replicate.

        If memory runs out, try a new replicate alone, then the references on the CPU, then leave the cell unchecked.
        """
        started_s = self._testbed.now_s()
        try:
            if replicate and (checked := _unless_oom(lambda: self._ask(cell, replicate, on_cpu=False))):
                return checked
            close_others()
            checked = _unless_oom(lambda: self._ask_a_new_replicate(cell, on_cpu=False))
            checked = checked or self._check_on_cpu(cell, device_mb)
            return checked or Checked(None, Inspection(unchecked=NO_ROOM))
        finally:
            self.seconds += self._testbed.now_s() - started_s

    def evaluate(self, cell: PlannedCell, device_mb: float) -> Checked:
        before, self._evaluates = self._evaluates, True
        try:
            return self.check(cell, None, device_mb, lambda: None)
        finally:
            self._evaluates = before

    def record_again(self, baseline: PlannedCell) -> None:
        """Record the baseline's results again for a resumed search. Errors are ignored: its next set will meet them."""
        with contextlib.suppress(CellError):
            self.check(baseline, None, 0, lambda: None)

    def _check_on_cpu(self, cell: PlannedCell, device_mb: float) -> Checked | None:
        casts_alike = cell.setup.precision == "float32"  # autocast casts other operators on the CPU
        if not (self._testbed.on_accelerator and casts_alike and self._testbed.has_room(device_mb)):
            return None
        try:
            return self._ask_a_new_replicate(cell, on_cpu=True)
        except CellError as error:
            if error.status == "wrong":
                raise
            return None  # the model may need its device, or take too long without it

    def _ask_a_new_replicate(self, cell: PlannedCell, on_cpu: bool) -> Checked:
        replicate, started = self._testbed.start(cell, 0, cold=False)
        with contextlib.closing(replicate):
            replicate.calls(JIT_CALLS * len(started.calls_ms), 0)  # so that the code that was timed is checked
            return self._ask(cell, replicate, on_cpu)

    def _ask(self, cell: PlannedCell, replicate: Replicate, on_cpu: bool) -> Checked:
        first = self.baseline or cell
        evaluates = self._evaluates or first is cell
        checked = replicate.check(self._baseline_for(cell), first is cell, self._is_alone, on_cpu, evaluates)
        self.baseline = first
        return checked

    def _baseline_for(self, cell: PlannedCell) -> Baseline:
        """The group's baseline; for a candidate of `best` with another batch size, the baseline at that size."""
        first, size = self.baseline or cell, cell.setup.batch_size
        is_candidate = cell.setup.goal == "throughput" or cell.setup.as_shipped
        if not is_candidate or size == first.setup.batch_size:
            return Baseline(
                first.way, first.setup, self._testbed.recording_file(first), self._testbed.answers_file(first)
            )
        name = first.setup.mode.name
        if cell.setup.goal != "throughput":
            name += " on the same micro-batches"
        return Baseline(name, first.setup.changed(batch_size=size, task=_accumulating_as(cell, first)), None)

    def with_verdict(self, cell: PlannedCell, samples: CellSamples, checked: Checked) -> CellSamples:
        return with_verdict(cell, samples, checked, self._baseline_for(cell).name)


def with_verdict(cell: PlannedCell, samples: CellSamples, checked: Checked, baseline: str) -> CellSamples:
    """Add what the check has found to the cell's samples, with the status that its verdict gives it."""
    samples = dataclasses.replace(samples, status="ok", reason=None, check=checked.check, inspection=checked.inspection)
    judged = described(cell, samples)
    if not judged.breaks_a_limit:
        return samples
    return dataclasses.replace(samples, status="wrong", reason=why_wrong(judged, baseline))


def _unless_oom(check: Callable[[], Checked]) -> Checked | None:
    try:
        return check()
    except CellError as error:
        if error.status != "oom":
            raise
        return None


def _accumulating_as(cell: PlannedCell, baseline: PlannedCell) -> Part:
    """The baseline's task with the cell's count of micro-batches, each of which draws its own dropout masks."""
    task, own = baseline.setup.task, cell.setup.task.options
    return dataclasses.replace(task, options=task.options | {key: own[key] for key in own.keys() & {"accumulate"}})
