"""What `bisect` says."""

from collections.abc import Callable
from typing import Any

from runner.analysis.across_sweeps.bisection import MUCH, Suspect
from runner.records.results import Cell, Results, Speedup
from runner.render.numbers import listed, with_interval
from runner.render.sweep.blocks import Table

ALL_OF_IT = 0.95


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


def answer(suspects: list[Suspect], whole: Speedup, describe: Callable[[str, str], str], swept: dict[str, Any]) -> str:
    """Say which commits caused the slowdown. `describe(previous, commit)` gives the words for a commit."""
    settings = " ".join(f"{key}={value}" for key, value in swept.items() if value is not None)
    overall = f"The whole range is {_slower(whole)}{f' with {settings}' if settings else ''}."
    if not (causes := [one for one in suspects if one.is_cause]):
        return f"No one commit is shown to be the cause. {overall} {_why_none(suspects[0], whole)}"
    rest = 1 - sum(one.share for one in causes)
    unexplained = [f"No commit was found for the other {rest:.0%}."] if rest >= MUCH else []
    return " ".join([*(_cause(one, describe) for one in causes), overall, *unexplained])


def _cause(cause: Suspect, describe: Callable[[str, str], str]) -> str:
    at = cause.boundary
    assert cause.speedup
    share = "all" if cause.share >= ALL_OF_IT else f"about {cause.share:.0%}"
    if at.skipped:
        return f"One of {listed([*at.skipped, at.first_bad], 8)} explains {share} of it: only the last of them runs."
    merged = f", merged by {cause.merge}," if cause.merge else ""
    return (
        f"{describe(at.last_good, at.first_bad)}{merged} is {_slower(cause.speedup)} than the commit before it, "
        f"which explains {share} of the slowdown."
    )


def _why_none(suspect: Suspect, whole: Speedup) -> str:
    at, step = suspect.boundary, suspect.speedup
    if step is None:
        return f"The search ended at {at.first_bad}, which did not run again."
    found = f"The largest step that was found is at {at.first_bad}, with a speedup of {with_interval(step)}"
    if step.low < whole.value**MUCH:
        return f"{found}: too noisy to say more. Add measure=careful, or try when the machine is quieter."
    return f"{found}, so it may have crept in over many commits."


def _slower(speedup: Speedup) -> str:
    interval = f" [{1 / speedup.high:.2f}, {1 / speedup.low:.2f}]" if speedup.low else ""
    return f"{1 / speedup.value:.2f}× slower{interval}"


def _found(old: Cell, new: Cell) -> list[str]:
    if new.speedup:
        return [with_interval(new.speedup), new.speedup.outcome]
    return ["", new.status if old.ok else f"{old.setup.revision} is {old.status}"]
