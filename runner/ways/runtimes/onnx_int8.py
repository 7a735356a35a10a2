"""`quantize` under ONNX Runtime. Each quantizer changes an ONNX model and saves it."""

import ast
import math
import statistics
import warnings
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ..cpu import cpu_features, overflows_in_int8
from ..structures import is_tensor, tensors
from ..way import FACTS, Example, Meaningless

BETWEEN_CONVOLUTIONS = ("Add", "Relu", "Clip", "MaxPool")  # in float, each would cost two conversions
WIDEST_CALL = 1.5  # times the usual one
SPARED = "torch_matrix.keep_float"  # a key in an operator's metadata


def mark_spared(graph: Any, modules: Set[str]) -> None:
    """Mark the operators that ran in these modules, before the graph is optimized.

    An operator fused from several, such as a convolution and its batch norm, keeps every mark but only one's module.
    """
    if not modules:
        return
    for node in graph:
        if modules & set(ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))):
            node.metadata_props[SPARED] = "true"


def save_quantized(model: Any, kind: str, example: Example, file: Path, spares_some: bool) -> float:
    """Quantize and save the model, except the marked operators. Return the share of the weights quantized."""
    import onnx

    in_float = {node.output[0] for node in model.graph.node if any(one.key == SPARED for one in node.metadata_props)}
    if spares_some and not in_float:
        raise Meaningless("keep_float means nothing here: no operator of the exported graph is in those modules")
    # ONNX Runtime would fuse a static product and its Add into a Gemm in float, and convert the weights on every call.
    expose_linear_layers(model, adding="Sum" if kind == "int8_static" else "Add")
    layers = ("MatMul", "Conv") if kind == "int8_static" else ("MatMul",)
    sizes = {weight.name: math.prod(weight.dims) for weight in model.graph.initializer}
    if nodes := [node.name for node in nodes_to_quantize(model.graph, layers, in_float)]:
        if kind == "int8_static":
            quantize_calibrated(model, nodes, example, file)
        else:
            (quantize_per_call if kind == "int8" else quantize_weights)(model, nodes, file)
        kept = {weight.name for weight in onnx.load(file, load_external_data=False).graph.initializer}
        if count := sum(size for name, size in sizes.items() if name not in kept):
            return count / sum(sizes.values())
    wanted = "matrix product or convolution" if "Conv" in layers else "matrix product"
    raise Meaningless(f"quantize={kind} means nothing here: no {wanted} has constant weights")


def left_out(model: Any, nodes: list[str]) -> list[str]:
    """The matrix products with constant weights that are not among these nodes."""
    return [node.name for node in nodes_to_quantize(model.graph, ("MatMul",), set()) if node.name not in nodes]


def quantize_per_call(model: Any, nodes: list[str], file: Path) -> None:
    import onnx
    from onnxruntime import quantization

    quantization.quantize_dynamic(
        model, file, ["MatMul"], nodes_to_exclude=left_out(model, nodes), **per_channel_options()
    )
    # The weights are symmetric. One zero point in place of a zero for each column gets a faster kernel.
    model = onnx.load(file, load_external_data=False)
    zero_points = {node.input[3] for node in model.graph.node if node.op_type == "MatMulInteger"}
    for weight in model.graph.initializer:
        if weight.name in zero_points:
            weight.CopyFrom(onnx.helper.make_tensor(weight.name, weight.data_type, [], [0]))
    onnx.save(model, file)


def quantize_weights(model: Any, nodes: list[str], file: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    # At any other accuracy level, each call converts all the weights back to float.
    quantizer = MatMulNBitsQuantizer(
        model, bits=8, is_symmetric=True, accuracy_level=4, nodes_to_exclude=left_out(model, nodes)
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(file), use_external_data_format=True)


def quantize_calibrated(model: Any, nodes: list[str], example: Example, file: Path) -> None:
    """Quantize statically: each activation gets the range that it had in the calibration calls."""
    from onnxruntime import quantization

    calls = example.calibration() or [example.tensors]
    if len(calls) == 1:
        warnings.warn("int8_static is calibrated on one call, and clips what is beyond its range.", stacklevel=1)
    names = [one.name for one in model.graph.input]
    for given, declared in (pair for call in calls for pair in zip(call, model.graph.input, strict=True)):
        shape = [
            axis.dim_value or size for axis, size in zip(declared.type.tensor_type.shape.dim, given.shape, strict=False)
        ]
        if shape != list(given.shape):
            raise ValueError(f"A call to calibrate on has the shape {list(given.shape)}, and it takes {shape}.")
    feeds = ({name: one.numpy(force=True) for name, one in zip(names, call, strict=True)} for call in calls)
    quantization.quantize_static(
        model,
        file,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        op_types_to_quantize=["MatMul", "Conv", *BETWEEN_CONVOLUTIONS],
        nodes_to_quantize=nodes,
        activation_type=quantization.QuantType.QUInt8,
        extra_options={
            "OpTypesToExcludeOutputQuantization": ["MatMul"],  # rounded scores would tie
            "CalibMovingAverage": are_of_one_scale(calls),  # the mean of their ranges, which no outlier can widen
        },
        **per_channel_options(),
    )


def are_of_one_scale(calls: list[Any]) -> bool:
    """Whether the calls' values reach equally far, as pixels do. Otherwise a mean range would clip the larger ones."""
    floating = [inputs for inputs in zip(*calls, strict=True) if inputs[0].is_floating_point() and inputs[0].numel()]
    reaches = [[float(one.abs().max()) for one in inputs] for inputs in floating]
    return bool(reaches) and all(max(own) <= WIDEST_CALL * statistics.median(own) for own in reaches)


def calibrating_calls(calls: Any) -> list[Any]:
    """Turn each call into `(args, kwargs)`. Keywords get one order, since their tensors are passed by position."""
    calls = [(call,) if is_tensor(call) else call for call in calls]
    if not calls or not all(isinstance(call, tuple | Mapping) and tensors(call) for call in calls):
        raise ValueError("Give calibrate a list of calls without targets: each a tensor, or a tuple or dict of them.")
    return [(call, {}) if isinstance(call, tuple) else ((), {key: call[key] for key in calls[0]}) for call in calls]


def per_channel_options() -> dict[str, bool]:
    overflows = overflows_in_int8(cpu_features())
    FACTS["needs_vnni"] = not overflows
    return {"per_channel": True, "reduce_range": overflows, "use_external_data_format": True}


def nodes_to_quantize(graph: Any, layers: tuple[str, ...], in_float: set[str]) -> Iterator[Any]:
    """Yield the layers with constant weights, and the nodes between convolutions. Other sums may add a -inf mask."""
    weights = {weight.name for weight in graph.initializer}
    in_int8: set[str] = set()
    for node in (node for node in graph.node if node.output[0].removesuffix(".product") not in in_float):
        operands = node.input if node.op_type == "Add" else node.input[:1]
        is_layer = node.op_type in layers and node.input[1] in weights
        if is_layer or (node.op_type in BETWEEN_CONVOLUTIONS and in_int8.issuperset(operands)):
            in_int8.update(node.output if node.op_type != "MatMul" else ())
            yield node


def expose_linear_layers(model: Any, adding: str) -> None:
    """Rewrite each linear layer as a MatMul by a constant, which is all that the quantizers look for.

    Their own `replace_gemm_with_matmul` transposes a weight again for each use of it, up to version 1.30.
    """
    from onnx import helper, numpy_helper
    from onnxruntime.quantization.onnx_model import ONNXModel

    graph, nodes = model.graph, []
    weights = {weight.name: weight for weight in graph.initializer}

    def transposed(name: str, new: str) -> str:
        if new not in weights:
            graph.initializer.append(numpy_helper.from_array(numpy_helper.to_array(weights[name]).T, new))
            weights[new] = graph.initializer[-1]
        return new

    for node in graph.node:
        options = {one.name: helper.get_attribute_value(one) for one in node.attribute}
        is_plain = options.get("alpha", 1) == options.get("beta", 1) == 1 and not options.get("transA")
        if node.op_type == "Transpose" and node.input[0] in weights and options.get("perm") == [1, 0]:
            transposed(node.input[0], node.output[0])  # the exporter does not fold this if the weight has other uses
        elif node.op_type == "Gemm" and node.input[1] in weights and is_plain:
            x, weight, *bias = filter(None, node.input)
            weight = transposed(weight, f"{weight}.T") if options.get("transB") else weight
            product = f"{node.output[0]}.product"
            nodes.append(helper.make_node("MatMul", [x, weight], [product], product))
            nodes.append(helper.make_node(adding if bias else "Identity", [product, *bias], node.output, node.name))
        else:
            nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)
    ONNXModel(model).clean_initializers()
