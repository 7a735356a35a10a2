"""What a lossy way costs, over the whole evaluation set."""

import math

import pytest
import torch

from benchmarks.metric_interval import coverage
from runner.worker.check import metrics, scores
from runner.worker.data.source import Batch

pytestmark = pytest.mark.filterwarnings("ignore")

# Row n has class n % 4, and the model finds it for all rows but those of the last tenth.
DATA = """
from torch.utils.data import DataLoader, TensorDataset

class build(nn.Module):
    def __init__(self, output="scores"):
        super().__init__()
        self.output = output

    def forward(self, x):
        return x[:, :4] * 2 if self.output == "scores" else {self.output: x[:, :4] * 2}

def data(batch_size, rows=1003, labels=True, shift=0):
    number = torch.arange(rows)
    guess = torch.where(number < 0.9 * rows, number, number + 1) % 4
    x = torch.cat([nn.functional.one_hot(guess, 4), number[:, None]], 1).float()
    return DataLoader(TensorDataset(x, *[(number + shift) % 4] * labels), batch_size)

def own(output, targets):
    return (output.argmax(1) == targets).float().mean()
"""
# It gets the rows from 500 on wrong, so many of them.
LOSING = """
def losing(model, example, rows):
    def call(x):
        is_lost = (x[:, 4:] >= 500) & (x[:, 4:] < 500 + rows)
        return model(torch.where(is_lost, torch.cat([x[:, :4].roll(2, 1), x[:, 4:]], 1), x))
    return call
"""


def sweep(in_process, *overrides, lost=6):
    in_process.add_modes(LOSING, "losing", settings=f"lossy: true\nrows: {lost}")
    file = in_process.file(DATA)
    model = "model=custom", f"model.factory={file}:build", f"model.data={file}:data", "batch_size=50"
    return in_process.sweep(*model, "mode=eager,losing", *(one.replace("FILE", str(file)) for one in overrides))


@pytest.mark.parametrize("metric", [(), ("model.metric=FILE:own",)])
def test_every_row_counts_though_the_check_saw_no_difference(in_process, metric):
    done = sweep(in_process, "limit.metric_drop=0.005", *metric)

    eager, losing = done.results.cells
    assert (eager.evaluation.rows, eager.metric) == (1003, pytest.approx(903 / 1003))
    assert (losing.status, losing.evaluation.drop) == ("wrong", pytest.approx(6 / 1003))
    assert "on 1,003 rows: 0." in done.said and "], beyond limit.metric_drop=0.005" in done.said
    assert losing.evaluation.low < 6 / 1003 < losing.evaluation.high


def test_the_cost_is_said_with_its_rows_and_interval(in_process):
    said = sweep(in_process, "limit.metric_drop=0.01").said

    assert "eager: accuracy 90.0% on 1,003 rows." in said
    assert "losing: accuracy 89.4% against 90.0% on 1,003 rows: 0.6 points lower [-0.0, 1.2]." in said
    assert "its interval reaches beyond" in said and "random inputs" not in said


def test_too_few_rows_are_said_to_be(in_process):
    done = sweep(in_process, "limit.metric_drop=0.01", "model.eval_rows=120")

    assert done.cells["losing"].evaluation.rows == 120
    assert "120 rows are too few to resolve limit.metric_drop=0.01; it takes about 400 to" in done.said


@pytest.mark.parametrize(
    ("output", "name", "cost"),
    [("logits", "expected_accuracy", (math.e**2 - 1) / (math.e**2 + 3)), ("embedding", "cosine", 1)],
)
def test_without_labels_it_is_held_against_the_baselines_answers(in_process, output, name, cost):
    asked = "+model.data_kwargs.labels=false", f"+model.kwargs.output={output}", "limit.metric_drop=0.1"

    eager, losing = sweep(in_process, *asked, lost=40).results.cells

    assert eager.evaluation is None
    assert (losing.evaluation.name, losing.evaluation.drop) == (name, pytest.approx(cost * 40 / 1003))


def test_a_baseline_near_chance_gets_a_warning(in_process):
    done = sweep(in_process, "+model.data_kwargs.shift=1", "model.metric=FILE:own")

    assert "the baseline gets 10.0% of the labels right, where guessing would get 25.0%" in done.said


def test_a_calibrated_cell_is_judged_on_other_rows(in_process):
    text = DATA.replace("class build", "class Unused") + "def build():\n    return nn.Linear(5, 4)"
    file = in_process.file(text)
    model = "model=custom", f"model.factory={file}:build", f"model.data={file}:data", "batch_size=8"

    eager, cell = in_process.sweep(
        *model, "mode=onnx", "quantize=none,int8_static", "limit.metric_drop=1"
    ).results.cells

    assert (eager.evaluation.rows, cell.facts.calibration_rows) == (1003, 64)
    assert cell.evaluation.rows == 1003 - 64 - 8  # and the example


def test_padding_and_nan_agree_with_nothing():
    batch = Batch.of({"input_ids": torch.ones(2, 3).long(), "attention_mask": torch.tensor([[1, 1, 0], [1, 1, 1]])})
    logits = torch.eye(4)[torch.tensor([[0, 1, 2], [0, 1, 2]])]
    other = logits.clone()
    other[0, 2], other[1, 0] = other[0, 0], torch.nan

    ours, theirs = (metrics.answers({"logits": one}, batch, 2) for one in (other, logits))

    assert ours.against(theirs).tolist() == pytest.approx([1, 2 / 3])
    assert metrics.answers({"logits": torch.ones(2, 1)}, batch, 2).are_plain_values


@pytest.mark.parametrize("kind", ["accuracy", "agreement", "metric"])
def test_the_interval_holds_a_drop_that_often_shows_in_no_row(kind):
    assert coverage(kind, rows=200, lost=0.008, gained=0, draws=200) >= 0.93


def test_the_rows_come_from_all_over_the_epoch(in_process):
    cell = sweep(in_process, "limit.metric_drop=0.01", "model.eval_rows=400", lost=400).cells["losing"]

    assert (cell.status, cell.evaluation.rows) == ("wrong", 400) and 0.25 < cell.evaluation.drop < 0.55


def scored(ours, theirs, targets=None, is_only_a_start=False):
    batch = Batch((torch.ones(40, 1),), {}, targets)
    found = [metrics.answers(output, batch, 40) for output in (ours, theirs)]
    runs = ({0: scores.Scored(40, None, one, metrics.labels(batch, one))} for one in found)
    return scores.paired(*runs, set(), is_only_a_start)


CLASSES = torch.arange(40) % 4
RIGHT = 3 * torch.eye(4)[CLASSES] - 1
HALF_RIGHT = torch.cat([RIGHT[:20].roll(1, 1), RIGHT[20:]])


def test_scores_are_judged_wherever_they_stand_and_another_output_is_named():
    second = scored({"embedding": RIGHT, "scores": HALF_RIGHT}, {"embedding": RIGHT, "scores": RIGHT}, CLASSES)
    boxes = scored({"logits": RIGHT, "boxes": HALF_RIGHT}, {"logits": RIGHT, "boxes": RIGHT}, CLASSES)

    assert (second.name, second.value, second.doubt) == ("accuracy", 0.5, None)
    assert "boxes" in boxes.doubt


@pytest.mark.parametrize(
    ("output", "targets", "is_in_doubt"),
    [
        (RIGHT.sigmoid(), None, True),
        (RIGHT, (RIGHT + RIGHT.roll(1, 1) > 0).float(), True),
        (RIGHT.softmax(1), (RIGHT > 0).float(), False),
    ],
)
def test_several_labels_or_numbers_for_a_row_are_not_taken_for_one_class(output, targets, is_in_doubt):
    assert bool(scored(output, output, targets).doubt) == is_in_doubt


VALUES = torch.randn(40, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([1e4, 1, 0.01])
RUINED = torch.cat([VALUES[:, :2], VALUES[:, 2:].roll(1, 0)], 1)  # which leaves the largest the largest


@pytest.mark.parametrize(("targets", "is_in_doubt"), [(None, True), (VALUES, False)])
def test_a_regressor_is_judged_by_its_worst_column_and_never_as_classes(targets, is_in_doubt):
    found = scored(RUINED, VALUES, targets)

    assert (found.name, found.baseline, bool(found.doubt)) == ("r2", 1, is_in_doubt) and found.value < 0


SCORE = RIGHT[:, :1]


@pytest.mark.parametrize("squash", [torch.clone, torch.sigmoid])
@pytest.mark.parametrize("labels", [(SCORE > 0).float(), (SCORE[:, 0] > 0).long()])
def test_one_score_with_two_labels_is_a_classifiers(squash, labels):
    found = scored(squash(SCORE * 0 - 0.1), squash(SCORE * 9), labels)

    assert (found.name, found.value, found.baseline, found.doubt) == ("accuracy", 0.75, 1, None)


def test_a_mask_of_one_channel_does_not_agree_with_every_other():
    mask = torch.randn(40, 1, 8, 8, generator=torch.Generator().manual_seed(0))

    assert scored(-mask, mask, (mask[:, 0] > 0).long()).value < 0


def test_classes_may_come_before_the_places():
    right = RIGHT[:, :, None].expand(-1, -1, 50) + torch.arange(50)

    found = scored({"logits": right.roll(1, 1)}, {"logits": right}, CLASSES[:, None].expand(-1, 50))

    assert (found.name, found.value) == ("agreement", 0)


def test_targets_in_other_units_are_no_measure_of_a_loss():
    assert "hardly nearer" in scored(VALUES / 2, VALUES, VALUES * torch.tensor([1, 1, 0.1])).doubt


def test_a_column_that_cannot_be_predicted_does_not_hide_the_others():
    baseline = VALUES * torch.tensor([1, 1, 0]) + VALUES.mean(0) * torch.tensor([0, 0, 1])

    found = scored(baseline / torch.tensor([2, 1, 1]), baseline, VALUES)

    assert (found.baseline, found.doubt) == (1, None) and found.value == pytest.approx(0.75, abs=0.02)


def test_channels_in_other_units_count_on_their_own_scale():
    maps = VALUES[:, :, None].expand(-1, -1, 50)

    assert scored(maps * torch.tensor([1, 1, 0])[:, None], maps).value < 0.1


@pytest.mark.parametrize(("output", "ruling"), [("null", "metric_in_doubt"), ("classes", "within_limit")])
def test_an_unnamed_matrix_lets_a_lossy_way_pass_only_if_the_user_says_what_it_is(in_process, output, ruling):
    done = sweep(in_process, "+model.data_kwargs.labels=false", "limit.metric_drop=0.1", f"model.output={output}")

    assert done.cells["losing"].results_code == ruling
    assert ("add model.output=classes" in done.said) == (output == "null")


def test_a_label_of_minus_one_among_others_is_not_dropped():
    with pytest.raises(scores.NoMetricError, match="the label -1 is none of the model's classes"):
        scored(RIGHT, RIGHT, CLASSES - 1)


def test_a_common_tag_does_not_hide_the_loss_of_the_rare_ones():
    tags = torch.zeros(40, 100).long()
    tags[::2, 7] = 1

    assert scored({"logits": torch.eye(2)[0 * tags]}, {"logits": torch.eye(2)[tags]}).value == 0.5


def test_rows_without_a_label_do_not_count():
    found = scored(HALF_RIGHT, RIGHT, CLASSES.masked_fill(torch.arange(40) >= 25, -100))

    assert (found.rows, found.baseline, found.value) == (25, 1, 0.2)


def test_the_start_of_a_sorted_epoch_is_no_sample():
    labels, order = CLASSES.sort()

    assert "sorted by label" in scored(RIGHT[order], RIGHT[order], labels, is_only_a_start=True).doubt
    assert not scored(RIGHT, RIGHT, CLASSES, is_only_a_start=True).doubt


def test_a_rare_class_that_is_lost_is_no_small_drop():
    labels = (torch.arange(40) < 4).long()
    right, never = ({"logits": 3 * torch.eye(2)[chosen] - 1} for chosen in (labels, 0 * labels))

    assert "one answer for all rows would score 0.9000" in scored(never, right, labels).doubt
    assert scored(right, right, labels).doubt is None


@pytest.mark.parametrize(("noise", "is_in_doubt"), [(0.1, False), (1, True)])
def test_embeddings_that_share_a_direction_are_judged_by_what_tells_them_apart(noise, is_in_doubt):
    own, error = torch.randn(2, 40, 32, generator=torch.Generator().manual_seed(0))

    found = scored({"embedding": 20 + own + noise * error}, {"embedding": 20 + own})

    assert found.value > 0.99 and bool(found.doubt) == is_in_doubt


def test_a_few_large_values_do_not_hide_the_ruin_of_the_others():
    values = torch.linspace(1, 2, 40)[:, None] * torch.where(torch.arange(40) % 20 == 0, 1000, 1)[:, None]

    found = scored(values.where(values > 10, 0), values, values)

    assert found.value > 0.99 and "most rows have moved far" in found.doubt
    assert scored(values * 1.001, values, values).doubt is None


def test_a_rare_class_that_is_given_up_is_seen_though_the_accuracy_rises():
    labels, flagged = ((torch.arange(40) < count).long() for count in (5, 12))
    cautious, never = ({"logits": 3 * torch.eye(2)[chosen] - 1} for chosen in (flagged, 0 * labels))

    found = scored(never, cautious, labels)

    assert found.drop < 0 and "0 rows of class 1 right, where the baseline gets 5" in found.doubt


@pytest.mark.parametrize(("lost", "ruling"), [(6, "within_limit"), (400, "metric_in_doubt")])
def test_a_metric_that_averaging_has_shrunk_lets_no_ruined_model_pass(in_process, lost, ruling):
    shrunk = in_process.file("metric = lambda out, targets: 0.02 * (out.argmax(1) == targets).float().mean() - 0.008")

    done = sweep(in_process, f"model.metric={shrunk}:metric", "limit.metric_drop=0.03", lost=lost)

    assert done.cells["losing"].results_code == ruling


def test_every_embedding_is_judged_and_an_output_without_rows_is_named():
    users, items = torch.randn(2, 40, 32, generator=torch.Generator().manual_seed(0))

    towers = scored(*({"user_embedding": users, "item_embedding": own} for own in (items.roll(1, 0), items)))
    ranker = scored(*({"embedding": users, "scores": own.flatten()} for own in (0 * items, items)))

    assert towers.value < 0.2 and towers.vector == "the worst of user_embedding and item_embedding"
    assert "and not output['scores']" in ranker.doubt
    assert "embedding beside" in scored(*({"logits": RIGHT, "embedding": own} for own in (users, items))).doubt
