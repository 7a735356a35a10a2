"""The paired interval of a metric's drop."""

import math

from runner.analysis.statistics import rule
from runner.analysis.statistics.intervals import student
from runner.records.results import Evaluation
from runner.records.samples import ADDED_ROWS, LIKENESSES, Scores


def evaluation(scores: Scores, is_baseline: bool = False) -> Evaluation:
    drop, reach = scores.drop, None
    if is_baseline:
        reach = 0.0
    elif scores.units > 1:
        squares = scores.squares * scores.units / (scores.units - 1)
        if scores.is_count:
            squares += ADDED_ROWS
        reach = student(scores.units - 1, rule.SHOWN) * math.sqrt(squares) / (scores.tokens or scores.rows)
    least = 0 if scores.name in LIKENESSES else -math.inf
    low, high = (None, None) if reach is None else (max(least, drop - reach), drop + reach)
    return Evaluation(
        *(scores.name, scores.rows, scores.value, scores.baseline, drop, low, high),
        doubt=scores.doubt,
        is_cut_short=scores.is_cut_short,
        agreement=scores.agreement,
        vector=scores.vector,
        neighbours=scores.neighbours,
        tokens=scores.tokens,
        same_top_token=scores.same_top_token,
        has_transcripts=scores.has_transcripts,
        examples=scores.examples,
    )
