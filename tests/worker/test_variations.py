"""Variations on tests/cases: models that could fool the check, in either direction."""

import pytest

MODELS = """
import torch
from torch import nn

torch.manual_seed(0)
ONE_INPUT = torch.randn(8, 16)

class Net(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.layer = kind, nn.Linear(16, 16)
        self.features = torch.randn(16)
        self.register_buffer("cache", torch.empty(0), persistent=False)
        self.cached = False

    def forward(self, x):
        y = self.layer(x)
        if self.kind == "plain_attribute":
            return y * self.features
        if self.kind == "cache":
            if not self.cached:
                self.cache, self.cached = torch.ones(16), True
            return y * self.cache
        if self.kind == "opaque":
            return y, torch.distributions.Normal(y, y.exp(), validate_args=False)
        if self.kind == "tuple":
            return y, y.tanh()
        noisy = y + torch.randn_like(y) if self.kind == "random_branch" else y
        return noisy * 1.1 if x.sum() > 0 else noisy

def always_the_same(batch_size):
    return ONE_INPUT
"""
TRACED = {
    "plain_attribute": "ok",
    "cache": "ok",
    "tuple": "ok",
    "opaque": "unsupported",
    "branch": "wrong",
    "random_branch": "wrong",
}


@pytest.fixture(scope="module")
def cells(shared_project):
    shared_project.write("nets.py", MODELS)
    model = "model=custom", "model.factory=nets.py:Net", "model.inputs=nets.py:always_the_same", "batch_size=8"
    return shared_project.sweep(*model, f"model.kwargs.kind={','.join(TRACED)}", "mode=eager,trace").cells


@pytest.mark.parametrize("kind", TRACED)
def test_status(cells, kind):
    eager, trace = (cells[f"kind={kind} {mode}"] for mode in ("eager", "trace"))
    assert (eager["status"], trace["status"]) == ("ok", TRACED[kind]), trace["reason"]


def test_an_exported_epoch_at_batch_size_one(in_process):
    done = in_process.sweep("model=regression_mlp", "batch_size=1", "task.samples=4", "mode=export")
    assert done.statuses == {"export": "ok"}, done


def test_a_lazy_module_and_a_scripted_helper(project):
    project.write(
        "net.py",
        """
        import torch
        from torch import nn

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = nn.LazyLinear(4)

            def forward(self, x):
                return gate(self.layer(x))

        @torch.jit.script
        def gate(x):
            return x * x.sigmoid()
    """,
    )
    done = project.sweep("model=custom", "model.factory=net.py:Net", "model.input_shape=[8]")
    assert "runs parts of it through TorchScript" in done.said
