"""A step's arithmetic against this machine's ceiling, and what limits the step."""

from statistics import median

from runner.analysis.findings.model import LOADER_SHARE
from runner.records.explanation import Bottleneck, Counted, Work
from runner.records.results import Cell
from runner.records.samples import ReplicateSamples

MOST_SHARE = 1.05  # of the ceiling; above this, the step does less arithmetic than was counted
LIMITING = 0.4  # of a step
# Below this mean time per operator, call overhead dominates: for unfused operators, and for fused ones.
CALL_MS, FUSED_CALL_MS = 0.025, 0.005
INT8_SAVING = 0.75


def work_of(cell: Cell, counted: Counted, replicates: list[ReplicateSamples], elements: float | None) -> Work:
    """Compare a step's FLOPs and bytes with the ceiling. `elements` is the mean timed input size, if batches differ."""
    assert cell.step_ms and cell.facts
    step_ms, scale = cell.step_ms.deciding, elements / counted.elements if elements and counted.elements else 1
    flops, is_fused = scale * counted.flops, cell.setup.mode.uses_inductor or cell.setup.mode.traits.own_kernels
    saved = INT8_SAVING * (cell.facts.quantized_share or 0) * counted.weight_bytes
    weights = counted.weight_bytes - saved
    moved = weights + scale * ((counted.matrix_bytes if is_fused else counted.bytes) - counted.weight_bytes)
    measured = [(one.ceiling, one.in_calm(one.turns_ms)) for one in replicates if one.ceiling]
    # Each round pairs a step with the ceiling of that moment, so the machine's drift cancels.
    in_a_step = [
        rate * median(turn)
        for ceiling, turns in measured
        for rate, turn in zip(ceiling.flops_per_s, turns, strict=True)
    ]
    ceiling = median(in_a_step) / cell.step_ms.median if in_a_step else None
    share = 1000 * flops / step_ms / ceiling if ceiling else None
    memory_ms = 1000 * moved / median(one.kernel.bytes_per_s for one, _ in measured) if measured else None
    is_short = step_ms < counted.operations * (FUSED_CALL_MS if is_fused else CALL_MS)
    return Work(
        flops=flops,
        flops_per_s=1000 * flops / step_ms,
        ceiling_flops_per_s=ceiling,
        share_of_ceiling=share if share is not None and share <= MOST_SHARE else None,
        not_counted=counted.not_counted,
        bottleneck=_bottleneck(cell, share, memory_ms and memory_ms / step_ms, is_short),
        ceiling=measured[0][0].kernel.name if measured else None,
        rounds=len(in_a_step),
        operations=counted.operations,
        bytes=moved,
        weight_share=weights / moved if moved else 0,
        memory_ms=memory_ms,
    )


def _bottleneck(cell: Cell, arithmetic: float | None, memory: float | None, is_short: bool) -> Bottleneck:
    """Name what limits the step. `arithmetic` and `memory` are the shares of it that each takes at peak speed."""
    waiting = cell.phases_ms.get("data", 0) / sum(cell.phases_ms.values())
    if waiting >= LOADER_SHARE and waiting > max(arithmetic or 0, memory or 0):
        return "loader"
    if arithmetic is None or memory is None or arithmetic > MOST_SHARE:
        return "unknown"
    largest: Bottleneck = "arithmetic" if arithmetic >= memory else "memory"
    if is_short and arithmetic < LIMITING:  # such small tensors stay in the caches
        return "overhead"
    return largest if max(arithmetic, memory) >= LIMITING else "unknown"
