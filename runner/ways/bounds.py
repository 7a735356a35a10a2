"""The values that an input may hold. Where the model gives NaN or raises, a runtime may return ordinary numbers."""

import operator
from typing import Any

# Operators of an exported graph that pass ids on as they are.
IN_PLACE = ("contiguous", "to", "clone")
RESHAPING = (*IN_PLACE, "view", "reshape", "flatten", "squeeze", "unsqueeze", "expand", "transpose")


def bounds_of(program: Any, inputs: list[Any]) -> list[Any]:
    """For each input of an exported program, its least and largest value or those of each column, or None."""
    names = list(program.graph_signature.user_inputs)
    last_ids: list[dict[int | None, int]] = [{} for _ in inputs]  # by column, or None for all
    for node in program.graph.nodes:
        if operator_name(node) == "embedding":
            source, columns = source_of(node.args[1])
            last = int(node.args[0].meta["val"].shape[0]) - 1
            for column in columns if source.name in names else ():
                known = last_ids[names.index(source.name)]
                known[column] = min(last, known.get(column, last))
    return list(map(bounds_of_one, inputs, last_ids))


def bounds_of_one(tensor: Any, last_ids: dict[int | None, int]) -> list[Any] | None:
    import torch

    must_be_finite = tensor.is_floating_point() and tensor.isfinite().all()  # otherwise it is made for such values
    if not last_ids and not must_be_finite:
        return None
    kind = (torch.finfo if tensor.is_floating_point() else torch.iinfo)(tensor.dtype)

    def of_column(column: int | None) -> list[Any]:
        last = last_ids.get(column, last_ids.get(None))
        if last is None:
            return [kind.min, kind.max] if must_be_finite else [None, None]
        return [0, min(last, kind.max)]

    if last_ids.keys() <= {None}:
        return of_column(None)
    return [list(ends) for ends in zip(*map(of_column, range(tensor.shape[-1])), strict=True)]


def source_of(ids: Any) -> tuple[Any, Any]:
    """The node that some ids come from, and which columns of it they are, as of a table with a category in each."""
    while operator_name(ids) in RESHAPING:
        ids = ids.args[0]
    if ids.target is operator.getitem and operator_name(ids.args[0]) == "unbind":
        taking, taken = ids.args[0], slice(ids.args[1], ids.args[1] + 1)
    elif operator_name(ids) == "select" and isinstance(ids.args[2], int):
        taking, taken = ids, slice(ids.args[2], ids.args[2] + 1 or None)
    elif operator_name(ids) == "slice" and all(isinstance(one, int | None) for one in ids.args[1:]):
        taking, taken = ids, slice(*(*ids.args[2:], None, None)[:3])
    else:
        return ids, [None]
    source, dim = taking.args[0], taking.args[1] if len(taking.args) > 1 else 0
    shape = source.meta["val"].shape
    while operator_name(source) in (*IN_PLACE, "slice") and str(source.args[0].meta["val"].shape) == str(shape):
        source = source.args[0]
    is_by_column = dim % len(shape) == len(shape) - 1 and isinstance(shape[-1], int)
    return source, range(shape[-1])[taken] if is_by_column else []


def operator_name(node: Any) -> str:
    return str(node.target).split(".")[1] if str(node.target).startswith("aten.") else ""


def beyond_bounds(inputs: list[Any], bounded: list[Any]) -> str | None:
    """`bounded` has the index, path, least and largest value of each input that has bounds. NaN is within none."""
    for index, path, least, most in bounded:
        values = inputs[index]
        if isinstance(most, list):
            columns = [column for column, limit in enumerate(most) if limit is not None]
            values, like_values = values[..., columns], getattr(values, "new_tensor", list)
            least, most = (like_values([ends[column] for column in columns]) for ends in (least, most))
            if not ((values >= least) & (values <= most)).all():
                return f"`{path}` has NaN, or an id outside the table of its column"
        elif 0 not in values.shape and not least <= float(values.min()) <= float(values.max()) <= most:
            return f"`{path}` has " + (f"an id outside 0 to {most:,}" if least == 0 else "NaN or infinity")
    return None
