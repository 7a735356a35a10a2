"""Starting replicates, so that each cell's caches are cold once however often its first set is tried."""

from runner.processes.connection import LiveReplicate
from runner.records.protocol import Started
from runner.records.results import PlannedCell
from runner.scheduling.testbed import Testbed


class Starter:
    def __init__(self, testbed: Testbed) -> None:
        self._testbed = testbed
        self._started: set[str] = set()
        self._cold_starts: dict[str, Started] = {}

    def start(self, cell: PlannedCell, template: int, is_first: bool) -> tuple[LiveReplicate, Started]:
        """A first replicate reports the cold start's times, even if that start was in a set that was given up."""
        replicate, started = self._testbed.start(cell, template, cold=is_first and cell.id not in self._cold_starts)
        self._started.add(cell.id)
        return replicate, self._cold_starts.setdefault(cell.id, started) if is_first else started

    def must_compile(self, cell: PlannedCell) -> bool:
        """Also in a resumed sweep, whose caches are gone."""
        return cell.setup.mode.compiles and cell.id not in self._started

    def forget(self, cell: PlannedCell) -> None:
        """What it compiled or tuned on a full device may be slower code, which must not be reused."""
        self._cold_starts.pop(cell.id, None)
