"""Six replicates of a compiled cell, against one cold compile."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.costs import RUNNER, seconds
from benchmarks.rows import Figure, Row


def _trial(_: int) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        found = []
        for mode in "compile", "aoti":
            seconds(
                (*RUNNER, "model=pointwise_mlp", f"mode={mode}", "measure=quick", f"hydra.sweep.dir={mode}"), folder
            )
            results = json.loads(Path(folder, mode, "results.json").read_text())
            cell, all_s = results["cells"][0], results["groups"][0]["seconds"]
            found.append(
                {"mode": mode, "cold_s": cell["startup_ms"] / 1000, "all_s": all_s, "replicates": cell["replicates"]}
            )
    return found


def _summarize(found: list[dict[str, Any]]) -> Iterator[Figure]:
    for one in found:
        measured = f"{one['all_s']:.1f} s for {one['replicates']} replicates, {one['cold_s']:.1f} s cold"
        yield Figure(one["mode"], measured, "at most twice", one["all_s"] <= 2 * one["cold_s"])


ROWS = {"compiling": Row(_trial, _summarize, trials=1, short_trials=1)}
