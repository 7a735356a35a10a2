"""A history, in each format."""

import math
from statistics import median

from runner.analysis.levels import MIN_POINTS
from runner.records import codec
from runner.records.history import Change, History, Series
from runner.render.formats import html
from runner.render.formats.geometry import Curve, LineChart
from runner.render.numbers import counted, figure, listed
from runner.render.sweep import command_lines
from runner.render.sweep.sections import Block, Line
from runner.render.sweep.tables import Table

BARS = "▁▂▃▄▅▆▇█"
SPARK_WIDTH = 72
MIN_SPARK_RANGE = 0.2  # so that a little noise does not look like a cliff


def blocks(history: History) -> list[Block]:
    found: list[Block] = [[Line("answer", answer(history))], table(history)]
    changed = [series for series in history.series if remarks(series)]
    for series in changed or history.series[:1]:
        found.append([Line("title", title(series)), *_sparkline(series), *remarks(series)])
    return found


def answer(history: History) -> str:
    changed = [series for series in history.series if series.changes]
    short = sum(len(series.points) < MIN_POINTS for series in history.series)
    sentences = []
    if changed:
        sentences.append(f"The level changed in {len(changed)} of {len(history.series)} series.")
        sentences.append("Sweeps do not take turns, so each change is a suspect until it is confirmed.")
    elif short < len(history.series):
        sentences.append(f"No change of level in {len(history.series) - short} series.")
    if short:
        sentences.append(
            f"{short} series {'has' if short == 1 else 'have'} under {MIN_POINTS} sweeps: too few to judge."
        )
    return " ".join(sentences) or "No cell that matches was ever timed."


def table(history: History) -> Table:
    several = len({series.machine for series in history.series}) > 1
    rows = [
        [
            f"{series.work} · {series.name}" + f" · {series.machine}" * several,
            str(len(series.points)),
            figure(series.points[0].level_ms),
            figure(series.points[-1].level_ms),
            listed([f"{_size(change)} on {change.started[:10]}" for change in series.changes] or [""]),
        ]
        for series in history.series
    ]
    return Table(["cell", "sweeps", "first ms", "now ms", "changes"], rows, (0, 4))


def title(series: Series) -> str:
    return f"{series.work} · {series.name} · {series.machine}"


def remarks(series: Series) -> list[Line]:
    lines = [line for change in series.changes for line in _change(change)]
    last = series.points[-1]
    if series.latest_is_unusual:
        took = f"The latest sweep took {figure(last.step_ms)} ms, against a level of {figure(last.level_ms)}"
        lines.append(Line("open", f"{took}. It takes three sweeps to tell a change from chance."))
    if series.latest_status != "ok":
        lines.append(Line("problem", f"In the latest sweep this cell is {series.latest_status}."))
    return lines


def chart(series: Series) -> LineChart:
    points = list(enumerate(series.points, 1))
    curves = [
        Curve("each sweep", [(number, point.step_ms) for number, point in points], 0),
        Curve("level", [(number, point.level_ms) for number, point in points], 1),
    ]
    places = {point.sweep_id: (number, point.level_ms) for number, point in points}
    marks = [(places[change.sweep_id], f"{_size(change)} on {change.started[:10]}") for change in series.changes]
    note = f"{_span(series)}{' Rings mark the changes.' * bool(marks)}"
    return LineChart.of((title(series), "sweep", "step ms"), curves, (False, True), marks, note)


def _change(change: Change) -> list[Line]:
    times = f"{figure(change.before_ms)} to {figure(change.after_ms)} ms"
    causes = "; ".join(change.what_changed) or "nothing that is recorded, so it may be the machine"
    lines = [Line("finding", f"{_size(change)} from {change.started[:10]} ({times}). What changed: {causes}.")]
    if change.commits and (command := command_lines.in_turns(change.arguments, "revision", change.commits)):
        lines += Line("advice", "To confirm it in turns:"), Line("command", command)
        if change.after_ms > change.before_ms:
            bisect = command_lines.bisect(change.arguments, *change.commits)
            lines += Line("advice", "To find the commit:"), Line("command", bisect)
    if change.torch_versions:
        old, new = change.torch_versions
        if command := command_lines.in_turns(change.arguments, "python", [f"torch-{old}/bin/python", "current"]):
            advice = f"To confirm it in turns, from an environment with torch {new}, and with {old} in torch-{old}/:"
            lines += Line("advice", advice), Line("command", command)
    return lines


def _size(change: Change) -> str:
    if change.after_ms > change.before_ms:
        return f"{change.after_ms / change.before_ms:.2f}× slower"
    return f"{change.before_ms / change.after_ms:.2f}× faster"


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
    return html.page("history.html", answer=answer(history), summary=table(history), series=series)


FORMATS = {"json": _json, "html": _html}
