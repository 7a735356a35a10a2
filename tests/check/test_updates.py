"""A step is checked by the weights and buffers that it leaves."""

import pytest

from tests.support.project import CASES

pytestmark = pytest.mark.filterwarnings("ignore")

NET = """
import itertools
calls = itertools.count()

def build():  # the first bias has a gradient of zero in theory, which Adam turns into noise of full size
    return nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 4))

def step(model, batch, optimizer, variant):
    if variant == "twice":
        model(batch)
    optimizer.zero_grad()
    output = model(batch)
    loss = (output * output).sum() / output.numel() if variant == "reordered" else output.square().mean()
    loss.backward()
    if variant == "faster":
        optimizer.param_groups[0]["lr"] = 1.05 * optimizer.defaults["lr"]
    if variant.startswith("scheduled"):
        optimizer.param_groups[0]["lr"] = 1 / (100 + next(calls))
    if variant != "never" and (not variant.startswith("rarely") or next(calls) % 3 == 0):
        optimizer.step()
    return loss
"""
STEP = "task=custom", "task.function=FILE:step", "task.optimizer=adam", "versus=[task.kwargs.variant]"


def custom(in_process, case, *overrides):
    return in_process.case(case, "task=custom", f"task.function={CASES / case}.py:step", *overrides)


def test_an_average_that_never_moves_is_wrong(in_process):
    axes = "+task.kwargs.slip=false,true", "versus=[task.kwargs.slip]", "label=a,b", "limit.error=0.0001"

    done = custom(in_process, "stale_average", *axes)

    assert list(done.statuses.values()) == ["ok", "ok", "wrong", "wrong"], done
    assert "weight updates['average." in done.results.cells[-1].reason


def test_variants_that_leave_other_weights_or_buffers_differ_and_rounding_does_not(in_process):
    done = in_process.net(NET, *STEP, "+task.kwargs.variant=plain,reordered,twice,faster,never")

    found = [cell.deviation for cell in done.results.cells[1:]]
    assert found[0].same and {"buffers", "weight updates"} < set(found[0].compared), done
    assert [(one.same, one.where.partition("[")[0]) for one in found[1:]] == [
        (False, "buffers"),
        (False, "weight updates"),
        (False, "weight updates"),
    ]
    assert found[2].error == pytest.approx(0.05, rel=0.05)


@pytest.mark.parametrize("kind", ["rarely", "scheduled"])
def test_a_count_of_steps_that_is_out_of_reach_is_no_fault(in_process, kind):
    done = in_process.net(
        NET, *STEP, f"+task.kwargs.variant={kind},{kind}_too", "mode=eager,trace", "limit.error=0.001"
    )

    assert set(done.statuses.values()) == {"ok"}, done


def test_our_own_step_is_checked_so_too(in_process):
    optimizer = "\ndef idle(params, fused=False):\n    return torch.optim.SGD(params, lr=0 if fused else 0.1)"

    honest = in_process.net(NET, "task=train", "task.optimizer=adam", "task.fused=false,true", "mode=eager,export")
    idle = in_process.net(NET + optimizer, "task=train", "task.optimizer=FILE:idle", "task.fused=false,true")

    assert all(cell.ok and not cell.differs for cell in honest.results.cells), honest
    assert idle.results.cells[1].differs


def test_a_phase_of_every_fourth_step_is_spread_over_all(in_process):
    done = custom(in_process, "sometimes_marked", "mode=eager,trace", "measure.min_rounds=24")

    for cell in done.results.cells:
        assert list(cell.phases_ms) == ["forward", "backward", "update", "rest"], done
        assert 0 < cell.phases_ms["update"] < cell.step_ms.p99 / 2


def test_a_step_with_a_closure_uses_its_graph_and_task_train_points_to_it(in_process):
    optimizer = f"task.optimizer={CASES / 'closure_step'}.py:optimizer"

    done = custom(in_process, "closure_step", optimizer, "mode=eager,trace")

    assert set(done.statuses.values()) == {"ok"} and "nothing uses" not in done.said, done
    assert "task=custom" in in_process.case("closure_step", "task=train", optimizer).cells["eager"].reason
