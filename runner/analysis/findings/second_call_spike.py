from runner.analysis.siblings import sibling
from runner.records.results import Cell, Group

RANK = 3
SPIKE_RATIO = 2.0
SMALLEST_SPIKE_MS = 2.0


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if cell.setup.is_plain_python:
        return None
    if len(cell.first_calls_ms) < 2 or not cell.step_ms or not cell.facts:
        return None
    sizes = cell.facts.batch_sizes or [1]
    second_ms, steady_ms = cell.first_calls_ms[1], cell.step_ms.median * max(1, sizes[1 % len(sizes)] / sizes[0])
    if second_ms < max(SPIKE_RATIO * steady_ms, steady_ms + SMALLEST_SPIKE_MS):
        return None
    evidence = f"Call 2 takes {second_ms:,.1f} ms and a steady step {cell.step_ms.median:.3g} ms"
    if not cell.setup.mode.torchscript or cell.setup.bailout_depth == 0:
        return f"{evidence}.", "One warm-up call is not enough. Warm up until the step time settles."
    message = f"{evidence}: the JIT profiles on call 1 and optimizes on call 2."
    at_depth_0 = sibling(cell, cells, "bailout_depth", 0)
    if at_depth_0 is None or not at_depth_0.step_ms:
        return message, "Warm up with three calls, or see what turning that off costs: add bailout_depth=default,0"
    return (
        f"{message} At bailout depth 0, call 2 takes {at_depth_0.first_calls_ms[1]:,.1f} ms.",
        'For depth 0, run this before the first call:\ntorch.jit.set_fusion_strategy([("STATIC", 0)])',
    )
