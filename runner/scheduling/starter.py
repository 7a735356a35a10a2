"""Starting replicates, so that each cell's caches are cold once however often its first set is tried."""

import contextlib
import math
from collections.abc import Mapping

from runner.processes.connection import LiveReplicate, OutOfTimeError
from runner.records.errors import CellError
from runner.records.protocol import Started
from runner.records.results import PlannedCell
from runner.scheduling.testbed import Testbed


class Starter:
    def __init__(self, testbed: Testbed) -> None:
        self._testbed = testbed
        self._started: set[str] = set()
        self._built: set[str] = set()
        self._can_share: set[str] = set()
        self._cold_starts: dict[str, Started] = {}
        self.latest_s: Mapping[str, float] = {}  # by id, when a cell must have been built

    def start(self, cell: PlannedCell, template: int, is_first: bool) -> tuple[LiveReplicate, Started]:
        """Start a replicate. A cell's first reports the cold start's times, even if those are from an abandoned set."""
        try:
            with self._testbed.until(self.latest_s.get(cell.id, math.inf)):
                is_cold = is_first and cell.id not in self._cold_starts and cell.id not in self._built
                replicate, started = self._testbed.start(cell, template, is_cold)
        except OutOfTimeError:
            if cell.id not in self.latest_s:
                raise
            raise CellError("pending", "there was no time to build it") from None
        self._started.add(cell.id)
        if started.can_start_beside_others and cell.setup.measure.side_by_side:
            self._can_share.add(cell.id)
        return replicate, self._cold_starts.setdefault(cell.id, started) if is_first else started

    def build_side_by_side(self, cells: list[PlannedCell], baseline: PlannedCell, template: int) -> None:
        """Make the files of new candidates in parallel, since converting takes one core and only loading is timed.

        A cell that fails here is built again alone, and only a failure there counts.
        """
        new = [cell for cell in cells if cell.id not in self._started and _is_only_loaded(cell)]
        if len(new) < 2 or baseline.id not in self._can_share:
            return
        latest_s = max(self.latest_s.get(cell.id, math.inf) for cell in new)
        with contextlib.suppress(OutOfTimeError), self._testbed.until(latest_s):
            for cell_id, (replicate, _) in self._testbed.start_side_by_side(new, template).items():
                replicate.close()
                self._built.add(cell_id)

    def start_side_by_side(self, cells: list[PlannedCell], template: int) -> dict[str, tuple[LiveReplicate, Started]]:
        """Start in parallel the cells that allow it, and return the started replicates by cell id.

        A cell that fails here is started alone from now on, and only a failure there counts.
        """
        able = [cell for cell in cells if cell.id in self._can_share]
        if len(able) < 2:
            return {}
        started = self._testbed.start_side_by_side(able, template)
        self._can_share -= {cell.id for cell in able} - started.keys()
        return started

    def must_compile(self, cell: PlannedCell) -> bool:
        """Whether the cell compiles and has not been started yet. A resumed sweep has no caches, so it starts over."""
        return cell.setup.mode.compiles and cell.id not in self._started | self._built

    def forget(self, cell: PlannedCell) -> None:
        """Forget the cell's cold start, so that it is redone: code compiled or tuned on a full device may be slower."""
        self._cold_starts.pop(cell.id, None)
        self._started.discard(cell.id)
        self._built.discard(cell.id)


def _is_only_loaded(cell: PlannedCell) -> bool:
    setup = cell.setup
    return setup.as_shipped and setup.mode.traits.own_kernels and not setup.apply_to and setup.processes == 1
