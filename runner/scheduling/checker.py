"""Checking each cell's results after it is timed. A check that runs out of memory never discards the timing."""

import contextlib
import dataclasses
from collections.abc import Callable

from runner.records.errors import CellError, Status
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
            return checked or self._check_on_cpu(cell, device_mb) or _unchecked(cell)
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
        baseline = Baseline(first.way, first.setup, self._testbed.recording_file(first))
        is_candidate = cell.setup.goal == "throughput" or cell.setup.as_shipped
        if is_candidate and (size := cell.setup.batch_size) != first.setup.batch_size:
            name = first.setup.mode.name + " on the same micro-batches" * (cell.setup.goal != "throughput")
            baseline = Baseline(name, first.setup.changed(batch_size=size, task=_accumulating_as(cell, first)), None)
        checked = replicate.check(baseline, first is cell, self._is_alone, on_cpu, self._evaluates or first is cell)
        self.baseline = first
        return checked


def with_check(samples: CellSamples, checked: Checked) -> CellSamples:
    reason = checked.inspection.over_limit
    status: Status = "wrong" if reason else "ok"
    return dataclasses.replace(
        samples, status=status, reason=reason, check=checked.check, inspection=checked.inspection
    )


def _unless_oom(check: Callable[[], Checked]) -> Checked | None:
    try:
        return check()
    except CellError as error:
        if error.status != "oom":
            raise
        return None


def _unchecked(cell: PlannedCell) -> Checked:
    is_limited = cell.setup.limit.allows_loss
    over_limit = f"a limit is set, and its results cannot be compared: {NO_ROOM}" if is_limited else None
    return Checked(None, Inspection(unchecked=NO_ROOM, over_limit=over_limit))


def _accumulating_as(cell: PlannedCell, baseline: PlannedCell) -> Part:
    """The baseline's task with the cell's count of micro-batches, each of which draws its own dropout masks."""
    task, own = baseline.setup.task, cell.setup.task.options
    return dataclasses.replace(task, options=task.options | {key: own[key] for key in own.keys() & {"accumulate"}})
