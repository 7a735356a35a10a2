"""A cell's answers over the evaluation set, paired row by row with the baseline's."""

import dataclasses
import math
import sys
from dataclasses import dataclass
from typing import Any

import torch

from runner.records.samples import LIKENESSES, Scores, has_lost_most
from runner.worker.check import metrics, without_labels

LEAST_KAPPA = 0.1  # the share of the way from chance to perfect
ONE_CLASS, MOST_TOKENS = 0.99, 0.5
FEWEST_ROWS_FOR_A_DOUBT, FEWEST_ROWS_OF_A_CLASS = 20, 5
UNLABELLED = -100  # as torch's losses have it
LEAST_VARIANCE, LARGEST_LOSS = 1e-6, 1e6  # of a constant column, over its square; of a row that is not finite
NARROW_LEAD, MOST_OF_THE_LEAD = 0.2, 0.25  # of the baseline's score over a constant's; the share that a cell may lose
EVIDENT_LOSS = 0.1  # of the rows that are right, or of a cosine
MOST_OF_THE_SPREAD = 0.5  # by which the median row may move
FEW_LARGE_VALUES = "a few large values decide R², and most rows have moved far; add a model.metric that shows it"
MOST_OF_THE_SCORE = (
    "it loses over half of the baseline's score; model.metric is averaged over batches, which shrinks one like recall "
    "where a class is rare, so lower limit.metric_drop or raise batch_size"
)
EXPLAINS_NOTHING = (
    "the baseline is hardly nearer to some targets than their mean is; check the weights and the targets' units, "
    "or add model.metric"
)


class NoMetricError(Exception):
    """Raised when a cell cannot be evaluated, with the reason as its message."""


@dataclass(frozen=True)
class Scored:
    """One model's results on one batch."""

    rows: int
    own_metric: float | None
    answers: metrics.Answers | None
    labels: torch.Tensor | None


Run = dict[int, Scored]  # by the batch's index


def paired(cell: Run, baseline: Run, left_out: set[int], is_only_a_start: bool = False) -> Scores:
    pairs = [
        (cell[n], baseline[n]) for n in cell if n in baseline and n not in left_out and cell[n].rows == baseline[n].rows
    ]
    if not pairs:
        raise NoMetricError("it has no rows besides those that it was calibrated on")
    has_lost_an_embedding = _has_lost_an_embedding(pairs)
    if (threshold := _threshold([theirs for _, theirs in pairs])) is not None:
        pairs = [(_as_two_classes(ours, threshold), _as_two_classes(theirs, threshold)) for ours, theirs in pairs]
    references = [theirs for _, theirs in pairs]
    both = [(a.answers, b.answers) for a, b in pairs if a.answers and b.answers]
    weights, doubt = None, _doubt(references, is_only_a_start)
    if all(one.own_metric is not None for pair in pairs for one in pair):
        name, weights = "metric", torch.tensor([one.rows for one in references], dtype=torch.float64)
        ours, theirs = torch.tensor([[one.own_metric for one in pair] for pair in pairs], dtype=torch.float64).T
    elif not all(one.answers for pair in pairs for one in pair):
        raise NoMetricError("its output is of another kind than the baseline's")
    elif (
        len({(one.answers.values.dim(), one.answers.values.dtype) for pair in pairs for one in pair if one.answers}) > 1
    ):
        raise NoMetricError(metrics.UNKNOWN_KIND)
    elif any(one.answers and one.answers.are_plain_values for one in references):
        name = "r2"
        by_column, its_by_column = _explained([own for own, _ in pairs], references)
        worst = (its_by_column - by_column).mean(0).argmax()  # the column that loses the most stands for all
        ours, theirs = by_column[:, worst], its_by_column[:, worst]
        doubt = _doubt_about_the_targets(its_by_column)
        if not doubt and (theirs - ours).mean() < NARROW_LEAD:
            doubt = _doubt_about_most_rows(pairs)
    elif _labels(references) is not None and _labels([ours for ours, _ in pairs]) is not None:
        name = "accuracy"
        _refuse_other_labels(references)
        ours, theirs = _are_right([own for own, _ in pairs]), _are_right(references)
    elif without_labels.has_probabilities([b for _, b in both]):
        name = "expected_accuracy"
        ours = torch.cat([without_labels.expected_accuracy(a, b) for a, b in both])
        theirs = torch.cat([without_labels.expected_accuracy(b, b) for _, b in both])
    else:
        name = "cosine" if both[0][1].values.is_floating_point() else "agreement"
        ours = torch.cat([a.against(b).double() for a, b in both])
        if name == "agreement" and _commonest_share([b for _, b in both]) > MOST_TOKENS:
            ours = ours.floor()  # or the tokens of that class would hide the loss of all others
        theirs = torch.ones_like(ours)
    weights = torch.ones_like(ours) if weights is None else weights
    value, baseline_value = (float(side @ weights / weights.sum()) for side in (ours, theirs))
    if name in ("accuracy", *LIKENESSES) and len(weights) >= FEWEST_ROWS_FOR_A_DOUBT:
        doubt = doubt or _doubt_about_the_scale(value, baseline_value, _score_of_a_constant(name, references))
    if name == "accuracy":
        doubt = doubt or _doubt_about_a_class(ours, theirs, references)
    if has_lost_an_embedding and name not in ("cosine", "metric"):
        doubt = doubt or "an embedding beside the judged output has moved far; add a model.metric that covers both"
    if name == "metric" and has_lost_most(value, baseline_value):
        doubt = MOST_OF_THE_SCORE
    counts = torch.cat([ours * weights, theirs * weights])
    is_whole = name not in ("cosine", "r2") and bool(((counts - counts.round()).abs() < 1e-3).all())
    found = Scores(
        name,
        rows=int(weights.sum()),
        units=len(weights),
        value=value,
        baseline=baseline_value,
        squares=float((weights * (theirs - ours - (baseline_value - value))).square().sum()),
        is_count=is_whole or name == "expected_accuracy",
        doubt=doubt or (_unread(references) if name != "metric" else None),
    )
    return _with_remarks(found, both)


def _with_remarks(found: Scores, both: list[tuple[metrics.Answers, metrics.Answers]]) -> Scores:
    """Add the figures that help to read the metric. No limit applies to them."""
    if found.name in ("accuracy", "expected_accuracy"):
        return dataclasses.replace(found, agreement=float(torch.cat([a.against(b) for a, b in both]).mean()))
    if found.name == "cosine":
        neighbours = without_labels.kept_neighbours([a for a, _ in both], [b for _, b in both])
        return dataclasses.replace(found, vector=both[0][1].vector, neighbours=neighbours)
    return found


def dump(run: Run) -> dict[int, Any]:
    return {index: dataclasses.asdict(one) for index, one in run.items()}


def load(dumped: dict[int, Any]) -> Run:
    return {
        n: Scored(**one | {"answers": one["answers"] and metrics.Answers(**one["answers"])})
        for n, one in dumped.items()
    }


def _labels(batches: list[Scored]) -> torch.Tensor | None:
    found = [one.labels.flatten() for one in batches if one.labels is not None]
    if len(found) < len(batches):
        return None
    labels = torch.cat(found)
    return labels if (labels >= 0).any() else None


def _threshold(baseline: list[Scored]) -> float | None:
    """Where one score a row parts two classes: at 0 for a logit, or a half for a probability. None for other labels."""
    labels, found = _labels(baseline), [one.answers for one in baseline if one.answers and one.answers.may_be_binary]
    if labels is None or len(found) < len(baseline) or not set(labels.tolist()) <= {0, 1, UNLABELLED}:
        return None
    values = torch.cat([one.values.flatten() for one in found])
    return max((0.0, 0.5), key=lambda threshold: int(((values > threshold) == labels).sum()))


def _as_two_classes(one: Scored, threshold: float) -> Scored:
    if one.labels is None or not (one.answers and one.answers.may_be_binary):
        return one
    values = one.answers.values.flatten(1)
    chosen = (values > threshold).long().masked_fill(values.isnan(), metrics.NO_CLASS)
    answers = metrics.Answers(chosen, classes=2, doubt=one.answers.doubt)
    return dataclasses.replace(one, answers=answers, labels=one.labels.flatten(1).long())


def _refuse_other_labels(batches: list[Scored]) -> None:
    labels, classes = _labels(batches), batches[0].answers and batches[0].answers.classes
    if labels is None or not classes:
        return
    strange = labels[(labels != UNLABELLED) & ((labels < 0) | (labels >= classes))]
    if len(strange):
        raise NoMetricError(
            f"the label {int(strange[0])} is none of the model's classes, 0 to {classes - 1}; "
            f"number the labels as those, with {UNLABELLED} for none, or add model.metric"
        )


def _explained(cell: list[Scored], baseline: list[Scored]) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's part in R², for the cell and the baseline: against the targets, or else the baseline's own values.

    Each column counts on its own scale.
    """
    ours, theirs = ([one.answers.values.double() for one in side if one.answers] for side in (cell, baseline))
    if [one.shape for one in ours] != [one.shape for one in theirs] or len({one.shape[1:] for one in theirs}) > 1:
        raise NoMetricError("the shape of its output varies; add model.metric")
    targets = [one.labels.double() for one in baseline if one.labels is not None]
    wanted = torch.cat(targets if len(targets) == len(baseline) else theirs)
    variances = wanted.flatten(0, 1).var(0, correction=0)
    variances = variances.clamp_min(LEAST_VARIANCE * wanted.square().mean((0, 1))).clamp_min(sys.float_info.min)
    errors = ((torch.cat(side) - wanted).square().mean(1) / variances for side in (ours, theirs))
    explained, its_explained = (1 - error.nan_to_num(LARGEST_LOSS).clamp_max(LARGEST_LOSS) for error in errors)
    return explained, its_explained


def _doubt_about_the_targets(explained: torch.Tensor) -> str | None:
    """A loss would not show if the baseline explains nothing, or in a column where it is far off."""
    by_column = explained.mean(0)
    is_off = by_column.max() < LEAST_KAPPA or by_column.min() < -LEAST_KAPPA
    return EXPLAINS_NOTHING if is_off and len(explained) >= FEWEST_ROWS_FOR_A_DOUBT else None


def _doubt_about_most_rows(pairs: list[tuple[Scored, Scored]]) -> str | None:
    """R² goes by the largest values, so a few of those can hide the ruin of all others."""
    ours, theirs = (torch.cat([one.answers.values for one in side if one.answers]) for side in zip(*pairs, strict=True))
    ours, theirs = ours.flatten(0, 1), theirs.flatten(0, 1)
    spread = (theirs - theirs.median(0).values).abs().median(0).values
    is_ruined = ((ours - theirs).abs().median(0).values > MOST_OF_THE_SPREAD * spread) & (spread > 0)
    return FEW_LARGE_VALUES if is_ruined.any() and len(theirs) >= FEWEST_ROWS_FOR_A_DOUBT else None


def _score_of_a_constant(name: str, baseline: list[Scored]) -> float:
    """What a model would get that gave every row the commonest class, or the mean embedding."""
    found, labels = [one.answers for one in baseline if one.answers], _labels(baseline)
    if name == "accuracy" and labels is not None:
        return _commonest_share([metrics.Answers(labels[labels >= 0])])
    if name == "expected_accuracy":
        return without_labels.expected_of_one_class(found)
    if name == "agreement":
        return _commonest_share(found) if all(one.classes for one in found) else 0
    if len({one.values.shape[1] for one in found}) > 1:
        return 0
    directions = torch.nn.functional.normalize(torch.cat([one.values for one in found]).double())
    return float(directions.mean(0).norm())


def _doubt_about_the_scale(value: float, baseline: float, constant: float) -> str | None:
    """With a rare class, or embeddings that all point one way, a small drop is most of what the model knows."""
    lead = baseline - constant
    if not 0 < lead < NARROW_LEAD or baseline - value <= MOST_OF_THE_LEAD * lead:
        return None
    return (
        f"one answer for all rows would score {constant:.4f}, against the baseline's {baseline:.4f}, "
        "so this small drop is a large loss; add a model.metric that shows it"
    )


def _doubt_about_a_class(ours: torch.Tensor, theirs: torch.Tensor, baseline: list[Scored]) -> str | None:
    """A model that gives up a rare class can even gain accuracy. `ours` and `theirs` say which rows are right."""
    labels = _labels(baseline)
    assert labels is not None
    found, its_found = (labels[labels >= 0].bincount(side) for side in (ours, theirs))
    lost = its_found - found
    is_given_up = (lost >= FEWEST_ROWS_OF_A_CLASS) & (lost > MOST_OF_THE_LEAD * its_found)
    if not is_given_up.any() or lost.sum() > EVIDENT_LOSS * its_found.sum():
        return None
    worst = int((lost * is_given_up).argmax())
    return (
        f"it gets {found[worst]:,.0f} rows of class {worst} right, where the baseline gets {its_found[worst]:,.0f}, "
        "and accuracy hides that; if you can bear it, add a model.metric"
    )


def _has_lost_an_embedding(pairs: list[tuple[Scored, Scored]]) -> bool:
    both = [(ours.answers.further, theirs.answers.further) for ours, theirs in pairs if ours.answers and theirs.answers]
    by_batch = [[metrics.cosines(a, b) for a, b in zip(*sides, strict=False) if a.shape == b.shape] for sides in both]
    return any(torch.cat(one).mean() < 1 - EVIDENT_LOSS for one in zip(*by_batch, strict=False))


def _are_right(batches: list[Scored]) -> torch.Tensor:
    chosen, labels = torch.cat([one.answers.values.flatten() for one in batches if one.answers]), _labels(batches)
    assert labels is not None
    return (chosen == labels)[labels >= 0].double()


def _commonest_share(found: list[metrics.Answers]) -> float:
    chosen = torch.cat([one.values.flatten() if one.counted is None else one.values[one.counted] for one in found])
    return int(chosen.unique(return_counts=True)[1].max()) / len(chosen) if len(chosen) else 0


def _unread(batches: list[Scored]) -> str | None:
    found = [one.answers for one in batches if one.answers]
    is_sigmoid = all(one.is_like_a_sigmoid for one in found) and _labels(batches) is None
    doubt = metrics.NOT_ONE_CLASS if is_sigmoid else next((one.doubt for one in found if one.doubt), None)
    return doubt and f"the metric is in doubt: {doubt}"


def _doubt(batches: list[Scored], is_only_a_start: bool) -> str | None:
    """Return why the scores say little, if so: against a baseline that only guesses, every way would pass."""
    found = [one.answers for one in batches if one.answers and one.answers.classes]
    if len(found) < len(batches):
        return None
    chosen = torch.cat([one.values.flatten() for one in found])
    if len(chosen) < FEWEST_ROWS_FOR_A_DOUBT:
        return None
    if (labels := _labels(batches)) is None:
        is_constant = _commonest_share(found) >= ONE_CLASS
        return "the baseline gives nearly every row the same class, so agreement says little" if is_constant else None
    chosen, labels = chosen[labels >= 0], labels[labels >= 0]
    if is_only_a_start and (labels.diff() >= 0).all():
        return "model.data is sorted by label, and the metric saw only its first rows; shuffle it"
    classes, shares = chosen.unique(return_counts=True)
    accuracy = float((labels == chosen).double().mean())
    chance = float(((labels[:, None] == classes).double().mean(0) * shares / len(chosen)).sum())
    chance = chance if len(labels.unique()) > 1 else 1 / (found[0].classes or 1)
    if accuracy - chance > max(LEAST_KAPPA * (1 - chance), 2 * math.sqrt(chance * (1 - chance) / len(chosen))):
        return None
    return (
        f"the baseline gets {accuracy:.1%} of the labels right, where guessing would get {chance:.1%}; "
        "check the weights, the labels and the preprocessing"
    )
