"""How a sweep ended: its exit status, and what the terminal shows."""

from collections.abc import Sequence
from dataclasses import dataclass

from runner.analysis.exit_status import INTERRUPTED, OK, judge
from runner.engine.stored.partial import so_far
from runner.records import shell
from runner.records.results import FAULTS, Results
from runner.render.answers import dry_run, gate
from runner.render.sweep import sections
from runner.render.sweep.sections import Block, Line
from runner.storage.folder import SweepFolder


@dataclass(frozen=True)
class Outcome:
    results: Results
    folder: SweepFolder | None = None  # None after a dry run
    interrupted: bool = False
    run_id: str | None = None

    @property
    def exit_status(self) -> int:
        return OK if self.folder is None else INTERRUPTED if self.interrupted else judge(self.results)[0]

    def blocks(self, closing: Sequence[Block] = ()) -> list[Block]:
        results, folder = self.results, self.folder
        if folder is None:
            return dry_run.blocks(results)
        statuses = {cell.status for cell in results.cells}
        places = {
            "Folder": results.best and results.best.folder and shell.quoted(folder.handed_over),
            "Recipe": results.best and results.best.recipe and shell.quoted(folder.recipe),
            "Report": shell.quoted(folder.report),
            "Gate": results.gate and shell.quoted(folder.gate),
            "Logs": statuses & {*FAULTS, *["unsupported"] * (not results.best)} and shell.quoted(folder.logs),
            "Traces": folder.traces.exists() and shell.quoted(folder.traces),
            "MLflow": self.run_id and f"{shell.command('ui')}   # run {self.run_id}",
            "Go on": "pending" in statuses and shell.command("resume", folder.path),
        }
        return [
            *sections.sweep_blocks(so_far(results, folder), brief=True),
            *(gate.blocks(results, *judge(results)) if results.gate else []),
            *closing,
            [Line("path", f"{name:8}{place}") for name, place in places.items() if place],
        ]
