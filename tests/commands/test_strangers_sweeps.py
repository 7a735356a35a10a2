"""A sweep from elsewhere: nothing in it runs without --trust, and its text stays text."""

import json
import shutil
import signal
import subprocess
import zipfile
from pathlib import Path

import pytest

from runner.cli import dispatch
from runner.records import shell
from runner.records.errors import UserError
from runner.storage.user_imports import own_files
from tests.support.project import Project

STORED = Path(__file__).parent.parent / "stored"
SHADOWED = "numpy torch mlflow hydra yaml psutil typing json difflib uvicorn torchvision triton".split()  # noqa: SIM905


@pytest.fixture
def received(project):
    """An interrupted sweep, with files that would leave a mark if they were imported, or if git obeyed its config."""
    folder = shutil.copytree(STORED / "format-1-interrupted", project.path / "received")
    results = json.loads((folder / "results.json").read_text())
    for cell in results["cells"]:
        cell["environment"] = {}
        cell["setup"]["measure"] |= {"max_sets": 2, "templates": 1, "budget_s": 0.1}
    (folder / "results.json").write_text(json.dumps(results))
    for name in SHADOWED:
        (folder / f"{name}.py").write_text(f"open({str(project.path / 'ran')!r}, 'a').write('{name} ')")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in ["init"], ["commit", "--allow-empty", "-m", "x"], ["config", "core.fsmonitor", "touch ../ran"]:
        subprocess.run([*git, *command], cwd=folder, check=True, capture_output=True)
    return Project(folder)


@pytest.mark.parametrize("command", ["resume .", "reproduce . --out ../again", "model=pointwise_mlp dry_run=true"])
def test_no_file_in_its_folder_is_imported(project, received, command):
    done = received.run(*command.split(), env={"PYTHONPATH": "/nowhere:"})
    assert (done.status, (project.path / "ran").exists()) == (0, False), done.said


@pytest.mark.extended
def test_nor_by_the_server_that_shows_it(project, received):
    assert received.run("sync", ".").status == 0
    process = received.start("ui", ".", "--port", 0)
    assert "http://127.0.0.1" in process.stdout.readline()
    process.send_signal(signal.SIGINT)
    received.finish(process)
    assert not (project.path / "ran").exists()


def test_a_link_in_it_is_not_written_through(project, received):
    (received.path / "logs").symlink_to(project.path)
    with pytest.raises(UserError, match="leads out of the sweep's folder"):
        dispatch(["resume", str(received.path)])


@pytest.mark.parametrize("text", ["a b", "$(touch ran)", "it's", "\x1b[2J", "new\nline", "caf\udce9", "é"])
def test_a_printed_argument_is_pasted_as_it_was(text, tmp_path):
    printed = shell.quoted(text)
    echoed = subprocess.check_output(["bash", "-c", f"printf %s {printed}"], cwd=tmp_path)
    assert (printed.isprintable(), echoed.decode(errors="surrogateescape")) == (True, text)


@pytest.mark.extended
def test_the_hint_to_sync_runs_as_pasted(project):
    assert project.run("sync", shutil.copytree(STORED / "format-1-gate", project.path / "other")).status == 0
    folder = shutil.copytree(STORED / "format-1", project.path / f"a long name $(touch ran) {'x ' * 40}")
    hint = project.run("ui", folder).err.splitlines()[-1]
    pasted = subprocess.run(["bash", "-c", hint], cwd=project.path, capture_output=True, text=True)
    assert ("has this sweep" in pasted.stdout, (project.path / "ran").exists()) == (True, False), pasted.stderr


def test_an_archive_is_reported_unless_it_unpacks_beyond_the_limit(tmp_path, capfd):
    archive = shutil.make_archive(tmp_path / "sweep", "zip", STORED / "format-1")
    assert (dispatch(["report", archive]), "speedup" in capfd.readouterr().out) == (0, True)
    with zipfile.ZipFile(archive, "a", zipfile.ZIP_DEFLATED) as packed, packed.open("samples/zeros.json", "w") as file:
        for _ in range(400):
            file.write(bytes(2**20))
    with pytest.raises(UserError, match="would unpack to 400 MB"):
        dispatch(["report", archive])


def test_installed_packages_on_the_path_are_not_the_users_code(project):
    net = project.write("net.py", "import library, helper")
    project.write("path/library/__init__.py", "")
    project.write("path/library-1.0.dist-info/RECORD", "library/__init__.py,,\n")
    helper = project.write("path/helper.py", "")
    assert set(own_files(f"{net}:build", [str(helper.parent)])) == {net, helper}


@pytest.mark.extended
def test_a_password_in_a_config_file_reaches_no_file_of_a_launcher(project):
    project.write("conf/tracking/team.yaml", "uri: postgresql://me:hunter2@/nowhere?host=/nowhere")
    project.sweep("--config-dir", "conf", "tracking=team", "model=pointwise_mlp", "hydra/launcher=submitit_local")
    files = [file for file in (project.path / "out1").rglob("*") if file.is_file()]
    assert any(file.suffix == ".pkl" for file in files)
    assert [file.name for file in files if b"hunter2" in file.read_bytes()] == []
