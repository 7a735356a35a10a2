"""A cell's answers over the evaluation set, paired row by row with the baseline's."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import torch

from runner.records.samples import Scores
from runner.worker.check import metrics

LEAST_KAPPA = 0.1  # the share of the way from chance to perfect
ONE_CLASS = 0.99


class NoMetricError(Exception):
    """Its message says why a cell cannot be evaluated."""


@dataclass(frozen=True)
class Scored:
    """One batch, as one model has done on it."""

    rows: int
    own_metric: float | None
    answers: metrics.Answers | None
    labels: torch.Tensor | None


Run = dict[int, Scored]  # by the batch's index


def paired(cell: Run, baseline: Run, left_out: set[int]) -> Scores:
    pairs = [
        (cell[n], baseline[n]) for n in cell if n in baseline and n not in left_out and cell[n].rows == baseline[n].rows
    ]
    if not pairs:
        raise NoMetricError("it has no rows besides those that it was calibrated on")
    references = [theirs for _, theirs in pairs]
    weights = None
    if all(one.own_metric is not None for pair in pairs for one in pair):
        name, weights = "metric", torch.tensor([one.rows for one in references], dtype=torch.float64)
        ours, theirs = torch.tensor([[one.own_metric for one in pair] for pair in pairs], dtype=torch.float64).T
    elif not all(one.answers for pair in pairs for one in pair):
        raise NoMetricError("its output is of another kind than the baseline's")
    elif all(one.labels is not None for pair in pairs for one in pair):
        name, (ours, theirs) = "accuracy", (_are_right([pair[side] for pair in pairs]) for side in (0, 1))
    else:
        both = [(a.answers, b.answers) for a, b in pairs if a.answers and b.answers]
        name = "cosine" if both[0][1].values.is_floating_point() else "agreement"
        ours = torch.cat([a.against(b).double() for a, b in both])
        theirs = torch.ones_like(ours)
    weights = torch.ones_like(ours) if weights is None else weights
    value, baseline_value = (float(side @ weights / weights.sum()) for side in (ours, theirs))
    counts = torch.cat([ours * weights, theirs * weights])
    return Scores(
        name,
        rows=int(weights.sum()),
        units=len(weights),
        value=value,
        baseline=baseline_value,
        squares=float((weights * (theirs - ours - (baseline_value - value))).square().sum()),
        is_count=name != "cosine" and bool(((counts - counts.round()).abs() < 1e-3).all()),
        doubt=_doubt(references),
    )


def dump(run: Run) -> dict[int, Any]:
    return {index: dataclasses.asdict(one) for index, one in run.items()}


def load(dumped: dict[int, Any]) -> Run:
    return {
        n: Scored(**one | {"answers": one["answers"] and metrics.Answers(**one["answers"])})
        for n, one in dumped.items()
    }


def _are_right(batches: list[Scored]) -> torch.Tensor:
    return torch.cat(
        [one.answers.values.eq(one.labels).flatten() for one in batches if one.answers and one.labels is not None]
    ).double()


def _doubt(batches: list[Scored]) -> str | None:
    """A baseline that guesses has nothing to lose, so every way would pass."""
    found = [one.answers for one in batches if one.answers and one.answers.classes]
    if len(found) < len(batches) or len(chosen := torch.cat([one.values.flatten() for one in found])) < 20:
        return None
    classes, shares = chosen.unique(return_counts=True)
    if any(one.labels is None for one in batches):
        is_constant = shares.max() >= ONE_CLASS * len(chosen)
        return "the baseline gives nearly every row the same class, so agreement says little" if is_constant else None
    labels = torch.cat([one.labels.flatten() for one in batches if one.labels is not None])
    accuracy = float((labels == chosen).double().mean())
    chance = float(((labels[:, None] == classes).double().mean(0) * shares / len(chosen)).sum())
    chance = chance if len(labels.unique()) > 1 else 1 / (found[0].classes or 1)
    if accuracy - chance > max(LEAST_KAPPA * (1 - chance), 2 * math.sqrt(chance * (1 - chance) / len(chosen))):
        return None
    return (
        f"the baseline gets {accuracy:.1%} of the labels right, where guessing would get {chance:.1%}; "
        "check the weights, the labels and the preprocessing"
    )
