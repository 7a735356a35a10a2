"""A real repository, whose model sleeps for longer from one commit on."""

import subprocess

import pytest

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


@pytest.fixture(scope="module")
def commits(shared_project):
    def git(*arguments):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        return subprocess.check_output(["git", *identity, *arguments], cwd=shared_project.path, text=True).strip()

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
