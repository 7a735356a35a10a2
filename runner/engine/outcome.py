"""How a sweep ended: its exit status, and what the terminal shows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypeGuard

from runner.analysis.exit_status import BAD_CELLS, INTERRUPTED, OK, judge
from runner.engine.stored.partial import so_far
from runner.records import shell
from runner.records.results import FAULTS, Results
from runner.records.workloads import kind_of
from runner.render.answers import dry_run, gate
from runner.render.formats import terminal
from runner.render.sweep import brief
from runner.render.sweep.blocks import Block, Line
from runner.storage.folder import SweepFolder


@dataclass(frozen=True)
class Outcome:
    results: Results
    folder: SweepFolder | None = None  # None after a dry run
    interrupted: bool = False
    run_id: str | None = None
    model_uri: str | None = None  # of the version that `tracking.register` has made
    not_registered: str | None = None  # or why there is none

    @property
    def exit_status(self) -> int:
        if self.folder is None:
            return OK
        if self.interrupted:
            return INTERRUPTED
        return judge(self.results)[0] or (BAD_CELLS if self.not_registered else OK)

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
            "Logs": _has_telling_logs(results.best is not None, statuses) and shell.quoted(folder.logs),
            "Traces": folder.traces.exists() and shell.quoted(folder.traces),
            "MLflow": self.run_id and f"{shell.command('ui')}   # run {self.run_id}",
            "Model": self.model_uri,
            "Again": self._can_choose_again() and f"{shell.command('resume', folder.path)} limit.KEY=VALUE",
            "Go on": self._can_go_on() and shell.command("resume", folder.path),
        }
        paths = [Line("path", f"{name:8}{place}") for name, place in places.items() if place]
        body = brief.blocks(shown)
        closing = [*(gate.blocks(results, *judge(results)) if results.gate else []), *closing]
        blocks = [*body, *closing]
        blocks += [[Line("note", text)] for text in kind_of(shown.cells[0].setup).closing_notes(shown.cells)]
        answer = next(filter(_has_answer, [*closing, *body]))
        lines_from_answer = terminal.as_text([*blocks[blocks.index(answer) :], paths]).count("\n")
        if lines_from_answer > terminal.screen_lines():  # the answer has scrolled away, so repeat it
            repeated = ("answer",) if results.best else ("answer", "note")
            blocks.append([line for line in answer if line.kind in repeated])
        if self.not_registered:
            blocks.append([Line("open", f"Not registered. {self.not_registered}")])
        return [*blocks, paths]

    def _can_choose_again(self) -> bool:
        best = self.results.best
        return bool(best and len(best.trade_off) > 1 and self.folder and self.folder.ended_plan.exists())

    def _can_go_on(self) -> bool:
        if self.results.best or self.results.bisection:
            return self.folder is not None and self.folder.plan.exists()
        return any(cell.status == "pending" for cell in self.results.cells)


def _has_telling_logs(is_a_search: bool, statuses: Collection[str]) -> bool:
    """A search expects some of its candidates to be unsupported."""
    return any(status in FAULTS for status in statuses) or ("unsupported" in statuses and not is_a_search)


def _what_is_left_out(results: Results) -> str | None:
    if results.best or results.bisection or not brief.is_wanted(results) or not any(cell.ok for cell in results.cells):
        return None
    phases = ["phases"] if any(len(cell.phases_ms) > 1 for cell in results.cells) else []
    counts = brief.notes_left_out(results)
    topics = ["start-up", *phases, "memory"][: 3 - len(counts)]  # so that the line fits 80 columns
    return f"{', '.join([*topics, *counts])}: details=true shows them"


def _has_answer(block: Block) -> TypeGuard[list[Line]]:
    return isinstance(block, list) and any(line.kind == "answer" for line in block)
