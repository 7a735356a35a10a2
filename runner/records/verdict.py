"""The one verdict on a cell's results. The terminal, the gate and `best` all go by it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from runner.records.samples import has_lost_most

if TYPE_CHECKING:
    from runner.records.results import Cell

FLOAT32_ROUNDING = 1e-7

# accepted: the cell can win `best`, and passes a gate.
# doubtful: it keeps its time, with a warning. It cannot win, and passes only a gate that sets no limit on results.
# wrong: it gets that status.
Ruling = Literal["accepted", "doubtful", "wrong"]
Accepted = Literal["reference", "same", "only_random", "within_limit"]
Doubtful = Literal[
    "unchecked",
    "unfit",
    "other_work",
    "not_compared",
    "weak_evidence",
    "differs",
    "not_evaluated",
    "metric_in_doubt",
    "too_few_rows",
]
Wrong = Literal["fails_check", "over_error_limit", "over_metric_limit", "no_check", "no_deviation", "no_metric"]


@dataclass(frozen=True)
class Verdict:
    ruling: Ruling
    code: Literal[Accepted, Doubtful, Wrong]  # the reason; docs/checking.md explains each


def verdict_on(cell: "Cell") -> Verdict | None:
    """Judge a cell by what its checks have found. None if it did not get that far."""
    if cell.status not in ("ok", "wrong"):
        return None
    if broken := _broken_limit(cell):
        return Verdict("wrong", broken)
    if cell.status == "wrong":
        return Verdict("wrong", "fails_check")
    if doubt := _doubt(cell):
        return Verdict("doubtful", doubt)
    return Verdict("accepted", _why_accepted(cell))


def is_judged_by_metric(cell: "Cell") -> bool:
    """Whether a limit on the metric applies. Even a lossy way that passed the check may lose on other rows."""
    may_lose = cell.may_lose or cell.not_compared is not None
    return may_lose and cell.setup.limit.on_metric is not None


def _broken_limit(cell: "Cell") -> Wrong | None:
    limit, evaluation = cell.setup.limit, cell.evaluation
    if limit.allows_loss and cell.unchecked:
        return "no_check"
    if limit.error is not None:
        if cell.not_compared and not _differs_only_by_chance(cell):
            return "no_deviation"
        if cell.deviation and cell.deviation.error > limit.error:
            return "over_error_limit"
    if limit.on_metric is not None:
        if cell.not_evaluated and is_judged_by_metric(cell):
            return "no_metric"
        if evaluation and evaluation.drop > limit.on_metric + FLOAT32_ROUNDING * abs(evaluation.baseline):
            return "over_metric_limit"
    return None


def _doubt(cell: "Cell") -> Doubtful | None:
    if cell.unchecked or (cell.check and not cell.check.compared):
        return "unchecked"
    if cell.unfit:
        return "unfit"
    if cell.does_other_work:
        return "other_work"
    if is_judged_by_metric(cell) and (cell.setup.limit.error is None or not cell.not_compared):
        return _doubt_about_the_metric(cell)
    if cell.not_compared and not _differs_only_by_chance(cell):
        return "not_compared"
    if cell.not_compared and cell.setup.limit.error is not None:
        return "weak_evidence"
    if cell.differs and not cell.setup.limit.allows_loss:
        return "differs"
    return None


def _doubt_about_the_metric(cell: "Cell") -> Doubtful | None:
    evaluation, limit = cell.evaluation, cell.setup.limit.on_metric
    assert limit is not None
    if evaluation is None:
        return "not_evaluated"
    is_the_users_own = evaluation.name == "metric"
    if evaluation.doubt and (not is_the_users_own or has_lost_most(evaluation.value, evaluation.baseline)):
        return "metric_in_doubt"
    if not evaluation.resolves(limit):
        return "too_few_rows"
    return None


def _why_accepted(cell: "Cell") -> Accepted:
    if cell.differs or is_judged_by_metric(cell):
        return "within_limit"
    if cell.not_compared:
        return "only_random"
    if cell.deviation:
        return "same"
    return "reference"


def _differs_only_by_chance(cell: "Cell") -> bool:
    """Whether other random numbers are all that keeps the cell from being compared. A lossy way could hide in them."""
    return cell.draws_other_numbers and not cell.setup.is_lossy
