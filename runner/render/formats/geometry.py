"""Where things go in a chart. The templates draw them.

No plotting library: a large sweep has hundreds of charts, and its report must still take seconds.
"""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

WIDTH, HEIGHT = 460, 250
LEFT, RIGHT, TOP, BOTTOM = 58, 14, 10, 42
MOST_TICKS = 7
RADIUS = 8  # of a numbered point

Point = tuple[float, float]


@dataclass(frozen=True)
class Scale:
    """Maps values to `start`..`end`."""

    low: float
    high: float
    start: float
    end: float
    logarithmic: bool

    @classmethod
    def over(cls, values: Iterable[float], start: float, end: float, logarithmic: bool) -> "Scale":
        low, *_, high = sorted([*values] * 2)
        if logarithmic:
            padding = max(high / low, 1.2) ** 0.06
            return cls(low / padding, high * padding, start, end, True)
        return cls(min(0, low * 1.03), max(0, high * 1.03) or float(low >= 0), start, end, False)

    def at(self, value: float) -> float:
        warp = math.log if self.logarithmic else float
        share = (warp(min(max(value, self.low), self.high)) - warp(self.low)) / (warp(self.high) - warp(self.low))
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self, most: int = MOST_TICKS) -> list[tuple[float, str]]:
        return [(self.at(value), _label(value)) for value in self._round_values(most)]

    def _round_values(self, most: int) -> list[float]:
        if self.logarithmic and self.high / self.low > 4:
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            for multiples in (1, 2, 3, 4, 5, 7), (1, 2, 3, 5), (1, 2, 5), (1, 3), (1,):
                values = [v for power in powers for m in multiples if self.low <= (v := m * 10.0**power) <= self.high]
                if len(values) <= most:
                    break
            return values
        span = self.high - self.low
        steps = (m * 10.0**power for power in itertools.count(math.floor(math.log10(span)) - 2) for m in (1, 2, 5))
        step = next(step for step in steps if span / step < most)
        return [n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


@dataclass(frozen=True)
class Curve:
    name: str
    points: list[Point]
    style: int
    marked: int = 10  # the first so many points get a shape


@dataclass(frozen=True)
class LineChart:
    title: str
    x_title: str
    y_title: str
    series: list[Curve]
    x: Scale
    y: Scale
    marks: list[tuple[Point, str]]
    note: str = ""
    x_labels: list[tuple[float, list[str]]] = field(default_factory=list)  # places and lines of text, in place of ticks

    @classmethod
    def of(
        cls,
        titles: tuple[str, str, str],
        series: list[Curve],
        logarithmic: tuple[bool, bool],
        marks: Iterable[tuple[Point, str]] = (),
        note: str = "",
    ) -> "LineChart":
        xs, ys = zip(*(point for one in series for point in one.points), strict=True)
        x, y = Scale.over(xs, LEFT, WIDTH - RIGHT, logarithmic[0]), Scale.over(ys, HEIGHT - BOTTOM, TOP, logarithmic[1])
        return cls(*titles, series, x, y, list(marks), note)

    def places_apart(self) -> list[tuple[Point, Point]]:
        """For each one-point curve, return its position and the nearest spot where its number covers no other."""
        step, found = 2 * RADIUS + 1, []
        shifts = sorted(itertools.product(range(-12, 13), repeat=2), key=lambda shift: math.hypot(*shift))
        taken: list[Point] = []
        for x, y in ((self.x.at(curve.points[0][0]), self.y.at(curve.points[0][1])) for curve in self.series):
            near = ((round(x + step * across, 1), round(y + step * down, 1)) for across, down in shifts)
            inside = (one for one in near if LEFT <= one[0] <= WIDTH - RIGHT and TOP <= one[1] <= HEIGHT - BOTTOM)
            taken.append(next((one for one in inside if all(math.dist(one, t) >= step - 1 for t in taken)), (x, y)))
            found.append(((x, y), taken[-1]))
        return found


def _label(value: float) -> str:
    for size, suffix in (1e9, "G"), (1e6, "M"), (1e4, "k"):
        if value >= size:
            return f"{value / (1e3 if suffix == 'k' else size):.4g}{suffix}"
    return f"{value:.4g}"


def stacked(series: list[list[float]], full: float | None) -> list[list[tuple[float, float]]]:
    """For each row, the left end and the width of its bar in each series, in percent."""
    rows = list(zip(*series, strict=True))
    scale = 100 / (full or max(map(sum, rows), default=0) or 1)
    return [[(round(scale * sum(row[:n]), 1), round(scale * value, 1)) for n, value in enumerate(row)] for row in rows]
