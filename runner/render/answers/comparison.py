"""A comparison of two sweeps, in each format."""

import math
from collections import Counter

from runner.records import codec
from runner.records.comparison import DOES_NOT_HOLD, HOLDS, INCONCLUSIVE, Comparison, Match
from runner.records.results import Speedup
from runner.render.formats import html, markdown, terminal
from runner.render.numbers import counted, figure, listed, ratio, with_interval
from runner.render.sweep import command_lines
from runner.render.sweep.sections import Block, Line
from runner.render.sweep.tables import Table

FORMATS = ("table", "markdown", "json", "html")
NOTABLE_FACTOR = 1.25  # one machine drifts by less than this
LABELS: dict[str | None, str] = {HOLDS: HOLDS, DOES_NOT_HOLD: DOES_NOT_HOLD, INCONCLUSIVE: "inconclusive"}


def render(comparison: Comparison, form: str) -> str:
    if form == "json":
        return codec.dumps(comparison, indent=2) + "\n"
    shown = blocks(comparison)
    if form == "html":
        table = next((block for block in shown if isinstance(block, Table) and "conclusion" in block.headers), None)
        matches = _concluded(comparison)
        return html.page("comparison.html", comparison=comparison, blocks=shown, conclusions=table, shown=matches)
    return markdown.as_text(shown) if form == "markdown" else terminal.as_text(shown)


def blocks(comparison: Comparison) -> list[Block]:
    concluded = _concluded(comparison)
    rows = [
        [m.name, _side(m.a_speedup, m.a_status), _side(m.b_speedup, m.b_status), LABELS[m.conclusion]]
        for m in concluded
    ]
    times = [[m.name, figure(m.a_step_ms), figure(m.b_step_ms)] for m in comparison.cells if m.a_step_ms or m.b_step_ms]
    found: list[Block] = [
        [Line("answer", _answer(comparison))],
        Table(["cell", "speedup in A", "speedup in B", "conclusion"], rows, (0, 1, 2, 3)),
        [Line("note", f"{match.name}: {match.why}.") for match in concluded if match.why],
        _step_time_change(comparison),
        _sides(comparison),
        [*_other_differences(comparison), *_sameness(comparison.cells)],
        Table(["cell", "step ms in A", "step ms in B"], times, caption="These times were not measured in turns."),
        [
            Line("note", f"Only in {s}: {listed(names, 12)}.")
            for s, names in (("A", comparison.only_in_a), ("B", comparison.only_in_b))
            if names
        ],
    ]
    return [block for block in found if (block.rows if isinstance(block, Table) else block)]


def _concluded(comparison: Comparison) -> list[Match]:
    return [match for match in comparison.cells if match.conclusion]


def _side(speedup: Speedup | None, status: str) -> str:
    return with_interval(speedup) if speedup else "baseline" if status == "ok" else status


def _answer(comparison: Comparison) -> str:
    if not comparison.cells:
        return "The sweeps have no cell in common: cells match only if they were asked for with the same settings."
    counts = Counter(match.conclusion for match in _concluded(comparison))
    forms = {
        HOLDS: ("holds", "hold"),
        DOES_NOT_HOLD: ("does not hold", "do not hold"),
        INCONCLUSIVE: ("is inconclusive", "are inconclusive"),
    }
    parts = [f"{counts[kind]} {words[counts[kind] > 1]}" for kind, words in forms.items() if counts[kind]]
    total = counted(counts.total(), "conclusion")
    return f"Of {total}, {listed(parts)}." if parts else "There is no speedup to compare."


def _sides(comparison: Comparison) -> Table:
    """What each sweep was, and what differs between them that can change speed."""
    sides = comparison.sides
    commits = [side.commit[:10] + " with changes" * side.dirty if side.commit else "none" for side in sides]
    rows = [
        ["sweep", comparison.a, comparison.b],
        ["model", *(listed(side.models) for side in sides)],
        ["baseline", *(listed(side.baselines or ["none"]) for side in sides)],
        *([["commit", *commits]] if any(side.commit for side in sides) else []),
        *([difference.key, difference.a, difference.b] for difference in comparison.environment if difference.matters),
    ]
    return Table(["", "A", "B"], rows, (0, 1, 2))


def _other_differences(comparison: Comparison) -> list[Line]:
    others = [difference.key for difference in comparison.environment if not difference.matters]
    lines = [Line("note", f"Also different: {listed(others, 6)}.")] if others else []
    if len(others) < len(comparison.environment):
        return lines
    return [Line("note", "Nothing differs in the environments that is known to change speed."), *lines]


def _step_time_change(comparison: Comparison) -> list[Line]:
    """Speedups can all hold while every cell has become slower."""
    ratios = [(m.b_step_ms / m.a_step_ms, m.name) for m in comparison.cells if m.a_step_ms and m.b_step_ms]
    factor, name = max(ratios, key=lambda pair: abs(math.log(pair[0])), default=(1, ""))
    lines = []
    if max(factor, 1 / factor) > NOTABLE_FACTOR:
        change = f"{ratio(max(factor, 1 / factor))} times as long in {'B as in A' if factor > 1 else 'A as in B'}"
        text = f"A step of {name} takes {change}. The sweeps did not take turns, so that may be the machine"
        lines.append(Line("finding", text + (", or the code." if comparison.changed_files else ".")))
    if comparison.changed_files:
        command = command_lines.in_turns(comparison.sides[1].arguments, "revision", comparison.revisions)
        text = f"The code differs in {listed(comparison.changed_files, 8)}."
        if command and comparison.revisions:
            return [*lines, Line("open", f"{text} To measure both versions in turns:"), Line("command", command)]
        lines.append(Line("open", f"{text} Once git has both versions, revision=OLD,NEW measures them in turns."))
    return lines


def _sameness(matches: list[Match]) -> list[Line]:
    lines = []
    for kind in "weights", "inputs":
        found = {how: [m.name for m in matches if getattr(m, kind) == how] for how in ("different", "rounding", "same")}
        if found["different"]:
            names = listed(found["different"])
            lines.append(Line("finding", f"The {kind} of {names} really differ, so the work may too."))
        elif found["rounding"]:
            text = f"The {kind} differ in their hash, but a sample of their values only by rounding."
            lines.append(Line("note", text))
        elif found["same"]:
            lines.append(Line("note", f"The {kind} are the same, bit for bit."))
    return lines
