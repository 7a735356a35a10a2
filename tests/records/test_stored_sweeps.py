"""tests/stored holds a sweep of every format that was released. Never change them."""

import json
import shutil
from pathlib import Path

import pytest

from runner.records.errors import UserError
from runner.render import recipe
from runner.storage import trust
from runner.storage.folder import read_results

STORED = Path(__file__).parent.parent / "stored" / "format-1"


@pytest.mark.slow
def test_format_1_is_reproduced_with_the_allocator_that_it_had(project):
    again = project.run("reproduce", STORED, "tracking=none", "--out", "again", folder="again")
    assert (again.status, {cell["axes"]["allocator"] for cell in again.cells.values()}) == (0, {"system"})


@pytest.mark.slow
def test_a_scripts_sweep_from_before_the_sandbox_is_reproduced_with_no_setting_changed(project):
    command = "reproduce", STORED.with_name("format-1-script"), "--trust", "tracking=none", "threads=1"

    again = project.run(*command, "--out", "again", folder="again")

    assert set(again.statuses.values()) == {"ok"} and "task.protect" not in again.said, again.said
    assert not (project.path / "train.py").exists()


@pytest.mark.slow
def test_a_sweep_that_the_first_release_left_interrupted_is_resumed(project):
    folder = shutil.copytree(STORED.with_name("format-1-interrupted"), project.path / "old")
    results = json.loads((folder / "results.json").read_text())
    for cell in results["cells"]:
        cell["environment"] = {}  # it was another machine, which `resume` would refuse
    (folder / "results.json").write_text(json.dumps(results))
    resumed = project.run("resume", "old", folder="old")
    before, after = (found["cells"] for found in (results, resumed.results))
    assert (resumed.status, [cell["id"] for cell in after]) == (0, [cell["id"] for cell in before])
    assert after[1]["speedup"]["value"] == before[1]["speedup"]["value"]
    assert after[3]["axes"]["allocator"] == "system"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:500], "cut short"),
        (lambda text: '{"accuracy": 0.9}', "not a sweep's results"),
        (lambda text: "[]", "not a sweep's results"),
        (lambda text: text.replace('"format": 1', '"format": 99'), "Upgrade"),
        (lambda text: text.replace('"axes"', '"other"'), "damaged.*axes"),
        (lambda text: text.replace('"median": ', '"median": "x", "was": '), "expected a number"),
        (lambda text: text.replace('"id": "', '"id": "../'), "ids"),
        (lambda text: json.dumps(json.loads(text) | {"cells": []}), "no cells"),
        (lambda text: text.replace('"median": ', '"median": 0, "was": '), "not a positive number"),
        (lambda text: "[" * 100_000, "damaged"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(tmp_path, change, message):
    (tmp_path / "results.json").write_text(change((STORED / "results.json").read_text()))
    with pytest.raises(UserError, match=message):
        read_results(tmp_path / "results.json")


def test_a_sweep_that_an_earlier_release_marked_as_the_users_own_still_is(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (tmp_path / "torch-matrix").mkdir()
    (tmp_path / "torch-matrix" / "98c2fd91f2e4573e0ca3d8153bd0b7073580037807e2b1c83bb949bbc5064207").touch()
    assert trust.is_own(read_results(STORED / "results.json"))


@pytest.mark.parametrize("sweep", ["format-1-search", "format-1-dataset", "format-1-script", "format-1-training"])
def test_each_working_cell_of_a_stored_sweep_still_has_a_recipe(sweep):
    results = read_results(STORED.with_name(sweep) / "results.json")
    for cell in results.cells:
        if cell.ok:
            text = recipe.render(cell, results)
            compile(text, "best.py", "exec")
            assert cell.way in text and ("def prepare(" in text or "def apply(" in text)
