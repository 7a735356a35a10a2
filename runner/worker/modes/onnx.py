"""ONNX Runtime, on the graph that `torch.onnx.export` makes."""

import os
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from runner.records.errors import CellError
from runner.worker.data.source import Batch
from runner.worker.modes.flattening import Flattened, refuse_autograd
from runner.worker.ways import extras

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read at the import; the function of that name comes too late

with extras.needing("onnx"):
    import onnxruntime

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}

_facts: dict[str, Any] = {}


def prepare(model: nn.Module, example: Batch, quantize: str, device: torch.device) -> Callable[..., Any]:
    refuse_autograd(model, example, "ONNX Runtime")
    flattened, provider = Flattened(model, example), PROVIDERS.get(device.type, "none")
    if provider not in onnxruntime.get_available_providers():
        remedy = "; install onnxruntime-gpu in its place" * (device.type == "cuda")
        raise CellError("unsupported", f"this onnxruntime has no provider for {device.type}{remedy}")
    file = Path(tempfile.gettempdir(), "model.onnx")  # the first replicate makes it for the cell's others
    notes = file.with_suffix(".notes")
    if not notes.exists():
        from runner.worker.modes import onnx_export  # slow to import, and needed once

        share = onnx_export.export(flattened, example, quantize, file)
        notes.write_bytes(pickle.dumps((flattened.output_layout, share)))
    layout, share = pickle.loads(notes.read_bytes())
    session = _session(file, provider, device)
    if (in_use := session.get_providers()[0]) != provider:  # it falls back in silence
        raise CellError("unsupported", f"ONNX Runtime could not start {provider}, and would have used {in_use}")
    _facts.update(provider=in_use, threads=session.get_session_options().intra_op_num_threads, quantized_share=share)
    run = on_host(session) if device.type == "cpu" else on_device(session, device)
    is_one = isinstance(layout, torch.Tensor)
    return flattened.with_original_signature((lambda *inputs: run(inputs)[0]) if is_one else lambda *t: run(t), layout)


def describe(run_forward: Callable[[], Any]) -> dict[str, Any]:
    return dict(_facts)


def on_host(session: Any) -> Callable[[tuple[torch.Tensor, ...]], tuple[torch.Tensor, ...]]:
    names = [one.name for one in session.get_inputs()]

    def run(inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        arrays = {name: tensor.numpy() for name, tensor in zip(names, inputs, strict=True)}
        return tuple(map(torch.from_numpy, session.run(None, arrays)))

    return run


def on_device(session: Any, device: torch.device) -> Callable[[tuple[torch.Tensor, ...]], tuple[torch.Tensor, ...]]:
    """Inputs and outputs stay where they are."""
    names, outputs = ([one.name for one in side] for side in (session.get_inputs(), session.get_outputs()))

    def run(inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        binding = session.io_binding()
        for name, tensor in zip(names, inputs, strict=True):
            binding.bind_ortvalue_input(name, onnxruntime.OrtValue.from_dlpack(tensor.contiguous()))
        for name in outputs:
            binding.bind_output(name, device.type, device.index or 0)
        binding.synchronize_inputs()  # it has a stream of its own
        session.run_with_iobinding(binding)
        return tuple(map(torch.from_dlpack, binding.get_outputs()))

    return run


def _session(file: Path, provider: str, device: torch.device) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()  # its own default pins a thread to each core
    # Its default is TF32 in matrix products too, which torch's is not.
    on_cuda = {"device_id": device.index or 0, "use_tf32": int(torch.backends.cuda.matmul.allow_tf32)}
    session = onnxruntime.InferenceSession(file, options, [(provider, on_cuda if device.type == "cuda" else {})])
    session.disable_fallback()
    return session
