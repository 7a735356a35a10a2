"""A comparison of two sweeps, in each format."""

import math
from collections import Counter

from runner.records import codec, shell
from runner.records.comparison import DOES_NOT_HOLD, HOLDS, INCONCLUSIVE, Comparison, Difference, Match
from runner.records.results import Speedup
from runner.render.answers import outputs
from runner.render.formats import html, markdown, terminal
from runner.render.numbers import counted, figure, listed, ratio, with_interval
from runner.render.sweep import command_lines
from runner.render.sweep.blocks import Block, Line, Table

FORMATS = ("table", "markdown", "json", "html")
NOTABLE_FACTOR = 1.25  # one machine drifts by less than this
REBASED = "B had another baseline, so its speedups were worked out again against A's."
MOST_SENTENCES, LONGEST_VALUES = 3, 40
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


def blocks(comparison: Comparison, has_answer: bool = True) -> list[Block]:
    concluded = _concluded(comparison)
    rows = [
        [m.name, _side(m.a_speedup, m.a_status), _side(m.b_speedup, m.b_status), LABELS[m.conclusion]]
        for m in concluded
    ]
    times = [[m.name, figure(m.a_step_ms), figure(m.b_step_ms)] for m in comparison.cells if m.a_step_ms or m.b_step_ms]
    answer = " ".join([_answer(comparison), *outputs.warning(comparison.cells)])
    found: list[Block] = [
        [Line("title", _what_differs(comparison)), Line("answer" if has_answer else "note", answer)],
        _how_to_choose(comparison),
        Table(["cell", "speedup in A", "speedup in B", "conclusion"], rows, (0, 1, 2, 3)),
        [Line("note", f"{match.name}: {match.why}.") for match in concluded if match.why],
        [Line("note", REBASED)] if comparison.rebased else [],
        _step_time_change(comparison),
        _sides(comparison),
        [*_other_differences(comparison), *_sameness(comparison.cells), *outputs.lines(comparison.cells)],
        Table(["cell", "step ms in A", "step ms in B"], times, caption="A and B were measured at different times."),
        [
            Line("note", f"Only in {s}: {listed(names, 6)}.")
            for s, names in (("A", comparison.only_in_a), ("B", comparison.only_in_b))
            if names
        ],
    ]
    return [block for block in found if (block.rows if isinstance(block, Table) else block)]


def _concluded(comparison: Comparison) -> list[Match]:
    return [match for match in comparison.cells if match.conclusion]


def _side(speedup: Speedup | None, status: str) -> str:
    if speedup:
        return with_interval(speedup)
    return "baseline" if status == "ok" else status


def _what_differs(comparison: Comparison) -> str:
    def named(difference: Difference) -> str:
        is_short = len(difference.a + difference.b) <= LONGEST_VALUES
        return f"{difference.key} ({difference.a} in A, {difference.b} in B)" if is_short else difference.key

    found = [named(difference) for difference in _differences(comparison) if difference.matters]
    if comparison.changed_files:
        is_code = all(name.endswith(".py") for name in comparison.changed_files)
        found.append("the code" if is_code else listed(comparison.changed_files))
    if any(not difference.matters for difference in comparison.settings):
        found.append("the effort of measuring")
    nothing = "nothing in the settings or the model's files, and nothing in the environment that is known to matter"
    return f"What differs: {listed(found or [nothing], 5)}."


def _differences(comparison: Comparison) -> list[Difference]:
    """List differing settings, then the environment's. A key in both shows the latter, where `auto` is resolved."""
    used = {difference.key: difference for difference in comparison.environment if difference.matters}
    return list(({difference.key: difference for difference in comparison.settings} | used).values())


def _how_to_choose(comparison: Comparison) -> list[Line]:
    if not comparison.choice:
        return []
    keys = listed([text.partition("=")[0] for text in comparison.choice])
    text = f"Some cells have several counterparts, which differ in {keys}. To pick one in each sweep, add for example:"
    return [Line("open", text), Line("command", " ".join(map(shell.quoted, comparison.choice)))]


def _in_each(match: Match) -> str:
    """Word a cell's speedup in both sweeps, as in "script gains 1.60× at batch 1 and 1.10× at batch 64"."""
    assert match.a_speedup and match.b_speedup
    places = ["in A", "in B"]
    if len(match.differences) == 1:
        (only,) = match.differences
        if len(only.a + only.b) <= LONGEST_VALUES:
            opening = "at batch " if only.key == "batch_size" else f"with {only.key}="
            places = [opening + only.a, opening + only.b]
    (verb, first), (other_verb, second) = map(_gain, (match.a_speedup, match.b_speedup))
    second = second if verb == other_verb else f"{other_verb} {second}"
    return " ".join(f"{match.name} {verb} {first} {places[0]} and {second} {places[1]}.".split())


def _gain(speedup: Speedup) -> tuple[str, str]:
    doubt, _, direction = speedup.outcome.rpartition(" ")
    if direction not in ("faster", "slower"):
        return "is as fast as the baseline" if direction == "same" else "is inconclusive", ""
    verb = f"{doubt} {'gains' if direction == 'faster' else 'loses'}"
    return verb, f"{ratio(max(speedup.value, 1 / speedup.value))}×"


def _answer(comparison: Comparison) -> str:
    if not comparison.cells:
        return "The cells cannot be paired yet." if comparison.choice else "The sweeps have no cell in common."
    timed = [match for match in _concluded(comparison) if match.a_speedup and match.b_speedup]
    changed = [match for match in timed if match.conclusion == DOES_NOT_HOLD]
    others = [match for match in timed if match.conclusion != DOES_NOT_HOLD]
    told = [*changed, *others] if len(timed) <= MOST_SENTENCES else changed[:1]
    return " ".join([*map(_in_each, told), _count(comparison)])


def _count(comparison: Comparison) -> str:
    counts = Counter(match.conclusion for match in _concluded(comparison))
    forms = {
        HOLDS: ("holds", "hold"),
        DOES_NOT_HOLD: ("does not hold", "do not hold"),
        INCONCLUSIVE: ("is inconclusive", "are inconclusive"),
    }
    parts = [f"{counts[kind]} {words[counts[kind] > 1]}" for kind, words in forms.items() if counts[kind]]
    total = counted(counts.total(), "conclusion")
    return f"Of {total}, {listed(parts)}." if parts else "There is no speedup to compare."


def _commit(commit: str | None, is_dirty: bool) -> str:
    if not commit:
        return "none"
    return f"{commit[:10]} with changes" if is_dirty else commit[:10]


def _sides(comparison: Comparison) -> Table:
    """What each sweep was, and what differs between them that can change speed."""
    sides = comparison.sides
    commits = [_commit(side.commit, side.dirty) for side in sides]
    rows = [
        ["sweep", comparison.a, comparison.b],
        *([["machine", *(side.machine for side in sides)]] if sides[0].machine != sides[1].machine else []),
        ["model", *(listed(side.models) for side in sides)],
        ["baseline", *(listed(side.baselines or ["none"]) for side in sides)],
        *([["commit", *commits]] if any(side.commit for side in sides) else []),
        *(
            [one.key, *(text.replace(",", ", ") for text in (one.a, one.b))]
            for one in _differences(comparison)
            if one.key != "model"
        ),
    ]
    return Table(["", "A", "B"], rows, (0, 1, 2))


def _other_differences(comparison: Comparison) -> list[Line]:
    others = [difference.key for difference in comparison.environment if not difference.matters]
    return [Line("note", f"Also different, but not known to change speed: {listed(others, 6)}.")] if others else []


def _step_time_change(comparison: Comparison) -> list[Line]:
    """Point out changed step times and changed code, since speedups can all hold while every cell gets slower."""
    alike = (match for match in comparison.cells if not match.differences)
    ratios = [(m.b_step_ms / m.a_step_ms, m.name) for m in alike if m.a_step_ms and m.b_step_ms]
    factor, name = max(ratios, key=lambda pair: abs(math.log(pair[0])), default=(1, ""))
    lines = []
    if max(factor, 1 / factor) > NOTABLE_FACTOR:
        change = f"{ratio(max(factor, 1 / factor))} times as long in {'B as in A' if factor > 1 else 'A as in B'}"
        text = f"A step of {name} takes {change}. The sweeps ran at different times, so that may be the machine"
        lines.append(Line("finding", text + (", or the code." if comparison.changed_files else ".")))
    if comparison.changed_files:
        command = command_lines.in_turns(comparison.sides[1].arguments, "revision", comparison.revisions)
        is_code = any(name.endswith(".py") for name in comparison.changed_files)
        text = f"The {'code' if is_code else 'content'} differs in {listed(comparison.changed_files, 8)}."
        if command and comparison.revisions:
            return [*lines, Line("open", f"{text} To measure both versions together:"), Line("command", command)]
        is_committed = all(side.commit and not side.dirty for side in comparison.sides)
        if not is_committed:
            text += " Once git has both versions, revision=OLD,NEW measures them together."
        lines.append(Line("open", text))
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
