"""A comparison of two sweeps, in each format."""

from collections import Counter

from runner.records import codec
from runner.records.comparison import DOES_NOT_HOLD, HOLDS, INCONCLUSIVE, Comparison, Match
from runner.records.results import Speedup
from runner.render import html, markdown, terminal
from runner.render.numbers import counted, figure, listed, with_interval
from runner.render.sections import Block, Line
from runner.render.tables import Table

FORMATS = ("table", "markdown", "json", "html")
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
    caution = "These times were not measured in turns, so a difference may be the machine's, and is no regression."
    found: list[Block] = [
        [Line("title", f"A is {comparison.a}, B is {comparison.b}")],
        *_environment(comparison),
        [Line("answer", _answer(comparison))],
        Table(["cell", "speedup in A", "speedup in B", "conclusion"], rows, (0, 1, 2, 3)),
        [*(Line("note", f"{m.name}: {m.why}.") for m in concluded if m.why), *_sameness(comparison.cells)],
        Table(["cell", "step ms in A", "step ms in B"], times, caption=caution),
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


def _environment(comparison: Comparison) -> list[Block]:
    rows = [[difference.key, difference.a, difference.b] for difference in comparison.environment if difference.matters]
    others = [difference.key for difference in comparison.environment if not difference.matters]
    lines = [] if rows else [Line("note", "Nothing differs in the environments that is known to change speed.")]
    lines += [Line("note", f"Also different: {listed(others, 6)}.")] if others else []
    return [Table(["environment", "A", "B"], rows, (0, 1, 2)), lines]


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
