"""Whether a saved graph may be given any number of rows, a few at a time."""

from typing import Any

import torch

from runner.ways.arguments import ranges_of, tensor_paths
from runner.ways.pieces import in_pieces
from runner.ways.structures import fill
from runner.worker import error_kinds
from runner.worker.check.error import largest_error
from runner.worker.data.variations import variation
from runner.worker.hand_over.sample import arrays_in
from runner.worker.tasks.task import Task

MOST_ROWS = 1_000_000_000
FEWEST_TRIED, MOST_TRIED = 3, 129
ROUNDING = 1e-3


def any_rows(exact: Task, takes: dict[str, Any]) -> dict[str, Any] | None:
    """The manifest's entry: the rows of a piece, and the calls that are then taken. None unless that is right."""
    paths = tensor_paths(takes)
    rows = {tuple(takes["arguments"][path]["shape"][:1]) for path in paths}
    free = {ranges_of(takes, path).get(0) for path in paths}
    if len(rows) != 1 or len(free) != 1 or () in rows:
        return None
    places = [[path, 0] for path in paths]
    others = [size for size in takes["sizes"] if size[2] != places]
    if any(axis == 0 for size in others for _, axis in size[2]):  # the rows are tied to another dimension
        return None
    least, most = free.pop() or 2 * rows.pop()
    trials = [(FEWEST_TRIED, min(2, least))]
    if not exact.setup.model.has_preprocessing:  # the user's own code may treat many rows otherwise than a few
        trials.append((min(2 * most + 1, MOST_TRIED), min(most, MOST_TRIED // 2)))
        trials += [(2, min(least, MOST_TRIED))] if least > 2 else []  # too few are filled up to a piece
    if not all(_has_independent_rows(exact, count, piece) for count, piece in trials):
        return None
    return {"piece": [least, most], "takes": takes | {"sizes": [[1, MOST_ROWS, places], *others]}}


def _has_independent_rows(exact: Task, count: int, piece: int) -> bool:
    """Whether the model itself gives the same for some rows at once as in pieces. So it keeps no state either."""
    example = exact.model_call()

    def flat(*inputs: torch.Tensor) -> list[torch.Tensor]:
        args, kwargs = fill(example.inputs, (one.clone() for one in inputs))
        found = arrays_in(exact.recipe.entry(exact.call)(*args, **kwargs))
        if not found or any(one.shape[:1] != inputs[0].shape[:1] for one in found):
            raise ValueError("an output has no rows")
        return found

    try:
        rows = [[variation(one[number % len(one), None]) for one in example.tensors] for number in range(count)]
        inputs, results = [torch.cat(parts) for parts in zip(*rows, strict=True)], []
        for call in flat, in_pieces(flat, piece, piece):
            with exact.running():
                exact.state.rewind()
                results.append(call(*inputs))
    except Exception as error:
        if error_kinds.is_infrastructure_error(error):
            raise
        return False
    whole, pieces = results
    rows_differ = any(not one[0].equal(one[1]) for one in whole)  # or the test would show nothing
    return rows_differ and largest_error(pieces, whole) < ROUNDING
