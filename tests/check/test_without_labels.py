"""The expected accuracy and the nearest neighbours, on outputs whose right figures can be worked out by hand."""

import pytest
import torch

from runner.worker.check import metrics, scores
from runner.worker.data.source import Batch

NO_BATCH = Batch((torch.zeros(1),))


def paired(ours, theirs, kind, batch=NO_BATCH, pooling=None):
    rows = len(theirs if torch.is_tensor(theirs) else theirs["last_hidden_state"])
    runs = (
        {0: scores.Scored(rows, None, metrics.answers(one, batch, rows, kind, pooling), None)} for one in (ours, theirs)
    )
    return scores.paired(*runs, left_out=set())


def probabilities():
    sure, near_a_tie = torch.tensor([0.9, 0.06, 0.04]), torch.tensor([0.5, 0.45, 0.05])
    return torch.stack([(near_a_tie if row < 10 else sure).roll(row) for row in range(100)])


@pytest.mark.parametrize("form", [torch.clone, torch.log, lambda one: one.log() + 7])
@pytest.mark.parametrize(("flipped", "drop"), [(slice(0, 10), 0.1 * 0.05), (slice(10, 20), 0.1 * 0.84)])
def test_another_class_costs_what_the_baseline_thought_of_it(form, flipped, drop):
    theirs = probabilities()
    ours = theirs.clone()
    ours[flipped] = theirs[flipped].roll(1, 1)

    found = paired(form(ours), form(theirs), "classes")

    assert (found.name, found.agreement) == ("expected_accuracy", pytest.approx(0.9))
    assert (found.baseline, found.baseline - found.value) == pytest.approx((0.86, drop), abs=1e-6)


def test_nan_is_surely_wrong():
    ours = probabilities()
    ours[50:] = torch.nan

    assert paired(ours, probabilities(), "classes").value == pytest.approx(0.05 + 0.36)


@pytest.mark.parametrize("classes", [2, 5])
def test_scores_that_are_too_flat_to_be_probabilities_are_held_to_the_same_class(classes):
    similarities = 0.3 * torch.randn(100, classes, generator=torch.Generator().manual_seed(0))

    found = paired(-similarities, similarities, "classes")

    assert (found.name, found.value) == ("agreement", 0)


def test_a_row_that_moves_to_another_pair_costs_two_neighbours_and_copies_tie():
    theirs = torch.eye(20).repeat_interleave(2, 0)
    ours = theirs.clone()
    ours[0] = theirs[2] + 0.5 * theirs[4]
    ours[1] += 0.1 * theirs[6]

    assert paired(theirs, theirs, "embedding").neighbours == 1
    assert paired(ours, theirs, "embedding").neighbours == 38 / 40


@pytest.mark.parametrize(
    ("pooling", "vector", "is_seen"), [("cls", "the first token", True), ("lasttoken", "the last token", False)]
)
def test_the_cosine_is_of_the_vector_that_the_library_gives(pooling, vector, is_seen):
    ids = torch.ones(4, 3).long()
    theirs = torch.randn(4, 3, 8)
    ours = torch.cat([-theirs[:, :1], theirs[:, 1:2], 0 * theirs[:, 2:]], 1)
    batch = Batch(kwargs={"input_ids": ids, "attention_mask": torch.tensor([[1, 1, 0]] * 4)})

    found = paired({"last_hidden_state": ours}, {"last_hidden_state": theirs}, None, batch, pooling)

    assert (found.vector, found.value) == (f"{vector} of last_hidden_state", pytest.approx(-1 if is_seen else 1))
