"""`model.dataset` and the keys that go with it, from the command line to the sweep's record of its files."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from runner.engine.repeating import adaptation
from runner.matrix.spelling import as_override
from runner.records.errors import UserError
from runner.storage import restoring, sources
from runner.storage.folder import SweepFolder
from tests.support.records import matrix, planned, setup_of

TEXTS = "model=hf", "model.name=some/model", "model.dataset=a/reviews.csv"


@pytest.fixture(autouse=True)
def files(project, monkeypatch):
    for name in "a/reviews.csv", "b/reviews.csv", "photos/cat/1.jpg":
        project.write(name, "text")
    monkeypatch.chdir(project.path)


def options(*arguments):
    return setup_of(*arguments).model.options


def test_a_dataset_is_in_ids_and_names_without_its_folders():
    one = planned(*TEXTS).cells[0]
    assert one.setup.model.options["dataset"] == str(Path("a/reviews.csv").absolute())
    assert one.id == planned(*TEXTS[:2], "model.dataset=b/reviews.csv").cells[0].id != planned(*TEXTS[:2]).cells[0].id
    swept = planned("model=resnet18", "model.dataset=photos/,a")
    assert ([cell.name for cell in swept.cells], len(swept.groups)) == (["dataset=photos", "dataset=a"], 2)


def test_eval_rows_and_unset_keys_change_no_id():
    unset = (f"model.{key}=null" for key in ("dataset", "text_column", "label_column", "sizes"))
    assert planned("model.eval_rows=50", "model.metric=math:fsum", *unset).cells[0].id == planned().cells[0].id


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("model.text_column=007", "007"),
        ("model.text_column=Résumé (long)", "Résumé (long)"),
        ("model.text_column=[first text, 2ème]", ["first text", "2ème"]),
        (as_override("model.text_column", ["a,b", "c"]), ["a,b", "c"]),
        ("model.label_column=None", "none"),
        ("model.sizes.dim0=[1,64]", {"batch": [1, 64]}),
        ("model.sizes={dim2:[8,8],dim1:[2,512]}", {"length": [2, 512], "dim2": [8, 8]}),
    ],
)
def test_values_are_normalized(argument, value):
    assert options(*TEXTS, argument)[argument.partition("=")[0].split(".")[1]] == value


def test_a_pair_or_a_range_in_a_sweep_file_is_one_value(project):
    model = "text_column: [no, 007]\n  sizes:\n    length: [2, 512]\n    dim0: [[1, 8], [1, 64]]"
    project.write("sizes.yaml", f"model:\n  {model}")
    cells = planned("sweep=sizes.yaml", *TEXTS).cells
    assert [cell.setup.model.options["text_column"] for cell in cells] == [["no", "007"]] * 2
    assert [cell.setup.model.options["sizes"] for cell in cells] == [
        {"batch": [1, most], "length": [2, 512]} for most in (8, 64)
    ]


def test_a_targets_own_arguments_may_have_these_names(project):
    project.write("conf/model/mlp.yaml", "_target_: torch.nn.Identity\nsizes: [4, 2]\ndataset: mnist\ninput_shape: [1]")
    assert options("--config-dir", "conf", "model=mlp")["kwargs"] == {"sizes": [4, 2], "dataset": "mnist"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model=resnet18", "model.dataset=photo"], "no file or folder .* Did you mean photos"),
        (["model=resnet18", "model.dataset="], "model.dataset is empty"),
        (["model=custom", "model.factory=torch.nn:Identity", "model.dataset=photos"], "brings none.*model.data="),
        ([*TEXTS, "model.data=torch:rand"], "model.dataset and model.data both"),
        ([*TEXTS, "model.inputs=torch:rand"], "model.dataset and model.inputs both"),
        ([*TEXTS, "model.text_column=[a,b,c]"], "a column's name, or two"),
        ([*TEXTS, "model.label_column=[a,b]"], "one column's name, or none"),
        (["model.text_column=a"], "Add model.dataset="),
        (["model.eval_rows=0"], "whole number from 1 up"),
        (["model=simple_net", "model.eval_rows=10"], "It goes with model.metric, or with your data"),
        (["model.sizes=[1,64]"], "a range for each dimension"),
        (["model.sizes.batch=1,64"], "in brackets"),
        (["model.sizes.batch=[0,64]"], "is not a range"),
        (["model.sizes.batch=[64,1]"], "is not a range"),
        (["model.sizes.lenght=[1,2]"], "Did you mean length"),
        (["model.sizes.batch=[1,2]", "model.sizes.dim0=[1,2]"], "gives the batch twice"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(arguments, message):
    with pytest.raises(UserError, match=message):
        matrix(*arguments)


def test_a_folder_is_hashed_and_neither_copied_nor_moved(project):
    results = sources.take(planned("model=resnet18", "model.dataset=photos"), SweepFolder(project.path / "sweep"))
    setup, photos = results.cells[0].setup, project.path / "photos"
    assert (list(results.sources.data), results.sources.files) == ([str(photos)], {})
    assert sources.relocated(setup, lambda _: Path("elsewhere")) == setup
    project.write("photos/.DS_Store", "a viewer has been here")
    assert sources.changes(results.sources, SweepFolder(project.path / "sweep")) == []
    project.write("photos/cat/1.jpg", "a larger image")
    assert sources.changes(results.sources, SweepFolder(project.path / "sweep")) == [f"{photos} has changed"]


@pytest.mark.parametrize(("place", "content"), [("photos", "moved/cat/1.jpg"), ("a/reviews.csv", "moved")])
def test_a_sweep_is_reproduced_with_a_copy_of_its_dataset(project, place, content):
    original = sources.take(planned(*TEXTS[:2], f"model.dataset={place}"), SweepFolder(project.path / "sweep"))
    shutil.move(place, "moved")
    files = replace(original.sources, files_from=str(project.path))
    with pytest.raises(UserError, match=r"or add model\.dataset=PATH"):
        restoring.restore(replace(original, sources=files), SweepFolder(project.path / "sweep"), project.path / "top")
    overrides = adaptation.parse(["model.dataset=moved"])
    again, warnings = adaptation.with_places(original, overrides)
    assert (again.cells[0].setup.model.options["dataset"], warnings) == (str(project.path / "moved"), [])
    project.write(content, "other content")
    assert "that the original used" in adaptation.with_places(original, overrides)[1][0]


def test_a_dataset_is_found_under_another_name(project):
    original = sources.take(planned(*TEXTS), SweepFolder(project.path / "sweep"))
    shutil.move("a/reviews.csv", "photos/theirs.csv")
    asked = replace(original, sources=replace(original.sources, files_from=str(project.path / "photos")))

    restored = restoring.restore(asked, SweepFolder(project.path / "sweep"), project.path / "top")

    assert restored.warnings == [] and restored.workspace.path(project.path / "a/reviews.csv").read_text() == "text"
