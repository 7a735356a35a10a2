"""The dimensions that a mode is built to leave free, and batches at the ends of their ranges."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from runner.records.errors import UserError
from runner.ways.sizes import resized
from runner.ways.structures import fill
from runner.worker.data.source import Batch
from runner.worker.data.survey import Shapes

AXES = {"batch": 0, "length": 1}  # any other is named as in `dim2`


@dataclass(frozen=True)
class Range:
    places: list[tuple[int, int]]  # tensors and their axes, which are equal in every batch
    seen: list[int]  # in the data; the example's comes first
    least: int
    most: int

    @property
    def unseen(self) -> int | None:
        """The size nearest to the middle that the data lacks."""
        middle = round(math.sqrt(self.least * self.most))
        nearest = (middle + sign * distance for distance in range(len(self.seen) + 2) for sign in (1, -1))
        return next((size for size in nearest if self.least < size < self.most and size not in self.seen), None)


def ranges(shapes: list[Shapes], asked: dict[str, list[int]], rows_axis: int = 0) -> list[Range]:
    """Find the dimensions that vary among `shapes` or were `asked` for. A name means that axis of the first input."""
    series = {
        (index, axis): tuple(one[index][axis] for one in shapes)
        for index, shape in enumerate(shapes[0])
        for axis in range(len(shape))
    }
    wanted: dict[tuple[object, ...], list[int]] = {}

    def key(place: tuple[int, int]) -> tuple[object, ...]:
        """Group places whose sizes are always equal. Constant sizes may match by chance, so they must share an axis."""
        return (series[place],) if len(set(series[place])) > 1 else (series[place], place[1])

    for name, ends in asked.items():
        axis = AXES[name] ^ rows_axis if name in AXES else int(name.removeprefix("dim"))
        if not (place := next((place for place in series if place[1] == axis), None)):
            raise UserError(f"model.sizes.{name} names dimension {axis}, which no input has")
        wanted[key(place)] = ends
    found = []
    for one in dict.fromkeys(map(key, series)):
        places = [place for place in series if key(place) == one]
        seen = list(dict.fromkeys(series[places[0]]))
        sizes = [*seen, *wanted.get(one, ())]
        if len(set(sizes)) > 1:
            found.append(Range(places, seen, min(sizes), max(sizes)))
    return found


def beyond_the_data(free: list[Range]) -> list[list[int]]:
    """List sizes outside the data, one per range: all at their least, and each at its most with the others small."""
    small = [max(min(one.seen) if len(one.seen) > 1 else one.least, min(2, one.most)) for one in free]
    found = [[one.least for one in free]] if any(one.least < min(one.seen) for one in free) else []
    wider = (index for index, one in enumerate(free) if one.most > max(one.seen))
    return found + [[*small[:index], free[index].most, *small[index + 1 :]] for index in wider]


def between_the_data(free: list[Range]) -> list[list[int]]:
    if not any(one.unseen for one in free):
        return []
    return [[one.unseen or one.seen[0] for one in free]]


def at_sizes(batches: list[Batch], free: list[Range], sizes: list[int]) -> Batch:
    """Resize the first batch. More rows come from the other batches, so that rows which get mixed up would show."""
    wanted = {place: size for one, size in zip(free, sizes, strict=True) for place in one.places}

    def tensors() -> Iterator[torch.Tensor]:
        for index, parts in enumerate(zip(*(batch.tensors for batch in batches), strict=True)):
            pieces = list(parts if (index, 0) in wanted else parts[:1])
            for axis in (axis for own, axis in wanted if own == index and axis):
                pieces = [resized(piece, axis, wanted[index, axis]) for piece in pieces]
            yield resized(torch.cat(pieces), 0, wanted[index, 0]) if (index, 0) in wanted else pieces[0]

    return Batch(*fill(batches[0].inputs, tensors()))


def combinations(free: list[Range]) -> int:
    return math.prod(one.most - one.least + 1 for one in free)
