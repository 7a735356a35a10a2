"""The values that an input may hold. Where the model gives NaN or raises, a runtime may return ordinary numbers."""

import sys
from typing import Any

# Operators of an exported graph that pass ids on as they are.
RESHAPING = ("view", "reshape", "flatten", "squeeze", "unsqueeze", "expand", "contiguous", "to", "clone", "transpose")


def bounds_of(program: Any, inputs: list[Any]) -> list[Any]:
    """For each input of an exported program, its least and its largest value, or None."""
    names = list(program.graph_signature.user_inputs)
    found: list[Any] = [None] * len(inputs)
    for index, tensor in enumerate(inputs):
        if tensor.is_floating_point() and tensor.isfinite().all():  # otherwise the model is made for such values
            found[index] = [-sys.float_info.max, sys.float_info.max]
    for node in program.graph.nodes:
        if operator_name(node) == "embedding":
            table, ids = node.args[:2]
            while operator_name(ids) in RESHAPING:
                ids = ids.args[0]
            if ids.name in names:
                index, last = names.index(ids.name), int(table.meta["val"].shape[0]) - 1
                found[index] = [0, min(last, found[index][1]) if found[index] else last]
    return found


def operator_name(node: Any) -> str:
    return str(node.target).split(".")[1] if str(node.target).startswith("aten.") else ""


def beyond_bounds(inputs: list[Any], bounded: list[Any]) -> str | None:
    """`bounded` has the index, path, least and largest value of each input that has bounds. NaN is within none."""
    for index, path, least, most in bounded:
        values = inputs[index]
        if 0 not in values.shape and not least <= float(values.min()) <= float(values.max()) <= most:
            return f"`{path}` has " + (f"an id outside 0 to {most:,}" if least == 0 else "NaN or infinity")
    return None
