"""How a sweep ended: its exit status, and what the terminal shows."""

from collections.abc import Sequence
from dataclasses import dataclass

from runner.analysis.exit_status import INTERRUPTED, OK, judge
from runner.engine.stored.partial import so_far
from runner.records import shell
from runner.records.results import FAULTS, Results
from runner.render.answers import dry_run, gate
from runner.render.formats import terminal
from runner.render.numbers import counted
from runner.render.sweep import brief
from runner.render.sweep.sections import Block, Line
from runner.storage.folder import SweepFolder

SCREEN_LINES = 24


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
        shown = so_far(results, folder)
        statuses = {cell.status for cell in results.cells}
        places = {
            "Folder": results.best and results.best.folder and shell.quoted(folder.handed_over),
            "Recipe": results.best and results.best.recipe and shell.quoted(folder.recipe),
            "Report": shell.quoted(folder.report),
            "More": _what_is_left_out(shown),
            "Gate": results.gate and shell.quoted(folder.gate),
            "Logs": statuses & {*FAULTS, *["unsupported"] * (not results.best)} and shell.quoted(folder.logs),
            "Traces": folder.traces.exists() and shell.quoted(folder.traces),
            "MLflow": self.run_id and f"{shell.command('ui')}   # run {self.run_id}",
            "Go on": "pending" in statuses and shell.command("resume", folder.path),
        }
        paths = [Line("path", f"{name:8}{place}") for name, place in places.items() if place]
        body, closing = (
            brief.blocks(shown),
            [*(gate.blocks(results, *judge(results)) if results.gate else []), *closing],
        )
        if not closing and terminal.as_text([*body, paths]).count("\n") > SCREEN_LINES:
            closing = [_answer_in(body)]  # it has scrolled away
        return [*body, *closing, paths]


def _what_is_left_out(results: Results) -> str | None:
    if results.best or results.bisection or not brief.is_wanted(results) or not any(cell.ok for cell in results.cells):
        return None
    phases = ", phases" * any(len(cell.phases_ms) > 1 for cell in results.cells)
    notes = f", {counted(count, 'more note')}" if (count := brief.notes_left_out(results)) else ""
    return f"start-up, memory{phases}{notes}: in the report, or with details=true"


def _answer_in(blocks: list[Block]) -> list[Line]:
    answers = (block for block in blocks if isinstance(block, list) and any(line.kind == "answer" for line in block))
    return [line for line in next(answers) if line.kind in ("answer", "note")]
