"""Environments that the runner builds: for a version that is swept, and for a sweep's own lock."""

import json
import os
import platform
import shutil

import pytest
import torch

from tests.support.project import ONCE
from tests.support.wheels import write_wheel

OTHER_PYTHON = os.environ.get("OTHER_PYTHON")
NET = """
import torch, tinylib

class Net(torch.nn.Module):
    def forward(self, x):
        tinylib.work()
        return x + 1
"""
MODEL = "model=custom", "model.factory=net.py:Net", "model.input_shape=[4]"
WORK = "import time\ndef work():\n    time.sleep({seconds})\n"


@pytest.fixture
def index(project, monkeypatch):
    """pip's own file of settings names the only place that has packages."""
    folder = project.path / "private-wheels"
    write_wheel(folder, "tinylib", "1.9", WORK.format(seconds=0.002))
    write_wheel(folder, "tinylib", "1.10", WORK.format(seconds=0.002))
    write_wheel(folder, "tinylib", "1.10.3", WORK.format(seconds=0.004))
    write_wheel(folder, "tinylib", "2.0", "", requires=["absentlib"])
    settings = project.write("pip.conf", f"[global]\nno-index = true\nfind-links = {folder}")
    project.write("net.py", NET)
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    return {"PIP_CONFIG_FILE": str(settings), "XDG_CACHE_HOME": str(project.path / "cache")}


def test_a_slowdown_in_one_version_is_found_and_named_and_a_version_that_cannot_be_had_says_why(project, index):
    repeats = "measure.min_sets=6", "measure.max_sets=6", "measure.set_ms=40"

    done = project.sweep(*MODEL, "+packages.tinylib=1.9,1.10,2.0", *repeats, env=index)

    assert done.statuses == {"tinylib=1.9": "ok", "tinylib=1.10.3": "ok", "tinylib=2.0": "failed"}, done.said
    slow = done.cells["tinylib=1.10.3"]
    assert slow["environment"]["packages"]["tinylib"] == "1.10.3" and 0.4 < slow["speedup"]["value"] < 0.7
    assert slow["speedup"]["verdict"] == "slower" and "tinylib=1.10.3 is" in done.said
    assert "absentlib" in done.cells["tinylib=2.0"]["reason"]
    locks = [file.read_text() for file in done.folder.glob("locks/*.txt")]
    assert len(locks) == 2 and all(f"# Python {platform.python_version()}" in lock for lock in locks)
    assert not any(b"private-wheels" in file.read_bytes() for file in done.folder.rglob("*") if file.is_file())
    assert "package tinylib 1.9" in project.run("reproduce", done.folder, env=index).said

    shutil.rmtree(project.path / "private-wheels")
    again = project.sweep(*MODEL, "+packages.tinylib=1.9", *ONCE, env=index)
    assert again.status == 0 and "Building" not in again.said

    listed = project.run("clean", env=index)
    assert "tinylib 1.9" in listed.said and len(list(project.path.glob("cache/*/environments/*"))) == 2
    project.run("clean", "--yes", env=index)
    assert list(project.path.glob("cache/*/environments/*")) == [] and done.results


@pytest.mark.parametrize("name", ["--index-url=x", "a @ file:///x", "a\n-e ."])
def test_a_strangers_lock_gives_the_installer_only_names_and_versions(project, name):
    done = project.sweep("model=simple_net", *ONCE)
    results = done.results
    for lock in results["locks"].values():
        lock["unlisted"].append(name)
    (done.folder / "results.json").write_text(json.dumps(results))
    command = "reproduce", done.folder, "environment=original", "tracking=none"

    assert "then add --trust" in project.run(*command).said
    assert "is no package and version" in project.run(*command, "--trust").said


@pytest.mark.extended
@pytest.mark.skipif(not OTHER_PYTHON, reason="OTHER_PYTHON names no second environment")
def test_the_original_environment_has_the_same_python_and_build_of_torch(project):
    done = project.sweep("model=simple_net", f"python={OTHER_PYTHON}", "mode=eager,trace")
    (done.folder / "results.json").write_text(json.dumps(done.results).replace(OTHER_PYTHON, "/gone/python"))
    command = "reproduce", done.folder, "--trust", "environment=original,current", "python=current", "tracking=none"

    again = project.run(*command, "--out", "again", folder="again", env={"XDG_CACHE_HOME": str(project.path)})

    def versions(cell):
        return cell["environment"]["python"], cell["environment"]["torch_build"]

    assert again.status == 0, again.said
    assert versions(again.cells["trace original"]) == versions(done.cells["trace"])
    assert versions(again.cells["trace current"]) == (platform.python_version(), torch.__version__)
    assert versions(again.cells["trace current"]) != versions(done.cells["trace"])
    assert "The two environments took turns on this machine" in again.said
