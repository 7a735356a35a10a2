"""What a sweep shows when it ends: the answer, one table, how the results agree, and at most two notes."""

from collections import Counter

from runner.records.results import Cell, Results
from runner.render.numbers import counted
from runner.render.sweep import agreement, notes, overview, sections, tables, together, versions, wording
from runner.render.sweep.blocks import Block, Line, Table

MOST_NOTES = 2
MOST_ANSWERS = 6  # the headline, means across models, and best batch sizes
MOST_ROWS = 24  # with more cells, the table has only each group's best way
LAST_DOUBT, LAST_CAUSE = 2, 5  # the ranks of findings that put a figure in doubt, and that explain one


def is_wanted(results: Results) -> bool:
    """Whether the brief output will do: the user has asked for nothing that only the whole output has."""
    return not results.details and (bool(results.best) or not any(cell.setup.layers for cell in results.cells))


def blocks(results: Results) -> list[Block]:
    if not is_wanted(results):
        return sections.sweep_blocks(results)
    if results.best:
        return sections.search_blocks(results, brief=True)
    if results.bisection:
        return sections.opening(results)
    opening, results = _opening(results), _without_silent_hosts(results)
    named = wording.named_apart(results)
    cells, baselines = named.cells, [text for one in named.by_group() for text in notes.on_baseline(*one)]
    on_results = [Line("note", text) for text in (*baselines, *agreement.paragraphs(cells), *notes.on_results(cells))]
    closing = [
        *sections.problems(cells),
        *on_results,
        *(line for _, note in _notes(results)[:MOST_NOTES] for line in note),
    ]
    return [*opening, *_tables(results), *([closing] if closing else [])]


def notes_left_out(results: Results) -> list[str]:
    """Count the notes not shown, as in "1 more warning". A warning is a note that puts a figure in doubt."""
    kinds = Counter("warning" if rank <= LAST_DOUBT else "note" for rank, _ in _notes(results)[MOST_NOTES:])
    return [counted(count, f"more {kind}") for kind, count in kinds.items()]


def _opening(results: Results) -> list[Block]:
    title = Line("title", wording.title(results.cells, results.swept))
    if "host" in results.swept:
        return [[title], *sections.across_machines(results)]
    return [_answer(results, title)]


def _without_silent_hosts(results: Results) -> Results:
    """The table of machines says already why a host has measured nothing."""
    heard = {cell.setup.host for cell in results.cells if cell.status not in ("pending", "skipped")}
    if "host" not in results.swept or not heard:
        return results
    return results.only({cell.id for cell in results.cells if cell.setup.host in heard})


def _answer(results: Results, title: Line) -> list[Line]:
    if len(results.groups) > 1:
        lines = sections.answer_across_groups(results)
        more = len(lines) - MOST_ANSWERS
        if more > 1:
            lines[MOST_ANSWERS:] = [Line("note", f"The report has {more} more such lines.")]
        return [title, *lines]
    return [title, Line("answer", wording.answer(*results.by_group()[0]))]


def _tables(results: Results) -> list[Table]:
    if not any(group.baseline for group in results.groups):
        return []
    if len(results.groups) == 1:
        own = results.cells
        return [
            tables.speed(own),
            *versions.table(own),
            *together.scaling(own),
            *tables.generation(own),
            *tables.deviations(own),
            *tables.phases_of_programs(own),
            *tables.losses(own),
        ]
    cells: list[Cell] = [cell for _, own in results.by_group() for cell in own]
    if len(cells) > MOST_ROWS or not any(cell.speedup for cell in cells):
        return [overview.table(results)]
    return [
        tables.speed_by_group(cells, overview.group_names(results)),
        *versions.table(cells),
        *together.scaling(wording.named_apart(results).cells),
    ]


def _notes(results: Results) -> list[tuple[int, list[Line]]]:
    """Return the rank and the lines of each note, most important first."""
    ranked = [(shared.finding.rank, _finding(shared, results)) for shared in wording.shared_findings(results)]
    questions = sections.open_questions(results)
    ranked += [(LAST_DOUBT, question) for question in questions[:1]] + [(LAST_CAUSE, one) for one in questions[1:]]
    groups = wording.named_apart(results).by_group()
    on_measuring = dict.fromkeys(text for _, cells in groups for text in notes.on_measuring(cells))
    ranked += [(LAST_CAUSE, [Line("note", text)]) for text in on_measuring]
    return sorted(ranked, key=lambda note: note[0])


def _finding(shared: wording.SharedFinding, results: Results) -> list[Line]:
    if results.reproduces:  # which takes none of the keys that advice names
        return [Line("finding", f"{shared.who}: {shared.finding.message}")]
    advice, *code = sections.advice(shared.finding)
    return [Line("finding", f"{shared.who}: {shared.finding.message} {advice.text}"), *code]
