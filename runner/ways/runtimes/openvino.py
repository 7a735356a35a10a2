"""OpenVINO on the CPU, on the graph that `torch.onnx.export` makes."""

import importlib
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from ..way import FACTS, Call, Example, Refusal
from .graph import on_arrays, refuse_autograd
from .onnx import Converter, StoredGraph  # noqa: F401  a search looks for it in the mode's own file

PRECISIONS = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}
WARM_CALLS = 10  # so that the slow first call counts little in the mean
LARGEST_EXACT = 2**24  # OpenVINO computes with some integers as float32


class Openvino(Converter):
    requires = ("openvino",)
    file = "model.xml"
    takes_arrays = True

    def __init__(self, device: str, threads: int, precision: str) -> None:
        self.device, self.threads, self.precision = device, threads, precision

    def admit(self, model: Any, example: Example) -> None:
        refuse_autograd(model, example, "OpenVINO")
        if self.device != "cpu":
            raise Refusal("OpenVINO runs on the CPU here; add device=cpu")

    def convert(self, graph: Any, example: Example, file: Path) -> None:
        openvino = import_openvino()
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "model.onnx")
            graph.save(source)
            model = openvino.Core().read_model(source)
            if any(port.element_type.get_type_name() == "f64" for port in (*model.inputs, *model.outputs)):
                raise Refusal("OpenVINO would compute this model's float64 in float32")
            openvino.save_model(model, file, compress_to_fp16=False)

    def load(self, file: Path) -> Call:
        return serve_openvino(file, self.threads, self.precision)


def serve_openvino(file: Path, threads: int, precision: str) -> Call:
    compiled = compiled_by_openvino(file, threads, precision)
    own = threading.local()  # a request holds the buffers of one call

    def infer(arrays: Any) -> list[Any]:
        if any(one.dtype.kind == "i" and one.size and abs(one).max() > LARGEST_EXACT for one in arrays):
            raise ValueError(f"An input has a whole number beyond {LARGEST_EXACT:,}, which OpenVINO would round.")
        if not hasattr(own, "request"):
            own.request = compiled.create_infer_request()
        own.request.infer(list(arrays), share_inputs=True, share_outputs=True)
        return [output.data.copy() for output in own.request.output_tensors]

    return on_arrays(infer)


def compiled_by_openvino(file: Path, threads: int, precision: str, **more: Any) -> Any:
    core, wanted = import_openvino().Core(), PRECISIONS[precision]
    core.set_property({"ENABLE_MMAP": False})
    # By default, OpenVINO computes in bfloat16 wherever the CPU can, and pins its threads to cores.
    settings = {"INFERENCE_PRECISION_HINT": wanted, "INFERENCE_NUM_THREADS": threads, **more}
    compiled = core.compile_model(core.read_model(file), "CPU", settings | {"ENABLE_CPU_PINNING": False})
    if compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name() != wanted:
        raise Refusal(f"OpenVINO cannot compute in {precision} on this CPU")
    FACTS["mode"] = {"threads": compiled.get_property("INFERENCE_NUM_THREADS")}
    return compiled


def import_openvino() -> Any:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or the import sends an analytics event
    return importlib.import_module("openvino")


def operators(runtime: Openvino, file: Path, inputs: list[Any], steps: int) -> list[tuple[str, float]]:
    """The name and milliseconds of each operator that ran. OpenVINO's counters are means over all calls."""
    request = compiled_by_openvino(file, runtime.threads, runtime.precision, PERF_COUNT=True).create_infer_request()
    for _ in range(WARM_CALLS):
        request.infer([one.numpy(force=True) for one in inputs])
    ran = (node for node in request.profiling_info if node.status.name == "EXECUTED")
    return [(node.node_type, node.real_time.total_seconds() * 1000) for node in ran] * steps


def preload() -> None:
    import_openvino()
