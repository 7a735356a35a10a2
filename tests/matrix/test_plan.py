import pytest

from runner.records.errors import UserError
from tests.support.records import matrix, planned, setup_of


def names(*arguments):
    return [[cell.name for cell in cells] for _, cells in planned(*arguments).by_group()]


def test_work_makes_groups_and_ways_are_compared():
    assert names("batch_size=1,8", "mode=trace,eager") == [
        ["batch_size=1 trace", "batch_size=1 eager"],
        ["batch_size=8 trace", "batch_size=8 eager"],
    ]


def test_versus_compares_a_work_axis():
    assert names("batch_size=1,8", "versus=[batch_size]") == [["batch_size=1", "batch_size=8"]]


def test_cells_that_are_the_same_are_measured_once():
    assert [cell.axes["bailout_depth"] for cell in planned("mode=eager,trace", "bailout_depth=0,1").cells] == [
        None,
        0,
        1,
    ]
    assert names("requires_grad=auto,no_grad", "device=auto,cpu", "threads=auto,2") == [["eager"]]
    assert len(planned("mode=eager,compile", "mode.backend=inductor,eager").cells) == 3


def test_names_tell_null_and_quoted_values_apart():
    assert names("mode=eager,compile", "mode.dynamic=null,true") == [
        ["eager", "compile dynamic=null", "compile dynamic=true"]
    ]
    assert names("label=a,'b, c',it's") == [["a", "b, c", "it's"]]


def test_a_meaningless_combination_is_skipped():
    cells = planned("task=train", "requires_grad=no_grad,head").cells
    assert [cell.status for cell in cells] == ["skipped", "pending"]
    assert "means nothing for task=train" in cells[0].reason


def test_under_glob_the_default_is_the_baseline():
    assert names("mode=glob(*)")[0][0] == "eager"


def test_each_model_brings_its_task_unless_one_is_typed():
    cells = planned("model=resnet18,convnet,regression_mlp", "mode=eager,trace").cells
    assert [(c.axes["task"], c.axes["batch_size"]) for c in cells[::2]] == [
        ("inference", 1),
        ("train", 2),
        ("input_grad", 500),
    ]
    cells = planned("model=resnet18,convnet", "task=train,inference").cells
    assert [(c.axes["task"], c.setup.task.options.get("optimizer")) for c in cells] == [
        *(("train", "sgd"), ("inference", None), ("train", "adam"), ("inference", None))
    ]


def test_ids_do_not_depend_on_the_sweep_the_effort_or_the_release():
    alone = planned("mode=trace").cells[0].id
    assert alone == planned("mode=eager,trace", "measure=quick", "batch_size=1,2").cells[1].id == "9b4a3b922abf"
    assert alone != planned("mode=trace", "seed=1").cells[0].id


@pytest.mark.parametrize(("typed", "most"), [("measure.max_sets=3", 3), ("measure.min_sets=60", 60)])
def test_the_limit_on_sets_that_is_typed_holds(typed, most):
    assert setup_of(typed).measure.max_sets == most


def test_cells_that_differ_only_by_a_folder_are_numbered(project):
    files = [project.write(f"{folder}/net.py", "") for folder in "ba"]
    first, second = planned("model=custom", "model.input_shape=[1]", f"model.factory={files[0]}:f,{files[1]}:f").cells
    assert second.id == f"{first.id}-2"
    assert (first.name, second.name) == ("factory=b/net.py:f", "factory=a/net.py:f")


def test_sweeper_params_work_as_in_any_hydra_application():
    assert names("+hydra.sweeper.params.mode=eager,trace", "label=range(1)") == [["eager", "trace"]]


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("mode=Trace", "mode=trace"),
        ("precision=bf16", "precision=bfloat16"),
        ("precision=FP16", "precision=float16"),
        ("model.input_shape=3x64x64", "model.input_shape=[3,64,64]"),
        ("model.input_shape=(3, 64, 64)", "model.input_shape=[3,64,64]"),
        ("label='a, b'", 'label="a, b"'),
        ("revision=HEAD~1", "revision='HEAD~1'"),
        ("revision=12e4567", "revision='12e4567'"),
    ],
)
def test_input_as_people_type_it(typed, clean):
    assert setup_of(typed) == setup_of(clean) != setup_of()


def test_paths_with_spaces_accents_and_a_tilde(project, monkeypatch):
    file = project.write("mes modèles (v2)/réseau.py", "")
    monkeypatch.setenv("HOME", str(project.path))
    setup = setup_of("model=custom", "model.input_shape=[1]", "model.factory=~/mes modèles (v2)/réseau.py:f")
    assert setup.model.options["factory"] == f"{file}:f"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mode=tarce", "Did you mean trace"),
        ("mode=eager,tarce", "Did you mean trace"),
        ("batch_size=0", "from 1 up"),
        ("batch_size=1,x", "batch_size"),
        ("batch_size=1.5", "batch_size"),
        ("bailout_depth=-1", r"\(default, 0, 1"),
        ("batchsize=4", "Did you mean batch_size"),
        ("batchsize=4,8", "Did you mean batch_size"),
        ("+mdoe=trace", "Did you mean mode"),
        ("measure.margn=0.1", "Did you mean measure.margin"),
        ("measure.margin=2", "0.02 means 2%"),
        ("requires_grad=nograd", "Did you mean no_grad"),
        ("model=custom model.factory=a:b model.input_shape=[1] model.kwargs.clip=inf", "not a finite number"),
        ("batch_size=range(1,9,0)", "step of 0"),
        ("batch_size=1,,2 --cfg job", "Cannot read"),
        ("model=saved model.path=~nobody_at_all/x.pt", "there is no file"),
        ("device=gpu", "Did you mean cuda"),
        ("model.factory=net.py:build", "goes with model=custom"),
        ("model=resnet18 model.name=vgg11", "applies to no cell"),
        ("model=torchvision", "model.name needs a value"),
        ("model=custom model.factory=missing.py:build", "there is no file"),
        ("model=custom model.factory=torch.nn:ReLU", "has no inputs"),
        ("model=custom model.factory=net.py", "net.py:NAME"),
        ("model.input_shape=3,224,224", r"\[3,224,224\]"),
        ("mode=eager, trace", "spaces round commas"),
        ("mode=eager mode=trace", "given twice"),
        ("versus=[batchsize] batch_size=1,2", "Did you mean batch_size"),
        ("tracking=none,mlflow", "takes one value"),
        ("sweep=script_warmp", "Did you mean script_warmup"),
        ("sweep=script_warmup,full_matrix", "one at a time"),
        ("python=/no/such/python", "not a program"),
        (
            "batch_size=range(1,100001) mode=eager,trace",
            r"200,000 cells: batch_size \(100,000\) × mode",
        ),
    ],
)
def test_a_mistake_is_refused_with_its_cause(arguments, message):
    with pytest.raises(UserError, match=message):
        matrix(*arguments.split())
