"""The end of a sweep on the terminal."""

from runner.analysis.exit_status import INTERRUPTED, OK, judge
from runner.engine.session import Outcome
from runner.records.results import FAULTS
from runner.render import dry_run as plan_view
from runner.render import gate, sections, terminal
from runner.render.command_lines import shown
from runner.render.sections import Block, Line


def present(outcome: Outcome, closing: list[Block] | None = None) -> int:
    """Print a sweep's answer, and return its exit status."""
    results, folder = outcome.results, outcome.folder
    if folder is None:
        terminal.show(plan_view.blocks(results))
        return OK
    status, culprits = judge(results)
    is_unfinished = any(cell.status == "pending" for cell in results.cells)
    places = {
        "Report": shown(folder.report),
        "Gate": results.gate and shown(folder.gate),
        "Logs": any(cell.status in (*FAULTS, "unsupported") for cell in results.cells) and shown(folder.logs),
        "Traces": folder.traces.exists() and shown(folder.traces),
        "MLflow": outcome.run_id and f"torch-matrix ui   (run {outcome.run_id})",
        "Go on": is_unfinished and f"torch-matrix resume {shown(folder.path)}",
    }
    terminal.show(
        [
            *sections.sweep_blocks(results, brief=True),
            *(gate.blocks(results, status, culprits) if results.gate else []),
            *(closing or []),
            [Line("path", f"{name:8}{place}") for name, place in places.items() if place],
        ]
    )
    return INTERRUPTED if outcome.interrupted else status
