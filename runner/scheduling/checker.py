"""Having each cell's first replicate described and checked, once it is timed."""

from runner.records import codec
from runner.records.results import Cell
from runner.records.samples import CellSamples, Check, Facts, Inspection
from runner.records.setup import Baseline
from runner.scheduling.seams import Replica, Site


class Checker:
    """The first cell that agrees with eager leaves its results behind, and the later ones are compared with those."""

    def __init__(self, site: Site, cells: list[Cell]) -> None:
        self._site, self._is_alone = site, len(cells) == 1
        self._baseline: Cell | None = None
        self.seconds = 0.0

    def inspect(self, cell: Cell, replica: Replica) -> CellSamples:
        environment, facts = replica.ask("environment"), codec.decode(Facts, replica.ask("facts"))
        first = self._baseline or cell
        baseline = Baseline(first.way, first.setup, self._site.recording_file(first))
        started_s = self._site.now_s()
        try:
            reply = replica.ask("check", baseline=baseline, is_baseline=first is cell, is_alone=self._is_alone)
        finally:
            self.seconds += self._site.now_s() - started_s
        self._baseline = first
        inspection = codec.decode(Inspection, reply["inspection"])
        return CellSamples(
            status="wrong" if inspection.over_limit else "ok",
            reason=inspection.over_limit,
            environment=environment,
            facts=facts,
            check=reply["check"] and codec.decode(Check, reply["check"]),
            inspection=inspection,
        )
