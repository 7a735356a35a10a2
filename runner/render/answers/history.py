"""A history, in each format."""

import dataclasses
import math
from statistics import median

from runner.analysis.across_sweeps.levels import MIN_POINTS, MIN_STRETCH
from runner.records import codec
from runner.records.grouping import grouped
from runner.records.history import Change, Failure, History, Point, Series
from runner.render.formats import html
from runner.render.formats.geometry import Curve, LineChart
from runner.render.numbers import counted, figure, listed
from runner.render.sweep import command_lines
from runner.render.sweep.blocks import Block, Line, Table

BARS = "▁▂▃▄▅▆▇█"
SPARK_WIDTH, AXIS_LABELS = 72, 4
MIN_SPARK_RANGE = 0.2  # so that a little noise does not look like a cliff


def blocks(history: History) -> list[Block]:
    found: list[Block] = [[Line("answer", answer(history)), *attention(history)], table(history)]
    notable = [series for series in history.series if series.changes or series.unusual_sweeps]
    for series in notable or history.series[:1]:
        found.append([Line("title", title(series)), *_sparkline(series), *remarks(series)])
    return found if history.series else found[:1]


def attention(history: History) -> list[Line]:
    """What is wrong now: cells that have stopped working, and the latest sweeps where they look slower."""
    alike = grouped((_how_it_fails(failure), f"{failure.work} · {failure.name}") for failure in history.failures)
    lines = [Line("problem", f"{listed(names)}: {how}") for how, names in alike.items()]
    for series in filter(_looks_slower, history.series):
        lines.append(Line("finding", f"{_name(series, history)}: {_unusual(series)}"))
    return lines


def answer(history: History) -> str:
    changed = [series for series in history.series if series.changes]
    short = sum(len(series.points) < MIN_POINTS for series in history.series)
    sentences = []
    if count := len(history.failures):
        sentences.append(f"{counted(count, 'cell')} did not work in {'its' if count == 1 else 'their'} latest sweep.")
    if count := sum(map(_looks_slower, history.series)):
        sentences.append(f"The latest sweeps look slower in {count} series, but are too few to confirm it.")
    if changed:
        sentences.append(f"The step time changed in {len(changed)} of {len(history.series)} series.")
        sentences.append("The sweeps ran at different times, so each change still needs to be confirmed.")
    elif short < len(history.series):
        sentences.append(
            f"{'Before that, no' if sentences else 'No'} change of step time in {len(history.series) - short} series."
        )
    if short:
        sentences.append(
            f"{short} series {'has' if short == 1 else 'have'} under {MIN_POINTS} sweeps: too few to judge."
        )
    return " ".join(sentences) or "No cell that matches was ever timed."


def table(history: History) -> Table:
    rows = [
        [
            _name(series, history),
            str(len(series.points)),
            figure(_shown_ms(series, series.points[0])),
            _now(series),
            listed([_size_and_date(change) for change in series.changes] or [""]),
        ]
        for series in history.series
    ]
    return Table(["cell", "sweeps", "first ms", "now ms", "changes"], rows, (0, 4))


def title(series: Series) -> str:
    return f"{series.work} · {series.name} · {series.machine}"


def remarks(series: Series) -> list[Line]:
    lines = [line for change in series.changes for line in _change(change)]
    if series.unusual_sweeps and not _looks_slower(series):
        lines.append(Line("open", f"{series.name}: {_unusual(series)}"))
    return lines


def chart(series: Series) -> LineChart:
    points = list(enumerate(series.points, 1))
    curves = [
        Curve("each sweep", [(number, point.step_ms) for number, point in points], 0, marked=len(points)),
        Curve("usual", [(number, point.level_ms) for number, point in points], 1, marked=0),
    ]
    places = {point.sweep_id: (number, point.level_ms) for number, point in points}
    marks = [(places[change.sweep_id], _size_and_date(change)) for change in series.changes]
    note = f"{_span(series)} Sweeps are evenly spaced, and dates are in UTC."
    if marks:
        note += " Rings mark the changes."
    drawn = LineChart.of((title(series), "", "step ms, log scale"), curves, (False, True), marks, note)
    labelled = (points[round(step * (len(points) - 1) / (AXIS_LABELS - 1))] for step in range(AXIS_LABELS))
    labels = {drawn.x.at(number): [point.started[:10], (point.commit or "")[:7]] for number, point in labelled}
    return dataclasses.replace(drawn, x_labels=list(labels.items()))


def _name(series: Series, history: History) -> str:
    several = len({one.machine for one in history.series}) > 1
    return title(series) if several else f"{series.work} · {series.name}"


def _now(series: Series) -> str:
    last = series.points[-1]
    if series.latest_status != "ok":
        return series.latest_status
    return f"{figure(last.step_ms)}?" if series.unusual_sweeps else figure(_shown_ms(series, last))


def _shown_ms(series: Series, point: Point) -> float:
    """Return the point's level, or its own time in a series that is too short to have levels."""
    return point.step_ms if len(series.points) < MIN_POINTS else point.level_ms


def _looks_slower(series: Series) -> bool:
    return bool(series.unusual_sweeps) and series.points[-1].step_ms > series.points[-1].level_ms


def _unusual(series: Series) -> str:
    recent = series.points[-series.unusual_sweeps :]
    sweeps = f"the last {len(recent)} sweeps" if len(recent) > 1 else "the last sweep"
    if series.latest_status != "ok":
        sweeps += " that worked"
    took = (
        f"took {listed([figure(point.step_ms) for point in recent])} ms against a usual {figure(recent[-1].level_ms)}"
    )
    since = _since(recent[0].started, recent[0].commit)
    return f"{sweeps} {took}, {since}. It takes {MIN_STRETCH} such sweeps to tell a change from chance."


def _how_it_fails(failure: Failure) -> str:
    good = failure.last_good_commit
    last_good = f"; it last worked at {good[:10]}" if good and good != failure.commit else ""
    since = _since(failure.started, failure.commit)
    return f"{failure.status} in {counted(failure.sweeps, 'sweep')}, {since}{last_good}: {failure.reason}"


def _since(started: str, commit: str | None) -> str:
    return f"since {started[:10]}" + (f" at commit {commit[:10]}" if commit else "")


def _change(change: Change) -> list[Line]:
    times = f"{figure(change.before_ms)} to {figure(change.after_ms)} ms"
    causes = "; ".join(change.what_changed) or "nothing that is recorded, so it may be the machine"
    lines = [Line("finding", f"{_size(change)} from {change.started[:10]} ({times}). What changed: {causes}.")]
    if change.commits and (command := command_lines.in_turns(change.arguments, "revision", change.commits)):
        lines += Line("advice", "To confirm it, measure both commits together:"), Line("command", command)
        if change.after_ms > change.before_ms:
            bisect = command_lines.bisect(change.arguments, *change.commits)
            lines += Line("advice", "To find the commit:"), Line("command", bisect)
    if change.torch_versions:
        old, new = change.torch_versions
        if command := command_lines.in_turns(change.arguments, "torch", [old, new]):
            lines += Line("advice", "To confirm it, measure both versions together:"), Line("command", command)
    return lines


def _size(change: Change) -> str:
    if change.after_ms > change.before_ms:
        return f"{change.after_ms / change.before_ms:.2f}× slower"
    return f"{change.before_ms / change.after_ms:.2f}× faster"


def _size_and_date(change: Change) -> str:
    return f"{_size(change)} on {change.started[:10]}"


def _span(series: Series) -> str:
    points = series.points
    return f"{counted(len(points), 'sweep')}, from {points[0].started[:10]} to {points[-1].started[:10]}."


def _sparkline(series: Series) -> list[Line]:
    size = math.ceil(len(series.points) / SPARK_WIDTH)
    columns = [series.points[start : start + size] for start in range(0, len(series.points), size)]
    levels = [math.log(point.level_ms) for point in series.points]
    middle, reach = (max(levels) + min(levels)) / 2, max(MIN_SPARK_RANGE, 1.5 * (max(levels) - min(levels)))
    shares = ((math.log(median(point.step_ms for point in column)) - middle) / reach + 0.5 for column in columns)
    bars = "".join(BARS[min(len(BARS) - 1, max(0, int(share * len(BARS))))] for share in shares)
    starts = {change.sweep_id for change in series.changes}
    marks = "".join("^" if starts & {point.sweep_id for point in column} else " " for column in columns).rstrip()
    return [Line("path", text) for text in (bars, marks) if text] + [Line("note", f"Step time in {_span(series)}")]


def _json(history: History) -> str:
    return codec.dumps(history, indent=2) + "\n"


def _html(history: History) -> str:
    series = [(chart(one), remarks(one)) for one in history.series]
    return html.page(
        "history.html", answer=answer(history), attention=attention(history), summary=table(history), series=series
    )


FORMATS = {"json": _json, "html": _html}
