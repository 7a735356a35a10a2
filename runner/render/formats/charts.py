"""Which charts a sweep has data for, and what is in them."""

from dataclasses import dataclass

from runner.records.axes import is_way
from runner.records.results import Cell, Results, Speedup
from runner.render.answers import best
from runner.render.formats.geometry import Curve, LineChart, Scale
from runner.render.numbers import counted
from runner.render.sweep import together

MOST_SERIES = 7
SMALLEST_ERROR = 1e-7
WIDEST_SPEEDUP_SCALE = 3  # times the estimate; beyond that an interval runs off the chart


@dataclass(frozen=True)
class Grid:
    row_title: str
    column_title: str
    columns: list[str]
    rows: dict[str, list[Cell | None]]


def speedup_scale(speedups: list[Speedup]) -> Scale:
    reach = WIDEST_SPEEDUP_SCALE
    ends = [end for s in speedups for end in (max(s.low, s.value / reach), min(s.high, s.value * reach))]
    return Scale.over([0.97, 1.03, *ends], 0, 100, logarithmic=True)


def styles(results: Results) -> dict[str, int]:
    """Number the ways, so that each has one colour, dash and shape in all the charts of a report."""
    return {way: style for style, way in enumerate(dict.fromkeys(map(_way, results.cells)))}


def group_charts(cells: list[Cell], styles: dict[str, int]) -> list[LineChart]:
    working = [cell for cell in cells if cell.step_ms]
    drawn = _fastest_and_slowest(working)
    note = f"The baseline, and the fastest and slowest of {len(working)} cells." if len(drawn) < len(working) else ""
    styled = [styles[_way(cell)] for cell in drawn]
    styled = styled if len(set(styled)) == len(styled) else list(range(len(drawn)))  # batch sizes are compared
    return [
        chart
        for chart in (_losses(drawn, styled, note), _calls(drawn, styled, note), _cumulative(drawn, styled, note))
        if chart
    ]


def _losses(cells: list[Cell], styles: list[int], note: str) -> LineChart | None:
    steps = min((len(cell.losses) for cell in cells if cell.losses), default=0)
    series = [
        Curve(cell.way, points, style)
        for cell, style in zip(cells, styles, strict=True)
        if (points := [(float(step), loss) for step, loss in enumerate(cell.losses[:steps], 1) if loss is not None])
    ]
    return LineChart.of(("Loss, from one seed", "step", "loss"), series, (False, False), note=note) if series else None


def throughput_charts(results: Results) -> list[LineChart]:
    """Return a chart for each kind of work that was measured at several batch sizes."""
    work_keys = [key for key in results.swept if key != "batch_size" and not is_way(key)]
    found: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for cell in results.cells:
        if cell.samples_per_s:
            work = [cell.setup.model.title, *(str(cell.axes[key]) for key in work_keys if cell.axes[key] is not None)]
            ways = found.setdefault(" · ".join(dict.fromkeys(work)), {})
            ways.setdefault(_way(cell), []).append((cell.setup.batch_size, cell.samples_per_s))
    charts, style_of = [], styles(results)
    for title, ways in found.items():
        lines = [(way, sorted(points)) for way, points in ways.items() if len(dict(points)) > 1]
        shown = lines[:1] + sorted(lines[1:], key=lambda line: -line[1][-1][1])[: MOST_SERIES - 1]
        note = f"The first and the fastest of {len(lines)} ways. " if len(shown) < len(lines) else ""
        if shown:
            series = [Curve(way, points, style_of[way]) for way, points in shown]
            note += "Batch sizes were measured at different times, so drift can shift one against another."
            charts.append(LineChart.of((title, "batch size", "samples/s"), series, (True, False), note=note))
    return charts


def trade_offs(results: Results) -> list[LineChart]:
    """The candidates of a search as points: their speed against their deviation, and against their memory."""
    assert results.best
    ranked = best.ranked(results)
    leading = {id_: f" ({place})" for id_, place in results.best.places.items()}
    figures: dict[tuple[str, str], list[float | None]] = {
        ("deviation", "largest relative error, log scale"): [_drawn_error(cell) for cell in ranked],
        ("memory", "peak MB"): [cell.peak_mb for cell in ranked],
    }
    charts = []
    for (name, unit), values in figures.items():
        points = [
            Curve(cell.name + leading.get(cell.id, ""), [(value, cell.relative_speed)], int(cell.id in leading))
            for cell, value in zip(ranked, values, strict=True)
            if value is not None
        ]
        is_error = name == "deviation"
        note = "A line leads from a number to its point."
        if is_error:
            note = f"Equal results are drawn at {SMALLEST_ERROR:g}. {note}"
        if points:
            charts.append(LineChart.of((f"Speed against {name}", unit, "speedup"), points, (is_error, True), note=note))
    return charts


def grid(cells: list[Cell], swept: list[str]) -> Grid | None:
    """Lay cells out with the last compared axis across and the others down. None if fewer than two axes vary."""
    values = {key: [*dict.fromkeys(str(c.axes[key]) for c in cells if c.axes[key] is not None)] for key in swept}
    compared = [key for key in swept if len(values[key]) > 1]
    if len(compared) < 2:
        return None
    *down, across = sorted(compared, key=lambda key: len(values[key]) <= 8)  # a long axis goes down the page
    rows: dict[str, list[Cell | None]] = {}
    for cell in cells:
        label = ", ".join(str(cell.axes[key]) for key in down if cell.axes[key] is not None)
        row = rows.setdefault(label, [None] * len(values[across]))
        for index, value in enumerate(values[across]):
            if cell.axes[across] is None or str(cell.axes[across]) == value:
                row[index] = cell
    return Grid(", ".join(down), across, values[across], rows)


def _way(cell: Cell) -> str:
    return " ".join(word for word in cell.way.split(" ") if not word.startswith("batch_size=")) or cell.axes["mode"]


def _fastest_and_slowest(cells: list[Cell]) -> list[Cell]:
    ranked = sorted((cell for cell in cells if cell.speedup), key=lambda cell: -cell.relative_speed)
    left_out = {cell.id for cell in ranked[MOST_SERIES - 2 : -1]}
    return [cell for cell in cells if cell.id not in left_out]


def _calls(cells: list[Cell], styles: list[int], note: str) -> LineChart | None:
    series = [
        Curve(cell.way, list(enumerate(cell.first_calls_ms, 1)), style)
        for style, cell in zip(styles, cells, strict=True)
    ]
    titles = "Time by call number", "call", "ms, log scale"
    return LineChart.of(titles, series, (True, True), note=note) if series else None


def _cumulative(cells: list[Cell], styles: list[int], note: str) -> LineChart | None:
    baseline = next((cell.step_ms for cell in cells if not cell.speedup), None)
    if len(cells) < 2 or baseline is None:
        return None
    horizon = max(100, *(2 * (cell.break_even_steps or 0) for cell in cells))

    def total_s(cell: Cell, steps: float) -> float:
        # Use the speedup, as break_even_steps does, so that the lines cross at that step.
        return ((cell.startup_ms or 0) + steps * baseline.deciding / cell.relative_speed) / 1000

    # Where the cells are different numbers of processes, a step of each is not the same work, and a sample is.
    facts = next((cell.facts for cell in cells if not cell.speedup), None)
    unit, per_step = "step", 1.0
    if together.compares_throughput(cells):
        if not (facts and facts.rows):
            return None
        unit, per_step = "sample", facts.rows
    counts = [horizon * n / 4 for n in range(5)]
    series = [
        Curve(cell.way, [(n * per_step, total_s(cell, n)) for n in counts], style)
        for style, cell in zip(styles, cells, strict=True)
    ]
    marks = [
        ((steps * per_step, total_s(cell, steps)), f"{cell.way}: {counted(round(steps * per_step), unit)}")
        for cell in cells
        if (steps := cell.break_even_steps)
    ]
    note = f"Rings mark the break-even: {'; '.join(text for _, text in marks)}. {note}" if marks else note
    return LineChart.of(("Total time, start-up included", f"{unit}s", "seconds"), series, (False, False), marks, note)


def _drawn_error(cell: Cell) -> float | None:
    if cell.not_compared:
        return None
    return max(SMALLEST_ERROR, cell.deviation.error if cell.deviation else 0)
