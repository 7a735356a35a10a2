"""Each source of models and each task, on the meta device, where an operator may not mix devices."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from runner.records.parts import Model
from runner.worker.data.source import Batch
from runner.worker.models import live
from runner.worker.tasks.build import build_task
from runner.worker.tasks.task import ignore_phase
from tests.support.records import setup_of

pytestmark = pytest.mark.filterwarnings("ignore")
META, CPU = torch.device("meta"), torch.device("cpu")
OWN = """
build = lambda: nn.Linear(16, 4)
targets = lambda size: torch.randint(4, (size,))
loss = nn.CrossEntropyLoss(weight=torch.rand(4))
class Metric(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.rand(4))
    def forward(self, output, targets):
        return (output * self.scale).sum()
metric = Metric()
"""


class RefusingMixedDevices(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        devices = {t.device for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor) and t.dim()}
        assert len(devices) < 2 or func is torch.ops.aten.copy_.default, f"{func} mixes devices"
        return func(*args, **(kwargs or {}))


@pytest.fixture
def source(request, in_process, tmp_path):
    """The overrides of one source, or its `Model`."""
    file, linear, rows = in_process.file(OWN), nn.Linear(16, 4), torch.randn(2, 16)
    functions = f"model.loss={file}:loss", f"model.targets={file}:targets", f"model.metric={file}:metric"
    match request.param:
        case "custom":
            return "model=custom", f"model.factory={file}:build", "model.input_shape=[16]", *functions
        case "torchscript":
            torch.jit.script(linear).save(tmp_path / "model.pt")
            return "model=saved", f"model.path={tmp_path / 'model.pt'}", "model.input_shape=[16]", *functions
        case "exported":
            program = torch.export.export(linear, (rows,), dynamic_shapes=[{0: torch.export.Dim.AUTO}])
            torch.export.save(program, tmp_path / "model.pt2")
            return "model=saved", f"model.path={tmp_path / 'model.pt2'}", *functions
        case "live":
            loss = nn.CrossEntropyLoss(weight=torch.rand(4))
            live.save(tmp_path / "live", linear, live.Given(rows, torch.tensor([0, 1]), loss=loss))
            return Model("live", "live", {"path": str(tmp_path / "live"), "name": "Linear"})
        case "hf":
            import transformers

            transformers.ViTConfig(
                hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8, image_size=16
            ).save_pretrained(tmp_path)
            return "model=hf", f"model.name={tmp_path}", "model.pretrained=false"
        case "timm":
            return "model=timm", "model.name=test_resnet", "model.pretrained=false"
    return (f"model={request.param}",)


SOURCES = "custom torchscript exported live hf timm squeezenet1_0 convnet simple_net pointwise_mlp regression_mlp"


@pytest.mark.parametrize("source", SOURCES.split(), indirect=True)
def test_every_tensor_is_where_it_belongs(source):
    for task in "task=inference", "task=train", "task=input_grad task.samples=4":
        overrides = () if isinstance(source, Model) else source
        if task == "task=inference":
            overrides = [override for override in overrides if not override.startswith("model.loss")]
        setup = setup_of(*overrides, *task.split(), "batch_size=2")
        setup = setup if overrides else setup.changed(model=source)
        built = build_task(setup, META)
        built.state.restore = lambda counters=False: None  # it compares values, and meta tensors have none
        built.adopt(built.model)
        batch = built.draw(0)
        assert {tensor.device for tensor in built.sample(0).tensors} == {CPU}
        with built.running(), RefusingMixedDevices():
            built.step(batch, ignore_phase)
            if built.source.metric:
                built.source.metric(built.forward(batch), batch.targets)


def test_a_packed_sequence_keeps_its_batch_sizes_and_inputs_that_the_user_placed_stay():
    task = build_task(setup_of("model=simple_net", "task=inference"), META)
    packed = pack_sequence([torch.randn(3, 2), torch.randn(2, 2)], enforce_sorted=False)
    assert [t.device for t in task.copy_of(Batch((packed,))).tensors] == [META, CPU, META, META]
    placed = task.copy_of(Batch((torch.ones(2, device=META), torch.ones(2)), targets=torch.ones(2)))
    assert [tensor.device for tensor in (*placed.tensors, placed.targets)] == [META, CPU, META]
