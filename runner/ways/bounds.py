"""The values that an input may hold. Where the model gives NaN or raises, a runtime may return ordinary numbers."""

import operator
from typing import Any

# Operators of an exported graph that pass ids on as they are.
IN_PLACE = ("contiguous", "to", "clone")
RESHAPING = (*IN_PLACE, "view", "reshape", "flatten", "squeeze", "unsqueeze", "expand", "transpose")
SELECTING = ("select", "slice", "narrow", "unbind", "split", "split_with_sizes", "chunk")


def bounds_of(program: Any, inputs: list[Any]) -> list[Any]:
    """For each input of an exported program, its least and largest value or those of each column, or None."""
    names = list(program.graph_signature.user_inputs)
    last_ids: list[dict[int | None, int]] = [{} for _ in inputs]  # by column, or None for all
    for node in program.graph.nodes:
        if operator_name(node) == "embedding":
            source, *path = path_to(node.args[1])
            if source.name in names:
                index, last = names.index(source.name), int(node.args[0].meta["val"].shape[0]) - 1
                for column in columns_taken(path, source, inputs[index]):
                    last_ids[index][column] = min(last, last_ids[index].get(column, last))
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


def path_to(ids: Any) -> list[Any]:
    """The node that some ids come from, and those that select them from it. A reshaping before a selection ends it."""
    while operator_name(ids) in RESHAPING:
        ids = ids.args[0]
    path = []
    while operator_name(ids) in (*SELECTING, *IN_PLACE) or ids.target is operator.getitem:
        if operator_name(ids) not in IN_PLACE:
            path.append(ids)
        ids = ids.args[0]
    return [ids, *reversed(path)]


def columns_taken(path: list[Any], source: Any, tensor: Any) -> list[Any]:
    """Which whole columns of an input these nodes select, as of a table with a category in each. [None] is for all."""
    import torch

    if not path:
        return [None]
    if not isinstance(source.meta["val"].shape[-1], int) or any(len(node.all_input_nodes) > 1 for node in path):
        return []  # they depend on the input's size
    taken = torch.arange(tensor.shape[-1]).expand(tensor.shape)
    for node in path:
        taken = node.target(taken, *node.args[1:], **node.kwargs)
    columns = taken.unique().tolist()
    return columns if taken.numel() * tensor.shape[-1] == len(columns) * tensor.numel() else []


def operator_name(node: Any) -> str:
    return str(node.target).split(".")[1] if str(node.target).startswith("aten.") else ""


def beyond_bounds(inputs: list[Any], bounded: list[Any]) -> str | None:
    """`bounded` has the index, path, least and largest value of each input that has bounds. NaN is within none."""
    for index, path, least, most in bounded:
        values = inputs[index]
        if getattr(values, "is_cpu", False):  # torch would wake its threads, which then spin beside the runtime's
            values = values.numpy(force=True)
        if isinstance(most, list):
            columns = [column for column, limit in enumerate(most) if limit is not None]
            values, like_values = values[..., columns], getattr(values, "new_tensor", list)
            least, most = (like_values([ends[column] for column in columns]) for ends in (least, most))
            if not ((values >= least) & (values <= most)).all():
                return f"`{path}` has NaN, or an id outside the table of its column"
        elif 0 not in values.shape and not least <= float(values.min()) <= float(values.max()) <= most:
            return f"`{path}` has " + (f"an id outside 0 to {most:,}" if least == 0 else "NaN or infinity")
    return None
