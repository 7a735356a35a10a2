"""What `best` says."""

import math
from collections.abc import Iterator
from pathlib import PurePath

from runner.analysis.findings.machine import against_other_load
from runner.analysis.ranking import by_goal
from runner.records import settings
from runner.records.grouping import grouped
from runner.records.results import Best, Cell, Results
from runner.records.workloads import kind_of
from runner.render import recipe
from runner.render.answers import handed_over, largest_batch, losing
from runner.render.numbers import (
    counted,
    duration,
    figure,
    listed,
    megabytes,
    p99_header,
    ratio,
    share,
    tail,
    with_interval,
)
from runner.render.sweep import agreement, command_lines, evaluation, memory, notes, together
from runner.render.sweep.blocks import Table

STEPS_FOR_P99 = 299  # 0.99 to this power is under 5%


def winner(results: Results) -> Cell | None:
    return next((cell for cell in results.cells if results.best and cell.id == results.best.cell), None)


def names(cells: list[Cell], most: int = 3) -> str:
    return listed([cell.name for cell in cells], most)


def leader(best: Best, cells: list[Cell]) -> str:
    """Return the progress line's sentence on the leading candidate, or nothing while the baseline leads."""
    leading = next((cell for cell in cells if cell.id == best.cell), None)
    if not (leading and leading.speedup and best.speedup):
        return ""
    return f" In the lead: {leading.name}, at {ratio(best.speedup.value)}×."


def answer(results: Results) -> str:
    best, cell = results.best, winner(results)
    assert best
    if results.cells[0].setup.goal == "batch":
        return largest_batch.answer(results)
    if cell is None or best.speedup is None or cell.step_ms is None:
        return _why_no_winner(best, results.cells)
    speedup, is_throughput = best.speedup, cell.setup.goal == "throughput"
    time = f"{figure(cell.samples_per_s)} samples/s" if is_throughput else f"{figure(cell.step_ms.deciding)} ms a step"
    time = f"{figure(cell.generation.tokens_per_s)} tokens/s" if cell.generation and not is_throughput else time
    opening = f"{cell.name} is the best way" if best.confirmed else f"Unconfirmed: {cell.name} is the best so far"
    if cell.speedup is None and best.confirmed and not _undecided(results):
        return f"{opening}, at {time}: no candidate within the limits was clearly faster."
    if cell.speedup is None and _was_crowded(results):
        return f"No answer: the machine was too busy to compare the candidates with {cell.name}."
    if cell.speedup is None:
        return f"No candidate is clearly faster than {cell.name}{'' if best.confirmed else ' so far'}, at {time}."
    value, interval = with_interval(speedup).split(" ", 1)
    measure = "throughput" if is_throughput or together.compares_throughput([results.cells[0], cell]) else "speed"
    opening = kind_of(cell.setup).scope([results.cells[0], cell]) + opening
    return f"{opening}: {value}× {interval} the {measure} of {speedup.baseline}, at {time}."


def cost(results: Results) -> str:
    """What the winner costs in results, memory and start-up, and what its figure rests on."""
    best, cell = results.best, winner(results)
    if best is None or cell is None:
        return ""
    sentences = [_results_of(cell), _metric_of(cell, results), _latency_of(cell), _memory_of(cell, results)]
    sentences += [_startup_of(cell), _few_steps(cell, results.cells[0])]
    if tied := [other for other in results.cells if other.id in best.tied]:
        sentences.append(f"It ties with {names(tied)}.")
    if (undecided := _undecided(results)) and not _was_crowded(results):
        sentences.append(f"{names(undecided)} could not be told apart from it.")
    return " ".join(filter(None, sentences))


def remarks(results: Results) -> list[str]:
    """What else a user of the winner should know."""
    best, cell = results.best, winner(results)
    if best is None or cell is None:
        return []
    caveats = [
        *notes.choices(cell),
        *agreement.caveats(cell),
        *notes.state(cell),
        *notes.labels(cell, [cell]),
        *notes.data(cell),
        *evaluation.caveats(cell),
        *evaluation.caveats(results.cells[0]),
        *together.remarks(cell),
    ]
    if cell.setup.depends_on_its_batch:
        caveats.append("a row's result depends a little on the other rows of its batch, which share its int8 ranges")
    caveats += _micro_batches(cell, results.cells[0])
    found = []
    if best.folder:
        found += [*handed_over.sentences(best.folder, cell), *(f"{duty}." for duty in recipe.duties(cell))]
    return [*found, *kind_of(cell.setup).notes([cell]), *(f"Note: {text}." for text in dict.fromkeys(caveats))]


def folder_details(results: Results) -> list[str]:
    cell, folder = winner(results), results.best.folder if results.best else None
    return list(handed_over.details(folder, cell)) if cell and folder else []


def ranked(results: Results) -> list[Cell]:
    """The working candidates, the winner first, with their speedups by the goal."""
    best = results.best
    assert best
    working = (cell for cell in by_goal(results).cells if cell.ok)
    return sorted(working, key=lambda cell: (cell.id != best.cell, cell.id not in best.tied, -cell.relative_speed))


def table(results: Results, most: int | None = None) -> Table:
    best = results.best
    assert best
    working = ranked(results)
    outcomes = losing.outcomes(best)
    limit, is_throughput = results.cells[0].setup.limit, results.cells[0].setup.goal == "throughput"
    kept = [cell for place, cell in enumerate(working) if not most or place < most or cell.id in best.finalists]
    metric = next((cell.evaluation.name for cell in kept if cell.evaluation), "")
    shows_error = limit.error is not None or limit.on_metric is None
    columns = {
        "candidate": [cell.name for cell in kept],
        "step ms": [figure(cell.step_ms.deciding) for cell in kept if cell.step_ms],
        p99_header(kept): [tail(cell.step_ms) for cell in kept if cell.step_ms and limit.latency_ms],
        "samples/s": [figure(cell.samples_per_s) for cell in kept if is_throughput],
        "MB": [megabytes(cell.peak_mb) for cell in kept if limit.memory_mb],
        "speedup": [with_interval(cell.speedup) if cell.speedup else "baseline" for cell in kept],
        "deviation": [share(c.deviation.error) if c.deviation and c.differs and shows_error else "-" for c in kept],
        evaluation.NAMES.get(metric, metric): [evaluation.value(c.evaluation) if c.evaluation else "-" for c in kept],
        "outcome": [outcomes.get(cell.id, "") for cell in kept],
    }
    shown = {header: column for header, column in columns.items() if set(column) - {"-"}}
    rows = [list(row) for row in zip(*shown.values(), strict=True)]
    if left_out := len(working) - len(kept):
        rows.append([f"{left_out} more", *[""] * (len(shown) - 2), "see the report"])
    return Table(list(shown), rows, left=(0, list(shown).index("speedup"), len(shown) - 1)) if rows else Table([], [])


def what_is_missing(results: Results) -> Iterator[str]:
    best, cell = results.best, winner(results)
    assert best
    for reason, cells in grouped((one.unfit, one) for one in results.cells if one.results_code == "unfit").items():
        yield f"{names(cells)} cannot win: {reason}."
    uncompared = (one for one in results.cells if one.results_code in ("other_work", "weak_evidence"))
    for reason, cells in grouped((one.not_compared, one) for one in uncompared).items():
        remedy = " Without limit.error, an exact way can win on that." if cells[0].draws_other_numbers else ""
        yield f"{names(cells)} cannot win: {reason}.{remedy}"
    in_doubt = (one for one in results.cells if one.results_code == "metric_in_doubt")
    for doubt, cells in grouped((one.evaluation.doubt, one) for one in in_doubt if one.evaluation).items():
        yield f"{names(cells)} cannot win: {doubt}."
    if best.stopped != "interrupted" and (advice := _with_more_time(results)):
        yield advice
    late = [one for one in ranked(results) if best.lost_codes.get(one.id) == "no_time"]
    late = [one for one in late if (one.peak_mb or 0) <= (one.setup.limit.memory_mb or math.inf)]
    lead = best.speedup.value if best.speedup else 1
    if ahead := [one for one in late if one.relative_speed > lead * (1 + one.setup.measure.margin)]:
        yield f"{names(ahead)} may be faster still, judging by one repeat. To find out, raise limit.time_s."
    if best.not_tried:
        yield f"Not tried: {'; '.join(best.not_tried)}."
    for other in (one for one in results.cells if one.id in best.lost and one.results_code == "too_few_rows"):
        yield f"{other.name} cannot win: {evaluation.too_few_rows(other)} ({evaluation.phrase(other)})."
    if cell and cell.differs and cell.random_data:
        yield f"Its deviation comes from random {' and '.join(cell.random_data)}; real ones can give another."
    if cell and not best.recipe:
        problem = str(best.recipe_problem).rstrip(".")
        yield f"There is no best.py: {problem}. `report --recipe NAME` prints an untried one."


def with_lossy_ways(results: Results) -> tuple[str, str] | None:
    """If the search allowed no loss, return a hint that lossy ways may be faster, and the command to try them."""
    first = results.cells[0]
    if first.setup.limit.allows_loss:
        return None
    options, is_inference = first.setup.model.options, first.setup.is_inference
    has_metric = (
        first.evaluation or options.get("dataset") or (options.get("data") and first.setup.task.code == "inference")
    )
    limit = "limit.metric_drop=0.01" if has_metric else "limit.error=0.05"
    if first.setup.new_tokens and PurePath(options.get("dataset") or "").suffix:  # a file, and so no sounds
        limit = "limit.kl=0.02"
    modes = (cell.setup.mode for cell in results.cells)
    may_quantize = "mode" not in settings.typed(results.arguments) or any(
        mode.uses_inductor or "quantize" in mode.traits.applies for mode in modes
    )
    ways = ["int8"] if is_inference and may_quantize else []
    if first.has_bfloat16:
        ways.append("bfloat16")
    if not ways:
        return None
    text = f"Lossy ways, such as {listed(ways)}, were not tried, and can be much faster. To let them in"
    if results.arguments[:1] != ["best"]:
        return f"{text}, add:", limit.replace("limit.", "limit__")
    return f"{text}:", command_lines.with_more(results.arguments, limit)


def _why_no_winner(best: Best, cells: list[Cell]) -> str:
    working = [cell for cell in cells if cell.ok]
    if not best.stopped:
        return "No candidate meets the limits." if working else "No candidate could be measured."
    ending = "Time ran out" if best.stopped == "limit" else "It was stopped"
    if not working:
        return f"{ending} before the baseline was measured."
    if working[0].id in best.lost:
        return f"{ending} before any candidate met the limits: it measured {len(working)}."
    if len(working) == 1:
        return f"{ending} before any candidate besides {working[0].name} was measured."
    tried = (
        "The one way that was tried is not"
        if len(working) == 2
        else f"None of the {len(working) - 1} ways that were tried is"
    )
    return f"{ending}. {tried} clearly faster than {_as_it_is(working[0])}."


def _as_it_is(baseline: Cell) -> str:
    is_unchanged = kind_of(baseline.setup).is_whole_program and baseline.name == baseline.setup.mode.name
    return "your script as it is" if is_unchanged else baseline.name


def _undecided(results: Results) -> list[Cell]:
    """The finalists that are neither level with the winner nor likely to be behind it."""
    return [cell for cell in results.cells if results.best and results.best.lost_codes.get(cell.id) == "undecided"]


def _was_crowded(results: Results) -> bool:
    return any(one.speedup and one.speedup.is_crowded for one in results.cells)


def _with_more_time(results: Results) -> str | None:
    best, cell = results.best, winner(results)
    assert best
    if not (cell or best.stopped):
        return None
    if best.confirmed and not (cell and cell.speedup is None and _undecided(results)):
        return None
    if _was_crowded(results):
        return f"Other processes held the cores, so nothing is confirmed. {against_other_load(results.cells[0])}"
    if best.stopped:
        return "For an answer, raise limit.time_s or leave it out."
    typed = settings.typed(results.arguments)
    if "measure.max_sets" in typed:
        return "There were too few repeats to be sure. Raise measure.max_sets."
    if typed.get("measure") == "careful":
        return "There were too few repeats to be sure. Try again when the machine is quiet."
    return "There were too few repeats to be sure. For more, use measure=careful."


def instructions(results: Results) -> list[tuple[str, str]]:
    cell, folder = winner(results), results.best.folder if results.best else None
    if not (cell and folder):
        return []
    return kind_of(cell.setup).instructions(cell, folder) or handed_over.instructions(folder)


def _results_of(cell: Cell) -> str:
    inputs = cell.deviation.inputs if cell.deviation else None
    on = f" on {counted(inputs, 'input')}" if inputs else ""
    if cell.differs and cell.evaluation and cell.setup.limit.error is None:
        return ""  # the largest error of one element says little beside the metric
    if cell.deviation and cell.differs:
        found = cell.deviation
        metric = (
            f"; its metric is {found.metric:.4g}, against the baseline's {found.baseline_metric:.4g}"
            if found.metric is not None and found.baseline_metric is not None and not cell.evaluation
            else ""
        )
        size = f"by {share(found.error)}{on}, within your limit"
        return f"Its results deviate from those of {found.baseline} {size}{metric}."
    if cell.deviation:
        return f"Its results match those of {cell.deviation.baseline}{on} (deviation {share(cell.deviation.error)})."
    return ""


def _metric_of(cell: Cell, results: Results) -> str:
    """State the winner's metric, or the baseline's if the winner is exact and so was not evaluated."""
    evaluated = next((one for one in (cell, results.cells[0]) if one.evaluation), None)
    if evaluated is None:
        return ""
    return f"{'It' if evaluated is cell else evaluated.name} has {evaluation.sentences(evaluated)}"


def _latency_of(cell: Cell) -> str:
    step, limit = cell.step_ms, cell.setup.limit.latency_ms
    if not (limit and step and step.steps):
        return ""
    text = f"Its p99 is {figure(step.p99)} ms on {counted(step.steps, 'single step')}"
    if step.p99_high is None:
        return f"{text}, too few to vouch for limit.latency_ms: that takes {STEPS_FOR_P99}. Raise measure.budget_s."
    verdict = "which vouches for" if step.p99_high <= limit else "which is too near to vouch for"
    return f"{text}, and at most {figure(step.p99_high)} ms with 95% confidence, {verdict} limit.latency_ms."


def _memory_of(cell: Cell, results: Results) -> str:
    baseline = next(one for one in results.cells if one.ok)
    if not (cell.setup.limit.memory_mb and cell.peak_mb):
        return ""
    is_comparable = cell.memory_change and cell.setup.goal != "throughput"
    taken = memory.trade_off(cell, baseline) if is_comparable else f"{megabytes(cell.peak_mb)} MB"
    if cell.peak_process_mb and cell.axes["device"] != "cpu":
        taken += f"; its whole process takes {megabytes(cell.peak_process_mb)} MB on the host"
    return f"It takes {taken}."


def _micro_batches(cell: Cell, asked: Cell) -> Iterator[str]:
    size, count = cell.setup.batch_size, cell.setup.task.options.get("accumulate", 1)
    if count == asked.setup.task.options.get("accumulate", 1):
        return
    yield (
        f"a step is {count} micro-batches of {size}. Their gradients add up to those of {count * size} rows if the "
        "loss is a mean over rows; that was not checked"
    )
    if cell.facts and cell.facts.has_batch_norm:
        yield f"BatchNorm then sees {size} rows at a time and not {asked.setup.batch_size}, so training differs"


def _startup_of(cell: Cell) -> str:
    if cell.speedup is None or duration(cell.startup_ms) == "-":
        return ""
    steps = cell.break_even_steps if cell.setup.goal != "throughput" else None
    when = f"after {counted(steps, 'step')}" if steps else "at once"
    payoff = "" if steps is None else f", and pays off {when}"
    return f"It takes {duration(cell.startup_ms)} to start{payoff}."


def _few_steps(cell: Cell, baseline: Cell) -> str:
    if not (cell.step_ms and cell.step_ms.steps and baseline.step_ms):
        return ""
    if not cell.setup.spares_steps_of(baseline.step_ms.deciding):
        return ""
    steps = f"{counted(cell.step_ms.steps, 'step')} in {counted(cell.replicates, 'repeat')}"
    return f"As the steps are long, its time rests on {steps}, after a short warm-up."
