"""A sweep as a sequence of blocks, which the terminal and Markdown each format in their own way."""

from runner.analysis.across_sweeps.machines import tabulate
from runner.records.grouping import grouped
from runner.records.results import Cell, Finding, Results
from runner.render.answers import best, largest_batch, machines, trade_off
from runner.render.numbers import listed
from runner.render.sweep import (
    command_lines,
    evaluation,
    functions,
    layer_errors,
    memory,
    notes,
    overview,
    tables,
    together,
    versions,
    wording,
    work,
)
from runner.render.sweep.blocks import Block, Line, Table

DETAILED_GROUPS = 4  # beyond this many, the report folds each group away
BRIEF_CANDIDATES = 10
# Findings that put the winner of a search in doubt.
DOUBTS = (
    *("gpu_not_used", "remembers_inputs", "debug_switch", "loader_bound", "recompiles"),
    *("busy_machine", "noisy_machine", "moves_with_load"),
)
WHY_OPEN = {"precise": "too close to measure.margin to decide", "limit": "not settled within limit.time_s"}


def sweep_blocks(results: Results) -> list[Block]:
    """Return a sweep's whole output. `brief.blocks` has the part that fits a screen."""
    if results.best:
        return search_blocks(results, brief=False)
    groups = results.by_group()
    blocks = opening(results) if len(groups) > 1 or results.bisection else []
    shared = notes.shared(results, overview.group_names(results)) if not results.bisection else {}
    unmeasured: list[Cell] = []
    for group, cells in groups:
        if group.seconds is None and len(groups) > DETAILED_GROUPS:
            unmeasured += cells
            continue
        blocks += [Line("title", wording.title(cells, results.swept))], [Line("answer", wording.answer(group, cells))]
        blocks += _tables(cells) if group.baseline else []
        blocks += explanation(results, cells)
        own_notes = (Line("note", note) for note in notes.notes(group, cells) if note not in shared)
        blocks.append([*problems(cells), *own_notes])
    blocks.append(_problems_by_name(unmeasured))
    blocks.append([Line("note", note) for note in shared.values()])
    findings = [line for shared in wording.shared_findings(results) for line in _finding(shared)]
    return [block for block in [*blocks, findings, *open_questions(results)] if block]


def search_blocks(results: Results, brief: bool, with_findings: bool = True) -> list[Block]:
    """Return the output of `best`. With `brief`, it fits a screen."""
    title = [Line("title", wording.title(results.cells, results.swept))]
    if results.cells[0].setup.goal == "batch":
        return [block for block in [title, *largest_batch.blocks(results), problems(results.cells)] if block]
    winner, table = best.winner(results), best.table(results, BRIEF_CANDIDATES if brief else None)
    answer = [Line("answer", best.answer(results)), Line("note", best.cost(results))]
    findings = winner.findings if winner and with_findings else []
    blocks: list[Block] = [
        title,
        [line for line in answer if line.text],
        [Line(*line) for line in best.instructions(results)],
        [Line("note", text) for text in best.remarks(results)],
        *([table] if table.rows else []),
        *trade_off.table(results),
        *tables.generation(best.ranked(results)[: BRIEF_CANDIDATES if brief else None]),
        *([] if brief else evaluation.examples([*best.ranked(results), *(c for c in results.cells if not c.ok)])),
        *(tables.losses([results.cells[0], winner]) if winner else []),
        [] if brief else [Line("note", text) for text in best.folder_details(results)],
        *(explanation(results, [winner]) if winner and with_findings else []),
        [*problems(results.cells), *(Line("open", text) for text in best.what_is_missing(results))],
        [Line("finding", finding.message) for finding in findings if not brief or finding.code in DOUBTS],
        [*map(Line, ("open", "command"), best.with_lossy_ways(results) or ())],
    ]
    return [block for block in blocks if block]


def explanation(results: Results, cells: list[Cell]) -> list[Block]:
    """What `explain=true` has found in a group."""
    parts = (
        *work.operators_by_kind(cells),
        *functions.blocks(cells),
        *work.blocks(results, cells),
        *memory.blocks(cells),
    )
    return [block for block in (*parts, *layer_errors.blocks(results, cells)) if block]


def opening(results: Results) -> list[Block]:
    """The answer across groups."""
    if "host" in results.swept:
        return [block for block in [*across_machines(results), wrong_cells(results)] if block]
    table = overview.table(results)
    return [[*answer_across_groups(results), *wrong_cells(results)], *([table] if table.rows else [])]


def across_machines(results: Results) -> list[Block]:
    return machines.blocks(tabulate([("", results)], {}))


def answer_across_groups(results: Results) -> list[Line]:
    more = [] if results.bisection else [*overview.means_across_models(results), *overview.best_batch_sizes(results)]
    return [Line("answer", overview.headline(results)), *(Line("note", text) for text in more)]


def wrong_cells(results: Results) -> list[Line]:
    return _problems_by_name([cell for cell in results.cells if cell.status == "wrong"])


def open_questions(results: Results) -> list[list[Line]]:
    """Two lines for each group with an inconclusive cell: why, and the command that would settle it."""
    questions = []
    for group, cells in results.by_group():
        if command := command_lines.settle(results, group, cells):
            open_cells = [cell for cell in cells if cell.verdict == "inconclusive"]
            why = WHY_OPEN.get(open_cells[0].stopped or "", "not settled in the time that it had")
            names = listed([cell.name for cell in open_cells], 2)
            questions.append([Line("open", f"{names}: {why}. To settle it:"), Line("command", command)])
    return questions


def problems(cells: list[Cell]) -> list[Line]:
    alike = grouped(((cell.status, evaluation.why_not_ok(cell)), cell.way) for cell in cells if not cell.ok)
    return [Line("problem", f"{listed(names)}: {status}: {reason}") for (status, reason), names in alike.items()]


def advice(finding: Finding) -> list[Line]:
    words, *code = finding.advice.split("\n")
    return [Line("advice", words), *(Line("command", line) for line in code)]


def _problems_by_name(cells: list[Cell]) -> list[Line]:
    return [Line("problem", ": ".join(row)) for row in tables.problems(cells).rows]


def _tables(cells: list[Cell]) -> list[Table]:
    speeds = [
        tables.speed(cells),
        *versions.table(cells),
        *together.scaling(cells),
        *tables.generation(cells),
        *tables.deviations(cells),
        *evaluation.examples(cells),
        *tables.losses(cells),
    ]
    return [*speeds, tables.startup(cells), *(table for _, table in tables.phases(cells)), *tables.breakdowns(cells)]


def _finding(shared: wording.SharedFinding) -> list[Line]:
    return [Line("finding", f"{shared.who}: {shared.finding.message}"), *advice(shared.finding)]
