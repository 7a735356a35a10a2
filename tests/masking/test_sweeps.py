"""Made-up secrets in every place that a user has them. The program gets them, and nothing that is stored has them."""

import json
import os
import re
import shutil
import subprocess
import zipfile

import pytest

from runner.storage import ignored, sources
from runner.storage.folder import SweepFolder
from tests.support import forks
from tests.support.project import TRAINING, Project
from tests.support.records import planned

MADE_UP = re.compile(rb"madeUp\w*")
SCRIPT = """
import json, os, sys, local_settings
HUB_TOKEN = "madeUp1inCode"
given = [*sys.argv, HUB_TOKEN, local_settings.VALUE, open("config.yaml").read(), json.load(open("gcp.json"))["id"]]
print(*given, os.environ.get("MY_API_TOKEN"), sep="\\n")
assert "".join(given).count("made" + "Up") == 8, "the script lacks a secret"
os.environ["LATE_TOKEN"] = "made" + "Up10setByTheScript"
print(os.environ["LATE_TOKEN"], open(".env").read().partition("=")[2])
if sys.argv[1] == "fails":
    raise RuntimeError(open("conf/db/a.yaml").read().split()[1].ljust(275) + os.environ["MY_API_TOKEN"])
"""
COMMAND = "{end} --config config.yaml --credentials gcp.json --wandb-key madeUp2 hf.token=madeUp3 --passwd madeUp4"
COMMAND += " --with {token} --eos-token </s>"
VARIABLES = {"MY_API_TOKEN": "madeUp5inTheEnvironment0123456789"}


def found_in(*places):
    """Every made-up secret in these files and folders, also inside archives."""
    files = [file for place in places for file in (place, *place.rglob("*")) if file.is_file()]
    contents = {file: file.read_bytes() for file in files}
    for file in filter(zipfile.is_zipfile, files):
        if file.suffix == ".zip":
            with zipfile.ZipFile(file) as archive:
                contents |= {file / name: archive.read(name) for name in archive.namelist()}
    assert contents
    return {file: found for file, content in contents.items() if (found := MADE_UP.findall(content))}


def git(project, *arguments):
    subprocess.run(["git", *arguments], cwd=project.path, check=True, capture_output=True)


@pytest.fixture(scope="module")
def original(shared_project):
    project = shared_project
    project.write("train.py", SCRIPT + TRAINING)
    project.write("config.yaml", "lr: 0.1\nwandb_api_key: madeUp6inAConfig\n")
    project.write("gcp.json", '{"id": "madeUp7inCredentials"}')
    project.write("local_settings.py", "VALUE = API_KEY = 'madeUp8ignored'")
    project.write(".env", "OTHER_API_KEY=madeUp11inDotEnv")
    project.write("conf/db/a.yaml", "password: madeUp12inHydrasFolder")
    project.write(".gitignore", "local_settings.py\nout*\n")
    git(project, "init")
    settings = "+args.end=trains,fails", "+args.token=madeUp9", "tracking=mlflow", "measure.max_sets=1"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", os.environ | VARIABLES)
        return project.run(
            *project.sweep_arguments(*settings), "--", "python", "train.py", *COMMAND.split(), folder="out1"
        )


def test_the_script_gets_them_and_the_folder_the_archive_the_report_and_the_store_do_not(original):
    project = original.folder.parent

    assert list(original.statuses.values()) == ["ok", "failed"], original.said
    assert list(project.glob("mlartifacts/*/artifacts/sweep.zip")) and list(project.glob("mlartifacts/*/*/*.log"))
    assert not found_in(original.folder, project / "mlflow.db", project / "mlartifacts")
    assert "madeUp" not in original.said and original.results["arguments"][-2:] == ["--eos-token", "</s>"]
    assert sorted(file.name for file in (original.folder / "source").iterdir()) == ["config.yaml", "train.py"]
    assert [one["place"] for one in original.results["sources"]["withheld"]] == ["gcp.json", "local_settings.py"]


def test_the_first_line_about_mlflow_names_the_files(original):
    assert original.err.count("MLflow") == 1
    assert "MLflow (mlflow.db) gets the results and a copy of config.yaml and train.py." in original.said
    assert "ignored by git: gcp.json and local_settings.py." in original.said


def test_a_colleague_is_asked_for_each_and_then_reproduces_it(original, project):
    theirs = shutil.copytree(original.folder, project.path / "theirs") / "results.json"
    theirs.write_text(theirs.read_text().replace(str(original.folder.parent), "/on/another/machine"))
    command = "reproduce", "theirs", "--trust", "tracking=none", "--out", "again"

    asked = re.findall(r"export (\w+)=\.\.\.", project.run(*command).err)
    assert len(asked) == 6 and "TORCH_MATRIX_SECRET_WANDB_KEY" in asked
    os.environ.update({name: f"madeUp{number}theirOwn" for number, name in enumerate(asked)}, **VARIABLES)
    refused = project.run(*command)
    assert refused.status == 1 and "gcp.json (hash" in refused.said and "local_settings.py (hash" in refused.said
    for name in "local_settings.py", ".env":
        shutil.copy(original.folder.parent / name, project.path)
    project.write("gcp.json", '{"id": "madeUp7theirCredentials"}')
    again = project.run(*command, folder="again")

    assert list(again.statuses.values()) == ["ok", "failed"], again.said
    assert "gcp.json is not the file that the original used" in again.said and not found_in(again.folder)
    assert again.results["sources"]["files"] == original.results["sources"]["files"]
    assert not (project.path / "config.yaml").exists()


NET = """
import torch
from local_secrets import SALT

def build(api_key, password, header, width):
    assert (api_key, password, header) == ("made" + "Up1", 271_828_182_845, "made" + "Up2x") and "TORCH" not in SALT
    return torch.nn.Linear(16, width)
"""
MODEL = "model=custom", "model.factory=net.py:build", "model.input_shape=[16]", "+model.kwargs.width=2"
SECRETS = "+model.kwargs.api_key=madeUp1", "+model.kwargs.password=271828182845", "+hf.token=madeUp2x"


def test_a_models_arguments_are_given_again_to_resume(project):
    project.write("net.py", NET)
    project.write("local_secrets.py", "SALT = 'madeUp3'")
    done = project.sweep(*MODEL, *SECRETS, "+model.kwargs.header=${hf.token}", "measure.max_sets=1")
    assert done.status == 0 and not found_in(done.folder) and "271828182845" not in str(done.results), done.said
    results = done.results
    results["cells"][0]["status"] = "pending"
    (done.folder / "results.json").write_text(json.dumps(results))
    shutil.rmtree(done.folder / "samples")

    asked = re.findall(r"export TORCH_MATRIX_SECRET_(\w+)=", project.run("resume", "out1").err)
    assert asked == ["API_KEY", "HF_TOKEN", "PASSWORD_NUMBER"]
    values = "madeUp1", "madeUp2x", "271828182845"
    os.environ.update({f"TORCH_MATRIX_SECRET_{name}": value for name, value in zip(asked, values, strict=True)})

    assert project.run("resume", "out1", folder="out1").statuses == {"eager": "ok"}
    again = project.run("reproduce", "out1", "--trust", "tracking=none", "--out", "again", folder="again")
    assert again.statuses == {"eager": "ok"} and not found_in(done.folder, again.folder), again.said


@pytest.mark.extended
def test_a_launchers_files_hold_none(project):
    project.write("net.py", NET)
    project.write("local_secrets.py", "SALT = 'madeUp3'")

    done = project.sweep(*MODEL, *SECRETS, "+model.kwargs.header=${hf.token}", "hydra/launcher=submitit_local")

    assert done.statuses == {"eager": "ok"} and list(done.folder.rglob("*_submitted.pkl")), done.said
    assert not found_in(done.folder)


HELPER = """
import os
DEPTH_8 = 8
WIDTH, UNUSED, USED_KEY = 4, "madeUp1unused", os.environ["SERVICE_KEY"]

def scale(x):
    return x * 2

"""
NOTEBOOK = '''
import linecache, os, runner
from tests.support import forks
forks.take_over_popen()
os.environ["SERVICE_KEY"] = "madeUp3inTheEnvironment"

cells = ["private = 'madeUp4inAnotherCell'", """
import pytest, torch, helper
from omegaconf import OmegaConf
note = "madeUp5besideTheClass"

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.password = torch.nn.Linear(16, helper.WIDTH), "made" + str("Up6anAttribute")
        self.config = OmegaConf.create({"wandb": {"api_keys": ["made" + str("Up8inAConfig")]}})
        self.as_json = '{"password": "' + "made" + str("Up9inJson") + '"}'
        self.as_bytes = self.as_json.replace("9inJson", "10inBytes").encode()
        self.argv = ["--api-key", "made" + str("Up11inArguments")]
        self.config.wandb.password = "${oc.env:OTHER,made" + str("Up12asADefault}")

    def forward(self, x):
        return helper.scale(self.layer(x))

def loss(output, targets):
    api_key = "madeUp7inTheCode"
    assert (helper.USED_KEY + api_key).count("Up") == 2
    assert getattr(helper, "DEPTH_" + str(len(output)), 1) == 8
    with pytest.raises(RuntimeError, match="was not sent"):
        getattr(helper, "un".upper() + "USED", None)
    return output.sum()
"""]
for number, cell in enumerate(cells):  # as IPython does it
    linecache.cache[f"<cell-{number}>"] = (len(cell), None, cell.splitlines(True), f"<cell-{number}>")
    exec(compile(cell, f"<cell-{number}>", "exec"))

before = dict(os.environ)
brief = {"measure": "quick", "measure__max_sets": 1, "measure__warmup_s": 0.01, "tracking": "none"}
brief["hydra__sweep__dir"], rows = "out", torch.randn(8, 16)
sweep = runner.sweep(Net(), rows, targets=rows, loss=loss, task="train", mode=["eager", "script"], **brief)
assert all(cell.ok for cell in sweep.cells) and dict(os.environ) == before, sweep
'''


def test_a_notebooks_sweep_holds_only_the_definitions_that_the_model_needs(project):
    project.write("helper.py", HELPER)

    ran = forks.run_with_torch(project.write("notebook.py", NOTEBOOK), cwd=project.path)

    assert ran.returncode == 0, ran.stderr
    stored = (project.path / "out/source/model.pickle").read_bytes()
    assert not found_in(project.path / "out") and b"class Net" in stored
    command = "reproduce", "out", "--trust", "tracking=none", "--out", "again"
    asked = re.findall(r"export (\w+)=", project.run(*command).err)
    os.environ.update(dict.fromkeys(asked, "madeUp of another length"))
    assert len(asked) == 9 and project.run(*command, folder="again").statuses == {"eager": "ok", "script": "ok"}


def test_an_ignored_saved_model_and_a_config_in_utf_16_are_only_hashed(project, monkeypatch):
    monkeypatch.chdir(project.path)
    project.write(".gitignore", "*.pt")
    project.write("train.py", "")
    (project.path / "a.yaml").write_text("api_key: madeUp1", encoding="utf-16")
    model, folder = project.write("model.pt", ""), SweepFolder(project.path / "out")

    of_model = sources.take(planned("model=saved", "model.path=model.pt", "model.input_shape=[2]"), folder).sources
    of_script = sources.take(planned("--", "python", "train.py", "a.yaml"), folder).sources

    assert (of_model.files, list(of_model.data)) == ({}, [str(model)])
    assert (list(of_script.files), [one.place for one in of_script.withheld]) == (["train.py"], ["a.yaml"])


@pytest.mark.parametrize("has_repository", [True, False])
def test_what_git_ignores(tmp_path, has_repository):
    project = Project(tmp_path)
    project.write(".gitignore", "private/\n*.local.py\n")
    files = [project.write(name, "") for name in ("net.py", "private/a b.py", "é.local.py", "tracked.local.py")]
    (tmp_path / "link.py").symlink_to("private/a b.py")
    if has_repository:
        git(project, "init")
        git(project, "add", "--force", "tracked.local.py")

    found = ignored.among([*files, tmp_path / "link.py"])

    assert found == {*files[1 : 3 if has_repository else 4], tmp_path / "link.py"}
    os.environ["PATH"] = str(tmp_path)  # without git, nothing is known to be fit for others
    assert ignored.among(files) == set(files)
