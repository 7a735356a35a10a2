"""The sentences that every format shares."""

from collections import Counter
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from runner.records.axes import is_way
from runner.records.results import Cell, Finding, Group, Results
from runner.render.numbers import counted, figure, listed, ratio

MOST_NAMED = 4
TITLED_AXES = (
    "model",
    "model.name",
    "model.factory",
    "model.path",
    "task",
    "batch_size",
    "shapes",
    "precision",
    "device",
    "threads",
)


@dataclass(frozen=True)
class SharedFinding:
    """A finding said once, in the words of the first cell that has it."""

    finding: Finding
    cells: list[Cell]
    who: str


def model_name(cell: Cell) -> str:
    model = cell.setup.model
    if model.name in ("custom", "saved"):
        return PurePath(model.options.get("factory") or model.options["path"]).name
    return str(model.options.get("name") or model.name)


def title(cells: list[Cell], swept: list[str]) -> str:
    """What the cells of a group have in common."""

    def common(values: list[object]) -> object:
        return values[0] if all(value == values[0] for value in values) else None

    axes = {key: common([cell.axes.get(key) for cell in cells]) for key in cells[0].axes}
    device, threads = axes["device"], axes["threads"]
    torch = common([cell.environment["torch"] for cell in cells if "torch" in cell.environment] or [None])
    words = [
        common([model_name(cell) for cell in cells]),
        axes["task"],
        axes["batch_size"] and f"batch {'around ' if axes['shapes'] == 'varying' else ''}{axes['batch_size']}",
        *(
            f"{key}={axes[key]}"
            for key in swept
            if key not in TITLED_AXES and not is_way(key) and axes[key] is not None
        ),
        axes["precision"],
        f"{device}, {counted(threads, 'thread')}" if device == "cpu" and isinstance(threads, int) else device,
        torch and f"torch {torch}",
    ]
    return " · ".join(str(word) for word in words if word)


def sweep_title(results: Results) -> str:
    models = listed(list(dict.fromkeys(map(model_name, results.cells))))
    return f"{models}: {' × '.join(results.swept)}" if results.swept else models


def answer(group: Group, cells: list[Cell]) -> str:
    baseline = next((cell for cell in cells if cell.id == group.baseline), None)
    if baseline is None or baseline.step_ms is None:
        return "Not measured yet." if any(cell.status == "pending" for cell in cells) else "No cell could be measured."
    compared = sorted((cell for cell in cells if cell.speedup), key=lambda cell: -_speedup(cell))
    by_verdict = {
        v: [c for c in compared if c.speedup and c.speedup.verdict == v]
        for v in ("faster", "slower", "same", "inconclusive")
    }
    if not compared:
        slowest = max(baseline.layers, key=lambda layer: layer.backward_ms or 0, default=None)
        layer = f" Backward is slowest in module {slowest.module}." if slowest and slowest.backward_ms else ""
        return f"{baseline.way} takes {figure(baseline.step_ms.median)} ms a step.{layer}"
    sentences = []
    if faster := by_verdict["faster"]:
        best = faster.pop(0)
        payoff = f"after {counted(best.break_even_steps, 'step')}" if best.break_even_steps else "from the start"
        sentences.append(f"{best.way} is {ratio(_speedup(best))}× faster than {baseline.way} and pays off {payoff}.")
    elif len(by_verdict["slower"]) == len(compared):
        sentences.append(f"{baseline.way} wins.")
    else:
        sentences.append(f"Nothing {'is shown to beat' if by_verdict['inconclusive'] else 'beats'} {baseline.way}.")
    for verdict, found in by_verdict.items():
        if found and verdict in ("faster", "slower") and len(compared) <= MOST_NAMED:
            sentences += [
                f"{cell.way} is {ratio(max(_speedup(cell), 1 / _speedup(cell)))}× {verdict}." for cell in found
            ]
        elif found:
            who = listed([cell.way for cell in found]) if len(found) <= 2 else counted(len(found), "cell")
            same = f"the same, within {100 * baseline.setup.measure.margin:g}%"
            sentences.append(f"{who} {'is' if len(found) == 1 else 'are'} {same if verdict == 'same' else verdict}.")
    return " ".join(sentences)


def notes(group: Group, cells: list[Cell]) -> list[str]:
    """What a reader must know to trust a group's table."""
    by_id = {cell.id: cell for cell in cells}
    found = []
    if group.baseline and group.asked_baseline and group.baseline != group.asked_baseline:
        asked = by_id[group.asked_baseline]
        found.append(f"{by_id[group.baseline].way} is the baseline, because {asked.way} is {asked.status}.")
    if alone := [cell.way for cell in cells if cell.took_turns is False]:
        found.append(
            f"{listed(alone)} did not fit on the device beside the baseline, so their replicates alternated "
            "instead of taking turns, which guards less well against drift."
        )
    checks = [cell.check for cell in cells if cell.ok and cell.check and cell.check.compared]
    if strict := [check for check in checks if check.method != "distribution"]:
        what = listed(list(dict.fromkeys(kind for check in strict for kind in check.compared)), most=5)
        reference = "those of eager with toggle" if "input gradients" in what else "eager"
        error = max(check.largest_error or 0 for check in strict)
        excuse = ", which rounding explains" if any(check.method == "rounding" for check in strict) else ""
        size = f"largest error {error:.0e}{excuse}".replace("e-0", "e-") if error else "exactly"
        inputs = "unseen inputs" if all(check.unseen for check in strict) else "the one input that there is"
        found.append(f"{what.capitalize()} match {reference} on {inputs} ({size}).")
    if unchecked := [cell.way for cell in cells if cell.ok and cell.check and not cell.check.compared]:
        found.append(
            f"{listed(unchecked)}: not checked against eager, since the output holds no tensor that can be reached."
        )
    if loose := [cell.way for cell in cells if cell.ok and cell.check and cell.check.method == "distribution"]:
        found.append(
            f"{listed(loose)}: results are random, so they were only checked to lie within eager's own spread."
        )
    if any(cell.setup.model.code == "saved" and cell.setup.mode.code == "eager" for cell in cells):
        found.append("Here eager means the saved program as it loads, not the Python model that it was made from.")
    return found + _jit_notes(cells)


def _jit_notes(cells: list[Cell]) -> list[str]:
    alike: dict[str, list[str]] = {}
    for cell in cells:
        if cell.facts and "fused_groups" in cell.facts.mode:
            did = cell.facts.mode
            text = (
                f"the JIT fused {counted(did['fused_groups'], 'group')}"
                if did["fused_groups"]
                else "the JIT fused nothing"
            )
            if "backward" in cell.phases_ms:
                how = "through a graph that it differentiated" if did["differentiated_graphs"] else "on plain autograd"
                text += f"; backward runs {how}, and the optimizer step is not part of the graph"
            alike.setdefault(text, []).append(cell.way)
    return [f"{listed(names)}: {text}." for text, names in alike.items()]


def shared_findings(results: Results) -> list[SharedFinding]:
    by_code: dict[str, list[tuple[Finding, Cell]]] = {}
    for cell in results.cells:
        for finding in cell.findings:
            by_code.setdefault(finding.code, []).append((finding, cell))
    working = sum(cell.ok for cell in results.cells)
    shared = []
    for found in by_code.values():
        cells = [cell for _, cell in found]
        who = "all cells" if len(cells) == working > 1 else listed([cell.name for cell in cells], most=2)
        if len({finding.message for finding, _ in found}) > 1:
            who = f"{cells[0].name} (and {cells[1].name if len(cells) == 2 else f'{len(cells) - 1} more'})"
        shared.append(SharedFinding(found[0][0], cells, who))
    return sorted(shared, key=lambda item: item.finding.rank)


def overview(results: Results) -> str:
    """For a sweep of several groups."""
    statuses = Counter(cell.status for cell in results.cells)
    text = f"{counted(len(results.cells), 'cell')} in {counted(len(results.groups), 'group')}: "
    text += ", ".join(f"{count:,} {status}" for status, count in statuses.items()) + "."
    compared = [[cell for cell in cells if cell.speedup] for _, cells in results.by_group()]
    best = [max(cells, key=_speedup) for cells in compared if cells]
    winners = Counter(cell.way for cell in best if cell.speedup and cell.speedup.verdict == "faster")
    if winners:
        leads = listed([f"{way} in {count}" for way, count in winners.most_common()], most=4)
        return f"{text} The baseline is beaten in {winners.total()} of them. Highest speedup: {leads}."
    return f"{text} No baseline is shown to be beaten." if best else text


def _speedup(cell: Cell) -> float:
    return cell.speedup.value if cell.speedup else 1.0


def machine(environment: dict[str, Any]) -> str:
    if not environment:
        return ""
    get = environment.get
    gpu = f"{get('gpu')} (driver {get('driver')}, CUDA {get('cuda')}) and " if get("gpu") else ""
    cores = counted(get("usable_cores") or 0, "core")
    return f"Measured on {gpu}{get('cpu')}, {cores}, torch {get('torch_build')}, Python {get('python')}."
