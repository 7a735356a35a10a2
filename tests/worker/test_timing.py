"""The real timing loops on a simulated asynchronous device: launching takes 1 µs, and the work is queued."""

import pytest
import torch

from runner.worker.tasks.build import build_task
from runner.worker.timing import clock as clocks
from runner.worker.timing.clock import Clock
from runner.worker.timing.timer import Timer
from tests.support.project import CASES
from tests.support.records import setup_of

FORWARD_MS, BACKWARD_MS = 2, 5


class Device:
    def __init__(self):
        self.host_ns = self.busy_until_ns = self.synchronizations = 0

    def now(self):
        return self.host_ns

    def launch(self, ms):
        self.host_ns += 1000
        self.busy_until_ns = max(self.busy_until_ns, self.host_ns) + ms * 10**6

    def synchronize(self, *_):
        self.synchronizations += 1
        self.host_ns = max(self.host_ns, self.busy_until_ns)


def timer_on(device, task, clock):
    built = build_task(setup_of("model=simple_net", f"task={task}"), torch.device("cpu"))

    def launch(module, inputs, output):
        device.launch(FORWARD_MS)
        if output.requires_grad:
            output.register_hook(lambda _: device.launch(BACKWARD_MS))

    built.model.register_forward_hook(launch)
    built.adopt(built.model)
    return Timer(built, clock)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize(("task", "true_ms"), [("inference", FORWARD_MS), ("train", FORWARD_MS + BACKWARD_MS)])
def test_each_devices_clock_waits_for_the_queue(monkeypatch, kind, task, true_ms):
    device = Device()
    monkeypatch.setattr(getattr(torch, kind), "synchronize", device.synchronize)
    timer = timer_on(device, task, clocks.clock_for(torch.device(kind), device.now))
    device.launch(500)  # someone else's work, which must not be counted
    times = timer.first_calls() + timer.calls(3, 0) + timer.turn(20, at_least=2, block=4)
    assert times == pytest.approx([true_ms] * len(times), rel=0.01)


def test_a_clock_that_forgets_to_synchronize_times_only_the_launch():
    device = Device()
    assert timer_on(device, "inference", Clock(device.now)).calls(1, 0) == [0.001]


def test_training_is_timed_in_blocks_with_a_single_step_for_the_p99():
    device = Device()
    timer_on(device, "train", Clock(device.now, device.synchronize)).turn(0, at_least=1, block=4)
    assert (device.synchronizations, device.host_ns // 10**6) == (2 + 2, (4 + 1) * (FORWARD_MS + BACKWARD_MS))


def test_phases_are_shown_beside_what_an_unsynchronized_timer_would_claim():
    device = Device()
    timer = timer_on(device, "train", Clock(device.now, device.synchronize))
    true, claimed = timer.phases(0, False), timer.phases(0, False, synchronized=False)
    assert (true["forward"], true["backward"]) == pytest.approx((FORWARD_MS, BACKWARD_MS), rel=0.01)
    assert sum(true.values()) == pytest.approx(timer.calls(1, 0)[0], rel=0.01)
    assert claimed["forward"] == claimed["backward"] == 0.001


def test_training_starts_from_the_same_state_however_far_it_went():
    task = build_task(setup_of("model=convnet", "model.image_size=8"), torch.device("cpu"))
    task.adopt(task.model)
    timer, states = Timer(task, Clock()), []
    for _ in range(2):
        timer.calls(2, 0)
        states.append({name: tensor.clone() for name, tensor in task.model.state_dict().items()})
        timer.calls(13, 0)
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_a_mutated_input_is_put_back_before_every_call():
    case = CASES / "mutated_input.py"
    task = build_task(
        setup_of("model=custom", f"model.factory={case}:build", f"model.inputs={case}:inputs"), torch.device("cpu")
    )
    seen = set()
    task.model.register_forward_pre_hook(lambda _, inputs: seen.add(inputs[0].sum().item()))
    task.adopt(task.model)
    timer = Timer(task, Clock())
    timer.first_calls()
    timer.calls(100, 0)
    timer.turn(2, at_least=2, block=1)
    timer.phases(2, lead_in=True)
    assert len(seen) == 1


@pytest.mark.parametrize(
    ("task", "strategy", "grad_enabled", "input_flag", "trained"),
    [
        ("inference", "no_grad", False, False, 6),
        ("inference", "inference_mode", False, False, 6),
        ("inference", "frozen", True, False, 0),
        ("inference", "params", True, False, 6),
        ("inference", "inputs", True, True, 6),
        ("train", "params", True, False, 6),
        ("train", "inputs", True, True, 6),
        ("train", "head", True, False, 2),
        ("input_grad", "toggle", True, False, 6),
        ("input_grad", "detach", True, False, 6),
        ("input_grad", "always", True, True, 6),
    ],
)
def test_what_the_model_sees_under_each_strategy(task, strategy, grad_enabled, input_flag, trained):
    built = build_task(setup_of("model=simple_net", f"task={task}", f"requires_grad={strategy}"), torch.device("cpu"))
    seen = []

    def look(model, inputs):
        flags = sum(parameter.requires_grad for parameter in model.parameters())
        seen.append((torch.is_grad_enabled(), inputs[0].requires_grad, flags, torch.is_inference_mode_enabled()))

    built.model.register_forward_pre_hook(look)
    built.adopt(built.model)
    timer = Timer(built, Clock())
    timer.first_calls()
    seen.clear()
    timer.calls(1, 0)
    assert seen[0] == (grad_enabled, input_flag, trained, strategy == "inference_mode")
    assert built.model.training == (task != "inference")
