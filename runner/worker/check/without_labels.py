"""What the user loses, where there are no labels to tell: the expected accuracy, and the nearest neighbours."""

import torch

from runner.worker.check.metrics import Answers

# Of the way from a guess to certainty. With flatter scores, any class would seem as good as the baseline's.
LEAST_CONFIDENCE = 0.5
MOST_NEIGHBOURS, FEWEST_NEIGHBOURS = 4096, 20
TIE = 1e-6  # of cosines, as between copies of one text


def has_probabilities(baseline: list[Answers]) -> bool:
    """Whether the baseline's scores can stand for its chance of being right."""
    found = [one.probabilities for one in baseline if one.probabilities is not None]
    if len(found) < len(baseline) or all(one.is_like_a_sigmoid for one in baseline):
        return False
    guess = 1 / (baseline[0].classes or 1)
    return float(torch.cat(found)[:, 0].mean()) >= guess + LEAST_CONFIDENCE * (1 - guess)


def expected_accuracy(chosen: Answers, baseline: Answers) -> torch.Tensor:
    """For each row, the baseline's probability for the class that was chosen."""
    assert baseline.likeliest is not None and baseline.probabilities is not None
    if chosen.values.shape != baseline.values.shape:
        return torch.zeros(len(baseline.values), dtype=torch.float64)
    return baseline.probabilities.where(baseline.likeliest == chosen.values, 0).sum(1).double()


def expected_of_one_class(baseline: list[Answers]) -> float:
    """The expected accuracy of giving all rows one class, at best."""
    classes = torch.cat([one.likeliest for one in baseline if one.likeliest is not None])
    probabilities = torch.cat([one.probabilities for one in baseline if one.probabilities is not None])
    return float(classes.flatten().bincount(probabilities.flatten()).max()) / len(classes)


def kept_neighbours(cell: list[Answers], baseline: list[Answers]) -> float | None:
    """The share of rows whose nearest other row is the same as for the baseline."""
    if len({one.values.shape[1] for one in (*cell, *baseline)}) > 1:
        return None
    ours, theirs = _cosines(cell), _cosines(baseline)
    if len(theirs) < FEWEST_NEIGHBOURS:
        return None
    of_our_nearest = theirs.gather(1, ours.argmax(1, keepdim=True))[:, 0]
    return float((of_our_nearest >= theirs.amax(1) - TIE).double().mean())


def _cosines(batches: list[Answers]) -> torch.Tensor:
    vectors = torch.nn.functional.normalize(torch.cat([one.values for one in batches])[:MOST_NEIGHBOURS].double())
    return (vectors @ vectors.T).nan_to_num(-1).fill_diagonal_(-2)
