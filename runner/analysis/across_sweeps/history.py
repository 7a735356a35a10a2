"""Logged cells as a series for each cell and kind of machine, with the changes of level in it."""

import itertools
import math

from runner.analysis.across_sweeps import series
from runner.analysis.across_sweeps.comparison import CAN_MATTER
from runner.analysis.across_sweeps.levels import MIN_CHANGE, MIN_POINTS, OUTLIER_DEVIATIONS, Levels, find_levels
from runner.records.grouping import grouped
from runner.records.history import Change, Failure, History, LoggedCell, Point, Series
from runner.records.results import FAULTS

SHORT_COMMIT = 10
MAX_UNCLEAR_POINTS = 2  # on each side of a change
# Left out of what changed, since they repeat `torch` and `cuda`.
REDUNDANT = ("env.torch_build", "env.instructions", "env.cuda_libraries")


def history(cells: list[LoggedCell]) -> History:
    unique = {(cell.sweep_id, cell.cell_id): cell for cell in cells}  # a sweep may be in two experiments
    ordered = sorted(unique.values(), key=lambda cell: cell.started)
    by_id = grouped((cell.cell_id, cell) for cell in ordered).values()
    models = (model for own in by_id for model in series.by_model(own).items())
    lines = [(model, line) for model, own in models for line in _by_machine(own)]
    works = series.works([(model, next((c for c in reversed(line) if c.median_ms), line[-1])) for model, line in lines])
    found, failures = [], []
    for (_, line), work in zip(lines, works, strict=True):
        if timed := [cell for cell in line if cell.median_ms]:
            found.append(_series(timed, work, line[-1].status))
        # A cell that never ran matters only while it is still being tried.
        is_current = line[-1].status in FAULTS and line[-1].sweep_id == ordered[-1].sweep_id
        if not line[-1].median_ms and (timed or is_current):
            failures.append(_failure(line, work))
    found.sort(key=lambda one: (one.latest_status == "ok", not one.unusual_sweeps, not one.changes, one.work, one.name))
    return History(found, sorted(failures, key=lambda failure: failure.started, reverse=True))


def _by_machine(cells: list[LoggedCell]) -> list[list[LoggedCell]]:
    """Split cells by kind of machine. A cell that failed before describing its machine gets the previous sweep's."""
    latest = next(filter(None, map(series.machine, cells)), None)
    by_machine: dict[str | None, list[LoggedCell]] = {}
    for cell in cells:
        latest = series.machine(cell) or latest
        by_machine.setdefault(latest, []).append(cell)
    return list(by_machine.values())


def _failure(cells: list[LoggedCell], work: str) -> Failure:
    count = len(list(itertools.takewhile(lambda cell: not cell.median_ms, reversed(cells))))
    first, last, good = cells[-count], cells[-1], cells[-count - 1].commit if count < len(cells) else None
    return Failure(last.cell_id, last.name, work, last.status, last.reason, count, first.started, first.commit, good)


def _series(cells: list[LoggedCell], work: str, latest_status: str) -> Series:
    has_means = all(cell.mean_ms for cell in cells)  # mixing means and medians would fake a change of level
    times_ms = [(cell.mean_ms if has_means else cell.median_ms) or 0 for cell in cells]
    logs = [math.log(time) for time in times_ms]
    levels, last = find_levels(logs), cells[-1]
    points = [
        Point(cell.sweep_id, cell.started, time, cell.speedup, cell.commit, math.exp(level))
        for cell, time, level in zip(cells, times_ms, levels.by_point, strict=True)
    ]
    changes = [_change(cells, logs, levels, start) for start in levels.starts]
    unusual = _unusual_sweeps(logs, levels) if len(cells) >= MIN_POINTS else 0
    machine = series.machine(last) or "an unknown machine"
    return Series(last.cell_id, last.name, work, machine, points, changes, bool(unusual), latest_status, unusual)


def _unusual_sweeps(logs: list[float], levels: Levels) -> int:
    """How many of the latest sweeps lie far from the level, all on one side of it."""
    offsets = [value - level for value, level in zip(logs, levels.by_point, strict=True)]
    far, side = max(MIN_CHANGE, OUTLIER_DEVIATIONS * levels.noise), math.copysign(1, offsets[-1])
    return len(list(itertools.takewhile(lambda offset: side * offset > far, reversed(offsets))))


def _change(cells: list[LoggedCell], logs: list[float], levels: Levels, start: int) -> Change:
    old, new = levels.by_point[start - 1], levels.by_point[start]

    def first_clear(indices: range, level: float) -> LoggedCell:
        """Return the nearest sweep that is clearly at `level`. A sweep next to the change may belong to either side."""
        near = indices[: MAX_UNCLEAR_POINTS + 1]
        return cells[next((index for index in near if abs(logs[index] - level) < abs(new - old) / 3), near[-1])]

    before, after = first_clear(range(start - 1, -1, -1), old), first_clear(range(start, len(cells)), new)
    commits = [cell.commit for cell in (before, after) if cell.commit]
    versions = [cell.params.get("env.torch", "unknown") for cell in (before, after)]
    return Change(
        sweep_id=cells[start].sweep_id,
        started=cells[start].started,
        before_ms=math.exp(old),
        after_ms=math.exp(new),
        what_changed=_what_changed(before, after),
        commits=commits if len(set(commits)) == 2 and "model.factory" in after.params else [],
        torch_versions=versions if versions[0] != versions[1] else [],
        arguments=after.arguments,
    )


def _what_changed(before: LoggedCell, after: LoggedCell) -> list[str]:
    old, new = _causes(before), _causes(after)
    keys = (key for key in old | new if old.get(key) != new.get(key))
    return [f"{key} {old.get(key, 'unset')} -> {new.get(key, 'unset')}" for key in keys]


def _causes(cell: LoggedCell) -> dict[str, str]:
    """What is recorded about a cell and can change its speed."""
    found = {}
    if cell.commit:
        found["commit"] = cell.commit[:SHORT_COMMIT] + (" with changes" if cell.dirty else "")
    for key, value in cell.params.items():
        words = key.split(".")
        if key == "runner_version" or (words[0] == "env" and words[1] in CAN_MATTER and key not in REDUNDANT):
            found[key.removeprefix("env.")] = value
    return found
