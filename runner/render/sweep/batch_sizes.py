"""Which batch size is best. That depends on what is wanted, so both answers are given."""

from runner.analysis import ranking
from runner.records.results import Cell
from runner.render.numbers import figure, listed


def answer(cells: list[Cell]) -> str | None:
    """Name the best batch size for throughput and for latency. None if all cells have the same number of rows."""
    if not ranking.differ_in_rows(cells):
        return None
    timed = [cell for cell in cells if cell.samples_per_s and cell.facts]
    are_paired = len({(cell.group, cell.setup.processes) for cell in timed}) == 1
    most = ranking.leaders(timed, ranking.samples_per_s)
    quickest = ranking.leaders(timed, ranking.paired_speed if are_paired else ranking.steps_per_s)
    if len({cell.setup.batch_size for cell in timed}) == 1:  # the user's own code has chosen the rows
        rate = figure(most[0].samples_per_s)
        return f"The steps differ in their rows, and {most[0].way} has the most samples/s ({rate})."
    throughput = _best(most, f"{figure(most[0].samples_per_s)} samples/s")
    latency = _best(quickest, f"{figure(1000 / ranking.steps_per_s(quickest[0])[1])} ms")
    return f"For throughput, {throughput}. For latency, {latency}."


def _best(leaders: list[Cell], value: str) -> str:
    sizes = [str(size) for size in sorted({cell.setup.batch_size for cell in leaders})]
    if len(sizes) > 1:
        return f"batches {listed(sizes, 6)} cannot be told apart (about {value})"
    return f"batch {sizes[0]} is best ({value})"
