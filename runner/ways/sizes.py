"""The dimensions of a call that may change. Each is `[least, most, places]`, and a place is `[argument, axis]`."""

from typing import Any

EVERY_TENSOR = "*"  # in place of an argument


def free_sizes(sizes: Any, shapes: dict[str, list[int]]) -> list[Any]:
    """Match `sizes` to tensors of these shapes. Drop places that do not fit, and split those of unequal size."""
    found: dict[tuple[int, int], Any] = {}
    taken = set()
    for number, (least, most, places) in enumerate(sizes or ()):
        for named, axis in places:
            paths = shapes.keys() if named == EVERY_TENSOR else shapes.keys() & {named}
            for path in paths:
                size = shapes[path][axis] if axis < len(shapes[path]) else 0
                if least <= size <= most and (path, axis) not in taken:
                    taken.add((path, axis))
                    found.setdefault((number, size), [least, most, []])[2].append([path, axis])
    return list(found.values())


def resized(tensor: Any, axis: int, size: int) -> Any:
    """Cut or repeat the tensor along `axis` until it has this size."""
    import torch

    return tensor.index_select(axis, torch.arange(size, device=tensor.device) % tensor.shape[axis])
