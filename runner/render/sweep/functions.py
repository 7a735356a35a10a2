"""Which Python functions make the batch, and which take the rest of a step."""

from runner.records.explanation import Function, PhaseProfile
from runner.records.grouping import grouped
from runner.records.results import Cell
from runner.records.samples import DATA
from runner.render.numbers import counted, duration, figure
from runner.render.sweep.blocks import Block, Line, Table

MOST_BY_OWN_TIME, MOST_CALLERS = 5, 3
NOTABLE_SHARE = 0.1  # of a step for a phase, and of a phase for a function that only calls others
NEGLIGIBLE_SHARE = 0.01


def blocks(cells: list[Cell]) -> list[Block]:
    """Show the profiles once for each version of the user's code and data. The other ways leave those alone."""
    by_code = grouped((repr(cell.setup.program), cell) for cell in cells if cell.functions)
    found: list[Block] = []
    for cell, *_ in by_code.values():
        for profile in cell.functions:
            if profile.problem:
                found.append([Line("note", f"{cell.way}: the loader's functions are not known: {profile.problem}.")])
            elif profile.phase == DATA or _share_of_a_step(cell, profile.phase) >= NOTABLE_SHARE:
                found.append(_table(cell, profile))
    return found


def slowest_in_the_loader(cell: Cell) -> str | None:
    """Name the function in which most of the time for a batch goes, with its share."""
    for profile in cell.functions:
        if profile.phase == DATA and profile.functions:
            slowest = profile.functions[0]
            return f"{slowest.own_ms / profile.total_ms:.0%} of making it goes to {slowest.name} ({slowest.place})"
    return None


def _share_of_a_step(cell: Cell, phase: str) -> float:
    return cell.phases_ms.get(phase, 0) / sum(cell.phases_ms.values())


def _table(cell: Cell, profile: PhaseProfile) -> Table:
    shown = _worth_showing(profile)
    rows = [[one.name, one.place, f"{one.calls:,.3g}", figure(one.own_ms), figure(one.total_ms)] for one in shown]
    own_ms = [one.own_ms for one in shown]
    if profile.outside_ms >= NOTABLE_SHARE * profile.total_ms:
        rows.append(["(the loop's own lines)", "", "-", figure(profile.outside_ms), "-"])
        own_ms.append(profile.outside_ms)
    headers = ["function", "place", "calls", "own ms", "total ms"]
    return Table(headers, rows, (0, 1), _caption(cell, profile), optional=(2,), minor=(2,), bars={"own time": own_ms})


def _worth_showing(profile: PhaseProfile) -> list[Function]:
    """The slowest functions, and the user's own that lead to much of the time."""
    slowest = [one for one in profile.functions[:MOST_BY_OWN_TIME] if one.own_ms >= NEGLIGIBLE_SHARE * profile.total_ms]
    callers = [
        one
        for one in profile.functions
        if one.is_own and one not in slowest and one.total_ms >= NOTABLE_SHARE * profile.total_ms
    ]
    return slowest + sorted(callers, key=lambda one: -one.total_ms)[:MOST_CALLERS]


def _caption(cell: Cell, profile: PhaseProfile) -> str:
    timed = duration(cell.phases_ms.get(profile.phase, 0))
    under = f"Under cProfile, which slows short calls, that took {duration(profile.total_ms)}"
    if cell.setup.processes > 1:
        under += " in the first process"
    if profile.in_workers:
        batches = "1 batch" if profile.count == 1 else f"{profile.count} batches"
        what = "the functions that make one batch in a worker of the loader"
        return f"{cell.way}: {what}. {under} (mean of {batches}); a step waits {timed} for its batch."
    what = "that make a step's batches" if profile.phase == DATA else "in the rest of a step"
    return f"{cell.way}: the functions {what}. {under} (mean of {counted(profile.count, 'step')}), against {timed}."
