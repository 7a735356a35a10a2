"""What is said of cells that are several processes."""

import math
from collections.abc import Iterator

from runner.records.results import Cell
from runner.records.together import GradientCheck, Interval, Scaling
from runner.render.numbers import counted, figure, megabytes, share
from runner.render.sweep.blocks import Table


def compares_throughput(cells: list[Cell]) -> bool:
    return len({cell.setup.processes for cell in cells if cell.ok}) > 1


def scaling(cells: list[Cell]) -> list[Table]:
    rows = [
        [cell.way, _efficiency(found), _synchronizing(found), ", ".join(map(figure, found.rank_ms)) or "-"]
        for cell in cells
        if (found := cell.scaling)
    ]
    headers = ["cell", "efficiency [95%]", "synchronizing adds ms", "unsynchronized ms, by rank"]
    return [Table(headers, rows, (0, 1, 2, 3))] if rows else []


def remarks(cell: Cell) -> Iterator[str]:
    """Yield the notes on a cell's instances or ranks, each worded to follow "CELL: "."""
    setup, threads = cell.setup, counted(cell.environment.get("threads", 1), "thread")
    if setup.instances > 1:
        yield (
            f"{setup.instances} processes of {threads} work at once, on cores of their own, and take "
            f"{megabytes(cell.peak_process_mb)} MB together. A step is one call in one of them, and its latency has no "
            "queueing in it"
        )
    if cell.scaling and cell.facts and cell.facts.chooses_its_batch and not cell.facts.loader:
        yield "it has no DataLoader to count rows by, so each rank is taken to have as many as one rank alone"
    if cell.scaling and not cell.scaling.against:
        yield f"for the scaling efficiency, measure one rank beside it: ranks=1,{setup.ranks}"
    if cell.scaling and not cell.scaling.rank_ms:
        yield "what synchronizing adds, and whether a rank lags, is measured only under DistributedDataParallel"
    if cell.facts and cell.facts.finds_unused:
        yield "some weights get no gradient, so DDP runs with find_unused_parameters=True"
    if check := cell.gradient_check:
        yield _gradients(check)


def _gradients(check: GradientCheck) -> str:
    whole = f"one process on all {check.rows:,} rows"
    if check.why_not is None:
        return f"the ranks' gradients match those of {whole} (error {share(check.whole_error or 0)})"
    mean = f"the ranks get the mean of their batches' gradients (error {share(check.error)})"
    if check.whole_error is None:
        return f"{mean}; {whole} was not tried, since {check.why_not}"
    return f"{mean}, but that is {share(check.whole_error)} from {whole}, since {check.why_not}"


def _efficiency(found: Scaling) -> str:
    return _with_interval(found.efficiency, "{:.0%}")


def _synchronizing(found: Scaling) -> str:
    size = abs(found.synchronizing_ms.value) if found.synchronizing_ms else 0
    if size >= 100:
        return _with_interval(found.synchronizing_ms, "{:,.0f}")
    return _with_interval(found.synchronizing_ms, "{:,.1f}" if size >= 1 else "{:,.2f}")


def _with_interval(interval: Interval | None, form: str) -> str:
    if interval is None:
        return "-"
    value, low, high = map(form.format, (interval.value, interval.low, interval.high))
    return value if math.isinf(interval.high) else f"{value} [{low}, {high}]"
