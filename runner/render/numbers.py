"""Numbers and lists, as they are shown."""

import math

from runner.records.results import Cell, Speedup, StepTime

LARGEST_SHARE = 1e4
MEANINGLESS = 100  # the digits of an interval that reaches this many times its value say nothing


def figure(value: float | None) -> str:
    """Format a number to three significant digits, never in scientific notation."""
    if value is None:
        return "-"
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{min(max(decimals, 0), 6)}f}"


def duration(ms: float | None) -> str:
    if ms is None or abs(ms) < 0.05:
        return "-"
    return f"{figure(ms)} ms" if abs(ms) < 1000 else f"{figure(ms / 1000)} s"


def megabytes(count: float | None) -> str:
    if count is None:
        return "-"
    return "<1" if count < 1 else f"{count:,.0f}"


def size(count: float) -> str:
    """Format a number of bytes."""
    return f"{count / 2**30:.1f} GB" if count >= 2**30 else f"{megabytes(count / 2**20)} MB"


def clock_time(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def ratio(value: float) -> str:
    """Format a ratio, with a third decimal near 1, where two would hide the difference."""
    if abs(value - 1) < 0.03:
        return f"{value:.3f}"
    return f"{value:.2f}" if 0.1 <= value < 10 else figure(value)


def share(value: float) -> str:
    """Format a relative error as a percentage, unless that would be all zeros or too large to mean anything."""
    if value >= LARGEST_SHARE:
        return "over 1,000,000%"
    if value >= 0.001:
        return f"{value:,.{0 if value >= 0.1 else 1}%}"
    return f"{value:.0e}".replace("e-0", "e-") if value else "0"


def with_interval(speedup: Speedup) -> str:
    if speedup.high > MEANINGLESS * speedup.value:
        return f"{ratio(speedup.value)} [{'none yet' if math.isinf(speedup.high) else 'very wide'}]"
    hides_its_side = any(0 < abs(end - 1) < 0.005 for end in (speedup.low, speedup.high))  # it would read 1.00
    if speedup.low >= 100:
        decimals = 0
    elif speedup.low >= 10:
        decimals = 1
    elif speedup.high - speedup.low < 0.03 or speedup.value < 0.1 or hides_its_side:
        decimals = 3
    else:
        decimals = 2
    return f"{speedup.value:,.{decimals}f} [{speedup.low:,.{decimals}f}, {speedup.high:,.{decimals}f}]"


def step_time(step: StepTime) -> str:
    reach = step.high / step.median
    if math.isinf(reach):
        return figure(step.deciding)
    # Beyond a factor of two, a percentage would suggest times below zero.
    return f"{figure(step.deciding)} " + (f"±{max(0.01, reach - 1):.0%}" if reach < 2 else "(noisy)")


def tail(step: StepTime, name: str = "p99") -> str:
    """Format a percentile of the step time. p99 is followed by the number of single steps that it rests on."""
    return figure(getattr(step, name)) + (f" ({step.steps:,})" if step.steps and name == "p99" else "")


def p99_header(cells: list[Cell]) -> str:
    return "p99 (steps)" if any(cell.step_ms and cell.step_ms.steps for cell in cells) else "p99"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: list[str], most: int = 3) -> str:
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} and {len(names) - most + 1} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
