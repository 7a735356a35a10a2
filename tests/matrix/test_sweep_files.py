import pytest

from runner.matrix.sweep_files import question, ready_sweeps
from runner.records.errors import UserError
from tests.support.records import matrix, planned

HYDRA_STYLE = """\
# @package _global_
defaults:
  - override /model: simple_net
hydra:
  sweeper:
    params:
      mode: eager,trace
      batch_size: 1,8
"""
FORMS = {
    "mine.yaml": HYDRA_STYLE.encode(),
    "bom.yaml": HYDRA_STYLE.encode("utf-8-sig"),
    "utf16.yaml": HYDRA_STYLE.encode("utf-16"),
    "crlf.yml": HYDRA_STYLE.replace("\n", "\r\n").encode(),
    "no_package.yaml": HYDRA_STYLE.partition("\n")[2].encode(),
    "lists.yaml": HYDRA_STYLE.replace("eager,trace", "[eager, Trace]").replace("1,8", "[1, 8]").encode(),
    "spaces.yaml": HYDRA_STYLE.replace(",", ", ").encode(),
    "plain.yaml": b"model: simple_net\nmode: [eager, trace]\nbatch_size: 1,8\n",
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_sweep_file_means_the_same(tmp_path, name):
    file = tmp_path / "sweep" / name
    file.parent.mkdir()
    file.write_bytes(FORMS[name])
    expected = planned("model=simple_net", "mode=eager,trace", "batch_size=1,8").cells
    assert planned("--config-dir", tmp_path, f"sweep={file.stem}").cells == expected
    assert planned(f"sweep={file}").cells == expected


def test_the_command_line_wins():
    cells = planned("sweep=script_warmup", "mode=trace", "model=convnet").cells
    assert [(cell.axes["model"], cell.axes["mode"], cell.axes["task"]) for cell in cells] == [
        ("convnet", "trace", "train")
    ]


def test_typed_sweeper_params_win_too():
    assert [cell.name for cell in planned("sweep=script_warmup", "+hydra.sweeper.params.mode=eager,trace").cells] == [
        "eager",
        "trace",
    ]


def test_a_bad_file_of_a_config_group_names_its_fault(project):
    project.write("model/mine.yaml", "factory: [")
    with pytest.raises(UserError, match="not valid YAML"):
        matrix("--config-dir", project.path, "model=mine")


def test_text_and_arguments_stay_what_they_are(project):
    file = project.write(
        "s.yaml",
        """
        defaults: [{override /model: custom}]
        model: {factory: "torch.nn:Linear", input_shape: [4], kwargs: {sizes: [1, 2], name: "a,b"}}
        label: [no, 010]
        """,
    )
    cells = planned(f"sweep={file}").cells
    assert [cell.name for cell in cells] == ["no", "010"]
    assert cells[0].setup.model.options["kwargs"] == {"sizes": [1, 2], "name": "a,b"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mode:\n\t- eager", "not tabs"),
        ("seed: 1\nseed: 2", "sets seed twice, the second time in line 2"),
        ("", "no settings"),
        ("mdoe: eager", "Did you mean mode"),
    ],
)
def test_a_bad_file_names_its_fault(project, text, message):
    with pytest.raises(UserError, match=message):
        matrix(f"sweep={project.write('bad.yaml', text)}")


def test_a_file_that_hydra_would_silently_ignore_is_refused(project):
    project.write("mode/trace.yaml", "prepare: mine.py:prepare")
    with pytest.raises(UserError, match="Rename"):
        matrix("--config-dir", project.path)


@pytest.mark.parametrize("name", ready_sweeps())
def test_ready_sweeps_compose_and_open_with_their_question(name):
    assert question(ready_sweeps()[name]).endswith("?")
    cells = planned(f"sweep={name}").cells
    assert len(cells) > 1
    assert {cell.status for cell in cells} == {"pending"}
