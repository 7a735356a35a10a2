"""A revision runs on its own files, and a reproduction knows the files that the original read."""

import os

import pytest

from tests.commands.test_bisect import git_in
from tests.support.project import ONCE

NET = """
import json, torch

def build(config="config.json"):
    open("untracked.txt").close()
    return torch.nn.Linear(4, json.load(open(config))["width"])
"""
MODEL = "model=custom", "model.factory=net.py:build", "model.input_shape=[4]", *ONCE


@pytest.fixture
def git(project):
    git = git_in(project.path)
    git("init", "--quiet")
    project.write("net.py", NET)
    for width in 2, 3:
        project.write("config.json", f'{{"width": {width}}}')
        git("add", "net.py", "config.json")
        git("commit", "--quiet", "--message", f"Width {width}")
    project.write("untracked.txt", "")
    return git


def test_a_revision_reads_its_own_config_and_what_git_does_not_track(project, git):
    old, new = project.sweep(*MODEL, "revision=HEAD~1,HEAD").cells.values()

    assert "another shape" in new["not_compared"]
    assert old["facts"]["files"]["config.json"] != new["facts"]["files"]["config.json"]
    assert (project.path / "untracked.txt").exists()


READS_IN_C = """
import os, torch

def build(config):
    size = os.path.getsize(config) if os.path.exists(config) else 0
    torch.from_file(config, size=size, dtype=torch.uint8)
    return torch.nn.Linear(4, 4)
"""


READS_UNSEEN_BY_PYTHON = """
import ctypes, torch

def build(config):
    ctypes.CDLL(None).fopen(config.encode(), b"r")
    return torch.nn.Linear(4, 4)
"""


@pytest.mark.parametrize("text", [NET, READS_IN_C, READS_UNSEEN_BY_PYTHON], ids=["open", "asked for", "c"])
def test_it_is_refused_the_working_trees_config(project, git, text):
    project.write("net.py", text + "\n")
    git("commit", "--quiet", "--all", "--message", "Read it so")
    project.write("config.json", '{"width": 4}')

    done = project.sweep(*MODEL, "revision=HEAD,working", f"+model.kwargs.config={project.path}/config.json")

    assert list(done.statuses.values()) == ["failed", "ok"] and "reads the working tree's config.json" in done.said


def test_a_reproduction_has_the_config_as_it_was_though_many_files_were_read_before_it(project, git):
    for number in range(250):
        project.write(f"rows/{number}.txt", "")
    project.write("net.py", NET + "\nfor number in range(250):\n    open(f'rows/{number}.txt').close()")
    project.sweep(*MODEL)
    project.write("config.json", '{"width": 9}')

    said = project.run("reproduce", "out1", "--trust", "tracking=none").said

    assert "The outputs of eager are the same, bit for bit." in said


def test_no_side_imports_an_installed_copy_of_the_repositorys_package(project, git, tmp_path_factory):
    installed = tmp_path_factory.mktemp("installed") / "site-packages"
    project.write(installed / "widths/__init__.py", "WIDTH = 9")
    project.write("net.py", "import torch, widths\nbuild = lambda: torch.nn.Linear(4, widths.WIDTH)")
    project.write("src/widths/__init__.py", "WIDTH = 2")
    git("add", "net.py", "src")
    git("commit", "--quiet", "--message", "Make a package")
    project.write("src/widths/__init__.py", "WIDTH = 3")

    done = project.sweep(*MODEL, "revision=HEAD,working", env={"PYTHONPATH": str(installed)})

    stored = {file.read_text() for file in (done.folder / "source").glob("**/widths/__init__.py")}
    assert "another shape" in done.cells["revision=working"]["not_compared"] and stored == {"WIDTH = 2", "WIDTH = 3"}


def test_a_reproduced_revision_of_a_module_reads_its_own_config(project, git):
    done = project.sweep(*[one.replace(".py", "") for one in MODEL], "revision=HEAD~1,HEAD")

    again = project.run("reproduce", done.folder, "--trust", "tracking=none", "--out", "again", folder="again")

    assert "another shape" in again.cells["revision=HEAD"]["not_compared"]
    assert "What differs: nothing" in again.said and ".repository" not in done.said + again.said


SIZED_BY_C = """
import ctypes, torch

def build():
    libc = ctypes.CDLL(None)
    return torch.nn.Linear(4, libc.lseek(libc.open(b"sizes/part-0.bin", 0), 0, 2))
"""


def test_a_commits_file_that_c_code_reads_comes_along_also_from_a_folder_outside(project, git, tmp_path_factory):
    project.write("net.py", SIZED_BY_C)
    project.write("sizes/part-0.bin", "a b")
    git("add", "net.py", "sizes")
    git("commit", "--quiet", "--message", "Read it in C")
    project.write("sizes/part-0.bin", "a b c")
    outside = os.path.relpath(tmp_path_factory.mktemp("outside") / "sweep", project.path)
    project.sweep(*MODEL, "revision=HEAD,working", f"hydra.sweep.dir={outside}")

    again = project.run("reproduce", outside, "--trust", "tracking=none", "--out", "again", folder="again")

    assert "another shape" in again.cells["revision=working"]["not_compared"], again.said
