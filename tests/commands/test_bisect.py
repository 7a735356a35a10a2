"""A real repository, whose model sleeps for longer from one commit on."""

import json
import signal
import subprocess

import pytest

from tests.support.project import wait_until
from tests.support.store import runs

pytestmark = pytest.mark.extended

NET = """
import time, torch
class Net(torch.nn.Module):
    def forward(self, x):
        time.sleep({ms} / 1000)
        return x + 1
"""
# By commit: the step's milliseconds, or what is wrong with it.
HISTORY = [2, 2, "raises", "no file", 2, 8, 8, 8]
MODEL = "model=custom", "model.factory=net.py:Net", "model.input_shape=[2]"
EFFORT = "measure.min_sets=6", "measure.max_sets=6", "measure.margin=0.3", "measure.warmup_s=0.05"


def git_in(folder):
    def git(*arguments):
        settings = "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "protocol.file.allow=always"
        return subprocess.check_output(["git", *settings, *arguments], cwd=folder, text=True).strip()

    return git


@pytest.fixture(scope="module")
def commits(shared_project):
    git = git_in(shared_project.path)
    git("init", "--quiet")
    found = []
    for number, state in enumerate(HISTORY):
        net = shared_project.write("net.py", NET.format(ms=state if isinstance(state, int) else "None"))
        if state == "no file":
            net.unlink()
        git("add", "--all")
        git("commit", "--quiet", "--allow-empty", "--message", f"Version {number}")
        found.append(git("rev-parse", "HEAD"))
    shared_project.write("net.py", "unfinished work")
    return found


def test_bisect_skips_what_does_not_run_and_ends_with_the_culprit(shared_project, commits):
    done = shared_project.sweep("bisect", commits[0], "HEAD~1", *MODEL, *EFFORT, "tracking=mlflow")
    assert (done.status, done.out.splitlines()[-1]) == (0, commits[5]), done.said
    assert '("Version 5") is' in done.said
    assert [cell["axes"]["revision"] for cell in done.results["cells"][-2:]] == [commits[4][:10], commits[5][:10]]
    assert (shared_project.path / "net.py").read_text() == "unfinished work"
    assert len(runs(shared_project, kind="cell")) == len(done.results["cells"])
    assert "Version 5" in shared_project.run("report", done.folder, "--format", "html").out


def test_killed_in_each_comparison_it_goes_on_to_the_same_commit(shared_project, commits):
    command = shared_project.sweep_arguments("bisect", commits[4], commits[6], *MODEL, *EFFORT)
    folder = shared_project.path / command[-1].partition("=")[2]
    kept = []
    for number, signal_ in (1, signal.SIGKILL), (2, signal.SIGINT), (3, signal.SIGKILL):
        process = shared_project.start(*command)
        wait_until(lambda number=number: any(f.stat().st_size for f in folder.glob(f"samples/*-{number}.jsonl")))
        process.send_signal(signal_)
        said = shared_project.finish(process).said
        assert signal_ == signal.SIGKILL or "stopped before it had found a commit" in said
        kept += [line for file in folder.glob("samples/*.jsonl") for line in file.read_text().splitlines() if line]
        command = "resume", folder

    done = shared_project.run(*command, folder=folder)

    assert (done.status, done.out.splitlines()[-1], len(done.results["groups"])) == (0, commits[5], 3), done.said
    everything = "".join(file.read_text() for file in folder.glob("samples/*.json"))
    replicates = (one for line in kept for cell in json.loads(line)["cells"].values() for one in cell["replicates"])
    assert all(json.dumps(one["turns_ms"]) in everything for one in replicates)
    assert {cell["replicates"] for cell in done.results["cells"]} == {6}


def test_after_a_pull_it_finds_the_submodules_bump_on_the_merged_branch(project, tmp_path_factory):
    library = tmp_path_factory.mktemp("library")
    git, in_library = git_in(project.path), git_in(library)
    in_library("init", "--quiet")
    for ms in 2, 8:
        (library / "cost.py").write_text(f"MS = {ms}")
        in_library("add", "--all")
        in_library("commit", "--quiet", "--message", f"{ms} ms")
    fast, slow = in_library("rev-parse", "HEAD~1", "HEAD").split()

    def commit(message, pinned=None):
        if pinned:
            git("-C", "lib", "checkout", "--quiet", pinned)
        git("add", "--all")
        git("commit", "--quiet", "--allow-empty", "--message", message)
        return git("rev-parse", "HEAD")

    git("init", "--quiet", "--initial-branch=local")
    project.write("net.py", "from lib import cost" + NET.format(ms="cost.MS"))
    git("submodule", "--quiet", "add", str(library), "lib")
    commit("Start", fast)
    git("checkout", "--quiet", "-b", "upstream")
    good = commit("Upstream")
    git("checkout", "--quiet", "local")
    commit("Innocent")
    bump = commit("Bump", slow)
    git("merge", "--quiet", "--no-edit", "upstream")

    done = project.sweep("bisect", good, "HEAD", *MODEL, *EFFORT)

    assert (done.status, done.results["bisection"]["culprit"]) == (0, bump), done.said
    assert f"moves the submodule lib from {fast[:10]} to {slow[:10]}" in done.said and "merged by" in done.said


def test_without_a_slowdown_no_commit_is_named(shared_project, commits):
    done = shared_project.sweep("bisect", "HEAD~2", "HEAD", *MODEL, *EFFORT)
    assert (done.status, done.results["bisection"]["culprit"]) == (5, None), done.said


def test_the_older_revision_comes_first(shared_project, commits):
    done = shared_project.sweep("bisect", "HEAD", "HEAD~2", *MODEL)
    assert (done.status, "Name the older revision first" in done.said) == (1, True)


def test_a_range_stands_for_each_of_its_commits(shared_project, commits):
    done = shared_project.sweep(*MODEL, "revision=HEAD~6..HEAD~3")
    expected = zip(commits[1:5], ["ok", "failed", "skipped", "ok"], strict=True)
    assert done.statuses == {f"revision={commit[:10]}": status for commit, status in expected}
