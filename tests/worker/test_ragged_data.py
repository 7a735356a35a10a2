"""Batches that differ: in length, in rows, or in what they ask of the model."""

import runpy

import pytest
import torch

from runner.worker.data import survey
from runner.worker.data.feed import Rotation
from runner.worker.data.source import Batch
from runner.worker.tasks.build import build_reference
from runner.worker.timing.clock import Clock
from runner.worker.timing.fed_timer import FedTimer
from runner.worker.user_code.references import find
from tests.support.project import CASES
from tests.support.records import setup_of

pytestmark = pytest.mark.filterwarnings("ignore")


def fed(in_process, case, *overrides):
    file = CASES / f"{case}.py" if "\n" not in case else in_process.file(case)
    size = [] if any(one.startswith("batch_size=") for one in overrides) else ["batch_size=8"]
    overrides = [one.replace("FILE", str(file)) for one in overrides]
    return in_process.sweep("model=custom", f"model.factory={file}:build", f"model.data={file}:data", *size, *overrides)


def test_graphs_are_built_for_every_length_and_tokens_are_counted_without_padding(in_process):
    done = fed(in_process, "ragged_batches", "mode=eager,export,onnx")

    assert set(done.statuses.values()) == {"ok"}, done
    cell = done.cells["onnx"]
    (length,) = cell.facts.sizes
    assert (length.most, length.places) == (39, [["tokens", 1], ["padding", 1]])
    assert cell.tokens_per_s / cell.samples_per_s == pytest.approx(21.5, rel=0.1)  # padded, a row has about 36
    assert cell.step_ms.steps >= 32 and f"({cell.step_ms.steps})" in done.said


def test_a_branch_late_in_the_epoch_is_found(in_process):
    done = fed(in_process, "sorted_lengths", "mode=eager,trace,script,export")

    assert done.statuses == {"eager": "ok", "trace": "wrong", "script": "ok", "export": "unsupported"}, done
    assert "another path where dimension 1 of `tokens` is" in done.cells["export"].reason


BUDGET = """
class build(nn.Module):
    def forward(self, x):
        return x + 1 if x.numel() > 1000 else x + 2

def data(batch_size):
    return [(torch.randn(batch_size, 3 + n), 0) for n in range(4)]
"""


def test_a_branch_on_two_sizes_together_is_found(in_process):
    done = fed(in_process, BUDGET, "mode=export", "model.sizes.batch=[1,64]", "model.sizes.length=[2,64]")

    assert "and the other sizes are at their most" in done.results.cells[0].reason


def test_late_compilations_are_start_up(in_process):
    torch._dynamo.reset()
    cell = fed(in_process, "late_recompiles", "mode=compile", "mode.backend=eager").results.cells[0]

    assert "recompile limit" in next(one.message for one in cell.findings if one.code == "recompiles")
    assert cell.startup_ms > 8 * cell.step_ms.p90 and len(cell.facts.mode["recompiles"]) >= 7


def test_a_compilation_inside_a_turn_is_taken_out_of_it(in_process):
    file, now = CASES / "short_stream.py", [0]
    setup = setup_of("model=custom", f"model.factory={file}:build", f"model.data={file}:data")
    task, costs = build_reference(setup, torch.device("cpu")), iter([1, 1, 500, 1, 1])

    def call(*_):
        now[0] += (cost := next(costs)) * 10**6
        torch._dynamo.utils.counters["frames"]["total"] += cost > 1

    task.call = call
    timer = FedTimer(task, Clock(lambda: now[0]), task.data)

    assert timer.turn(0, at_least=4, block=1) == [1] * 4
    assert (timer.ran(lead_in=True).steps_ms, timer.ran(lead_in=True).starting_ms) == ([[1] * 3], [500])


@pytest.mark.parametrize(
    ("case", "overrides", "rows"),
    [
        ("token_budget", (), [42]),
        ("short_stream", ("batch_size=32", "mode=eager,export"), [32, 32]),
        ("image_lists", ("batch_size=2,3", "task=custom", "task.function=FILE:step"), [2, 3]),
        ("named_rows", ("task=train", "model.loss=torch.nn:CrossEntropyLoss"), [8]),
        (
            "def build():\n    return nn.GRU(4, 4)\ndef data(n):\n    return [torch.randn(t, n, 4) for t in (8, 3, 5)]",
            (),
            [8],
        ),
    ],
)
def test_samples_per_second_count_the_rows_that_ran(in_process, case, overrides, rows):
    done = fed(in_process, case, *overrides)

    cells = done.results.cells
    assert [cell.ok and cell.samples_per_s * cell.step_ms.mean / 1000 for cell in cells] == pytest.approx(rows), done
    assert "batch_size_ignored" not in [finding.code for cell in cells for finding in cell.findings]


def test_a_batch_with_too_many_parts_is_explained(in_process):
    text = "def build():\n    return nn.Linear(4, 4)\ndef data(n):\n    return [[torch.randn(n, 4)] * 3]"

    assert "has 3 parts" in fed(in_process, text).results.cells[0].reason


NOTING = """
import time, traceback

seen = {}

class build(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name = name

    def forward(self, x):
        time.sleep(0.001 * (self.name == "slow"))
        if any(one.name == "_steps_ns" for one in traceback.extract_stack()):
            seen.setdefault(self.name, []).append(int(x[0, 0]))
        return x

def data(batch_size):
    return torch.utils.data.DataLoader(torch.arange(400.0)[:, None], batch_size, shuffle=True)

"""


def test_the_cells_of_a_round_get_the_same_batches(in_process):
    done = fed(in_process, NOTING, "+model.kwargs.name=slow,fast", "versus=[model.kwargs.name]")

    seen = find(done.results.cells[0].setup.model.definition.replace(":build", ":seen"))
    assert seen["slow"] == seen["fast"] and len(set(seen["slow"])) > 8


def test_every_eight_stored_batches_stand_for_all():
    feed = Rotation(lambda index: index, list(range(800)))
    feed.seek(12345)

    blocks = [sorted(feed.take() for _ in range(8)) for _ in range(50)]

    assert all([index // 100 for index in block] == list(range(8)) for block in blocks)
    assert len({index for block in blocks for index in block}) > 380


def test_of_many_shapes_the_extremes_are_checked_and_of_few_all():
    def found(lengths):
        return survey.survey((Batch.of(torch.zeros(2, n)) for n in lengths), 2, evaluated_rows=100)

    many, few = found(range(1, 201)), found([5] * 100 + [6, 7])

    assert many.checked[: many.required] == [0, 199] and sorted(few.checked[: few.required]) == [100, 101]
    assert set(many.calibration) <= set(many.unevaluated) and not set(many.calibration) & set(many.checked)


def test_an_epoch_that_is_only_partly_surveyed_or_unfairly_timed_is_said_to_be(in_process, monkeypatch):
    monkeypatch.setattr(survey, "MOST_BATCHES", 2000)
    text = """
import time
class Slow(nn.Module):  # so that no machine gets far into the epoch while it is timed
    def forward(self, x):
        time.sleep(0.001)
        return x.relu()
def build():
    return Slow()
def data(n):
    return (torch.ones(n, k + 1) for k in range(10**9))
"""

    said = fed(in_process, text, "batch_size=1").said

    assert "rest on the first 2,000 batches" in said and "are smaller than its mean one" in said


def test_what_is_handed_over_takes_the_range_that_was_asked_for_and_no_more(in_process):
    in_process.as_shipped = True
    ranges = "model.sizes.batch=[1,20]", "model.sizes.length=[1,60]"
    done = fed(in_process, "ragged_batches", "mode=eager,onnx", *ranges)
    cell, handed, folder = in_process.handed_over(done)

    assert handed.accepts[0] == "tokens: int64[1 to 20, 1 to 60] on cpu"
    assert [shape[0] for shape in cell.checked_shapes] == [1, 20, 2, 4] and cell.checked_shapes[2][1] == 60
    torch.manual_seed(0)
    model, fast = (
        runpy.run_path(CASES / "ragged_batches.py")["build"]().eval(),
        runpy.run_path(folder / "best.py")["load"](),
    )
    for shape in (1, 1), (20, 60), (3, 47):
        tokens = torch.randint(1, 50, shape)
        torch.testing.assert_close(fast(tokens, tokens == 0), model(tokens, tokens == 0))
    with pytest.raises(ValueError, match="`tokens` is int64\\[3, 61\\]"):
        fast(torch.ones(3, 61).long(), torch.zeros(3, 61).bool())
    with pytest.raises(ValueError, match="must be equal"):
        fast(tokens, torch.zeros(3, 9).bool())


def test_a_range_is_checked_at_its_ends(in_process):
    traced = in_process.case("other_length", "mode=eager,trace,onnx", "model.sizes.length=[4,40]")
    beyond = in_process.net(
        "def build():\n    return nn.Linear(16, 2)", "mode=eager,script", "model.sizes.length=[16,17]"
    )

    assert traced.statuses == {"eager": "ok", "trace": "wrong", "onnx": "unsupported"}, traced
    assert "at a size of 17, eager raises" in beyond.cells["eager"].reason


def test_a_trace_that_may_have_frozen_a_size_cannot_stand_for_a_range(in_process):
    text = """
    class build(nn.Module):
        def forward(self, x):
            return x * 2 if x.shape[1] == 31 else x + 1
    """

    cell = in_process.net(text, "mode=trace", "model.sizes.length=[4,40]").results.cells[0]

    assert cell.ok and "more sizes than could be checked" in cell.unfit
