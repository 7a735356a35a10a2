"""The notes under a group's table: what was checked, what was restored, and other caveats."""

from collections.abc import Callable, Iterable, Iterator

from runner.records.grouping import grouped
from runner.records.results import Cell, Group, Results
from runner.records.workloads import kind_of
from runner.render.numbers import counted, listed
from runner.render.sweep import agreement, evaluation, together, versions

UNLIKE_THE_EPOCH = 1.15


def notes(group: Group, cells: list[Cell]) -> list[str]:
    on_method = *on_baseline(group, cells), *on_measuring(cells), *_by_cell(cells, _jit)
    return [*agreement.paragraphs(cells), *on_results(cells), *on_method]


def on_results(cells: list[Cell]) -> list[str]:
    """The metrics, and the limits of what was checked."""
    metrics = [f"{cell.way}: {evaluation.sentences(cell)}" for cell in cells if cell.evaluation]
    return (
        versions.notes(cells)
        + kind_of(cells[0].setup).notes(cells)
        + metrics
        + [f"{text[0].upper()}{text[1:]}." for text in dict.fromkeys(text for cell in cells for text in choices(cell))]
        + _by_cell(cells, lambda cell: [*agreement.caveats(cell), *evaluation.caveats(cell), *together.remarks(cell)])
    )


def on_baseline(group: Group, cells: list[Cell]) -> list[str]:
    """Why the baseline is not the cell that was asked for."""
    if not group.baseline or not group.asked_baseline or group.baseline == group.asked_baseline:
        return []
    by_id = {cell.id: cell for cell in cells}
    asked = by_id[group.asked_baseline]
    state = "failed" if asked.status == "failed" else f"is {asked.status}"
    return [f"{by_id[group.baseline].way} is the baseline, because {asked.way} {state}."]


def on_measuring(cells: list[Cell]) -> list[str]:
    found = []
    if alone := [cell.way for cell in cells if cell.took_turns is False]:
        found.append(
            f"{listed(alone)} did not fit on the device beside the baseline, so their processes and the baseline's ran "
            "one after another, not interleaved, which guards less well against drift."
        )
    found += [f"{text[0].upper()}{text[1:]}." for text in dict.fromkeys(t for cell in cells for t in data(cell))]
    found += _by_cell(cells, lambda cell: [*state(cell), *labels(cell, cells)])
    if any(cell.setup.model.is_program and cell.setup.mode.is_eager for cell in cells):
        found.append("Here eager means the saved program as it loads, not the Python model that it was made from.")
    return found


def _by_cell(cells: list[Cell], texts: Callable[[Cell], Iterable[str]]) -> list[str]:
    """Give each text once, after the names of the working cells that have it."""
    alike = grouped((text, cell.way) for cell in cells if cell.ok for text in dict.fromkeys(texts(cell)))
    return [f"{listed(names)}: {text}." for text, names in alike.items()]


def shared(results: Results, group_names: dict[str, str]) -> dict[str, str]:
    """Map each note that several groups have to a wording that says it once for them all."""
    groups = [(group, cells) for group, cells in results.by_group() if group.baseline]
    owners = grouped((note, group_names[group.id]) for group, cells in groups for note in notes(group, cells))
    places = {note: "every group" if len(own) == len(groups) else listed(own) for note, own in owners.items()}
    return {note: f"In {places[note]}: {note}" for note, own in owners.items() if len(own) > 1}


def choices(cell: Cell) -> list[str]:
    return cell.facts.choices if cell.facts else []


def state(cell: Cell) -> Iterator[str]:
    if not (facts := cell.facts):
        return
    if facts.mutates_inputs:
        yield "the model changes its arguments, so they were put back before every step"
    if facts.growth.put_back:
        yield f"the work grows with {_attributes(facts.growth.put_back)}, which was put back before every step"
    if facts.overflowing:
        yield f"{_attributes(facts.overflowing)} counted past the end of a tensor, and was put back from then on"
    if facts.growth.left:
        yield (
            f"{_attributes(facts.growth.left)} grows from call to call and cannot safely be put back, "
            "so later steps may do more work than earlier ones"
        )
    if facts.unreached_inputs:
        yield f"{listed(facts.unreached_inputs)} cannot be inspected, so any state in it was not put back"


def data(cell: Cell) -> Iterator[str]:
    if not (cell.facts and (epoch := cell.facts.epoch)):
        return
    yield from epoch.notes
    if not epoch.is_whole:
        yield f"model.data is long: sizes and check rest on the first {epoch.batches:,} batches, a metric on its start"
    if cell.facts.loader and cell.timed_size and not 1 / UNLIKE_THE_EPOCH < cell.timed_size < UNLIKE_THE_EPOCH:
        unlike = "smaller" if cell.timed_size < 1 else "larger"
        yield f"the timed batches, from the epoch's start, are {unlike} than its mean one; shuffle it for a fair sample"


def labels(cell: Cell, cells: list[Cell]) -> Iterator[str]:
    if not (facts := cell.facts):
        return
    if facts.quantized_share:
        yield f"{facts.quantized_share:.0%} of the weights were quantized"
    if cell.setup.checkpointing != "none" and facts.blocks:
        yield f"backward computes {counted(len(facts.blocks), 'block')} again: {listed(facts.blocks)}"
    if cell.setup.layers and not (cell.layers or cell.operators):
        why = "other processes held the cores" if cell.crowded_replicates else "its runtime cannot be profiled here"
        yield f"there is no table of modules or operators, since {why}"
    if cell.setup.is_calibrated:
        rows = facts.calibration_rows
        yield f"it was calibrated on {counted(rows, 'row') if rows else 'one call'}"
    if facts.overruled_threads:
        yield f"your code asks for {counted(facts.overruled_threads, 'thread')}, and threads= overrules that"
    if facts.dtypes not in ([], ["float32"]) and any(other.setup.precision != "float32" for other in cells):
        yield f"the weights are {listed(facts.dtypes)}, and precision=float32 only means that autocast is off"


def _jit(cell: Cell) -> Iterator[str]:
    if not cell.facts or "fused_groups" not in (did := cell.facts.mode):
        return
    text = f"the JIT fused {counted(did['fused_groups'], 'group') if did['fused_groups'] else 'nothing'}"
    if "backward" in cell.phases_ms:
        how = "through a graph that it differentiated" if did["differentiated_graphs"] else "on plain autograd"
        text += f"; backward runs {how}, and the optimizer step is not part of the graph"
    yield text


def _attributes(names: list[str]) -> str:
    return f"the model's {listed([f'`{name}`' for name in names])}"
