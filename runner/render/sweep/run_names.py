"""What MLflow's table says of a sweep and of each cell. A name starts with the result, since its end is cut off."""

import re

from runner.analysis import ranking
from runner.analysis.exit_status import OK, UNDECIDED, judge
from runner.records import settings
from runner.records.results import FAULTS, Cell, Results, Speedup
from runner.records.setup import AXES
from runner.render.answers import losing
from runner.render.numbers import figure, ratio, with_interval
from runner.render.sweep import overview, wording

LATE_KEYS = ("mode", "measure")  # they seldom tell two sweeps apart
LEFT_OUT = ("hydra", "tracking", "details", "gate")


def of_sweep(results: Results) -> str:
    """Name a sweep's run by its result, the settings that were chosen, and the model."""
    values = settings.values_by_key(settings.of_cell(cell.setup) for cell in results.cells)
    typed = settings.typed(results.arguments)
    changed = (key for cell in results.cells for key in cell.setup.non_default_axes if AXES[key].default is not None)
    chosen = [*typed] if results.best else [*typed, *results.swept]
    if values["seed"] != ["0"]:
        chosen.append("seed")
    words = {key: f"{key}={','.join(values.get(key) or [typed.get(key, '')])}" for key in (*chosen, *changed, "mode")}
    shown = [key for key in words if key not in overview.MODEL_KEYS and not key.startswith(LEFT_OUT)]
    early = [key for key in shown if key in chosen and not key.startswith(LATE_KEYS)]
    what = [*map(words.get, early), wording.model_titles(results), *(words[key] for key in shown if key not in early)]
    return f"{_result(results)} · {' '.join(filter(None, what))}".replace("batch_size=", "batch ")


def of_cells(results: Results) -> dict[str, dict[str, str]]:
    """By id, each cell's `name` and `answer`."""
    results, places = ranking.by_goal(results), overview.group_names(results)
    found, outcomes = {}, losing.outcomes(results.best) if results.best else {}
    for group, cells in results.by_group():
        best = ranking.winner(results, cells) if len(cells) > 1 else None
        for cell in cells:
            star = " ★" if cell is best else ""
            name = f"{_outcome(cell)} {_way(cell)}{star}"
            if place := re.sub(r"(.+) (batch \d+)", r"\2 \1", places[group.id]):  # the shortest parts first
                name = f"{_outcome(cell)}{star} {place} · {_way(cell)}"
            found[cell.id] = {"name": name, "answer": _answer(cell, cell is best, outcomes.get(cell.id))}
    return found


def _result(results: Results) -> str:
    if results.bisection:
        return f"bisect: {(results.bisection.culprit or 'no commit')[:10]}"
    if results.gate:
        return f"gate {({OK: 'passed', UNDECIDED: 'undecided'}).get(judge(results)[0], 'FAILED')}"
    if not (working := [cell for cell in ranking.by_goal(results).cells if cell.ok]):
        return "no result"
    if results.best and working[0].setup.goal == "batch":
        return f"largest batch {working[0].setup.batch_size}" if results.best.confirmed else "no largest batch"
    if results.best:
        winner = _leader([cell for cell in working if cell.id == results.best.cell], working)
        if working[0].setup.goal == "throughput":
            winner += ", by throughput"
        return winner if results.best.confirmed else f"unconfirmed: {winner}"
    groups = [cells for _, cells in results.by_group() if not ranking.differ_in_rows(cells)]
    if not groups:
        return "by batch size"
    leaders = [cell for cells in groups if (cell := ranking.likeliest_way(cells))]
    faults = sum(cell.status in FAULTS for cell in results.cells)
    leader = _leader(leaders, working)
    return f"{leader}, {faults} not ok" if faults else leader


def _leader(leaders: list[Cell], working: list[Cell]) -> str:
    best = max(leaders, key=lambda cell: cell.relative_speed, default=None)
    if best is None or best.step_ms is None:
        return "no winner"
    if best.speedup:
        gain = f"{_gain(best.speedup)} {_way(best)}"
        return f"up to {gain}" if len(leaders) > 1 else gain
    return f"{figure(best.step_ms.deciding)} ms" if len(working) == 1 else "no gain shown"


def _outcome(cell: Cell) -> str:
    if cell.speedup:
        return _gain(cell.speedup)
    return "baseline" if cell.ok else cell.status.upper()


def _gain(speedup: Speedup) -> str:
    doubt = "?" if speedup.verdict == "inconclusive" else ""
    return f"{ratio(speedup.value)}×{doubt}"


def _way(cell: Cell) -> str:
    return f"{cell.way} (differs)" if cell.ok and cell.differs else cell.way


def _answer(cell: Cell, is_best: bool, place: str | None) -> str:
    """`place` is how a candidate of a search has fared."""
    if not cell.ok:  # the place first, since a long reason runs off the screen
        places = re.findall(r"[\w-]+\.py:\d+", cell.reason or "")
        return f"{cell.status}{f' at {places[-1]}' if places else ''}: {cell.reason}"
    answer = f"{with_interval(cell.speedup)} {cell.outcome}" if cell.speedup else "baseline"
    if place:
        answer = f"{with_interval(cell.speedup) if cell.speedup else 'baseline:'} {place}"
    elif is_best:
        answer += ", the best here" if cell.verdict in (None, "faster") else ", the likeliest here"
    if cell.differs:
        answer += ", results differ"
    return answer
