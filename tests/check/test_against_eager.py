"""Did the mode break the model? Models and modes that could fool the check, in either direction."""

import pytest

from tests.support.project import CASES

pytestmark = pytest.mark.filterwarnings("ignore")

MASKED = """
    class Net(nn.Module):
        def __init__(self, fill, masked):
            super().__init__()
            self.left, self.right, self.fill, self.masked = nn.Linear(16, 50), nn.Linear(16, 50), fill, masked

        def forward(self, x):
            logits = self.left(x) if x.sum() > 0 else self.right(x)
            return logits + (torch.arange(50) < self.masked) * self.fill

    build = Net
"""


def test_no_mask_hides_a_frozen_branch(in_process):
    done = in_process.net(
        MASKED, "mode=trace,script", "model.kwargs.fill=-1e4,-1e9,-3.4e38", "model.kwargs.masked=1,49"
    )
    found = [(cell.way, cell.status) for cell in done.cells.values()]
    assert found == [("trace", "wrong"), ("script", "ok")] * 6, done


OUTPUTS = """
    import collections, dataclasses, types
    import numpy

    class Slotted:
        __slots__ = ("value", "itself")

    def slotted(y):
        found = Slotted()
        found.value, found.itself = y, found
        return found

    def cache(y):
        from transformers import DynamicCache
        found = DynamicCache()
        found.update(y[:, None, None], y[:, None, None], 0)
        return found

    WRAPPERS = {
        "slots": slotted,
        "distribution": lambda y: torch.distributions.Independent(torch.distributions.Normal(y, 1), 1),
        "namespace": lambda y: types.SimpleNamespace(inner=collections.deque([y])),
        "cache": cache,
        "array": lambda y: y.detach().numpy(),
        "text": lambda y: f"{y.sum():.1f}",
        "closure": lambda y: lambda: y,
    }

    class Net(nn.Module):
        def __init__(self, wrap):
            super().__init__()
            self.wrap, self.seen, self.hidden = WRAPPERS[wrap], nn.Linear(16, 4), nn.Linear(16, 4)

        def forward(self, x):
            return self.seen(x), self.wrap(self.hidden(x))

    build = Net
"""
SHIFTED = """
    def shifted(model, example):
        model.hidden.register_forward_hook(lambda module, inputs, output: output + 1)
        return model

    def unchanged(model, example):
        return model
"""


@pytest.mark.parametrize("wrap", ["slots", "distribution", "namespace", "cache", "array", "text"])
def test_a_fault_is_found_wherever_the_output_keeps_it(in_process, wrap):
    in_process.add_modes(SHIFTED, "shifted", "unchanged")
    done = in_process.net(OUTPUTS, f"model.kwargs.wrap={wrap}", "mode=unchanged,shifted")
    assert done.statuses == {"unchanged": "ok", "shifted": "wrong"}, done


def test_the_default_loss_reaches_into_objects(in_process):
    in_process.add_modes(
        """
        def detached(model, example):
            model.hidden.register_forward_hook(lambda module, inputs, output: output.detach())
            return model
        """,
        "detached",
    )
    done = in_process.net(OUTPUTS, "model.kwargs.wrap=slots,distribution,cache", "mode=detached", "task=train")
    assert all("gradients['hidden.weight'] is missing" in cell.reason for cell in done.cells.values()), done


def test_what_cannot_be_reached_is_named(in_process):
    in_process.add_modes(SHIFTED, "shifted")
    done = in_process.net(OUTPUTS, "model.kwargs.wrap=closure", "mode=eager,shifted")
    assert "shifted: outputs[1] (function) cannot be inspected, and was not compared" in done.said


@pytest.mark.parametrize(
    ("result", "words"),
    [("y * 0", "all zeros"), ("y * 0 + self.layer.bias", "constant"), ("y[:0]", "empty"), ("y", "")],
)
def test_a_result_that_proves_little_is_called_weak(in_process, result, words):
    net = f"""
        class build(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = nn.Linear(16, 4)

            def forward(self, x):
                y = self.layer(x)
                return {result}
    """
    said = in_process.net(net, "mode=eager,trace").said
    assert f"the outputs are {words}, so agreement there is weak evidence" in said if words else "weak" not in said


TRAINING_MODES = """
    import copy

    def tiny_gradient_lost(model, example):
        return lambda x: model.main(x) + 1e-9 * model.side(x).detach()

    def stale_weights(model, example):
        frozen = copy.deepcopy(model)
        return lambda x: model(x) + (frozen(x) - model(x)).detach()

    def renamed(model, example):
        return nn.Sequential(model)

    class Listed(nn.Module):
        def __init__(self, model):
            super().__init__()
            self.inside = [model]

        def forward(self, x):
            return self.inside[0](x)

    def listed(model, example):
        return Listed(model)
"""


def test_training_needs_every_gradient_and_the_current_weights(in_process):
    modes = {"tiny_gradient_lost": "wrong", "stale_weights": "wrong", "renamed": "ok", "listed": "ok"}
    in_process.add_modes(TRAINING_MODES, *modes)
    net = """
        class build(nn.Module):
            def __init__(self):
                super().__init__()
                self.main, self.side, self.unused = nn.Linear(16, 4), nn.Linear(16, 4), nn.Linear(1, 1)

            def forward(self, x):
                return self.main(x) + 1e-9 * self.side(x)
    """
    done = in_process.net(net, f"mode={','.join(modes)}", "task=train")
    assert done.statuses == modes, done


RANDOM = """
    import random

    class build(nn.Module):
        def __init__(self, kind):
            super().__init__()
            self.kind, self.layer, last = kind, nn.Linear(16, 4), [torch.zeros(8, 4)]
            self.swap = lambda new: (last.append(new), last.pop(0))[1]  # state in a closure, out of reach

        def forward(self, x):
            y = self.layer(x)
            if self.kind == "hidden_state":
                return y, y + self.swap(y)
            return y, y + (torch.randn_like(y) if self.kind == "seeded" else random.SystemRandom().random())
"""
DRAWING = """
    def draws(model, example):
        return lambda x: (torch.rand(1), model(x))[1]

    def draws_and_errs(model, example):
        def call(x):
            mean, sample = (torch.rand(1), model(x))[1]
            return mean * 1.01, sample
        return call
"""


def test_random_is_said_only_of_what_is(in_process):
    in_process.add_modes(DRAWING, "draws", "draws_and_errs")
    seeded = in_process.net(RANDOM, "model.kwargs.kind=seeded", "mode=draws,draws_and_errs")
    assert seeded.statuses == {"draws": "ok", "draws_and_errs": "wrong"}, seeded
    assert "results are random" in seeded.said
    for kind in "unseeded", "hidden_state":
        other = in_process.net(RANDOM, f"model.kwargs.kind={kind}", "mode=draws")
        assert "eager does not repeat its own results" in other.said
        assert "results are random" not in other.said
    assert in_process.net(RANDOM, "model.kwargs.kind=hidden_state", "mode=trace").statuses == {"trace": "wrong"}


@pytest.mark.extended
def test_other_rounding_in_a_deep_network_is_no_fault(in_process):
    in_process.add_modes(
        """
        def relaid(model, example):
            return model.to(memory_format=torch.channels_last)

        def relaid_and_scaled(model, example):
            model.stage3[0].branch2[0].weight.register_hook(lambda gradient: gradient * 1.5)
            return relaid(model, example)
        """,
        "relaid",
        "relaid_and_scaled",
    )
    small = "model=torchvision", "model.name=shufflenet_v2_x0_5", "model.input_shape=3x48x48", "batch_size=4"
    done = in_process.sweep(*small, "task=train", "measure.min_rounds=1", "mode=relaid,relaid_and_scaled")
    assert done.statuses == {"relaid": "ok", "relaid_and_scaled": "wrong"}, done


def test_a_model_that_cannot_run_in_float64_is_judged_by_its_own_rounding_too(in_process):
    net = """
        class build(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer, self.fixed = nn.Linear(16, 16), torch.eye(16)

            def forward(self, x):
                return ((self.layer(x) @ self.fixed * 1e3 + 1e7) - 1e7) / 1e3
    """
    in_process.add_modes(
        """
        def simplified(model, example):
            return model.layer

        def shifted(model, example):
            return lambda x: model.layer(x) + 0.05
        """,
        "simplified",
        "shifted",
    )
    done = in_process.net(net, "mode=simplified,shifted")
    assert done.statuses == {"simplified": "ok", "shifted": "wrong"}, done
    assert done.cells["simplified"].check.method == "rounding"


def test_the_faulty_modes_of_the_cases(in_process, project):
    for name in "drops_gradients", "remembers", "misspelt":
        project.write(f"conf/mode/{name}.yaml", f"prepare: {CASES}/faulty_modes.py:{name}")
    done = in_process.case("early_return", "mode=drops_gradients,misspelt", "task=train")
    assert done.statuses == {"drops_gradients": "wrong", "misspelt": "failed"}
    assert "faulty_modes.py:36" in done.cells["misspelt"].reason
    remembers = in_process.case("early_return", "mode=remembers").cells["remembers"]
    assert (remembers.status, remembers.repeat_speedup) == ("ok", None)


def test_nothing_wins_by_remembering_its_input(in_process):
    in_process.add_modes(
        """
        import functools

        def last(model, example):
            return functools.lru_cache(1)(model)

        def many(model, example):
            return functools.lru_cache(100)(model)

        def by_value(model, example):
            seen = {}
            def call(x):
                if not torch.equal(seen.get("x", -x), x):
                    seen.update(x=x.clone(), y=model(x))
                return seen["y"].clone()
            return call
        """,
        *("last", "many", "by_value"),
    )
    net = """
        import functools, time

        class build(nn.Module):
            def __init__(self, remembers=False):
                super().__init__()
                self.work = functools.lru_cache(100 * remembers)(lambda x: (time.sleep(0.002), x + 1)[1])

            def forward(self, x):
                return self.work(x)
    """
    done = in_process.net(net, "mode=last,many,by_value")
    assert done.statuses == {"last": "ok", "many": "wrong", "by_value": "wrong"}, done
    assert done.cells["last"].step_ms.median >= 2
    done = in_process.net(net, "model.kwargs.remembers=false,true", "versus=[model.kwargs.remembers]")
    assert "The time of remembers=true holds only for repeated inputs." in done.said


def test_inputs_that_no_seed_fixes_are_the_same_for_both(in_process):
    net = """
        import itertools
        COUNT = itertools.count()

        def build():
            return nn.Linear(16, 4)

        def inputs(batch_size):
            return torch.randn(batch_size, 16) + next(COUNT)
    """
    done = in_process.net(net, "mode=eager,trace", "precision=float32,bfloat16", "limit.error=0.05")
    assert set(done.statuses.values()) == {"ok"}, done
    assert done.cells["trace float32"].check.largest_error == done.cells["trace float32"].deviation.error == 0


TWO_BRANCHES = """
class build(nn.Module):
    def forward(self, x):
        if x.shape[1] != 16:
            raise ValueError
        return x if x.sum() > 0 else -x
"""


def test_of_two_frozen_lines_the_one_that_reads_values_is_blamed(in_process):
    assert in_process.net(TWO_BRANCHES, "mode=eager,trace").cells["trace"].reason.endswith(".py:8")
