"""A script's writes stay out of the user's folder, and its trackers record nothing."""

import pytest

TRAINING = """
import torch
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
while True:
    model(torch.ones(2)).sum().backward()
    optimizer.step()
"""
WRITING = """
import os, pathlib, shutil, sqlite3, sys, numpy, safetensors.torch, torch
assert pathlib.Path("../beside/large.bin").stat().st_size == 2**21 == pathlib.Path("checkpoint.pt").stat().st_size
torch.save({}, "checkpoint.pt")
torch.save({}, pathlib.Path(__file__).resolve().parent / "runs/model.pt")
safetensors.torch.save_file({"a": torch.ones(1)}, "runs/model.safetensors")
torch.jit.trace(torch.nn.ReLU(), torch.ones(1)).save("runs/traced.pt")
torch.save({}, pathlib.Path("linked/resolved.pt").resolve())
open(os.path.realpath(".hidden/resolved"), "w").close()
numpy.save(sys.argv[1].partition("=")[2], numpy.ones(2))
with open("runs/log.txt", "a") as log:
    log.write("more")
assert pathlib.Path("runs/log.txt").stat().st_size == 2**21 + 4
open("../beside/large.bin", "w").close()
pathlib.Path("runs/new").write_text("")
os.replace("runs/new", "runs/replaced")
os.remove(".hidden/removed")
shutil.rmtree("linked/old")
sqlite3.connect(".hidden/new.db").execute("create table t (a)")
os.system("echo more >> small.txt")
os.chdir(".hidden/deeper")
open("log", "w").close()
"""
LARGE = "checkpoint.pt runs/model.pt runs/model.safetensors runs/rows.npy runs/log.txt runs/replaced .hidden/removed"
LARGE += " runs/traced.pt .hidden/resolved"


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_whatever_it_writes_the_users_files_stay_as_they_are(project):
    for name in [
        *(f"work/{name}" for name in LARGE.split()),
        "beside/large.bin",
        "beside/resolved.pt",
        "beside/old/a",
        "work/.hidden/deeper/log",
    ]:
        project.write(name, "x" * 2**21)
    project.write("work/small.txt", "small")
    project.write("work/train.py", WRITING + TRAINING)
    (project.path / "work/linked").symlink_to(project.path / "beside")
    top, project.path = project.path, project.path / "work"
    before, out = contents(top), top.with_name(f"{top.name}-out")

    arguments = project.sweep_arguments("measure.max_sets=2", f"hydra.sweep.dir={out}")
    done = project.run(*arguments, "--", "python", "train.py", f"rows={project.path}/runs/rows.npy", folder=out)

    assert done.statuses == {"eager": "ok"}, done.said
    assert contents(top) == before


def test_a_write_by_an_absolute_path_into_the_project_is_refused(scripts):
    file = scripts.project.write("checkpoint.pt", "mine")
    scripts.project.write("train.py", f"import torch\ntorch.save({{}}, {str(file)!r})" + TRAINING)

    done = scripts.sweep("", "train.py")

    assert file.read_text() == "mine" and "give it a relative path" in done.cells["eager"]["reason"]


@pytest.mark.extended
def test_trackers_record_nothing_even_where_the_script_names_their_places(scripts, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    tracking = f"""
import mlflow, wandb
from torch.utils.tensorboard import SummaryWriter
assert wandb.init(mode="offline", dir={str(elsewhere)!r}).disabled
mlflow.set_tracking_uri("sqlite:///{elsewhere}/mlflow.db")
mlflow.set_experiment("mine")
mlflow.log_metric("loss", 1)
with SummaryWriter({str(elsewhere)!r}) as writer:
    writer.add_scalar("loss", 1)
"""
    scripts.project.write("train.py", tracking + TRAINING)

    done = scripts.sweep("measure.max_sets=1", "train.py")

    assert done.statuses == {"eager": "ok"} and not contents(elsewhere), done.said
