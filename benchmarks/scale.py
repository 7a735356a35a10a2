"""100 and 1,000 small cells."""

import tempfile
import time
from collections.abc import Iterator
from typing import Any

from benchmarks.costs import RUNNER, import_seconds, peak_gb, seconds
from benchmarks.rows import Figure, Row

TEN_CELLS = ("model=simple_net", "task=inference", "label=a,b,c,d,e", "mode=eager,trace", "measure=quick")


def _trial(_: int) -> list[dict[str, Any]]:
    found: dict[str, Any] = {}
    for cells in 100, 1000:
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            command = (*RUNNER, *TEN_CELLS, f"batch_size=range(1,{cells // 10 + 1})")
            found["controller_gb"] = peak_gb(command, folder, with_children=False)
            found[f"s_per_cell_{cells}"] = (time.perf_counter() - started) / cells
            found["report"] = seconds((*RUNNER, "report", "latest"), folder) / import_seconds()
    return [found]


def _summarize(found: list[dict[str, Any]]) -> Iterator[Figure]:
    for one in found:
        few, many = one["s_per_cell_100"], one["s_per_cell_1000"]
        yield Figure("time for each cell", f"{few:.2f} s, then {many:.2f} s", "at most 1.2×", many <= 1.2 * few)
        yield Figure("controller's memory", f"{one['controller_gb']:.2f} GB", "under 1 GB", one["controller_gb"] < 1)
        yield Figure("report on 1,000", f"{one['report']:.2f} I", "at most 2 I", one["report"] <= 2)


ROWS = {"scale": Row(_trial, _summarize, trials=1, short_trials=0)}
