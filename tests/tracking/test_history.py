import json
import shlex
import subprocess

import pytest

from runner.cli import dispatch
from runner.records.errors import UserError
from tests.support import forks
from tests.support.nightly import Nightly
from tests.support.records import planned

NOISE = [1.01, 0.98, 1, 1.4, 0.99, 1.02, 1, 0.99, 1.01, 0.98, 1.02, 1]


@pytest.fixture(scope="module")
def store(shared_project):
    """From the seventh night on, trace is 20% slower, with a new torch. Another machine runs too."""
    net = shared_project.write("my net.py", "")
    command = shlex.join(["python", "-m", "runner", "-m", "model=custom", f"model.factory={net}:build"])
    command += " 'model.input_shape=[4]' mode=eager,trace"
    nightly = Nightly(shared_project.path / "mlflow.db")
    for night, noise in enumerate(NOISE):
        about = {"command": command, "git.commit": f"{night:x}" * 40, "git.dirty": "false"}
        cells = {"env.torch": "2.13.0" if night < 6 else "2.14.1", "model.factory": f"/ci/{night}/net.py:build"}
        nightly.log(night, [noise, noise * (1.2 if night >= 6 else 1)], about, cells)
    nightly.log(20, [3, 3], cell_params={"env.cpu": "Another"})
    return f"sqlite:///{shared_project.path / 'mlflow.db'}"


@pytest.fixture
def history(store, capfd, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", forks.Popen)  # for the tracker

    def run(*arguments):
        assert dispatch(["history", "--uri", store, *arguments]) == 0
        return capfd.readouterr().out

    return run


def test_each_cell_and_kind_of_machine_has_a_series_and_a_change_names_its_suspects(history):
    changed, *others = json.loads(history("--format", "json"))["series"]
    assert sorted((one["name"], len(one["points"]), one["changes"]) for one in others) == [
        ("eager", 1, []),
        ("eager", 12, []),
        ("trace", 1, []),
    ]
    (change,) = changed["changes"]
    assert (changed["name"], change["sweep_id"]) == ("trace", "night-6")
    assert change["what_changed"] == ["commit 5555555555 -> 6666666666", "torch 2.13.0 -> 2.14.1"]
    assert change["after_ms"] / change["before_ms"] == pytest.approx(1.2, rel=0.02)
    assert changed["points"][0].keys() >= {"sweep_id", "step_ms", "speedup"}


def test_the_printed_command_measures_both_commits_in_turns(history):
    printed = history("mode=trace", "model.factory=net.py:build", "env.cpu=amd*")
    assert "× slower from 2026-01-07" in printed and "eager" not in printed.partition("To confirm")[0]
    confirm, bisect, _ = (shlex.split(line)[3:] for line in printed.splitlines() if "python -m runner" in line)
    asked = planned(*confirm)
    assert (asked.gate, {cell.setup.revision for cell in asked.cells}) == (True, {"5" * 10, "6" * 10})
    assert bisect[:4] == ["bisect", "5" * 10, "6" * 10, "model=custom"]


def test_the_page_has_a_chart_with_the_change_marked(history, page):
    page.set_content(history("--format", "html", "env.cpu=amd*"))
    assert (page.locator("figure").count(), page.locator("figure circle").count()) == (2, 1)
    assert page.get_by_text("torch 2.13.0 -> 2.14.1").is_visible()


def test_a_filter_that_matches_nothing_says_what_there_is(history):
    with pytest.raises(UserError, match=r"No logged cell has mode=trce\. Did you mean trace"):
        history("mode=trce")


def test_searches_and_the_gates_that_it_advises_stay_out(project, capfd, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", forks.Popen)
    nightly = Nightly(project.path / "mlflow.db")
    nightly.log(0, [1])
    nightly.log(1, [9], sweep_tags={"search": "best"})
    for revision in "aaa", "bbb":
        nightly.log(2, [9], {"command": "python -m runner -m gate=true"}, {"revision": revision}, cell_id=revision)

    def sweeps(*filters):
        dispatch(["history", "--uri", f"sqlite:///{project.path / 'mlflow.db'}", "--format", "json", *filters])
        return {point["sweep_id"] for one in json.loads(capfd.readouterr().out)["series"] for point in one["points"]}

    assert (sweeps(), sweeps("revision=bbb")) == ({"night-0"}, {"night-2"})
