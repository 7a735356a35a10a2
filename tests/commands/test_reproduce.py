import json
import shutil
import subprocess
import zipfile

import pytest
import torch

from runner.records.errors import UserError
from runner.storage.archive import unpack
from tests.support.project import Project

NET = """
import torch
from parts.width import WIDTH

def build():
    return torch.nn.Linear(16, WIDTH)
"""
MODEL = "model=custom", "model.factory=code/net.py:build", "model.input_shape=[16]"


@pytest.fixture(scope="module")
def original(shared_project):
    """A sweep whose folder is all that is left of its project, but for a checkpoint."""
    shared_project.write("code/net.py", NET)
    shared_project.write("parts/width.py", "WIDTH = 8")
    torch.save(torch.nn.Linear(16, 8).state_dict(), shared_project.path / "weights.pt")
    done = shared_project.sweep(*MODEL, "model.checkpoint=weights.pt", "mode=eager,trace", "batch_size=4")
    for folder in "code", "parts":
        shutil.rmtree(shared_project.path / folder)
    return done


def edited(original, project, change):
    shutil.copytree(original.folder, project.path / "theirs")
    results = original.results
    change(results)
    (project.path / "theirs/results.json").write_text(json.dumps(results))
    return "theirs"


def test_code_is_listed_and_not_run_without_trust(original, project):
    refused = project.run("reproduce", original.folder)
    assert (refused.status, list(project.path.iterdir())) == (1, [])
    assert all(words in refused.said for words in ("net.py:build", "parts/width.py", "--trust"))


def test_a_moved_sweep_is_reproduced_from_its_snapshot_and_again_from_that(original, project):
    moved = edited(original, project, lambda _: None)
    arguments = "--trust", "tracking=none", "--out"
    again = project.run("reproduce", moved, *arguments, "again", folder="again", env={"ATEN_CPU_CAPABILITY": "default"})
    assert again.status == 0, again.said
    assert [cell["id"] for cell in again.cells.values()] == [cell["id"] for cell in original.cells.values()]
    assert again.results["reproduces"] == original.results["sweep_id"]
    assert "The weights are the same" in again.said

    compared = json.loads(project.run("compare", moved, "again", "--format", "json").out)
    assert compared["settings"] == []  # though the second names the device that `auto` stood for
    assert "variables.ATEN_CPU_CAPABILITY" in [difference["key"] for difference in compared["environment"]]
    assert compared["cells"][1]["inputs"] in ("same", "rounding")
    for form in "table", "markdown", "html":
        assert "conclusion" in project.run("compare", moved, "again", "--format", form).out
    shutil.rmtree(project.path / moved)
    assert project.run("reproduce", "again", *arguments, "third").status == 0


def test_what_this_machine_cannot_do_is_said_with_the_override(original, project):
    def from_a_larger_machine(results):
        for cell in results["cells"]:
            cell["axes"] |= {"device": "cuda:99", "threads": 4096}
            cell["setup"]["model"]["options"]["checkpoint"] = "/gone/other/lost.pt"
        (digest,) = results["sources"]["data"].values()
        results["sources"] |= {"data": {"/gone/other/lost.pt": digest}, "read": []}

    command = "reproduce", edited(original, project, from_a_larger_machine), "--trust", "--out", "new", "tracking=none"
    assert "add model.checkpoint=PATH" in project.run(*command).said
    torch.save(torch.nn.Linear(16, 8).state_dict(), project.path / "other.pt")
    refused = project.run(*command, "model.checkpoint=other.pt")
    assert (refused.status, "Add device=" in refused.said, "Add threads=" in refused.said) == (1, True, True)
    adapted = project.run(*command, "model.checkpoint=other.pt", "device=cpu", "threads=1")
    assert adapted.status == 0
    assert "other.pt is not the file that the original used" in adapted.said
    assert "weights of eager and trace really differ" in adapted.said


def test_nothing_is_written_outside_the_folder(original, project):
    theirs = edited(original, project, lambda results: results["sources"]["files"].update({"../../escaped.py": "0"}))
    assert "outside its own folder" in project.run("reproduce", theirs, "--trust", "tracking=none").said
    with zipfile.ZipFile(project.path / "sweep.zip", "w") as archive:
        archive.writestr("../escaped.py", "")
    with pytest.raises(UserError, match="outside"):
        unpack(project.path / "sweep.zip", project.path / "inside")
    assert not list(project.path.rglob("escaped.py"))


def test_someone_elses_sweep_is_not_resumed_or_synced_on_its_own_word(original, project):
    def tamper(results):
        results["cells"][0]["status"] = "pending"
        results["tracking"] = {"uri": "http://127.0.0.1:1", "experiment": "x"}

    theirs = edited(original, project, tamper)
    shutil.rmtree(project.path / theirs / "samples")
    assert "--trust" in project.run("resume", theirs).said
    assert "came from elsewhere" in project.run("sync", theirs).said


def test_a_lone_results_file_overwrites_nothing_beside_it(original, project):
    shutil.copy(original.folder / "results.json", project.path)
    mine = project.write("requirements.txt", "mine")
    assert (project.run("sync", "results.json").status, mine.read_text()) == (1, "mine")


def test_a_regression_between_revisions_fails_the_gate(tmp_path):
    project = Project(tmp_path)

    def git(*arguments):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        return subprocess.run(["git", *identity, *arguments], cwd=tmp_path, check=True, capture_output=True).stdout

    git("init", "--initial-branch=main")
    project.write("code/net.py", NET)
    for width in 8, 400_000:
        project.write("parts/width.py", f"WIDTH = {width}")
        git("add", "code", "parts")
        git("commit", "-m", f"Width {width}")
    project.write("parts/width.py", "raise RuntimeError('the working tree was used')")
    before = git("status", "--porcelain", "-uno")

    done = project.sweep(*MODEL, "revision=HEAD~1,main", "gate=true", "measure.min_sets=6", "measure.max_sets=6")
    assert done.status == 4, done.said
    assert "Gate failed" in (done.folder / "gate.md").read_text()
    assert done.results["git"] == {"commit": done.results["sources"]["revisions"]["main"], "dirty": True}
    assert git("status", "--porcelain", "-uno") == before
    assert "Did you mean main?" in project.sweep(*MODEL, "revision=mian").said
    shutil.rmtree(tmp_path / ".git")
    assert project.run("reproduce", done.folder, "--trust", "tracking=none").status == 4
