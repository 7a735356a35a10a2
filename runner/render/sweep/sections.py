"""A sweep as a sequence of blocks, which the terminal and Markdown each format in their own way."""

from dataclasses import dataclass

from runner.analysis.rule import DECIDING
from runner.records.grouping import grouped
from runner.records.results import Cell, Finding, Results
from runner.render.answers import best
from runner.render.numbers import counted, listed
from runner.render.sweep import command_lines, evaluation, notes, overview, tables, wording
from runner.render.sweep.tables import Table

DETAILED_GROUPS = 4  # beyond this many, a brief view keeps to each group's answer
BRIEF_FINDINGS = 3
BRIEF_TABLES = 4
BRIEF_CANDIDATES = 10
# Findings that put the winner of a search in doubt.
DOUBTS = ("gpu_not_used", "remembers_inputs", "debug_switch", "noisy_machine", "loader_bound", "recompiles")
BRIEF_SETTLE_COMMANDS = 2
WHY_STOPPED = {
    "time": "ran out of time",
    "max_sets": "ran out of sets",
    "long_steps": "had few sets, as steps are long",
}


@dataclass(frozen=True)
class Line:
    kind: str  # title | answer | note | problem | finding | advice | open | command
    text: str


Block = Table | list[Line]


def sweep_blocks(results: Results, brief: bool) -> list[Block]:
    if results.best:
        return search_blocks(results, brief)
    groups = results.by_group()
    blocks = opening(results) if len(groups) > 1 or results.bisection else []
    if brief and results.bisection:
        return blocks
    shared = notes.shared(results, overview.group_names(results)) if not results.bisection else {}
    unmeasured: list[Cell] = []
    for group, cells in groups:
        if group.seconds is None and len(groups) > DETAILED_GROUPS:
            unmeasured += cells
            continue
        blocks += [Line("title", wording.title(cells, results.swept))], [Line("answer", wording.answer(group, cells))]
        blocks += _tables(cells, len(groups), brief) if group.baseline else []
        own_notes = (Line("note", note) for note in notes.notes(group, cells) if note not in shared)
        blocks.append([*problems(cells), *own_notes])
    blocks.append([Line("problem", ": ".join(row)) for row in tables.problems(unmeasured).rows])
    blocks.append([Line("note", note) for note in shared.values()])
    return [block for block in [*blocks, *_finding_blocks(results, brief), open_questions(results, brief)] if block]


def search_blocks(results: Results, brief: bool, with_findings: bool = True) -> list[Block]:
    """The answer of `best`. The brief one fits a screen."""
    winner, table = best.winner(results), best.table(results, BRIEF_CANDIDATES if brief else None)
    answer = [Line("answer", best.answer(results)), *(Line("note", text) for text in best.about_the_winner(results))]
    findings = winner.findings if winner and with_findings else []
    blocks: list[Block] = [
        [Line("title", wording.title(results.cells, results.swept))],
        [line for line in answer if line.text],
        *([table] if table.rows else []),
        [*problems(results.cells), *(Line("open", text) for text in best.what_is_missing(results))],
        [Line("finding", finding.message) for finding in findings if not brief or finding.code in DOUBTS],
        [*map(Line, ("open", "command"), best.with_lossy_ways(results) or ())],
    ]
    return [block for block in blocks if block]


def opening(results: Results) -> list[Block]:
    """The answer across groups."""
    table, sizes = overview.table(results), [Line("note", text) for text in overview.best_batch_sizes(results)]
    blocks: list[Block] = [[Line("answer", overview.headline(results)), *wrong_cells(results)], table, sizes]
    return [block for block in blocks if (block.rows if isinstance(block, Table) else block)]


def wrong_cells(results: Results) -> list[Line]:
    rows = tables.problems([cell for cell in results.cells if cell.status == "wrong"]).rows
    return [Line("problem", ": ".join(row)) for row in rows]


def open_questions(results: Results, brief: bool) -> list[Line]:
    questions = []
    for group, cells in results.by_group():
        if command := command_lines.settle(results, group, cells):
            open_cells = [cell for cell in cells if cell.verdict == "inconclusive"]
            why = WHY_STOPPED.get(open_cells[0].stopped or "", "is close to the margin")
            why += _near_verdict(open_cells)
            names = listed([cell.name for cell in open_cells], 2)
            questions.append([Line("open", f"{names}: {why}. To settle it:"), Line("command", command)])
    shown = questions[:BRIEF_SETTLE_COMMANDS] if brief else questions
    more = [Line("open", f"{counted(len(questions) - len(shown), 'more group')} like this: see the report.")]
    return [line for question in shown for line in question] + (more if shown != questions else [])


def problems(cells: list[Cell]) -> list[Line]:
    alike = grouped(((cell.status, evaluation.why_not_ok(cell)), cell.way) for cell in cells if not cell.ok)
    return [Line("problem", f"{listed(names)}: {status}: {reason}") for (status, reason), names in alike.items()]


def advice(finding: Finding) -> list[Line]:
    words, *code = finding.advice.split("\n")
    return [Line("advice", words), *(Line("command", line) for line in code)]


def _near_verdict(open_cells: list[Cell]) -> str:
    """Says why a cell is inconclusive although its interval, as shown, looks decided."""
    limit = 1 + open_cells[0].setup.measure.margin
    speedups = [cell.speedup for cell in open_cells if cell.speedup]
    looks_decided = any((s.low > 1 and s.value > limit) or (s.high < 1 and s.value < 1 / limit) for s in speedups)
    return f" (a verdict needs the {DECIDING:.1%} interval to exclude 1, not only the 95% one)" * looks_decided


def _tables(cells: list[Cell], groups: int, brief: bool) -> list[Table]:
    found = [tables.speed(cells), *tables.generation(cells), *tables.deviations(cells)]
    phases, breakdowns = [table for _, table in tables.phases(cells)], tables.breakdowns(cells)
    if not brief:
        return [*found, tables.startup(cells), *phases, *breakdowns]
    if groups == 1:
        return [*found, tables.startup(cells), *[*phases, *breakdowns][:BRIEF_TABLES]]
    return found + breakdowns[:BRIEF_TABLES] * (groups <= DETAILED_GROUPS)


def _finding_blocks(results: Results, brief: bool) -> list[Block]:
    found = wording.shared_findings(results)
    shown = found[:BRIEF_FINDINGS] if brief else found
    lines: list[Line] = []
    for shared in shown:
        lines += Line("finding", f"{shared.who}: {shared.finding.message}"), *advice(shared.finding)
    if hidden := found[len(shown) :]:
        lines.append(Line("finding", f"Also in the report: {', '.join(shared.finding.code for shared in hidden)}."))
    return [lines]
