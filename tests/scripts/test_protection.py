"""Whatever a script writes, and whoever runs it on whichever machine, the user's files stay as they are."""

import contextlib
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import pytest

from runner.machine import scratch
from runner.workloads.script.sandboxes import mechanisms
from tests.scripts import writing
from tests.support import restricted
from tests.support.project import TRAINING, Project
from tests.support.world import World, printed

ONCE = "measure.max_sets=1 threads=1"
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be root, or mount a disk")
pytestmark = pytest.mark.skipif(mechanisms.offered().mechanism != "overlay", reason="this machine has no overlays")


@pytest.fixture
def world():
    folder = Path(tempfile.mkdtemp()).resolve()
    yield World(folder)
    scratch.remove(folder)


def furnish(world):
    """Give each way of writing its files in each kind of place, and return those places as the script is told them."""
    shutil.copy(writing.__file__, world.project / "train.py")
    for name, count in ("long", 1100), ("short", 3):
        (world.project / "data" / name).mkdir(parents=True)
        for number in range(count):
            (world.project / "data" / name / f"{number}.txt").touch()
    (world.project / "data/link.txt").symlink_to("long/0.txt")
    (world.project / "data/elsewhere").symlink_to(world.disk)
    (world.project / "linked").symlink_to(world.disk)
    with contextlib.closing(sqlite3.connect(world.disk / "db")) as database:
        database.execute("create table old (a)")
    places = ["runs", str(world.project / ".ckpt"), "linked/outputs", "~/checkpoints"]
    for place in places:
        for folder in (world.project / place.replace("~", "..") / rank / way for rank in "01" for way in writing.WAYS):
            (folder / "tree").mkdir(parents=True)
            (folder / "tree/old").write_text("old")
            (folder / "old").write_text("old")
            shutil.copy(world.disk / "db", folder)
    return places


@pytest.mark.parametrize("who", [pytest.param("root", marks=needs_root), "user"])
def test_under_an_overlay_every_write_succeeds_at_the_real_paths_and_is_thrown_away(world, who):
    places = furnish(world)
    world.restrict(who)
    before, plain = world.state(), world.python("./train.py").stdout

    done = world.sweep(f"{ONCE} ranks=null,2", "./train.py", "--insist", *places)

    assert list(done.statuses.values()) == ["ok", "ok"], done.said
    assert world.state() == before and len(writing.WAYS) >= 50
    assert printed(done, "FAILED") == [{}] * 3
    assert printed(done, "SEES") == [json.loads(plain.removeprefix("SEES"))] * 3
    assert "Thrown away: what the script did to .ckpt/, from-rank-0, runs/ and 3 more." in done.said
    assert not list(world.ours.glob("torch-matrix-*"))


@pytest.mark.parametrize("who", [pytest.param("root", marks=needs_root), "user"])
def test_under_landlock_a_script_that_must_write_gets_a_copy_and_nothing_gets_through(world, who):
    places = furnish(world)
    world.restrict(f"{who},namespaces")
    before, plain = world.state(), json.loads(world.python("train.py").stdout.removeprefix("SEES"))

    done = world.sweep(f"{ONCE} ranks=null,2", "train.py", "--insist", *places)

    assert list(done.statuses.values()) == ["ok", "ok"] and "goes on in a copy" in done.said, done.said
    assert world.state() == before
    sights, failures = printed(done, "SEES"), printed(done, "FAILED")
    assert plain in sights and all(seen["walk"] == plain["walk"] and seen["rglob"] == plain["rglob"] for seen in sights)
    assert len(failures) == 3
    for failed in failures:
        assert failed.keys() == set(places[2:]), failed  # only those outside the project
        assert writing.WAYS.keys() - failed["~/checkpoints"] == {"chmod", "chown", "utime", "xattr", "chmod_program"}


def test_under_landlock_it_has_its_real_paths_until_it_writes_in_its_project_even_if_it_would_catch_the_error(world):
    places = furnish(world)
    world.restrict("namespaces")
    before, plain = world.state(), json.loads(world.python("train.py").stdout.removeprefix("SEES"))

    outside, inside = (world.sweep(ONCE, "train.py", *own) for own in (places[2:], ["runs", "~/project/.ckpt"]))

    assert outside.statuses == inside.statuses == {"eager": "ok"} and world.state() == before, inside.said
    assert printed(outside, "SEES") == [plain] and printed(outside, "FAILED")[0].keys() == set(places[2:])
    assert "goes on in a copy" in inside.said and printed(inside, "FAILED")[-1].keys() == {"~/project/.ckpt"}


@pytest.mark.parametrize("restrictions", ["none", "namespaces"])
def test_a_revision_has_its_own_files_and_none_that_were_committed_later(world, restrictions):
    looks = "import glob, json, net\nprint('SEES', json.dumps([net.AGE, sorted(glob.glob('*/*') + glob.glob('b'))]))"
    looks += "\nprint(open('a.yaml').read().split()[-1])"
    old = {"net.py": "AGE = 'old'", "a.yaml": "password: removed4good", "b": "", "c/d": ""}
    new = {"net/__init__.py": "AGE = 'new'", "a.yaml": "lr: 1", "b/e": "", "c": ""}
    git = ["git", "-C", world.project, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run([*git, "init", "--quiet"], check=True)
    project = Project(world.project)
    for files in old, new:
        subprocess.run([*git, "rm", "-r", "--quiet", "--ignore-unmatch", "."], check=True)
        for name, text in (files | {"train.py": looks + TRAINING}).items():
            project.write(name, text)
        subprocess.run([*git, "add", "."], check=True)
        subprocess.run([*git, "commit", "--quiet", "--message", "more"], check=True)
    for untracked in "data/rows", "net/__pycache__/stale.pyc":
        project.write(untracked, "")
    world.restrict(restrictions)
    before = world.state()

    done = world.sweep(f"{ONCE} revision=HEAD~1,HEAD", "train.py")

    seen = {age: [name for name in names if not name.startswith("__")] for age, names in printed(done, "SEES")}
    assert seen["old"] == ["b", "c/d", "data/rows"] and "b/e" in seen["new"] and world.state() == before, done.said
    assert not any("removed4good" in log.read_text() for log in (done.folder / "logs").iterdir())


REFUSED = """
import os, sqlite3, subprocess, sys, torch
way, file = sys.argv[1], os.path.expanduser("~/last.pt")
if way == "torch":
    torch.save({}, file)
if way == "sqlite":
    sqlite3.connect(file).execute("create table t (a)")
if way == "cp":
    subprocess.run(["cp", __file__, file], check=True)
if way == "forbidden":
    open("read-only", "w")
if way == "caught":
    try:
        torch.save({}, "cache.pt")
    except RuntimeError:
        sys.exit("it took another path")
if way == "loader":
    next(iter(torch.utils.data.DataLoader(range(4), num_workers=1)))
"""


def test_a_write_that_landlock_refuses_names_the_file_and_the_fix(world):
    (world.project / "train.py").write_text(REFUSED + TRAINING)
    (world.home / "last.pt").touch()
    (world.project / "read-only").touch(0o400)
    world.restrict("user,namespaces")

    done = world.sweep(f"{ONCE} +args.way=torch,sqlite,cp,forbidden,caught,loader", "train.py", "{way}")

    for way in "torch", "sqlite", "cp":
        reason = done.cells[f"way={way}"]["reason"]
        assert reason.startswith("the script cannot write ~/last.pt") and "task.protect=false" in reason, reason
    assert done.cells["way=forbidden"]["reason"].startswith("the script raised")
    assert (
        done.statuses["way=loader"] == done.statuses["way=caught"] == "ok" and not (world.home / "last.pt").read_bytes()
    )


def test_with_neither_it_refuses_at_once_unless_the_user_lets_the_script_write(world):
    (world.project / "train.py").write_text(f"open('log', 'w').close(){TRAINING}")
    world.restrict("namespaces,landlock")
    before = world.state()

    refused = world.sweep(ONCE, "train.py")

    assert (refused.status, world.state()) == (1, before) and "Starting" not in refused.said
    assert all(words in refused.said for words in ("overlay", "Landlock", "add task.protect=false")), refused.said
    allowed = world.sweep(f"{ONCE} task.protect=false", "train.py")
    assert allowed.status == 0 and (world.project / "log").exists() and "really writes" in allowed.said
    again = world.python("-m", "runner", "reproduce", allowed.folder, "--trust", "tracking=none")
    assert again.returncode == 1 and "task.protect=false" in again.stderr  # a sweep cannot choose that for its reader


SURROUNDINGS = """
import os, pathlib, socket, sys, tempfile, torch
shared, server = sys.argv[1:]
assert pathlib.Path(shared, "rows").read_text() == pathlib.Path(tempfile.gettempdir(), "staged").read_text() == "mine"
os.remove(f"{shared}/rows")
socket.socket(socket.AF_UNIX).connect(server)
assert not os.access("read-only", os.W_OK)
for name in "../../disk/lab/mine/last.pt", "lab/last.pt":
    torch.save({}, name)
next(iter(torch.utils.data.DataLoader(range(4), num_workers=1)))
"""


@needs_root
def test_an_ordinary_user_has_shared_memory_sockets_and_folders_of_other_owners(world):
    (world.project / "train.py").write_text(SURROUNDINGS + TRAINING)
    (world.project / "read-only").touch(0o400)
    (world.ours / "staged").write_text("mine")
    for folder in world.disk / "lab/mine", world.project / "lab":
        folder.mkdir(parents=True)
    world.restrict("user")
    os.chown(world.disk / "lab", 0, 0)
    os.chown(world.project / "lab", restricted.ORDINARY_USER, restricted.ORDINARY_USER + 1)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as shared, socket.socket(socket.AF_UNIX) as server:
        Path(shared, "rows").write_text("mine")
        server.bind(str(world.ours / "server"))
        server.listen()
        subprocess.run(["chown", "-R", "54321:54321", shared, world.ours / "server"], check=True)
        before = world.state()

        done = world.sweep(ONCE, "train.py", shared, world.ours / "server")

        assert done.statuses == {"eager": "ok"} and world.state() == before and Path(shared, "rows").exists(), done.said


@needs_root
@pytest.mark.parametrize("who", ["user", "admin"])
def test_a_project_with_a_disk_mounted_in_it_takes_writes_at_its_real_paths(world, who):
    writes = "for name in 'new', 'old', 'data/old', 'runs/old':\n    open(name, 'a').write('more')"
    (world.project / "train.py").write_text(writes + TRAINING)
    for file in (world.project / name for name in ("old", "data/old", "runs/old")):
        file.parent.mkdir(exist_ok=True)
        file.write_text("old")
    world.restrict("user")  # under `admin`, root writes in another user's project
    world.restrictions, before = f"{who},mounted", world.state()

    done = world.sweep(ONCE, "train.py")

    assert done.statuses == {"eager": "ok"} and world.state() == before and "copy" not in done.said, done.said
    assert sorted(done.cells["eager"]["discarded"]) == ["data/old", "new", "old", "runs/old"]


IN_A_CHILD = """
import multiprocessing, subprocess, sys

def train():
    exec(%r)

if __name__ == "__main__":
    if sys.argv[1] == "child":
        train()
    elif sys.argv[1] == "subprocess":
        subprocess.run([sys.executable, __file__, "child"])
    else:
        (child := multiprocessing.get_context(sys.argv[1]).Process(target=train)).start()
        child.join()
"""


@pytest.mark.parametrize("how", ["fork", "subprocess", pytest.param("spawn", marks=pytest.mark.extended)])
def test_a_script_that_trains_in_a_child_is_told_so_while_that_runs(scripts, how):
    scripts.project.write("train.py", IN_A_CHILD % f"open('trained.pt', 'w').close(){TRAINING}")
    trained = scripts.project.write("trained.pt", "300 steps")

    done = scripts.sweep("", f"train.py {how}")

    assert done.cells["eager"]["reason"].startswith("the script starts processes of its own and trains in those")
    assert trained.read_text() == "300 steps" and "what the script did to trained.pt." in done.said
    assert not scripts.project.processes()
