"""What is said about a metric: its figure, the rows that it rests on, and whether those are enough."""

import decimal
import math
from collections.abc import Iterator
from dataclasses import astuple

from runner.records.results import Cell, Evaluation
from runner.records.text import printable
from runner.render.numbers import counted
from runner.render.sweep.blocks import Table

NAMES = {"r2": "R²", "expected_accuracy": "expected accuracy", "word_accuracy": "word accuracy", "kl": "KL"}
SHARES = ("accuracy", "expected_accuracy", "agreement", "word_accuracy")
_TWO_DIGITS_UP = decimal.Context(prec=2, rounding=decimal.ROUND_UP)  # so that it never asks for the rows that it had


def value(found: Evaluation, number: float | None = None) -> str:
    return formatted(found.name, found.value if number is None else number)


def formatted(name: str, number: float) -> str:
    if name in SHARES:
        return f"{number:.1%}"
    if name == "kl":
        return f"{number:.2g}"
    return f"{number:.4f}" if name in ("cosine", "r2") else f"{number:.4g}"


def drop(found: Evaluation) -> str:
    size = f"{100 * found.drop:.1f} points" if found.name in SHARES else f"{found.drop:.2g}"
    return f"{size} of {NAMES.get(found.name, found.name)}"


def phrase(cell: Cell) -> str:
    """Word a cell's metric, as in "accuracy 90.5% against 91.1% on 872 rows: 0.6 points lower [-0.2, 1.4]"."""
    found = cell.evaluation
    assert found
    rows = ("the first " if found.is_cut_short else "") + counted(found.rows, "row")
    if found.tokens:
        rows += f" with {counted(found.tokens, 'token' if found.name == 'kl' else 'word')}"
    if not (cell.deviation or cell.not_compared):
        return f"{NAMES.get(found.name, found.name)} {value(found)} on {rows}"
    baseline = cell.deviation.baseline if cell.deviation else "the baseline"
    if found.name == "kl":
        interval = "" if found.high is None else f" [{found.low:.2g}, {found.high:.2g}]"
        return f"a KL divergence of {value(found)}{interval} from {baseline}, on {rows}"
    if found.name == "word_accuracy":
        against = f"against {1 - found.baseline:.1%}" if found.has_transcripts else f"on the text of {baseline}"
        change = _change(found, less="more", more="fewer")
        return f"a word error rate of {1 - found.value:.1%} {against}, on {rows}: {change}"
    if found.name == "cosine" and found.low is not None and found.high is not None:
        ends = (value(found, found.baseline - drop) for drop in (found.high, found.low))
        return f"a mean cosine of {value(found)} [{', '.join(ends)}] with {baseline} on {rows}"
    opening = {
        "agreement": f"the same class as {baseline} on {value(found)} of {rows}",
        "cosine": f"a mean cosine of {value(found)} with {baseline} on {rows}",
        "expected_accuracy": f"an expected accuracy of {value(found)} against {value(found, found.baseline)} on {rows}",
        "r2": f"R² {value(found)} against {value(found, found.baseline)} in its worst column, on {rows}",
    }.get(found.name, f"{found.name} {value(found)} against {value(found, found.baseline)} on {rows}")
    return f"{opening}: {_change(found)}"


def sentences(cell: Cell) -> str:
    assert cell.evaluation
    return f"{phrase(cell)}. {_reading(cell.evaluation) if cell.differs else ''}".strip()


def _reading(found: Evaluation) -> str:
    """What else helps to judge the metric of a cell that differs from the baseline."""
    if found.same_top_token is not None:
        return f"Its likeliest token is the same for {found.same_top_token:.1%} of those."
    if found.name == "expected_accuracy" and found.agreement is not None:
        return (
            "That is an estimate from the baseline's own probabilities, since there are no labels; "
            f"{found.agreement:.1%} of the rows keep their class."
        )
    if found.agreement is not None:
        return f"{found.agreement:.1%} of the rows keep their class."
    if found.vector and found.neighbours is not None:
        return f"The vector is {found.vector}; {found.neighbours:.1%} of the rows keep their nearest neighbour."
    return f"The vector is {found.vector}." if found.vector else ""


def examples(cells: list[Cell]) -> list[Table]:
    """What each lossy generator has written, beside the baseline."""
    tables = []
    for cell in cells:
        if cell.evaluation and cell.evaluation.examples:
            headers = ["input", cell.deviation.baseline if cell.deviation else "the baseline", cell.way]
            rows = [[printable(text) for text in astuple(one)] for one in cell.evaluation.examples]
            tables.append(Table(headers, rows, left=(0, 1, 2), caption="Answers side by side, the worst first"))
    return tables


def why_not_ok(cell: Cell) -> str | None:
    """Return why a cell is not ok; with the metric and its interval, if the cell is beyond a limit on that."""
    if cell.results_code == "over_metric_limit":
        return f"it has {phrase(cell)}, beyond {cell.setup.limit.metric_key}={cell.setup.limit.on_metric:g}"
    return cell.reason


def caveats(cell: Cell) -> Iterator[str]:
    found, limit = cell.evaluation, cell.setup.limit.on_metric
    if cell.not_evaluated and limit is not None:
        yield f"no metric, since {cell.not_evaluated}"
    if found and found.doubt:
        yield found.doubt
    if cell.results_code == "too_few_rows":
        yield too_few_rows(cell)
    elif cell.results_code == "within_limit" and found and limit is not None and (found.high or 0) > limit:
        key = cell.setup.limit.metric_key
        yield f"the drop is within {key}, but its interval reaches beyond; more rows would settle that"


def too_few_rows(cell: Cell) -> str:
    found, limit = cell.evaluation, cell.setup.limit.on_metric
    assert found and limit is not None
    rows = "1 row is" if found.rows == 1 else f"{found.rows:,} rows are"
    return f"{rows} too few to resolve {cell.setup.limit.metric_key}={limit:g}{_rows_needed(found, limit)}"


def _change(found: Evaluation, less: str = "lower", more: str = "higher") -> str:
    sign = -1 if found.drop < 0 else 1
    ends = [] if found.low is None or found.high is None else sorted([sign * found.low, sign * found.high])
    size, *interval = (f"{100 * one:.1f}" if found.name in SHARES else f"{one:.2g}" for one in (abs(found.drop), *ends))
    unit = " points" if found.name in SHARES else ""
    words = f"{size}{unit} {more if sign < 0 else less}"
    return f"{words} [{', '.join(interval)}]" if interval else f"{words}, with no interval from one batch"


def _rows_needed(found: Evaluation, limit: float) -> str:
    """Estimate the rows that would resolve the limit. An interval narrows as 1/√rows, or 1/rows while none differs."""
    if found.high is None or not limit:
        return ""
    factor = (found.high - max(found.drop, 0)) / limit
    fewest, most = (_TWO_DIGITS_UP.create_decimal(math.ceil(found.rows * factor**power)) for power in (1, 2))
    return f"; it takes about {fewest:,.0f} to {most:,.0f}" if most > fewest else f"; it takes about {fewest:,.0f}"
