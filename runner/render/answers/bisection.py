"""What `bisect` says."""

from typing import Any

from runner.analysis.bisection import Boundary
from runner.records.results import Cell, Results, Speedup
from runner.render.numbers import listed, with_interval
from runner.render.sweep.tables import Table


def comparison(pair: list[Cell]) -> str:
    old, new = pair
    return f"{new.setup.revision} against {old.setup.revision}: {' '.join(_found(old, new)).strip()}"


def table(results: Results) -> Table:
    pairs = (cells for _, cells in results.by_group())
    rows = [[new.setup.revision, old.setup.revision, *_found(old, new)] for old, new in pairs]
    return Table(["commit", "against", "speedup [95%]", "verdict"], rows, (0, 1, 2, 3))


def no_slowdown(good: str, bad: str, cells: list[Cell]) -> str:
    if not any(cell.speedup for cell in cells):
        broken = next(cell for cell in cells if not cell.ok)
        return f"{broken.setup.revision} does not run ({broken.reason}). Both ends must."
    if any(cell.verdict == "inconclusive" for cell in cells[-2:]):
        return f"{bad} is not shown to be slower than {good}. For a small difference, add measure=careful."
    return f"{bad} is not slower than {good}, so there is no commit to find."


def answer(found: Boundary, last: Speedup | None, whole: Speedup, subject: str, swept: dict[str, Any]) -> str:
    settings = " ".join(f"{key}={value}" for key, value in swept.items() if value is not None)
    where = f" with {settings}" if settings else ""
    overall = f"The whole range is {1 / whole.value:.2f}× slower{where}."
    if last is None or last.verdict != "slower":
        return (
            f"No one commit is shown to be the cause: the search ended at {found.first_bad}, which is not shown to be "
            f"slower than {found.last_good}. {overall} It may have crept in, in steps below measure.margin."
        )
    if found.skipped:
        suspects = listed([*found.skipped, found.first_bad], 8)
        return f"The cause is one of {suspects}: only the last of them runs. {overall}"
    size = f"{1 / last.value:.2f}× slower [{1 / last.high:.2f}, {1 / last.low:.2f}]"
    return f'{found.first_bad} ("{subject}") is {size} than the commit before it. {overall}'


def _found(old: Cell, new: Cell) -> list[str]:
    if new.speedup:
        return [with_interval(new.speedup), new.speedup.outcome]
    return ["", new.status if old.ok else f"{old.setup.revision} is {old.status}"]
