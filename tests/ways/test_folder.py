"""The folder that `best` leaves, where something is amiss; and the file that is put together from the ways."""

import ast
import json
import pickle
import runpy
import shutil
import subprocess
import sys

import mlflow
import numpy
import pytest
import torch
import transformers

from runner.recipes import assembly
from runner.records.errors import CellError
from tests.support.tiny_models import text_model, with_weights

pytestmark = pytest.mark.filterwarnings("ignore")

NET = """
import dataclasses

@dataclasses.dataclass
class Scores:
    best: torch.Tensor
    all: tuple

class build(nn.Linear):
    def __init__(self):
        super().__init__(16, 4)

    def forward(self, x):
        return Scores(super().forward(x).amax(1), (super().forward(x), None))
"""


def run(folder):
    return subprocess.run([sys.executable, folder / "best.py"], capture_output=True, text=True)


def edit_manifest(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_saved_folder_says_what_is_wrong_with_it(in_process, tmp_path, monkeypatch):
    whole = in_process.hand_over(NET, "mode=onnx")[2]
    version = json.loads((whole / "manifest.json").read_text())["requires"]["onnxruntime"][1]

    def spoiled(name, **changes):
        edit_manifest(folder := shutil.copytree(whole, tmp_path / name), **changes)
        return folder

    (cut_short := spoiled("cut")).joinpath("model.onnx").write_bytes((whole / "model.onnx").read_bytes()[:-9])
    (no_manifest := spoiled("bare")).joinpath("manifest.json").write_text("{")
    lacking = spoiled("lacking", requires={"no_such_library": ["no-such-library", "1"]})
    older = spoiled("older", requires={"onnxruntime": ["onnxruntime", "1.0"]})
    assert (run(whole).returncode, (whole / "requirements.txt").read_text()) == (0, f"onnxruntime=={version}\n")
    for folder, message in {
        cut_short: "model.onnx is missing or damaged. Copy the folder again",
        no_manifest: "has no readable manifest.json",
        lacking: "The saved model needs no-such-library. Run: pip install -r",
    }.items():
        done = run(folder)
        assert done.returncode == 1 and message in done.stderr and "Traceback" not in done.stderr
    with pytest.warns(match=f"made with onnxruntime 1.0, not {version}"):
        runpy.run_path(str(older / "best.py"))["load"]()

    with monkeypatch.context() as without_vnni, pytest.raises(RuntimeError, match="would overflow here"):
        without_vnni.setattr(sys, "platform", "darwin")
        without_vnni.setattr(numpy._core._multiarray_umath, "__cpu_features__", {"AVX2": True})
        runpy.run_path(str(spoiled("int8", needs_vnni=True, cpu_features=["avx9_vnni"]) / "best.py"))["load"]()

    # On another CPU the sample decides, and here it cannot pass.
    sample = json.loads((whole / "manifest.json").read_text())["sample"] | {"tolerance": -1}
    assert runpy.run_path(str(spoiled("same", sample=sample) / "best.py"))["load"]()
    with pytest.raises(RuntimeError, match="Run `best` here"), pytest.warns(match="this CPU lacks avx9"):
        runpy.run_path(str(spoiled("other", sample=sample, cpu_features=["avx9"]) / "best.py"))["load"]()


def test_arrays_give_arrays_and_other_weights_are_refused(in_process):
    folder = in_process.hand_over(NET, "mode=onnx")[2]
    best, x = runpy.run_path(str(folder / "best.py")), torch.randn(8, 16)
    fast = best["load"]()

    tensors, arrays = fast(x), fast(x.numpy())

    assert not isinstance(tensors, dict) and tensors.all[1] is None
    assert isinstance(arrays, dict) and isinstance(arrays["best"], numpy.ndarray)
    assert numpy.array_equal(arrays["all"][0], tensors.all[0].numpy())
    with pytest.raises(ValueError, match="other weights than the saved one"):
        best["load"](runpy.run_path(str(in_process.last_file))["build"]())


def test_the_sample_holds_the_models_output_and_not_the_saved_files(in_process):
    folder = in_process.hand_over(NET, "mode=freeze", "dtype=bfloat16")[2]
    x, best, _ = torch.load(folder / "sample.pt")

    found = runpy.run_path(str(folder / "best.py"))["load"]()(x).best

    assert best.dtype == torch.float32 and 0 < (found - best).abs().max() < 0.05


def test_torchscript_that_calls_python_needs_the_model(in_process):
    text = NET.partition("@")[0] + (
        "class build(nn.Module):\n    @torch.jit.ignore\n    def twice(self, x: torch.Tensor) -> torch.Tensor:\n"
        "        return 2 * x\n    def forward(self, x):\n        return self.twice(x)\n"
    )

    handed = in_process.hand_over(text, "mode=script")[1]

    assert handed.saved is None and "Python function" in handed.unsaved


def test_a_factory_that_ignores_the_seed_gets_a_sample_of_the_saved_weights(in_process):
    text = """
    import os

    def build():
        model = nn.Linear(16, 4)
        model.bias.data += int.from_bytes(os.urandom(2), "big")
        return model
    """

    assert in_process.hand_over(text, "mode=freeze")[1].saved == "model.pt"


def test_the_ways_share_no_name_and_import_each_other_by_file():
    names = [name for file in assembly.files().values() for name in file.definitions if name not in assembly.HOOKS]
    modules = {module for file in assembly.files().values() for _, module, _ in file.imports}

    assert len(names) == len(set(names))
    assert all(module[1:] in assembly.files() for module in modules if module.startswith("."))


def test_a_file_holds_only_the_ways_that_it_uses():
    defined = {node.name for node in ast.parse(assembly.assemble("Eager")).body if hasattr(node, "name")}

    assert {"Eager", "Runtime", "unwrapped"} <= defined and not {"Guarded", "Onnx", "Autocast"} & defined


REGISTERED = """
import enum

class Kind(enum.Enum):
    SOFT = 1

class Base(nn.Linear):
    def __init_subclass__(cls, *, name):
        cls.name = name

class build(Base, name="net"):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(16, 4)
        self.activation = nn.ReLU()

    def forward(self, x, kind=None):
        return self.activation(super().forward(x))
"""


def test_a_model_with_the_saved_weights_and_other_code_is_refused(in_process):
    best = runpy.run_path(str(in_process.hand_over(REGISTERED, "mode=onnx")[2] / "best.py"))
    model = runpy.run_path(in_process.last_file)["build"]()
    assert "agrees" in best["check"](model)

    model.activation = torch.nn.GELU()

    with pytest.raises(ValueError, match="computes something else"):
        best["load"](model)
    with pytest.raises(TypeError, match="Pass your model itself"):
        best["load"]("best/")


def test_inputs_that_cannot_be_stored_leave_prepare(in_process):
    text = REGISTERED + "def inputs(size): return torch.randn(size, 16), Kind.SOFT"

    handed = in_process.hand_over(text, "mode=freeze")[1]

    assert handed.needs_example and not handed.saved


def test_a_model_can_be_checked_and_then_loaded(in_process):
    best = runpy.run_path(str(in_process.hand_over(REGISTERED, "quantize=int8")[2] / "best.py"))
    model = runpy.run_path(in_process.last_file)["build"]()

    assert "agrees" in best["check"](model) and best["load"](model)(torch.randn(2, 16)).shape == (2, 4)


@pytest.mark.parametrize("mode", ["onnx", "openvino", "freeze"])
def test_any_number_of_rows_is_taken_and_mlflow_passes_them_on(in_process, mode):
    _, handed, folder = in_process.hand_over(REGISTERED, f"mode={mode}")
    model, fast = runpy.run_path(in_process.last_file)["build"](), runpy.run_path(str(folder / "best.py"))["load"]()
    served = mlflow.pyfunc.load_model(str(folder))

    assert handed.piece_rows == 8
    for x in (torch.randn(rows, 16) for rows in (1, 8, 19)):
        assert torch.allclose(fast(x), model(x), atol=1e-5)
        assert numpy.allclose(served.predict(x.numpy()), model(x).detach().numpy(), atol=1e-5)
    assert served.predict(served.input_example).shape == (1, 4)
    with pytest.raises(ValueError, match="cannot take this call"):
        fast(torch.randn(0, 16))


@pytest.mark.parametrize(
    "output",
    ["x - x.mean(0)", "x.cumsum(0)", "x @ x.T", "(x, x.sum())", "x[:, :1].squeeze()", "x / (len(x) // 12 + 1)"],
)
def test_rows_that_depend_on_each_other_are_never_split(in_process, output):
    text = f"class build(nn.Module):\n    def forward(self, x):\n        return {output}\n"
    sizes = ["model.sizes.batch=[1,8]"] if "squeeze" in output else []

    _, handed, folder = in_process.hand_over(text, "mode=trace", *sizes)

    assert handed.piece_rows is None
    with pytest.raises(ValueError, match="cannot take this call"):
        runpy.run_path(str(folder / "best.py"))["load"]()(torch.randn(9, 16))


def test_a_pickle_that_is_the_plain_model_says_so(in_process):
    best = runpy.run_path(
        str(in_process.hand_over("def build():\n    return nn.Linear(16, 4)", "mode=freeze")[2] / "best.py")
    )
    fast = best["prepare"](torch.nn.Linear(16, 4), torch.randn(8, 16))

    with pytest.warns(match="it is the plain model, and slower"):
        assert type(pickle.loads(pickle.dumps(fast))) is torch.nn.Linear


def test_calibrate_is_imported_from_beside_the_folder(in_process):
    folder = in_process.hand_over(REGISTERED, "mode=onnx", "quantize=int8_static")[2]

    assert subprocess.run([sys.executable, "-c", "from best import calibrate"], cwd=folder.parent).returncode == 0
    assert len((folder / "best.py").read_text().splitlines()) <= 400


def test_a_text_model_takes_other_lengths_than_its_data_has(in_process, tmp_path):
    model = with_weights(text_model(tmp_path / "model"), transformers.AutoModel)
    text = """
    def data(size):
        shapes = [(size, length) for length in (5, 7, 6)]
        return [{"input_ids": torch.randint(60, one), "attention_mask": torch.ones(one).long()} for one in shapes]
    """
    in_process.as_shipped = True
    named = "model=hf", f"model.name={model}", "model.pretrained=true", "model.sequence_length=8"

    done = in_process.sweep(*named, f"model.data={in_process.file(text)}:data", "batch_size=4", "mode=export")

    assert in_process.handed_over(done)[1].accepts[0] == "input_ids: int64[1 to 4, 2 to 16] on cpu"


def test_a_saved_graph_holds_none_of_the_users_paths_and_a_pickle_loads_no_other_folder(in_process):
    folders = [in_process.hand_over(text, "mode=onnx")[2] for text in (REGISTERED, NET)]
    assert str(in_process.last_file).encode() not in (folders[1] / "model.onnx").read_bytes()

    def python(folder, code, given=None):
        command = [sys.executable, "-c", f"import best, pickle, sys; {code}"]
        return subprocess.run(command, cwd=folder.parent, input=given, capture_output=True)

    pickled = python(folders[0], "pickle.dump(best.load(), sys.stdout.buffer)").stdout
    assert b"pickled from another folder" in python(folders[1], "pickle.load(sys.stdin.buffer)", pickled).stderr


@pytest.mark.parametrize(("sizes", "rows"), [((), 8), (("+model.sizes.batch=[1,16]",), 2)])
def test_the_sample_of_a_graph_that_takes_any_rows_has_few(in_process, sizes, rows):
    folder = in_process.hand_over(NET, "mode=freeze", *sizes)[2]

    assert {len(tensor) for tensor in torch.load(folder / "sample.pt")} == {rows}
    assert run(folder).returncode == 0


def test_few_rows_are_not_filled_up_where_the_model_treats_them_otherwise(in_process):
    text = "class build(nn.Tanh):\n    def forward(self, x):\n        return x if len(x) <= 4 else x.tanh()"

    assert in_process.hand_over(text, "mode=onnx")[1].piece_rows is None


def test_an_exact_way_whose_model_cannot_be_built_again_gets_no_folder(in_process):
    drawn = "torch.randn(16, generator=torch.Generator().manual_seed(secrets.randbits(32)))"
    text = f"""
    import secrets
    class build(nn.Linear):
        def __init__(self):
            super().__init__(16, 4)
            self.register_buffer("phases", {drawn}, persistent=False)
        def forward(self, x):
            return super().forward(x * self.phases)
    """

    with pytest.raises(CellError, match="on the sample it is off by"):
        in_process.hand_over(text, "mode=onnx")
