"""ONNX Runtime, on the graph that `torch.onnx.export` makes."""

import importlib
import json
import os
import shutil
import tempfile
from collections.abc import Set
from pathlib import Path
from typing import Any

from ..bounds import bounds_of
from ..tf32 import has_tf32
from ..way import FACTS, Call, Example, Meaningless, Refusal, is_spared
from .export import exported
from .graph import Graph, on_arrays, refuse_autograd
from .onnx_int8 import mark_spared, save_quantized

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
EXPORTED = "model.onnx"
MOST_BYTES_IN_ONE_FILE = 2**29  # writing or reading one file takes two more copies of the weights
ATTENTION_OPSET = 23  # the first in which attention is one operator


class Converter(Graph):
    """A runtime that makes its file from the exporter's. `made` is that graph, or what has its `save`, and a call."""

    runs_from_file = True
    fuses_attention = False

    def admit(self, model: Any, example: Example) -> None:
        """Refuse what the runtime cannot do, and note what it needs to know of the model."""

    def convert(self, graph: Any, example: Example, file: Path) -> None:
        raise NotImplementedError

    def prepare(self, model: Any, example: Example) -> Any:
        self.admit(model, example)
        program = exported(model, example)
        example.bounds = bounds_of(program, example.tensors)
        self.has_fused = self.fuses_attention and has_fusable_attention(program)
        return as_onnx(program, ATTENTION_OPSET if self.has_fused else None, spared_in(model)), example

    def save(self, made: Any, file: Path) -> None:
        graph, example = made
        self.convert(graph, example, file)


class Onnx(Converter):
    file = EXPORTED

    def __init__(self, device: str, threads: int, quantize: str, tf32: bool | str) -> None:
        self.device, self.index = device.partition(":")[0], int(device.partition(":")[2] or 0)
        self.threads, self.quantize, self.tf32 = threads, quantize, tf32
        self.takes_arrays = self.fuses_attention = self.device == "cpu"
        self.requires = ("onnxruntime",) if self.takes_arrays else ("onnxruntime", "torch")

    def admit(self, model: Any, example: Example) -> None:
        refuse_autograd(model, example, "ONNX Runtime")
        self._provider()
        if self.quantize == "int4":
            raise Meaningless("quantize=int4 needs mode=genai, with task=generate")
        if self.device == "cuda" and self.quantize in ("int8", "int8_static"):
            raise Refusal(f"ONNX Runtime would run quantize={self.quantize} on the CPU or in floats; add device=cpu")
        self._convolves_in_tf32 = self.device == "cuda" and has_tf32("conv") and is_convolutional(model)
        self._spares_some = bool(spared_in(model))

    def convert(self, graph: Any, example: Example, file: Path) -> None:
        if self._convolves_in_tf32:
            file.with_suffix(".tf32").touch()
        if self.quantize == "none":
            graph.save(file)
        else:
            share = save_quantized(graph.model_proto, self.quantize, example, file, self._spares_some)
            FACTS["quantized_share"] = share

    def load(self, file: Path) -> Call:
        return self.calling(self.session(file, import_onnxruntime().SessionOptions()))

    def session(self, file: Path, options: Any) -> Any:
        # ONNX Runtime has one TF32 switch for convolutions and matrix products. torch's default is convolutions only.
        tf32 = file.with_suffix(".tf32").exists() if self.tf32 == "auto" else self.tf32
        on_cuda = {"device_id": self.index, "use_tf32": int(tf32)} if self.device == "cuda" else {}
        provider = self._provider()
        session = onnx_session(file, options, self.threads, provider, on_cuda)
        in_use = session.get_providers()[0]
        if in_use != provider:  # ONNX Runtime falls back silently
            raise Refusal(f"ONNX Runtime could not start {provider}, and would have used {in_use}; {self._remedy()}")
        FACTS["mode"] = {"provider": in_use, "threads": session.get_session_options().intra_op_num_threads}
        return session

    def calling(self, session: Any) -> Call:
        return on_host(session) if self.takes_arrays else on_device(session, self.device, self.index)

    def _provider(self) -> str:
        provider = PROVIDERS.get(self.device, "none")
        if provider not in import_onnxruntime().get_available_providers():
            raise Refusal(f"this onnxruntime has no provider for {self.device}; {self._remedy()}")
        return provider

    def _remedy(self) -> str:
        if self.device != "cuda":
            return "add device=cpu"
        major = str(importlib.import_module("torch").version.cuda).partition(".")[0]
        versions = ">=1.25,<1.27" if major == "12" else ">=1.27"  # each is built for one major version of CUDA
        return f'for CUDA {major}: pip uninstall onnxruntime onnxruntime-gpu; pip install "onnxruntime-gpu{versions}"'


def serve_onnx(file: Path, threads: int) -> Call:
    return on_host(onnx_session(file, import_onnxruntime().SessionOptions(), threads, "CPUExecutionProvider", {}))


def onnx_session(file: Path, options: Any, threads: int, provider: str, settings: dict[str, int]) -> Any:
    options.intra_op_num_threads = threads  # its own default pins a thread to each core
    slower = ["SkipLayerNormFusion"] if provider.startswith("CPU") else []  # than the two kernels that it replaces
    session = import_onnxruntime().InferenceSession(file, options, [(provider, settings)], disabled_optimizers=slower)
    session.disable_fallback()
    return session


def on_host(session: Any) -> Call:
    names = [one.name for one in session.get_inputs()]
    return on_arrays(lambda arrays: session.run(None, dict(zip(names, arrays, strict=True))))


def spared_in(model: Any) -> set[str]:
    return {name for name, module in model.named_modules() if is_spared(module)}


def is_convolutional(model: Any) -> bool:
    sizes = [(weight.dim(), weight.numel()) for weight in model.parameters()]
    return 2 * sum(size for rank, size in sizes if rank > 2) > sum(size for _, size in sizes)


def import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import; disabling it by a call would come too late
    return importlib.import_module("onnxruntime")


def as_onnx(program: Any, opset: int | None = None, spared: Set[str] = frozenset()) -> Any:
    import torch

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the exporter may import onnxruntime
    made: Any = torch.onnx.export(program, dynamo=True, optimize=False, opset_version=opset, verbose=False)
    mark_spared(made.model.graph, spared)
    made.optimize()
    for node in made.model.graph.all_nodes():  # they hold this machine's paths, and lines of the user's code
        node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)
    return made


def has_fusable_attention(program: Any) -> bool:
    """Whether the program has attention, and ONNX Runtime's kernel for it would give torch's results every time."""
    import torch

    graphs = (module.graph for module in program.graph_module.modules() if hasattr(module, "graph"))
    target = torch.ops.aten.scaled_dot_product_attention.default
    calls = [(node.args, node.kwargs) for graph in graphs for node in graph.nodes if node.target == target]
    return bool(calls) and has_right_attention() and all(is_plain_attention(*args, **kw) for args, kw in calls)


def has_right_attention() -> bool:
    """Whether torch and ONNX Runtime are new enough to fuse attention. Older kernels give NaN for a masked-out row."""
    from torch.torch_version import TorchVersion, __version__

    return __version__ >= "2.11" and TorchVersion(import_onnxruntime().__version__) >= "1.30"


def is_plain_attention(q: Any, k: Any, v: Any, attn_mask: Any = None, dropout_p: float = 0, *_: Any, **__: Any) -> bool:
    """Whether ONNX Runtime's kernel suits this call: it broadcasts less, and takes a mask's lowest float for -inf."""

    def ones(node: Any) -> list[bool]:
        return [str(size) == "1" for size in node.meta["val"].shape]  # comparing a free size would constrain it

    if dropout_p or not all(len(ones(one)) == 4 and ones(one)[:2] == ones(q)[:2] for one in (q, k, v)):
        return False
    return not attn_mask or (
        not attn_mask.meta["val"].is_floating_point() and ones(attn_mask)[-2:] == [ones(q)[2], ones(k)[2]]
    )


def on_device(session: Any, device: str, index: int) -> Call:
    """Return a function that runs the session on GPU tensors, with no copy to or from the host."""
    import torch

    names, outputs = ([one.name for one in side] for side in (session.get_inputs(), session.get_outputs()))
    from_dlpack = import_onnxruntime().OrtValue.from_dlpack

    def run(*inputs: Any) -> list[Any]:
        binding = session.io_binding()
        for name, tensor in zip(names, inputs, strict=True):
            binding.bind_ortvalue_input(name, from_dlpack(tensor.detach().contiguous()))
        for name in outputs:
            binding.bind_output(name, device, index)
        binding.synchronize_inputs()  # ONNX Runtime has its own CUDA stream
        session.run_with_iobinding(binding)
        return list(map(torch.from_dlpack, binding.get_outputs()))

    return run


def operators(runtime: Onnx, file: Path, inputs: list[Any], steps: int) -> list[tuple[str, float]]:
    """The name and milliseconds of each operator that ran, by ONNX Runtime's profiler, in a session of its own."""
    options = import_onnxruntime().SessionOptions()
    with tempfile.TemporaryDirectory() as folder:
        options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "profile"))
        session = runtime.session(file, options)
        call = runtime.calling(session)
        for _ in range(2 + steps):  # the first two calls plan the memory
            call(*inputs)
        events = json.loads(Path(session.end_profiling()).read_text())
    start = [event["ts"] for event in events if event["name"] == "model_run"][-steps]
    kernels = (event for event in events if event["name"].endswith("_kernel_time") and event["ts"] >= start)
    return [(event["args"]["op_name"], event["dur"] / 1000) for event in kernels]


class StoredGraph:
    """The exporter's graph in a folder, where a search keeps it for all the candidates that convert it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def write(self, graph: Any) -> None:
        weights = (one.const_value for one in graph.model.graph.initializers.values())
        size = sum(one.nbytes for one in weights if one is not None)
        graph.save(self._folder / EXPORTED, external_data=size > MOST_BYTES_IN_ONE_FILE)

    def save(self, file: Path) -> None:
        for part in self._folder.glob(f"{EXPORTED}*"):  # large weights are in a second file, which the first names
            shutil.copyfile(part, file.with_name(part.name))

    @property
    def model_proto(self) -> Any:
        return importlib.import_module("onnx").load(self._folder / EXPORTED)


def preload() -> None:
    import_onnxruntime()
