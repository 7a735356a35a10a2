"""The tables that every format shares, as plain text cells."""

from dataclasses import dataclass

from runner.records.results import Cell
from runner.render.numbers import duration, figure, step_time, with_interval

MOST_LAYERS = 8


@dataclass(frozen=True)
class Table:
    headers: list[str]
    rows: list[list[str]]
    left: tuple[int, ...] = (0,)  # the columns of words; the others hold numbers
    caption: str = ""


def speed(cells: list[Cell]) -> Table:
    rows = []
    for cell in cells:
        if cell.step_ms is None:
            rows.append([cell.way, "-", "-", "-", cell.status])
        else:
            comparison = [with_interval(cell.speedup), cell.speedup.verdict] if cell.speedup else ["baseline", ""]
            rows.append([cell.way, step_time(cell.step_ms), figure(cell.samples_per_s), *comparison])
    return Table(["cell", "step ms", "samples/s", "speedup [95%]", "verdict"], rows, left=(0, 3, 4))


def startup(cells: list[Cell]) -> Table:
    working = [cell for cell in cells if cell.ok]
    columns = {
        "cell": [cell.way for cell in working],
        "prepare": [duration(cell.prepare_ms) for cell in working],
        "call 1 ms": [figure(cell.first_calls_ms[0]) for cell in working],
        **{f"call {n + 1}": [figure(next(iter(cell.first_calls_ms[n:]), None)) for cell in working] for n in (1, 2)},
        "pays off": ["-" if cell.break_even_steps is None else f"{cell.break_even_steps:,}" for cell in working],
        "peak MB": ["-" if cell.peak_memory_mb is None else f"{cell.peak_memory_mb:,.0f}" for cell in working],
        "GPU MB": [
            "-" if cell.peak_device_memory_mb is None else f"{cell.peak_device_memory_mb:,.0f}" for cell in working
        ],
    }
    shown = {header: column for header, column in columns.items() if set(column) != {"-"}}
    return Table(list(shown), [list(row) for row in zip(*shown.values(), strict=True)])
