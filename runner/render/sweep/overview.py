"""What a sweep of several groups opens with: the best way in each, and the best batch size."""

from collections import Counter

from runner.analysis import ranking
from runner.records.axes import is_way, name_prefix
from runner.records.grouping import grouped
from runner.records.results import Cell, Results
from runner.render.answers import best as search
from runner.render.answers import bisection
from runner.render.numbers import counted, figure, listed, megabytes, p99_header, ratio, step_time, tail, with_interval
from runner.render.sweep import agreement, batch_sizes, wording
from runner.render.sweep.blocks import Table

MODEL_KEYS = ("model", "model.name", "model.factory", "model.path", "model.function")


def headline(results: Results) -> str:
    if results.bisection:
        return results.bisection.answer
    if results.best:
        return search.answer(results)
    statuses = Counter("partial" if cell.stopped == "interrupted" else cell.status for cell in results.cells)
    text = f"{counted(len(results.cells), 'cell')} in {counted(len(results.groups), 'group')}: "
    text += ", ".join(f"{count:,} {status}" for status, count in statuses.items()) + "."
    if differing := sum(cell.ok and cell.differs for cell in results.cells):
        text += f" The results differ from the baseline's in {counted(differing, 'cell')}."
    is_crowded = any(group.conditions and group.conditions.crowded for group in results.groups)
    crowded = [wording.CROWDED] if is_crowded else []
    cells = wording.named_apart(results).cells
    cautions = *agreement.doubts(cells, wording.faster_cells(cells)), *wording.repeated_inputs_only(cells)
    return " ".join([text, *crowded, *_wins(results), *cautions])


def _wins(results: Results) -> list[str]:
    groups = [cells for _, cells in results.by_group() if not ranking.differ_in_rows(cells)]
    winners = Counter(cell.way for cell in map(ranking.best_way, groups) if cell and cell.speedup)
    likeliest = map(ranking.likeliest_way, groups)
    probable = sum(cell.outcome == "probably faster" for cell in likeliest if cell)
    if winners:
        leads = listed([f"{way} in {count}" for way, count in winners.most_common()], most=4)
        more = f", and probably in {probable} more" if probable else ""
        return [f"The baseline is beaten in {counted(winners.total(), 'group')}{more}. Highest speedup: {leads}."]
    if probable:
        return [f"The baseline is probably beaten in {counted(probable, 'group')}."]
    if any(cell.speedup for cells in groups for cell in cells):
        return ["No cell is clearly faster than its baseline."]
    return []


def table(results: Results) -> Table:
    if results.bisection:
        return bisection.table(results)
    names, rows = group_names(results), []
    for group, cells in results.by_group():
        if (best := ranking.likeliest_way(cells)) and best.step_ms:
            way = f"probably {best.way}" if best.outcome == "probably faster" else best.way
            remarks, gain = ranking.remarks(best, cells), ratio(best.speedup.value) if best.speedup else "-"
            if ranking.differ_in_rows(cells):
                best = max(cells, key=lambda cell: cell.samples_per_s or 0)
                way, remarks, gain = best.way, ["by samples/s"], "-"
            assert best.step_ms
            times = step_time(best.step_ms), tail(best.step_ms), figure(best.samples_per_s)
            rows.append(
                [
                    names[group.id],
                    " ".join([way, *(f"({remark})" for remark in remarks)]),
                    gain,
                    *times,
                    megabytes(best.peak_mb),
                ]
            )
    headers = ["group", "best way", "speedup", "step ms", p99_header(results.cells), "samples/s", "MB"]
    return Table(headers, rows, (0, 1), optional=(6, 4), minor=(4, 5, 6))


def best_batch_sizes(results: Results) -> list[str]:
    """A sentence for each kind of work that was measured at several batch sizes."""
    if "batch_size" not in results.swept:
        return []
    names = group_names(results, without=("batch_size",))
    by_work = grouped((names[cell.group], cell) for cell in _best_at_each_size(results))
    answers = ((work, batch_sizes.answer(cells)) for work, cells in by_work.items())
    caution = " Not every size was measured." if any(cell.status == "pending" for cell in results.cells) else ""
    is_named = len(set(names.values())) > 1
    return [f"{work}: {answer}{caution}" if is_named else answer + caution for work, answer in answers if answer]


def means_across_models(results: Results) -> list[str]:
    """A sentence for each kind of work that several models did against one baseline, with each way's mean speedup."""
    works, sentences = group_names(results, without=MODEL_KEYS), []
    ways = {cell.id: cell.way for cell in results.cells}
    alike = grouped(((works[one.id], ways[one.baseline]), cells) for one, cells in results.by_group() if one.baseline)
    for (work, baseline), groups in alike.items():
        sound = (cell for cells in groups for cell in cells if not cell.unfit and not cell.repeat_speedup)
        means = [
            f"{way} {with_interval(ranking.geometric_mean(speedups))}"
            + (f" (on {len(speedups)} of them)" if len(speedups) < len(groups) else "")
            for way, speedups in grouped((cell.way, cell.speedup) for cell in sound if cell.speedup).items()
            if len(speedups) > 1
        ]
        if means:
            where = f" at {work}" if work else ""
            sentences.append(
                f"Geometric mean over {len(groups)} models{where}, against {baseline}: {listed(means, 6)}."
            )
    return sentences


def group_names(results: Results, without: tuple[str, ...] = ()) -> dict[str, str]:
    """Name each group, by id, with the swept values that its cells share and that differ between groups."""
    keys = [key for key in results.swept if not is_way(key) and key not in without]
    shared = {
        group.id: {key: value for key in keys if (value := _common(cells, key)) is not None}
        for group, cells in results.by_group()
    }
    varying = {key for key in keys if len({str(values.get(key)) for values in shared.values()}) > 1}
    return {
        group_id: " ".join(_label(key, value) for key, value in values.items() if key in varying)
        for group_id, values in shared.items()
    }


def _best_at_each_size(results: Results) -> list[Cell]:
    found = []
    for _, cells in results.by_group():
        if ranking.differ_in_rows(cells):
            found += cells
        elif best := ranking.best_way(cells):
            found.append(best)
    return found


def _common(cells: list[Cell], key: str) -> object:
    first, *others = (cell.axes.get(key) for cell in cells)
    return first if all(other == first for other in others) else None


def _label(key: str, value: object) -> str:
    return f"batch {value}" if key == "batch_size" else f"{name_prefix(key)}{str(value).rpartition('/')[2]}"
