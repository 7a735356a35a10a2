"""Any number of rows for a graph that takes only some, where no row's result depends on the others."""

import sys
from typing import Any

from .structures import is_tensor
from .way import Call


def in_pieces(made: Call, least: int, most: int) -> Call:
    """Split too many rows, and fill too few by repeating them."""

    def run(*inputs: Any) -> Any:
        rows, pieces = len(inputs[0]), []
        if least <= rows <= most:
            return made(*inputs)
        for start in range(0, rows, most):
            count = min(most, rows - start)
            taken = [start + row % count for row in range(max(count, least))]
            outputs = made(*(one[taken] for one in inputs))
            pieces.append([one[:count] for one in ([outputs] if is_tensor(outputs) else outputs)])
        library = sys.modules["torch" if is_tensor(pieces[0][0]) else "numpy"]
        return [library.concatenate(parts) for parts in zip(*pieces, strict=True)]

    return run
