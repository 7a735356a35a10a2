"""False verdicts of the whole method on scripted machines, whose noise no monitor sees."""

import importlib
import random
from collections.abc import Iterator
from typing import Any

from benchmarks.rows import Figure, Row

SWEEPS = 200
# Standard deviations of a step, a process and a template, and the share of processes that are 30% off.
MACHINES: dict[str, dict[str, Any]] = {
    "steps": {"jitter": 0.3},
    "processes": {"jitter": 0.05, "by_process": 0.08},
    "unlucky processes": {"jitter": 0.2, "by_process": 0.08, "outliers": 0.1},
    "templates": {"jitter": 0.02, "by_process": 0.01, "by_template": 0.08},
    "processes and templates": {"jitter": 0.05, "by_process": 0.04, "by_template": 0.04},
    "bursts": {"jitter": 0.05, "slowdown": lambda s: 3 if random.Random(int(s * 3)).random() < 0.4 else 1},
}


def _trial(number: int) -> list[dict[str, Any]]:
    scripted = importlib.import_module("tests.support.scripted")  # by name, since tests carry no types
    name = list(MACHINES)[number]
    sites = (scripted.ScriptedTestbed(lambda cell, call: 30, seed, **MACHINES[name]) for seed in range(SWEEPS))
    found = [cell.speedup for site in sites for cell in scripted.measure(site, "abcdef").values() if cell.speedup]
    false, held = sum(s.verdict in ("faster", "slower") for s in found), sum(s.low <= 1 <= s.high for s in found)
    return [{"machine": name, "comparisons": len(found), "false": false, "held": held}]


def _summarize(found: list[dict[str, Any]]) -> Iterator[Figure]:
    for one in found:
        measured = (
            f"{one['false']} of {one['comparisons']} false; {one['held'] / one['comparisons']:.1%} hold the truth"
        )
        yield Figure(one["machine"], measured, "at most 1%", one["false"] <= 0.01 * one["comparisons"])


ROWS = {"simulation": Row(_trial, _summarize, trials=len(MACHINES), short_trials=1)}
