"""Collecting facts from each cell's first replicate, and checking its results, after it is timed."""

from collections.abc import Sequence

from runner.records.errors import Status
from runner.records.protocol import Baseline, Replicate
from runner.records.results import PlannedCell
from runner.records.samples import CellSamples
from runner.scheduling.testbed import Testbed


class Checker:
    """The first cell that agrees with eager saves its results, and later cells are compared with those."""

    def __init__(self, testbed: Testbed, cells: Sequence[PlannedCell]) -> None:
        self._testbed, self._is_alone = testbed, len(cells) == 1
        self._baseline: PlannedCell | None = None
        self.seconds = 0.0

    def inspect(self, cell: PlannedCell, replicate: Replicate) -> CellSamples:
        environment, facts = replicate.environment(), replicate.facts()
        first = self._baseline or cell
        baseline = Baseline(first.way, first.setup, self._testbed.recording_file(first))
        started_s = self._testbed.now_s()
        try:
            checked = replicate.check(baseline, is_baseline=first is cell, is_alone=self._is_alone)
        finally:
            self.seconds += self._testbed.now_s() - started_s
        self._baseline = first
        reason = checked.inspection.over_limit
        status: Status = "wrong" if reason else "ok"
        return CellSamples(status, reason, [], environment, facts, checked.check, checked.inspection)
