"""`unsupported` is torch's refusal, and nothing else."""

import pytest

pytestmark = pytest.mark.filterwarnings("ignore")

MODES = """
    def misspelt(model, example):
        return model.forwrd

    def late_mistake(model, example):
        return lambda x: model(x) @ x.T.T

    def wrong_arguments(model):
        return model

    def wrong_layers(model, example):
        return nn.Sequential(model, nn.Linear(3, 3))

    def wrong_backend(model, example):
        return torch.compile(model, backend="inducter")

    def missing_library(model, example):
        import no_such_library

    def symbolic(model, example):
        return torch.fx.symbolic_trace(model)

    def declined(model, example):
        raise NotImplementedError("only for convolutions")
"""
LINES = {
    "misspelt": 5,
    "late_mistake": 8,
    "wrong_arguments": 10,
    "wrong_layers": 13,
    "wrong_backend": 17,
    "missing_library": 20,
}


def test_a_mistake_in_the_users_mode_has_its_place(in_process):
    file = in_process.add_modes(MODES, *LINES, "symbolic", "declined")
    done = in_process.case("data_branch", f"mode={','.join(LINES)},symbolic,declined")
    for name, line in LINES.items():
        assert (done.statuses[name], f"{file.name}:{line}:" in done.cells[name].reason) == ("failed", True), done
    assert (done.statuses["symbolic"], done.statuses["declined"]) == ("unsupported", "unsupported")


@pytest.mark.parametrize(
    "place",
    [
        "runner.worker.check.differences.largest_errors",
        "runner.worker.describe.facts.fingerprint",
        "runner.worker.preparation.hook",
    ],
)
def test_a_bug_of_ours_is_called_one(in_process, monkeypatch, place):
    monkeypatch.setattr(place, None)
    cell = in_process.case("data_branch", "mode=trace").cells["trace"]
    assert (cell.status, cell.reason.startswith("a bug in torch-matrix-runner")) == ("failed", True), cell.reason
