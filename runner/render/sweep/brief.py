"""What a sweep shows when it ends: the answer, one table, how the results agree, and at most two notes."""

import dataclasses

from runner.records.results import Cell, Results
from runner.render.sweep import agreement, notes, overview, sections, tables, wording
from runner.render.sweep.sections import Block, Line
from runner.render.sweep.tables import Table

MOST_NOTES = 2
MOST_ROWS = 24  # with more cells, the table has only each group's best way
LAST_DOUBT, LAST_CAUSE = 2, 5  # the ranks of findings that put a figure in doubt, and that explain one


def is_wanted(results: Results) -> bool:
    """False if the user has asked for something that only the whole output has."""
    return not results.details and (bool(results.best) or not any(cell.setup.layers for cell in results.cells))


def blocks(results: Results) -> list[Block]:
    if not is_wanted(results):
        return sections.sweep_blocks(results)
    if results.best:
        return sections.search_blocks(results, brief=True)
    if results.bisection:
        return sections.opening(results)
    cells = _named_apart(results).cells
    on_results = [Line("note", text) for text in (*agreement.paragraphs(cells), *notes.on_results(cells))]
    closing = [
        *sections.problems(cells),
        *on_results,
        *(line for note in _notes(results)[:MOST_NOTES] for line in note),
    ]
    return [_answer(results), *_tables(results), *([closing] if closing else [])]


def notes_left_out(results: Results) -> int:
    return max(0, len(_notes(results)) - MOST_NOTES)


def _answer(results: Results) -> list[Line]:
    title = Line("title", wording.title(results.cells, results.swept))
    if len(results.groups) > 1:
        return [title, *sections.answer_across_groups(results)]
    return [title, Line("answer", wording.answer(*results.by_group()[0]))]


def _tables(results: Results) -> list[Table]:
    if not any(group.baseline for group in results.groups):
        return []
    if len(results.groups) == 1:
        return [tables.speed(results.cells), *tables.generation(results.cells), *tables.deviations(results.cells)]
    cells: list[Cell] = [cell for _, own in results.by_group() for cell in own]
    if len(cells) > MOST_ROWS or not any(cell.speedup for cell in cells):
        return [overview.table(results)]
    return [tables.speed_by_group(cells, overview.group_names(results))]


def _notes(results: Results) -> list[list[Line]]:
    """The lines of each note, the one that matters most first."""
    ranked = [(shared.finding.rank, _finding(shared)) for shared in wording.shared_findings(results)]
    questions = sections.open_questions(results)
    ranked += [(LAST_DOUBT, questions[:2])] * bool(questions)
    groups = _named_apart(results).by_group()
    on_measuring = dict.fromkeys(text for group, cells in groups for text in notes.on_measuring(group, cells))
    ranked += [(LAST_CAUSE, [Line("note", text)]) for text in on_measuring]
    return [lines for _, lines in sorted(ranked, key=lambda note: note[0])]


def _finding(shared: wording.SharedFinding) -> list[Line]:
    advice, *code = sections.advice(shared.finding)
    return [Line("finding", f"{shared.who}: {shared.finding.message} {advice.text}"), *code]


def _named_apart(results: Results) -> Results:
    """With several groups, a sentence must call a cell by its whole name."""
    cells = [dataclasses.replace(cell, way=cell.name) for cell in results.cells]
    return dataclasses.replace(results, cells=cells) if len(results.groups) > 1 else results
