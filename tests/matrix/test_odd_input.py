"""Input as people write it gives the clean form's result, or a message. Never a traceback."""

import contextlib
import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from runner.matrix.schema import KEYS
from runner.matrix.spelling import respell
from runner.records.errors import UserError
from tests.support.records import matrix, planned

PART_KEYS = """model.name model.factory model.input_shape model.kwargs model.kwargs.a model.metric model._target_
mode.backend mode.reload task.lr task.optimizer task.samples hydra hydra.sweep.dir hydra/launcher hydra.sweeper.params
defaults"""
ODD_WORDS = """0 -1 1 008 1.5 1e400 nan inf true off no null ~ ??? a,b 1,,2 [] [1,[2]] {} {a:1}
${x} ${seed} ${oc.env:NONE}
${ ' " range(3) range(0.1,inf) range(5,1) range(a) glob(*) choice() interval(0,1) sort(a,1) int(a) é 1:30 0x10
2026-01-01 ../.. *a &a !!binary !x custom none compile train a.py:b 99999999999999999999 \\ %"""
ODD = ["", *ODD_WORDS.split()]
PAIRS = st.lists(st.tuples(st.sampled_from([*KEYS, *PART_KEYS.split()]), st.sampled_from(ODD)), min_size=1, max_size=2)
SEEDED = settings(
    max_examples=int(os.environ.get("EXAMPLES", 60)),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


@SEEDED
@given(PAIRS, st.sampled_from(["", "", "", "+", "++", "~"]))
def test_no_command_line_ends_in_a_traceback(pairs, prefix):
    with contextlib.suppress(UserError):
        planned(*(f"{prefix}{key}={value}" for key, value in pairs))


@pytest.mark.extended
@SEEDED
@given(pairs=PAIRS)
def test_no_sweep_file_does(project, pairs):
    file = project.write("odd.yaml", "".join(f"{key}: {value}\n" for key, value in pairs))
    with contextlib.suppress(UserError):
        planned(f"sweep={file}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tracking=false", "tracking=false does not exist. Valid: mlflow, none"),
        ("model=18", "model=18 does not exist"),
        ("task=train task.lr=range(0.1,inf)", "more than 100,000 values"),
        ("batch_size=range(1,1000000000) seed=range(5,1)", "more than 100,000 values"),
        ("model=resnet50", "type model=torchvision model.name=resnet50"),
        ("model=resnet18,resnet50", "type model=torchvision model.name=resnet50"),
        ("model=distilbert/distilgpt2", "type model=hf model.name=distilbert/distilgpt2"),
        ("model=net.py:build", "type model=custom model.factory=net.py:build"),
        ("model=custom model._target_=true model.input_shape=[1]", "does not name a function"),
        ("--model resnet18", "key=value: model=resnet18"),
        ("--batch-size=4", "key=value: batch_size=4"),
        ("+batchsize=4", "There is no key batchsize, and no config refers to it. Did you mean batch_size"),
    ],
)
def test_a_command_line_gets_what_to_type(arguments, message):
    with pytest.raises(UserError, match=message):
        matrix(*arguments.split())


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 10))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tracking: off", "tracking=off does not exist"),
        ("mode: no", "mode=no does not exist"),
        ("hydra: foo", "`hydra` and"),
        ("42", "holds no settings"),
        ("label: &a [*a]", "has no complete anchor before it"),
        (f"label: {'[' * 100}{']' * 100}", "more than 20 levels"),
        (ALIASES, "more than 50,000 values"),
        ("#" * 2**20 + "\nseed: 1", "larger than 1 MB"),
    ],
    ids=lambda text: text[:12],
)
def test_a_sweep_file_gets_the_cause(project, text, message):
    with pytest.raises(UserError, match=message):
        matrix(f"sweep={project.write('odd.yaml', text)}")


def test_padded_numbers_are_decimal(project):
    file = project.write("padded.yaml", "batch_size: [008, 010, 016, 032]")
    assert [draft.setup.batch_size for draft in matrix(f"sweep={file}").drafts] == [8, 10, 16, 32]


@pytest.mark.parametrize(
    ("name", "header", "encoding", "message"),
    [
        ("own.yaml", "", "utf-8-sig", None),
        ("own.yaml", "# @package model\n", "utf-8-sig", "without a byte-order mark"),
        ("own.yaml", "", "utf-16", "Save it as UTF-8"),
        ("own.yml", "", "utf-8", "to own.yaml"),
    ],
)
def test_a_model_config_as_editors_save_it(project, name, header, encoding, message):
    file = project.write(f"conf/model/{name}", "")
    file.write_text(f"{header}factory: torch.nn:ReLU\ninput_shape: [4]\n", encoding=encoding)
    with pytest.raises(UserError, match=message) if message else contextlib.nullcontext():
        assert matrix("--config-dir", file.parent.parent, "model=own").drafts[0].setup.model.code == "custom"


@pytest.mark.parametrize("setting", ["+data.classes=3,10", "+data=small,large"])
def test_a_target_refers_to_keys_and_groups_of_the_users_own(project, setting):
    project.write("conf/model/own.yaml", "_target_: torch.nn.Linear\nout_features: ${data.classes}\ninput_shape: [4]")
    project.write("conf/data/small.yaml", "classes: 3")
    project.write("conf/data/large.yaml", "classes: 10")
    cells = planned("--config-dir", project.path / "conf", "model=own", setting).cells
    assert [cell.setup.model.options["kwargs"]["out_features"] for cell in cells] == [3, 10]
    assert len({cell.name for cell in cells}) == len({cell.group for cell in cells}) == 2


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("limit.error=0,05", "with a point for a fraction: limit.error=0.05 means 5%"),
        ("measure.margin=0,02", "with a point"),
        ("limit.error=5%", "limit.error=0.05 means 5%"),
        ("limit.latency_ms=200ms", "without a unit: limit.latency_ms=200 means 200 ms"),
        ("limit.memory_mb=2GB", "limit.memory_mb=2048 means 2 GB"),
    ],
)
def test_a_number_with_a_comma_or_a_unit_gets_an_example(typed, advice):
    with pytest.raises(UserError) as refused:
        matrix(typed)
    assert advice in str(refused.value)


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("[1,2]", "'[1,2]'"),
        ("null", "'null'"),
        ("[[1],[2,3]],(4,5),a", "'[[1],[2,3]]','(4,5)','a'"),
        ("(,b", "'(','b'"),
    ],
)
def test_a_scripts_argument_stays_as_it_was_typed(typed, values):
    assert respell(f"task.args.x={typed}") == f"++task.args.x={values}"
