"""Making the file that `mode=onnx` runs. Import it only from that mode, which has turned the telemetry off."""

import math
from pathlib import Path

import torch

from runner.records.errors import CellError
from runner.worker.data.source import Batch
from runner.worker.modes import export as torch_export
from runner.worker.modes.flattening import Flattened
from runner.worker.ways import extras

with extras.needing("onnx"):
    import onnx
    import onnxscript  # noqa: F401  the exporter needs it
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.quantization.onnx_model import ONNXModel


def export(flattened: Flattened, example: Batch, quantize: str, file: Path) -> float | None:
    """Returns the share of the weights that was quantized."""
    program = torch.onnx.export(torch_export.export(flattened, example), dynamo=True, verbose=False)
    assert program
    if quantize == "none":
        program.save(file)
        return None
    graph = ONNXModel(program.model_proto)
    graph.replace_gemm_with_matmul()  # the quantizers pass over Gemm
    del graph.model.graph.value_info[:]  # those of transposed weights are stale now
    used = {name for node in graph.nodes() for name in node.input}
    sizes = {weight.name: math.prod(weight.dims) for weight in graph.initializer() if weight.name in used}
    if quantize == "int8":
        quantization.quantize_dynamic(graph.model, file, ["MatMul"], per_channel=True, use_external_data_format=True)
    else:
        quantizer = MatMulNBitsQuantizer(graph.model, bits=8, is_symmetric=True)
        quantizer.process()
        quantizer.model.save_model_to_file(str(file), use_external_data_format=True)
    kept = {weight.name for weight in onnx.load(file, load_external_data=False).graph.initializer}
    if not (count := sum(size for name, size in sizes.items() if name not in kept)):
        raise CellError("skipped", f"quantize={quantize} means nothing here: no matrix product has constant weights")
    return count / sum(sizes.values())
