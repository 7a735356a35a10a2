"""The sentences that every format shares."""

from dataclasses import dataclass, replace
from typing import Any

from runner.analysis import ranking
from runner.records.axes import WORK_AXES, is_way, spelled
from runner.records.grouping import grouped
from runner.records.results import MACHINE_BUSY, Cell, Finding, Group, Results
from runner.records.samples import DATA
from runner.records.setup import AXES, LOCAL
from runner.records.workloads import kind_of
from runner.render.numbers import counted, figure, listed, ratio
from runner.render.sweep import agreement, batch_sizes, memory, together

MOST_NAMED = 4
OUTCOMES = ("faster", "probably faster", "slower", "probably slower", "same", "inconclusive", MACHINE_BUSY)
BY_THROUGHPUT = "The speedups are of throughput, over all processes."
CROWDED = "The machine was busy, so these figures may mislead."
TOLD_APART = ("lagging_rank",)  # findings whose first message would be false of another cell
TITLED_AXES = (*WORK_AXES, "model.name", "model.factory", "model.path")


@dataclass(frozen=True)
class SharedFinding:
    """A finding that several cells have, shown once with the first cell's message."""

    finding: Finding
    cells: list[Cell]
    who: str

    @property
    def other_messages(self) -> list[tuple[str, str]]:
        """(cell names, message) for each of the finding's messages but the first."""
        own = ((f.message, cell.name) for cell in self.cells for f in cell.findings if f.code == self.finding.code)
        return [(listed(names, 4), message) for message, names in grouped(own).items()][1:]


def title(cells: list[Cell], swept: list[str]) -> str:
    """Build a group's title from the values that its cells have in common."""

    def common(values: list[object]) -> object:
        return values[0] if all(value == values[0] for value in values) else None

    axes = {key: common([cell.axes.get(key) for cell in cells]) for key in cells[0].axes}
    device, threads = axes["device"], axes["threads"]
    torch = common([cell.environment["torch"] for cell in cells if "torch" in cell.environment] or [None])
    work, has_batch_size = kind_of(cells[0].setup).describe_work(cells[0].setup)
    around = "around " if axes["shapes"] == "varying" else ""
    words = [
        common([cell.setup.model.title for cell in cells]),
        work if axes["task"] else None,
        f"batch {around}{axes['batch_size']}" if axes["batch_size"] and has_batch_size else None,
        *(
            f"{key}={axes[key]}"
            for key in swept
            if key not in TITLED_AXES and not is_way(key) and axes[key] is not None
        ),
        common([_data_type(cell) for cell in cells if cell.facts] or [axes["precision"]]),
        f"{device}, {counted(threads, 'thread')}" if device == "cpu" and isinstance(threads, int) else device,
        torch and f"torch {torch}",
        f"on {axes['host']}" if axes.get("host") and (axes["host"] != LOCAL or "host" in swept) else None,
        *(
            axis.in_title.format(key=key, value=spelled(axes[key]))
            for key, axis in AXES.items()
            if axis.in_title
            and axes.get(key) is not None
            and axis.default not in (axes[key], getattr(cells[0].setup, key))
        ),
    ]
    return " · ".join(str(word) for word in words if word)


def _data_type(cell: Cell) -> str:
    """Return the autocast type, or the weights' own under `precision=float32`, which only turns autocast off."""
    weights = " and ".join(cell.facts.dtypes) if cell.facts else ""
    return weights if weights and cell.setup.precision == "float32" else cell.setup.precision


def model_titles(results: Results) -> str:
    return listed(list(dict.fromkeys(cell.setup.model.title for cell in results.cells)))


def sweep_title(results: Results) -> str:
    models = model_titles(results)
    return f"{models}: {' × '.join(results.swept)}" if results.swept else models


def answer(group: Group, cells: list[Cell]) -> str:
    sets = max((cell.replicates for cell in cells if cell.stopped == "interrupted"), default=0)
    partial = [f"Partial, from the {counted(sets, 'repeat')} before an interrupt:"] if sets else []
    crowded = [CROWDED] if group.conditions and group.conditions.crowded else []
    cautions = *agreement.warnings(cells, uncompared=faster_cells(cells)), *repeated_inputs_only(cells)
    by_throughput = [BY_THROUGHPUT] if together.compares_throughput(cells) else []
    trade_offs = [text for cell in cells if cell.id == group.baseline for text in memory.trade_offs(cells, cell)]
    return " ".join([*crowded, *partial, _speed(group, cells), *by_throughput, *trade_offs, *cautions])


def faster_cells(cells: list[Cell]) -> list[Cell]:
    return [cell for cell in cells if cell.outcome in ("faster", "probably faster")]


def repeated_inputs_only(cells: list[Cell]) -> list[str]:
    remembering = [cell.way for cell in cells if cell.ok and cell.repeat_speedup]
    return [f"The time of {listed(remembering)} holds only for repeated inputs."] if remembering else []


def named_apart(results: Results) -> Results:
    """With several groups, replace each cell's `way` by its whole name, so that sentences tell cells apart."""
    cells = [replace(cell, way=cell.name) for cell in results.cells]
    return replace(results, cells=cells) if len(results.groups) > 1 else results


def _speed(group: Group, cells: list[Cell]) -> str:
    baseline = next((cell for cell in cells if cell.id == group.baseline), None)
    if baseline is None or baseline.step_ms is None:
        return "Not measured yet." if any(cell.status == "pending" for cell in cells) else "No cell could be measured."
    compared = sorted((cell for cell in cells if cell.speedup), key=lambda cell: -cell.relative_speed)
    by_outcome = {outcome: [cell for cell in compared if cell.outcome == outcome] for outcome in OUTCOMES}
    if not compared:
        rate = ""
        if baseline.setup.processes > 1 and baseline.samples_per_s:
            rate = f", for {figure(baseline.samples_per_s)} samples/s"
        return f"{baseline.way} takes {figure(baseline.step_ms.deciding)} ms a step{rate}.{_slowest_part(baseline)}"
    if len(by_outcome[MACHINE_BUSY]) == len(compared):
        return "There is no verdict, since other processes held the cores."
    if by_size := batch_sizes.answer(cells):  # a shorter step on fewer rows is no win
        return by_size if together.compares_throughput(cells) else f"{by_size} The speedups compare step times."
    best = ranking.likeliest_way(cells)
    if best and best.outcome:
        by_outcome[best.outcome].remove(best)
        sentences = [f"{best.way} is {_how_much(best)} than {baseline.way}{_payoff(best)}."]
    elif len(by_outcome["slower"]) == len(compared):
        sentences = [f"{baseline.way} wins."]
    else:
        is_open = by_outcome["inconclusive"] or by_outcome[MACHINE_BUSY]
        claim = "No cell is clearly faster than" if is_open else "Nothing beats"
        sentences = [f"{claim} {baseline.way}."]
    for outcome, found in by_outcome.items():
        if outcome.endswith(("faster", "slower")) and len(compared) <= MOST_NAMED:
            sentences += [f"{cell.way} is {_how_much(cell)}." for cell in found]
        elif found and outcome == MACHINE_BUSY:
            sentences.append(f"Other processes held the cores while {listed([cell.way for cell in found])} ran.")
        elif found:
            noun = "more cell" if outcome.endswith("faster") else "cell"
            who = listed([cell.way for cell in found]) if len(found) <= 2 else counted(len(found), noun)
            same = f"the same, within {100 * baseline.setup.measure.margin:g}%"
            sentences.append(f"{who} {'is' if len(found) == 1 else 'are'} {same if outcome == 'same' else outcome}.")
    return kind_of(cells[0].setup).scope(cells) + " ".join(sentences)


def _how_much(cell: Cell) -> str:
    doubt, _, direction = (cell.outcome or "").rpartition(" ")
    return f"{doubt} {ratio(max(cell.relative_speed, 1 / cell.relative_speed))}× {direction}".strip()


def _payoff(cell: Cell) -> str:
    if cell.verdict != "faster" or (steps := cell.break_even_steps) is None:
        return ""
    return (
        f" and pays off after about {counted(round(float(f'{steps:.2g}')), 'step')}"
        if steps
        else " and pays off from the start"
    )


def _slowest_part(cell: Cell) -> str:
    """Under `explain`, what takes the most of a step. `layers` alone asks about backward."""
    if not (cell.setup.explain and cell.layers):
        return _slowest_in_backward(cell)
    slowest = cell.layers[0]
    module_ms = slowest.forward_ms + (slowest.backward_ms or 0)
    said = f" Its slowest module is {slowest.module} ({slowest.kind}), at {figure(module_ms)} ms."
    waiting_ms = cell.phases_ms.get(DATA, 0)
    return f" Getting the batch takes {figure(waiting_ms)} ms of that.{said}" if waiting_ms > module_ms else said


def _slowest_in_backward(cell: Cell) -> str:
    if cell.slowest_backward:
        return f" Backward is slowest in module {cell.slowest_backward}."
    has_backward = any(layer.backward_ms for layer in cell.layers)
    return " No one module is clearly the slowest in backward." if has_backward else ""


def shared_findings(results: Results) -> list[SharedFinding]:
    found_in = ((finding, cell) for cell in results.cells for finding in cell.findings)
    by_code = grouped(
        (one.message if one.code in TOLD_APART else (one.code, one.advice), (one, cell)) for one, cell in found_in
    )
    working = sum(cell.ok for cell in results.cells)
    shared = []
    for found in by_code.values():
        cells = [cell for _, cell in found]
        who = "all cells" if len(cells) == working > 1 else listed([cell.name for cell in cells], most=2)
        if len({finding.message for finding, _ in found}) > 1:
            who = f"{cells[0].name} (and {cells[1].name if len(cells) == 2 else f'{len(cells) - 1} more'})"
        shared.append(SharedFinding(found[0][0], cells, who))
    return sorted(shared, key=lambda item: item.finding.rank)


def machine(environment: dict[str, Any]) -> str:
    if not environment:
        return ""
    get = environment.get
    gpu = f"{get('gpu')} (driver {get('driver')}, CUDA {get('cuda')}) and " if get("gpu") else ""
    cores = counted(get("usable_cores") or 0, "core")
    return f"Measured on {gpu}{get('cpu')}, {cores}, torch {get('torch_build')}, Python {get('python')}."
