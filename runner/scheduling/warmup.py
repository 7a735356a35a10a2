"""Calling a fresh replicate until its step time has settled."""

from dataclasses import dataclass
from statistics import median

from runner.analysis.steady_state import settled_at
from runner.records.protocol import Replicate
from runner.records.samples import ReplicateSamples
from runner.records.setup import Effort

LONG_STEP_MS = 500
OBSERVED_CYCLES = 5
FIRST_OBSERVED_TURNS = 4  # a cell's first replicate is watched at least this long


@dataclass(frozen=True)
class Warmup:
    calls_ms: list[float]
    settled_at: int | None
    cycle_ms: float  # the steady time of one call for each batch size


def warm_up(replicate: Replicate, first_ms: list[float], effort: Effort, earlier: ReplicateSamples | None) -> Warmup:
    """`earlier` is the cell's first replicate, which has shown how many calls it takes."""
    cycle, calls = len(first_ms), list(first_ms)

    def cycles() -> list[float]:
        return [sum(calls[start : start + cycle]) for start in range(0, len(calls), cycle)]

    known = earlier.settled_at if earlier else None
    least = max(effort.warmup_calls * cycle, (known or 0) + cycle)
    if least > cycle:
        calls += replicate.calls(count=least - cycle, duration_ms=0)
    if known is not None and len(cycles()) > 1 and OBSERVED_CYCLES * cycles()[-1] > effort.turn_ms:
        return Warmup(calls, known, min(cycles()[-2:]))  # steps are long, so rely on the first replicate

    started, is_long = len(calls), min(cycles()) > LONG_STEP_MS
    observed_ms = effort.turn_ms * (0.5 if earlier else FIRST_OBSERVED_TURNS)
    calls += replicate.calls(count=(3 if is_long else OBSERVED_CYCLES) * cycle, duration_ms=observed_ms)
    limit_ms = effort.warmup_s * 1000 / (1 if known is not None or not earlier else FIRST_OBSERVED_TURNS)
    while (settled := settled_at(cycles())) is None and (left_ms := limit_ms - sum(calls[started:])) > 0:
        calls += replicate.calls(count=cycle, duration_ms=min(left_ms, sum(calls[started:]) / 2))
    return Warmup(calls, None if settled is None else settled * cycle, median(cycles()[-3:]))
