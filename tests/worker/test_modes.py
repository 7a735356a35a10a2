import re
import shutil
import subprocess
import sys

import pytest

from tests.support.project import codes, finding

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="there is no C++ compiler")


@pytest.mark.extended
@needs_compiler
def test_compiled_cells_are_cold_once_and_leave_no_cache(project):
    project.add_case("graph_break")
    for folder in "cache", "tmp":
        (project.path / folder).mkdir()
    compiler = project.write("g++", f'#!/bin/sh\necho "$@" >> {project.path}/compiled\nexec g++ "$@"\n')
    compiler.chmod(0o755)
    own = {
        "CXX": str(compiler),
        "TORCHINDUCTOR_CACHE_DIR": str(project.path / "cache"),
        "TMPDIR": str(project.path / "tmp"),
    }
    done = project.sweep("--config-dir", "conf", "model=graph_break", "mode=eager,compile", "batch_size=8", env=own)
    cell = done.cells["compile"]
    assert cell["status"] == "ok", cell["reason"]
    built = re.findall(r"-o (\S+\.so)", (project.path / "compiled").read_text())
    assert (cell["replicates"], cell["warm_start_ms"] is not None) == (2, True)
    assert len(built) == len(set(built)) > 0  # the second replicate compiled nothing again
    assert "graph_break.py:20" in finding(cell, "graph_break")["message"]
    assert [*(project.path / "cache").iterdir(), *(project.path / "tmp").iterdir()] == []


@needs_compiler
@pytest.mark.extended
def test_aoti_infers_and_says_why_it_cannot_train(project):
    project.add_case("nested_outputs")
    done = project.sweep(
        "--config-dir", "conf", "model=nested_outputs", "mode=aoti", "task=inference,train", "batch_size=8"
    )
    assert done.statuses == {"inference": "ok", "train": "unsupported"}, done.out
    assert done.cells["inference"]["check"]["largest_error"] < 1e-4


def test_a_mode_that_would_silently_run_eager_says_so(project):
    done = project.sweep(
        "model=simple_net", "mode=eager,trace,script,compile", env={"PYTORCH_JIT": "0", "TORCHDYNAMO_DISABLE": "1"}
    )
    assert list(done.statuses.values()) == ["ok", *["unsupported"] * 3]
    assert "PYTORCH_JIT=0" in done.cells["script"]["reason"]
    assert "TORCHDYNAMO_DISABLE=1" in done.cells["compile"]["reason"]


def test_no_object_can_take_the_place_of_a_torchscript_builtin():
    script = """
import gc, runner.worker.dispatch, runner.ways.runtimes.export
runner.ways.runtimes.export.preload()
from torch.jit import _builtins
alive = {id(inner) for outer in gc.get_objects() for inner in gc.get_referents(outer)}
assert not [name for key, name in _builtins._get_builtin_table().items() if key not in alive]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.extended
def test_a_missing_compiler_is_unsupported(project):
    cell = project.sweep("model=pointwise_mlp", "mode=compile", env={"CXX": "/no/such/compiler"}).cells["compile"]
    assert (cell["status"], "C++ compiler" in cell["reason"]) == ("unsupported", True)


@pytest.mark.extended
def test_varying_shapes_run_in_every_mode_and_show_recompiles(project):
    modes = "mode=trace,export,compile", "mode.backend=eager", "mode.dynamic=false,true", "mode.reload=true"
    done = project.sweep("model=simple_net", "task=inference", "shapes=varying", *modes)
    assert set(done.statuses.values()) == {"ok"}, done.out
    assert "ran eager" in finding(done.cells["compile dynamic=false"], "recompiles")["message"]
    assert "recompiles" not in codes(done.cells["compile dynamic=true"])
    (sizes,) = {tuple(cell["facts"]["batch_sizes"]) for cell in done.cells.values()}
    assert min(sizes) < sizes[0] == 32 < max(sizes)


@pytest.mark.filterwarnings("ignore")
def test_input_gradient_strategies_agree_and_have_their_phases(in_process):
    done = in_process.sweep("sweep=input_gradients", "task.samples=1000", "mode=eager,trace")
    assert set(done.statuses.values()) == {"ok"}, done
    cell = done.cells["detach eager"]
    assert (cell.check.compared, cell.check.largest_error) == (["input gradients", "trained weights"], 0)
    assert list(cell.phases_ms) == ["data", "zero_grad", "forward", "loss", "backward", "optimizer", "input_grad"]
    assert cell.phase_speedups.keys() == cell.phases_ms.keys()


@pytest.mark.extended
def test_precision_memory_format_and_reloading_in_training(project):
    axes = "mode=trace,script,export", "precision=float32,bf16", "memory_format=channels_last", "mode.reload=true"
    done = project.sweep("model=convnet", "model.image_size=8", "batch_size=8", *axes)
    assert set(done.statuses.values()) == {"ok"}, done.out


@pytest.mark.extended
def test_own_modes_are_checked_against_an_untouched_model(project):
    project.write(
        "modes.py",
        """
        import torch

        def altered(model, example, how):
            if how == "weights":
                model[0].weight.data.mul_(1.1)
            if how == "gradients":
                model[0].weight.register_hook(lambda gradient: gradient * 2)
            if how == "buffers":
                model[1].momentum = 0.5
            if how == "patch":
                torch.nn.functional.relu = lambda x, inplace: x.abs()
            if how == "full_disk":
                with open("/dev/full", "w") as file:
                    file.write("a compiled kernel")
            if how == "not_finite":
                return lambda x: model(x) * float("nan")
            if how == "other_dropout":
                return lambda x: (torch.rand(3), model(x))[1]
            if how == "scaled_dropout":
                return lambda x: (torch.rand(3), model(x) * 10)[1]
            return model
        """,
    )
    project.write("conf/mode/altered.yaml", "prepare: modes.py:altered\nhow: nothing")
    project.add_case("batch_norm")
    project.add_case("dropout")
    common = "--config-dir", "conf", "mode=altered", "task=train", "batch_size=8"
    done = project.sweep(*common, "model=batch_norm", "mode.how=nothing,gradients,buffers,not_finite")
    assert list(done.statuses.values()) == ["ok", *["wrong"] * 3], done.out
    done = project.sweep(*common[:2], "model=batch_norm", "mode=eager,altered", "mode.how=weights,patch")
    assert list(done.statuses.values()) == ["ok", "wrong", "wrong"], done.out
    done = project.sweep(*common, "model=batch_norm", "mode.how=full_disk")
    assert (done.status, done.statuses, "No space left" in done.said) == (1, {"altered": "pending"}, True)
    done = project.sweep(*common, "model=dropout", "mode.how=other_dropout,scaled_dropout")
    assert list(done.statuses.values()) == ["ok", "wrong"], done.out
    assert done.cells["how=other_dropout"]["check"]["method"] == "distribution"
