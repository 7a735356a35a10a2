"""A colleague reproduces a sweep without the author's project, and learns whether it computes the same."""

import contextlib
import json
import shutil
import sqlite3
import sys

import pytest
import torch

from tests.support.colleague import KEY, MODEL, write_project
from tests.support.project import ONCE

QEMU = shutil.which("qemu-x86_64")
AGAIN = "--trust", "tracking=none", "--out", "again"


@pytest.fixture(scope="module")
def original(shared_project, tmp_path_factory):
    """The sweep, and a folder to which the author has copied the checkpoint. The project is gone."""
    write_project(shared_project)
    done = shared_project.sweep(*MODEL, "mode=eager,trace")
    shared = tmp_path_factory.mktemp("drive")
    shutil.move(shared_project.path / "weights.pt", shared / "final.pt")
    for folder in "lib", "conf":
        shutil.rmtree(shared_project.path / folder)
    (shared_project.path / "net.py").unlink()
    return done, shared


@pytest.fixture
def with_the_key(monkeypatch):
    monkeypatch.setenv("TORCH_MATRIX_SECRET_API_KEY", "madeUp2theirOwn")


def test_the_sweep_holds_the_small_files_and_says_what_else_is_needed(original):
    done, _ = original
    stored = {file.relative_to(done.folder).as_posix(): file for file in done.folder.glob("source/**/*.*")}

    assert stored.keys() == {"source/net.py", "source/lib/blocks.py", "source/conf/net.json"}
    assert not any(KEY.encode() in file.read_bytes() for file in done.folder.rglob("*") if file.is_file())
    assert "a colleague needs the sweep and also weights.pt (1 MB)" in done.said


def test_what_is_missing_is_said_before_anything_is_measured(original, project, with_the_key):
    refused = project.run("reproduce", original[0].folder, *AGAIN)

    assert refused.status == 1 and "--files DIR: weights.pt (hash" in refused.said
    assert "conclusion" not in refused.said and list(project.path.iterdir()) == []


def test_a_file_is_found_by_its_hash_and_the_outputs_are_the_same(original, project, with_the_key):
    done, shared = original
    project.write("conf/net.json", '{"activation": "Tanh"}')  # the colleague's own file of that name

    again = project.run("reproduce", done.folder, *AGAIN, "--files", shared, "measure.max_sets=3", folder="again")

    assert again.status == 0 and "The outputs of eager and trace are the same, bit for bit." in again.said
    assert again.cells["eager"]["setup"]["measure"]["max_sets"] == 3
    assert (project.path / "conf/net.json").read_text() == '{"activation": "Tanh"}'


def test_another_checkpoint_is_named_and_so_are_its_outputs(original, project, with_the_key):
    torch.save(torch.nn.Sequential(torch.nn.Linear(600, 600)).state_dict(), project.path / "weights.pt")

    again = project.run("reproduce", original[0].folder, *AGAIN)

    assert "weights.pt is not the file that the original used" in again.said
    assert "The outputs of eager and trace differ." in again.said


def test_an_edited_config_is_reported_with_what_it_does_to_the_outputs(original, project):
    write_project(project, activation="Tanh")
    edited = project.sweep(*MODEL, "mode=eager,trace")

    said = project.run("compare", original[0].folder, edited.folder).said

    assert "What differs: conf/net.json" in said and "The outputs of eager and trace differ." in said


def test_without_trust_the_code_of_an_archive_is_put_where_it_can_be_read(original, project):
    archive = shutil.make_archive(project.path / "sweep", "zip", original[0].folder)

    refused = project.run("reproduce", archive, env={"XDG_CACHE_HOME": str(project.path / "cache")})

    (copy,) = project.path.glob("cache/**/lib/blocks.py")
    assert refused.status == 1 and f"Read it in {copy.parents[2].relative_to(project.path)}," in refused.said


TOUCHY = """
import torch

class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(64, 64)

    def forward(self, x):
        for _ in range(4):
            x = torch.sin(40 * super().forward(x))
        return x
"""


@pytest.mark.extended
@pytest.mark.skipif(not QEMU, reason="it needs qemu-user")
def test_outputs_that_differ_on_a_cpu_with_other_instructions_are_reported(project):
    project.write("net.py", TOUCHY)
    older = project.write("older", f'#!/bin/sh\nexec {QEMU} -cpu IvyBridge {sys.executable} "$@"')
    older.chmod(0o755)
    done = project.sweep("model=custom", "model.factory=net.py:Net", "model.input_shape=[64]", "threads=1", *ONCE)

    again = project.run("reproduce", done.folder, *AGAIN, f"python={older}", folder="again")

    assert again.cells["eager"]["environment"]["cpu_capability"] == "DEFAULT", again.said
    assert "The outputs of eager differ." in again.said and again.cells["eager"]["outputs"]["error"] > 0.001
    table = json.loads(project.run("compare", f"new={done.folder}", "old=again", "--format", "json").out)
    assert "eager gives other outputs on old than on new" in table["works"][0]["answer"]


WRITING = """
import glob, os, sqlite3, torch

def build():
    (width,) = sqlite3.connect("sizes.db").execute("select width from sizes").fetchone()
    if os.path.exists("summary.txt"):
        open("summary.txt").close()
    open("classes/cat", "w").write("the model's")
    open("summary.txt", "w").write("the model's")
    model = torch.nn.Linear(4, width + len(glob.glob("classes/*")))
    torch.save(model.state_dict(), "init.pt")
    return model
"""


def test_what_c_code_reads_is_asked_for_and_a_reproduction_overwrites_nothing(project):
    project.write("net.py", WRITING)
    project.write("classes/cat", "")
    with contextlib.closing(sqlite3.connect(project.path / "sizes.db")) as database:
        database.executescript("create table sizes (width); insert into sizes values (3)")
    project.write("summary.txt", "")
    done = project.sweep("model=custom", "model.factory=net.py:build", "model.input_shape=[4]", *ONCE)
    mine = [project.write(name, "mine") for name in ("summary.txt", "init.pt", "classes/cat")]

    again = project.run("reproduce", done.folder, *AGAIN)

    needed = done.said.partition("a colleague needs")[2]
    assert "sizes.db" in needed and "classes/" in needed and "init.pt" not in needed
    assert "The outputs of eager are the same" in again.said and [file.read_text() for file in mine] == ["mine"] * 3


def test_what_a_library_downloads_is_not_asked_for(project, tmp_path_factory):
    cached = project.write(tmp_path_factory.mktemp("downloads") / "hub/checkpoints/net.pth", "")
    project.write("cache/models--some--net/blobs/1", "")
    opening = f"open({str(cached)!r}), open('cache/models--some--net/blobs/1')"
    project.write("net.py", f"import torch\n{opening}\nbuild = lambda: torch.nn.Linear(600, 2)")

    done = project.sweep(*MODEL, *ONCE, env={"TORCH_HOME": str(cached.parents[2])})

    assert done.status == 0 and done.results["sources"]["read"] == []
