"""What a killed command leaves is removed by the next, and what a running one holds is not."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from runner.storage import leftovers
from runner.storage.claim import occupying
from runner.storage.folder import SweepFolder
from runner.tracking.tracker import Tracker
from tests.support.project import wait_until


@pytest.fixture
def temporary(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("tmp")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return folder


def test_the_builds_of_a_killed_search_go_with_the_next_command_and_it_can_still_be_resumed(project):
    search = (
        "model=pointwise_mlp",
        "mode=eager,trace",
        "requires_grad=no_grad",
        "measure.min_sets=4",
        "measure.max_sets=4",
    )
    process = project.start("best", *project.sweep_arguments(*search))
    folder = SweepFolder(project.path / "out1")
    wait_until(lambda: any(folder.builds.glob("*/saved/*")))
    process.kill()
    project.finish(process)
    wait_until(lambda: not project.processes())
    with occupying(folder.path):
        leftovers.remove()
    assert any(folder.builds.glob("*/saved/*"))

    project.run("report", "out1")

    assert not folder.builds.exists()
    resumed = project.run("resume", "out1", folder="out1")
    assert resumed.status == (0 if resumed.results["best"]["confirmed"] else 5), resumed.said  # four sets may be noisy
    assert (folder.handed_over / "best.py").exists()


def test_a_temporary_folder_goes_once_its_process_has_been_killed(project, temporary):
    holding = "from runner.machine.scratch import Scratch; own = Scratch(); print(own.path, flush=True); input()"
    (temporary / "torch-matrix-notes").mkdir()  # the user's own
    with subprocess.Popen([sys.executable, "-c", holding], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        archive = Path(os.fsdecode(process.stdout.readline().strip()), "sweep.zip")
        archive.touch()
        leftovers.remove()
        assert archive.exists()
        process.kill()

    project.run("report", "nothing")

    assert [path.name for path in temporary.iterdir()] == ["torch-matrix-notes"]


def test_a_tracker_that_is_killed_in_an_upload_leaves_no_archive(project, temporary):
    with Tracker(f"sqlite:///{project.path}/mlflow.db") as tracker:
        own = Path(psutil.Process(tracker._process.pid).environ()["TMPDIR"])
        (own / "sweep.zip").touch()

    assert own.parent == temporary and not list(temporary.iterdir())
