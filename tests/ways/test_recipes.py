"""The code that `best` and `report --recipe` write, run on its own and compared with the plain model."""

import ast
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from runner.records.errors import UserError
from runner.render import recipe
from runner.storage.folder import read_results
from tests.support import forks

pytestmark = pytest.mark.filterwarnings("ignore")

NET = """
class build(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Linear(16, 3)

    def forward(self, x):
        return self.head(self.encode(x))

    def encode(self, x):
        return self.norm(self.conv(x)).relu().flatten(1)

def inputs(batch_size):
    return torch.randn(batch_size, 2, 4, 4)

def step(model, batch, optimizer):
    loss = model(batch).square().mean() + 0 * model.head.bias.sum()
    loss.backward()
    optimizer.step()
    return loss
"""
KEYWORDS = """
class build(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)

    def forward(self, x, y, scale):
        return {"sum": super().forward(x) - y * scale, "parts": [x.relu()]}

def inputs(batch_size):
    return {"x": torch.randn(batch_size, 4), "y": torch.randn(batch_size, 4), "scale": 2.0}
"""


def prepare_of(cell, results, tmp_path):
    text = recipe.render(cell, results)
    nodes = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert "runner" not in " ".join(map(ast.unparse, nodes))
    (tmp_path / "best.py").write_text(text)
    return runpy.run_path(str(tmp_path / "best.py"))["prepare"]


def model_and_inputs(in_process):
    code = runpy.run_path(str(in_process.last_file))
    return code["build"]().eval(), code["inputs"]


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ("mode=eager,trace,script,freeze,export,onnx", 1e-5),
        ("mode=compile mode.backend=eager mode.fullgraph=true requires_grad=inference_mode", 1e-5),
        ("mode=eager,trace memory_format=channels_last dtype=bfloat16", 0.03),
        ("mode=eager,freeze precision=bfloat16", 0.03),
        ("mode=eager,onnx quantize=int8,int8_weights", 0.03),
        ("mode=eager,trace,script model.method=encode", 1e-5),
        ("mode=export shapes=varying", 1e-5),
    ],
)
def test_it_gives_the_models_results_without_a_graph(in_process, tmp_path, settings, tolerance):
    done = in_process.net(NET, *settings.split())

    for cell in done.results.cells:
        assert cell.ok, done
        model, inputs = model_and_inputs(in_process)
        unseen = inputs(5 if "varying" in settings else 8)
        expected = (model.encode if "encode" in settings else model)(unseen)
        output = prepare_of(cell, done.results, tmp_path)(model, inputs(8))(unseen)
        assert not output.requires_grad and (output.dtype == torch.bfloat16) == ("bfloat16" in settings), cell.name
        assert not (cell.setup.is_lossy and torch.equal(output.float(), expected)), cell.name
        torch.testing.assert_close(output.float(), expected, atol=tolerance, rtol=tolerance)


def test_keywords_may_come_in_any_order_and_outputs_keep_their_nesting(in_process, tmp_path):
    done = in_process.net(KEYWORDS, "mode=trace,export,onnx")

    for cell in done.results.cells:
        model, inputs = model_and_inputs(in_process)
        unseen = dict(reversed(inputs(8).items()))
        torch.testing.assert_close(
            prepare_of(cell, done.results, tmp_path)(model, **inputs(8))(**unseen), model(**unseen)
        )


@pytest.mark.parametrize("task", ["task=train", "task=custom task.function=FILE:step"])
def test_in_training_the_models_own_weights_get_the_gradients(in_process, tmp_path, task):
    done = in_process.net(NET, *task.split(), "mode=eager,trace", "task.fused=true")

    for cell in done.results.cells:
        model, inputs = model_and_inputs(in_process)
        fast = prepare_of(cell, done.results, tmp_path)(model, inputs(8))
        fast(inputs(8)).sum().backward()
        assert model.conv.weight.grad.any() and "fused=True" in recipe.render(cell, done.results)


def test_a_sweeps_text_does_not_become_code(in_process):
    done = in_process.net(NET, "mode=compile", "mode.backend=eager")
    (cell,) = done.results.cells
    evil = '"""\nboom()\n\'); boom(\''
    mode = replace(cell.setup.mode, options=cell.setup.mode.options | {"backend": evil})

    text = recipe.render(replace(cell, way=evil, setup=replace(cell.setup, mode=mode)), done.results)

    assert "boom" not in {node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)}
    with pytest.raises(UserError, match="damaged"):
        recipe.render(replace(cell, setup=replace(cell.setup, dtype=evil)), done.results)


def test_the_calls_that_a_released_recipe_took_still_work(tmp_path):
    folder = Path(__file__).parent.parent / "stored" / "format-1-search"
    results = read_results(folder / "results.json")
    winner = next(cell for cell in results.cells if cell.id == results.best.cell)
    model, unseen = torch.nn.Sequential(torch.nn.Linear(64, 8), torch.nn.Dropout()), torch.randn(64, 64)
    (tmp_path / "best.py").write_text(recipe.render(winner, results))
    script = """
import runpy, sys, torch
model, x = torch.load(sys.argv[2] + "/call.pt", weights_only=False)
torch.save(runpy.run_path(sys.argv[1])["prepare"](model, 0 * x)(x), sys.argv[2] + "/out.pt")
"""
    torch.save((model, unseen), tmp_path / "call.pt")

    for place in folder, tmp_path:  # each in a process of its own, whose allocator it changes
        forks.run_with_torch("-c", script, place / "best.py", tmp_path).check_returncode()
        torch.testing.assert_close(torch.load(tmp_path / "out.pt"), model.eval()(unseen).detach())
