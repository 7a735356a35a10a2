"""Each file of tests/cases stands for a kind of trouble."""

import functools

import pytest

from tests.support.project import CASES, ONCE, codes, finding

MODES = ("eager", "trace", "script", "export", "freeze")
OK, NO, WRONG = "ok", "unsupported", "wrong"
INFERENCE = {
    "nested_outputs": (OK, OK, OK, OK, OK),
    "data_branch": (OK, WRONG, OK, NO, WRONG),
    "unscriptable": (OK, OK, NO, OK, OK),
    "weight_norm": (OK, OK, NO, OK, OK),
    "inner_gradient": (OK, NO, NO, NO, NO),
    "mutated_input": (OK, OK, OK, OK, OK),
    "graph_break": (OK, WRONG, NO, NO, WRONG),
    "masked_branch": (OK, WRONG, OK, NO, WRONG),
    "stream_state": (OK, WRONG, OK, WRONG, WRONG),
}
TRAINING = {
    "nested_outputs": (OK, OK, OK, OK),
    "token_inputs": (OK, OK, OK, OK),
    "dropout": (OK, OK, OK, OK),
    "weight_norm": (OK, OK, NO, OK),
    "inner_gradient": (OK, NO, NO, NO),
    "mutated_input": (OK, OK, OK, OK),
    "batch_norm": (OK, OK, OK, OK),
}


@pytest.fixture(scope="module")
def cases(shared_project):
    for file in CASES.glob("*.py"):
        own_loss = "targets: token_inputs.py:targets\nloss: token_inputs.py:loss" if file.stem == "token_inputs" else ""
        shared_project.add_case(file.stem, own_loss)
    return functools.partial(shared_project.sweep, "--config-dir", "conf")


@pytest.fixture(scope="module")
def inference(cases):
    return cases(f"model={','.join(INFERENCE)}", f"mode={','.join(MODES)}", "batch_size=8", *ONCE)


@pytest.fixture(scope="module")
def training(cases):
    return cases(f"model={','.join(TRAINING)}", f"mode={','.join(MODES[:4])}", "batch_size=8", "task=train", *ONCE)


@pytest.mark.parametrize("case", INFERENCE)
def test_inference(inference, case):
    cells = [inference.cells[f"{case} {mode}"] for mode in MODES]
    assert tuple(cell["status"] for cell in cells) == INFERENCE[case], [cell["reason"] for cell in cells]


@pytest.mark.parametrize("case", TRAINING)
def test_training(training, case):
    cells = [training.cells[f"{case} {mode}"] for mode in MODES[:4]]
    assert tuple(cell["status"] for cell in cells) == TRAINING[case], [cell["reason"] for cell in cells]


def test_a_frozen_branch_gets_no_speedup_and_its_line(inference):
    cell = inference.cells["data_branch trace"]
    assert cell["speedup"] is cell["step_ms"] is None
    assert "data_branch.py:14" in cell["reason"]
    assert inference.status == 3


def test_the_reason_names_what_cannot_be_scripted(inference):
    assert "try blocks" in inference.cells["unscriptable script"]["reason"]


def test_unsupported_cells_do_not_fail_a_sweep(training):
    assert training.status == 0


def test_training_is_checked_strictly_in_spite_of_dropout(training):
    check = training.cells["dropout script"]["check"]
    assert (check["method"], check["inputs"], check["compared"]) == (
        "close",
        16,
        ["outputs", "gradients", "weight updates"],
    )
    assert training.cells["batch_norm trace"]["check"]["compared"] == [
        "outputs",
        "gradients",
        "buffers",
        "weight updates",
    ]


def test_what_eager_cannot_do_is_failed_not_unsupported(cases):
    done = cases("model=batch_norm", "mode=eager,trace", "task=inference,train", "batch_size=1", *ONCE)
    assert list(done.statuses.values()) == ["ok", "ok", "failed", "failed"]
    assert "one value per channel; add batch_size=2" in done.cells["trace train"]["reason"]
    assert done.status == 3


def test_what_is_said_of_a_models_inputs_and_weights(cases):
    cells = cases(
        "model=ignored_batch_size,subnormal_weights,token_inputs", "requires_grad=no_grad,inputs", *ONCE
    ).cells
    assert cells["ignored_batch_size no_grad"]["samples_per_s"] is None
    assert "6 rows" in finding(cells["ignored_batch_size no_grad"], "batch_size_ignored")["message"]
    assert "module 0" in finding(cells["subnormal_weights no_grad"], "subnormal_weights")["message"]
    assert not {"subnormal_weights", "batch_size_ignored"} & set(codes(cells["token_inputs no_grad"]))
    assert "needless_graph" in codes(cells["subnormal_weights inputs"])
    assert cells["token_inputs inputs"]["status"] == "skipped"


def test_layers_operators_and_traces_reach_the_results(cases):
    done = cases(
        "model=slow_backward", "mode=eager,trace,script", "task=train", "batch_size=8", "layers=true", "profile=true"
    )
    assert done.statuses == {"eager": OK, "trace": OK, "script": NO}
    eager, trace = done.cells["eager"], done.cells["trace"]
    assert {layer["module"] for layer in eager["layers"]} >= {"0", "1", "2", "5"}
    assert {"name": "aten::neg", "calls": 2000}.items() <= next(
        o for o in trace["operators"] if o["name"] == "aten::neg"
    ).items()
    assert '"traceEvents"' in (done.folder / "traces" / f"{eager['id']}.json").read_text()


@pytest.mark.extended
def test_a_cells_label_is_true(cases, shared_project):
    shared_project.write("conf/model/half_by_shape.yaml", "factory: half_model.py:build\ninput_shape: [16]")
    models = "model=threads_at_import,anomaly_at_import,compiled_inside,half_by_shape"
    done = cases(models, "threads=2,auto,1", "batch_size=8", "details=true", env={"OMP_NUM_THREADS": "2"})
    for name, threads in {"threads=2": 2, "threads=auto": 1, "threads=1": 1}.items():
        cell = done.cells[f"threads_at_import {name}"]
        log = (done.folder / "logs" / f"{cell['id']}.log").read_text()
        assert (cell["axes"]["threads"], set(log.splitlines())) == (threads, {f"threads in forward: {threads}"})
    assert "anomaly detection" in finding(done.cells["anomaly_at_import threads=1"], "debug_switch")["message"]
    assert "torch.compile" in finding(done.cells["compiled_inside threads=1"], "compiled_inside")["message"]
    assert not {"debug_switch", "compiled_inside"} & set(codes(done.cells["half_by_shape threads=1"]))
    assert "half_by_shape · inference · batch 8 · float16" in done.said


def test_pauses_count_towards_a_cells_time(cases):
    every = "model.kwargs.every=0,10,50", "versus=[model.kwargs.every]"
    done = cases("model=periodic_cost", *every, "measure.min_sets=4", "measure.max_sets=4", "measure.min_rounds=25")
    for period in 10, 50:
        cell = done.cells[f"every={period}"]
        assert (cell["period"], "periodic_cost" in codes(cell)) == (period, True), done.out


@pytest.mark.extended
def test_objects_and_compiled_parts_under_other_modes(cases):
    models = "model=boxes_object,kv_cache_object,compiled_inside"
    done = cases(models, "mode=eager,trace,compile", "mode.backend=aot_eager", "batch_size=8")
    assert list(done.statuses.values()) == [OK, NO, WRONG, OK, WRONG, OK, OK, NO, OK], done.out
    assert (done.folder / "logs" / f"{done.cells['kv_cache_object eager']['id']}.log").read_text() == ""
