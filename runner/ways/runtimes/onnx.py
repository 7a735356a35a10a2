"""ONNX Runtime, on the graph that `torch.onnx.export` makes."""

import importlib
import math
import os
from pathlib import Path
from typing import Any

from ..cpu import cpu_features
from ..way import FACTS, Call, Example, Meaningless, Refusal
from .export import exported
from .graph import Graph, on_arrays, refuse_autograd

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


class Onnx(Graph):
    file = "model.onnx"
    runs_from_file = True

    def __init__(self, device: str, threads: int, quantize: str, tf32: bool | str) -> None:
        self.device, self.index = device.partition(":")[0], int(device.partition(":")[2] or 0)
        self.threads, self.quantize, self.tf32 = threads, quantize, tf32 is True
        self.takes_arrays = self.device == "cpu"
        self.requires = ("onnxruntime",) if self.takes_arrays else ("onnxruntime", "torch")

    def prepare(self, model: Any, example: Example) -> Any:
        refuse_autograd(model, example, "ONNX Runtime")
        self._provider()
        return as_onnx(model, example)

    def save(self, made: Any, file: Path) -> None:
        if self.quantize == "none":
            made.save(file)
        else:
            FACTS["quantized_share"] = save_quantized(made.model_proto, self.quantize, file)

    def load(self, file: Path) -> Call:
        onnxruntime, provider = import_onnxruntime(), self._provider()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads  # its own default pins a thread to each core
        # Its default is TF32 in matrix products too, which torch's is not.
        on_cuda = {"device_id": self.index, "use_tf32": int(self.tf32)} if self.device == "cuda" else {}
        session = onnxruntime.InferenceSession(file, options, [(provider, on_cuda)])
        session.disable_fallback()
        if (in_use := session.get_providers()[0]) != provider:  # it falls back in silence
            raise Refusal(f"ONNX Runtime could not start {provider}, and would have used {in_use}")
        FACTS["mode"] = {"provider": in_use, "threads": session.get_session_options().intra_op_num_threads}
        if not self.takes_arrays:
            return on_device(session, self.device, self.index)
        names = [one.name for one in session.get_inputs()]
        return on_arrays(lambda arrays: session.run(None, dict(zip(names, arrays, strict=True))))

    def _provider(self) -> str:
        if (provider := PROVIDERS.get(self.device, "none")) not in import_onnxruntime().get_available_providers():
            remedy = "; install onnxruntime-gpu in its place" * (self.device == "cuda")
            raise Refusal(f"this onnxruntime has no provider for {self.device}{remedy}")
        return provider


def import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read at the import; the function of that name comes too late
    return importlib.import_module("onnxruntime")


def as_onnx(model: Any, example: Example) -> Any:
    import torch

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the exporter may import it
    return torch.onnx.export(exported(model, example), dynamo=True, verbose=False)


def on_device(session: Any, device: str, index: int) -> Call:
    """Inputs and outputs stay where they are."""
    import torch

    names, outputs = ([one.name for one in side] for side in (session.get_inputs(), session.get_outputs()))
    from_dlpack = import_onnxruntime().OrtValue.from_dlpack

    def run(*inputs: Any) -> list[Any]:
        binding = session.io_binding()
        for name, tensor in zip(names, inputs, strict=True):
            binding.bind_ortvalue_input(name, from_dlpack(tensor.detach().contiguous()))
        for name in outputs:
            binding.bind_output(name, device, index)
        binding.synchronize_inputs()  # it has a stream of its own
        session.run_with_iobinding(binding)
        return list(map(torch.from_dlpack, binding.get_outputs()))

    return run


def save_quantized(model: Any, kind: str, file: Path) -> float:
    """Returns the share of the weights that was quantized."""
    import_onnxruntime()
    import onnx
    from onnxruntime.quantization import matmul_nbits_quantizer, onnx_model, quantize_dynamic

    graph = onnx_model.ONNXModel(model)
    graph.replace_gemm_with_matmul()  # the quantizers pass over Gemm
    del graph.model.graph.value_info[:]  # those of transposed weights are stale now
    used = {name for node in graph.nodes() for name in node.input}
    sizes = {weight.name: math.prod(weight.dims) for weight in graph.initializer() if weight.name in used}
    if kind == "int8":
        overflows = "avx2" in cpu_features() and not any("vnni" in name for name in cpu_features())  # its sums do
        quantize_dynamic(graph.model, file, ["MatMul"], True, reduce_range=overflows, use_external_data_format=True)
    else:
        quantizer = matmul_nbits_quantizer.MatMulNBitsQuantizer(graph.model, bits=8, is_symmetric=True)
        quantizer.process()
        quantizer.model.save_model_to_file(str(file), use_external_data_format=True)
    kept = {weight.name for weight in onnx.load(file, load_external_data=False).graph.initializer}
    if not (count := sum(size for name, size in sizes.items() if name not in kept)):
        raise Meaningless(f"quantize={kind} means nothing here: no matrix product has constant weights")
    return count / sum(sizes.values())


def preload() -> None:
    import_onnxruntime()
