"""An interrupt costs one set, and a kill leaves nothing behind."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from runner.storage.claim import claimed
from tests.support.project import PROGRAM, wait_until

NET = """
import pathlib, subprocess, time, torch
class Net(torch.nn.Module):
    def forward(self, x):
        if not torch.jit.is_scripting():
            self.note()
        return x + 1

    @torch.jit.unused
    def note(self):
        pathlib.Path("ran VERSION").touch()
        if pathlib.Path("hang").exists():
            subprocess.Popen(["sleep", "600"], start_new_session=True)
            pathlib.Path("hanging").touch()
            time.sleep(600)
"""
MODEL = "model=custom", "model.factory=net.py:Net", "model.input_shape=[2]"
STORED = Path(__file__).parent.parent / "stored" / "format-1"
MANY_SETS = "measure.min_sets=12", "measure.max_sets=12", "measure.set_ms=60"


def finished_sets(project):
    lines = [line for file in project.path.glob("out1/samples/*.jsonl") for line in file.read_text().splitlines()]
    return [json.loads(line) for line in lines if line.endswith("}")]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_finished_sets_are_kept_shown_and_added_to(project, number):
    process = project.start(*project.sweep_arguments("model=pointwise_mlp", "label=a,b", *MANY_SETS))
    wait_until(lambda: len(finished_sets(project)) >= 3)
    process.send_signal(number)
    stopped = project.finish(process, "out1")
    kept = [cell["replicates"][0] for line in finished_sets(project) for cell in [*line["cells"].values()][:1]]
    said = stopped.said if number == signal.SIGINT else project.run("report", "out1").said
    assert f"Partial, from the {len(kept)} repeats before an interrupt" in said and "speedup [95%]" in said
    assert set(stopped.statuses.values()) == {"pending"}

    with next(project.path.glob("out1/samples/*.jsonl")).open("a") as file:
        file.write('\n{"cells": {"cut sho')
    resumed = project.run("resume", "out1", folder="out1")
    (samples,) = project.path.glob("out1/samples/*")
    replicates = next(iter(json.loads(samples.read_text())["cells"].values()))["replicates"]
    assert (resumed.status, replicates[: len(kept)], [one["set"] for one in replicates]) == (0, kept, [*range(12)])


def test_replicates_run_one_version_of_a_file_that_is_edited(project):
    net = project.write("net.py", NET.replace("VERSION", "old"))
    process = project.start(*project.sweep_arguments(*MODEL, "mode=eager,script", *MANY_SETS))
    wait_until(lambda: finished_sets(project))
    net.write_text("\n\n# edited\n" + NET.replace("VERSION", "new").replace("x + 1", "x +"))
    done = project.finish(process, "out1")
    assert (set(done.statuses.values()), [file.name for file in project.path.glob("ran *")]) == ({"ok"}, ["ran old"])
    assert "net.py has changed since the sweep began" in done.said


def test_a_kill_while_a_spawned_replicate_hangs_leaves_nothing(project):
    project.write("net.py", NET)
    (scratch := project.path / "scratch").mkdir()
    (project.path / "hang").touch()
    process = project.start(*project.sweep_arguments(*MODEL, "measure.start=spawn"), env={"TMPDIR": str(scratch)})
    wait_until((project.path / "hanging").exists)
    process.kill()
    project.finish(process)
    wait_until(lambda: not project.processes(), 15)
    assert not list(scratch.iterdir())


@pytest.mark.cold
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_sweep_speaks_at_once_and_if_stopped_while_starting_can_be_run_again(project, number):
    process = project.start(*project.sweep_arguments())
    assert process.stderr.readline().startswith("Starting")
    process.send_signal(number)
    stopped = project.finish(process)
    assert (stopped.status, stopped.err) == ((130, "Interrupted.\n") if number == signal.SIGINT else (-9, ""))
    with claimed(project.path / "out1") as folder:
        assert folder.jobs.is_dir()


def test_a_reader_that_stops_reading_changes_no_exit_status_and_nothing_stray_is_left(project):
    arguments = project.sweep_arguments("model=simple_net", "mode=freeze")
    piped = ["bash", "-c", 'set -o pipefail; "$@" 2>&1 | head -1', "bash", *PROGRAM, *arguments]
    assert subprocess.run(piped, cwd=project.path, capture_output=True).returncode == 3
    assert [path.name for path in project.path.iterdir()] == ["out1"]
    assert "freeze" in project.run("report", "latest").out


@pytest.mark.parametrize(("redirection", "cause"), [(">/dev/full", "No space left"), (">&-", "closed")])
def test_an_output_that_cannot_be_written_gets_a_message(project, redirection, cause):
    command = ["bash", "-c", f'"$@" {redirection}', "bash", sys.executable, "-m", "runner", "report", STORED]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (1, True, False)
