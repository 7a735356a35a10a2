"""Logged cells as a series for each cell and kind of machine, with the changes of level in it."""

import math

from runner.analysis.comparison import CAN_MATTER
from runner.analysis.levels import MIN_CHANGE, MIN_POINTS, OUTLIER_DEVIATIONS, Levels, find_levels
from runner.records.grouping import grouped
from runner.records.history import Change, History, LoggedCell, Point, Series

SHORT_COMMIT = 10
MAX_UNCLEAR_POINTS = 2  # on each side of a change
# Left out of what changed, since they repeat `torch` and `cuda`.
REDUNDANT = ("env.torch_build", "env.cuda_libraries")


def history(cells: list[LoggedCell]) -> History:
    unique = {(cell.sweep_id, cell.cell_id): cell for cell in cells}  # a sweep may be in two experiments
    ordered = sorted(unique.values(), key=lambda cell: cell.started)
    latest_status = {cell.cell_id: cell.status for cell in ordered}
    timed = grouped(((cell.cell_id, _machine(cell)), cell) for cell in ordered if cell.median_ms)
    series = [_series(own, latest_status[cell_id]) for (cell_id, _), own in timed.items()]
    return History(sorted(series, key=lambda one: (not one.changes, one.work, one.name)))


def _series(cells: list[LoggedCell], latest_status: str) -> Series:
    has_means = all(cell.mean_ms for cell in cells)  # mixing the two would make a step
    times_ms = [(cell.mean_ms if has_means else cell.median_ms) or 0 for cell in cells]
    logs = [math.log(time) for time in times_ms]
    levels, last = find_levels(logs), cells[-1]
    points = [
        Point(cell.sweep_id, cell.started, time, cell.speedup, cell.commit, math.exp(level))
        for cell, time, level in zip(cells, times_ms, levels.by_point, strict=True)
    ]
    changes = [_change(cells, logs, levels, start) for start in levels.starts]
    is_far = abs(logs[-1] - levels.by_point[-1]) > max(MIN_CHANGE, OUTLIER_DEVIATIONS * levels.noise)
    is_unusual = is_far and len(cells) >= MIN_POINTS
    return Series(last.cell_id, last.name, _work(last), _machine(last), points, changes, is_unusual, latest_status)


def _change(cells: list[LoggedCell], logs: list[float], levels: Levels, start: int) -> Change:
    old, new = levels.by_point[start - 1], levels.by_point[start]

    def first_clear(indices: range, level: float) -> LoggedCell:
        """A sweep next to the change may belong to either side, so the causes are sought between clear ones."""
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
    found = {"commit": cell.commit[:SHORT_COMMIT] + " with changes" * cell.dirty} if cell.commit else {}
    for key, value in ({"env.allocator": "system"} | cell.params).items():  # the first release had no other
        words = key.split(".")
        if key == "runner_version" or (words[0] == "env" and words[1] in CAN_MATTER and key not in REDUNDANT):
            found[key.removeprefix("env.")] = value
    return found


def _machine(cell: LoggedCell) -> str:
    """Its kind, and not its name, which in a cluster or in CI changes every night."""
    gpu, cpu, cores = (cell.params.get(f"env.{key}", "null") for key in ("gpu", "cpu", "usable_cores"))
    return f"{gpu} with {cpu}" if gpu != "null" else f"{cpu}, {cores} core{'s' * (cores != '1')}"


def _work(cell: LoggedCell) -> str:
    get = cell.params.get
    model = get("model.name") or get("model.factory") or get("model.path") or get("model", "")
    return f"{model.rpartition('/')[2]} · {get('task')} · batch {get('batch_size')}"
