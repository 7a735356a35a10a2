"""False verdicts of the whole method on scripted machines, whose noise no monitor sees."""

import importlib
import random
from collections.abc import Iterator
from typing import Any

from benchmarks.rows import Figure, Row

COMPARISONS = 2000
# Standard deviations of a step, a process and a template, and the share of processes that are 30% off.
MACHINES: dict[str, dict[str, Any]] = {
    "steps": {"jitter": 0.3},
    "processes": {"jitter": 0.05, "by_process": 0.08},
    "unlucky processes": {"jitter": 0.2, "by_process": 0.08, "outliers": 0.1},
    "templates": {"jitter": 0.02, "by_process": 0.01, "by_template": 0.08},
    "processes and templates": {"jitter": 0.05, "by_process": 0.04, "by_template": 0.04},
    "bursts": {"jitter": 0.05, "slowdown": lambda s: 3 if random.Random(int(s * 3)).random() < 0.4 else 1},
}
UNEQUAL = {"jitter": 0.1, "by_process": 0.04}
CASES = [
    *((name, "abcdef", noise) for name, noise in MACHINES.items()),
    *(
        (f"{who} 3 times as noisy, of {len(cells)}", cells, UNEQUAL | {"noisier": {cell: 3}})
        for cells in ("abc", "abcdef")
        for who, cell in {"the baseline": "a", "one cell": "b"}.items()
    ),
    ("two cells", "ab", UNEQUAL),
]


def _trial(number: int) -> list[dict[str, Any]]:
    scripted = importlib.import_module("tests.support.scripted")  # by name, since tests carry no types
    name, cells, noise = CASES[number]
    # Comparisons with one noisy baseline err together, so there each sweep counts as one.
    sweeps = COMPARISONS if "a" in noise.get("noisier", ()) else COMPARISONS // (len(cells) - 1)
    sites = (scripted.ScriptedTestbed(lambda cell, call: 30, seed, **noise) for seed in range(sweeps))
    found = [cell.speedup for site in sites for cell in scripted.measure(site, cells).values() if cell.speedup]
    false, held = sum(s.verdict in ("faster", "slower") for s in found), sum(s.low <= 1 <= s.high for s in found)
    return [{"machine": name, "comparisons": len(found), "false": false, "held": held}]


def _summarize(found: list[dict[str, Any]]) -> Iterator[Figure]:
    for one in found:
        measured = (
            f"{one['false']} of {one['comparisons']} false; {one['held'] / one['comparisons']:.1%} hold the truth"
        )
        yield Figure(one["machine"], measured, "at most 0.5%", one["false"] <= 0.005 * one["comparisons"])


ROWS = {"simulation": Row(_trial, _summarize, trials=len(CASES), short_trials=1)}
