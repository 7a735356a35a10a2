"""Findings about what TorchScript and torch.compile did."""

from runner.analysis.findings.siblings import sibling
from runner.records.results import Cell, Group

BREAKS_NAMED = 3
SPIKE_RATIO = 2.0
SMALLEST_SPIKE_MS = 2.0


def recompiles(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.facts or not (recompiles := cell.facts.mode.get("recompiles")):
        return None
    last = recompiles[-1]
    message = f"torch.compile compiled again {len(recompiles)}×, last at {last['place']}, because {last['reason']}."
    if cell.facts.mode["hit_recompile_limit"]:
        message += " Then it reached its recompile limit, so some of the timed steps ran eager."
    if "size" in last["reason"] and cell.setup.mode.options.get("dynamic") is not True:
        return message, "Compile once for all sizes (here, mode.dynamic=true):\ntorch.compile(model, dynamic=True)"
    return message, "Keep that value the same from call to call, or hold it in a tensor."


def cuda_graphs_skipped(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.facts or not (skips := cell.facts.mode.get("cuda_graph_skips")):
        return None
    return (
        f"{skips} of its compiled graphs ran without CUDA graphs, which this compile mode is meant to use.",
        "The usual causes are a tensor on the CPU, and an input that is changed in place. To have torch say which:\n"
        "TORCH_LOGS=cudagraphs,perf_hints",
    )


def graph_break(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.facts or not (breaks := cell.facts.mode.get("graph_breaks")):
        return None
    places = "; ".join(f"{found['place']} `{found['line']}` ({found['reason']})" for found in breaks[:BREAKS_NAMED])
    more = f"; and {len(breaks) - BREAKS_NAMED} more" if len(breaks) > BREAKS_NAMED else ""
    return (
        f"torch.compile made {cell.facts.mode['graphs']} graphs, with Python in between. It broke at {places}{more}.",
        "Keep such lines in tensor operations, or move them out of forward. To have torch stop at the first:\n"
        "torch.compile(model, fullgraph=True)",
    )


def second_call_spike(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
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


def no_fusion(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.facts or cell.facts.mode.get("fused_groups") != 0:
        return None
    if cell.axes["device"] == "cpu" and not cell.facts.mode["cpu_fuser"]:
        why = "this torch build has no LLVM, which its CPU fuser needs"
    elif cell.setup.bailout_depth == 0:
        why = "bailout depth 0 turns its optimizations off"
    else:
        why = "it found no chain of pointwise operations that it can fuse on this device"
    modes = (other.setup.mode for other in cells)
    fusing = next((mode.name for mode in modes if mode.uses_inductor), None)
    return (
        f"TorchScript fused nothing: {why}. It saves mostly Python's overhead.",
        f"For fusion, see the {fusing} cell."
        if fusing
        else "torch.compile has a fuser of its own. Try mode=eager,compile",
    )


def torchscript_deprecated(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.facts or not any("torch.jit" in warning for warning in cell.facts.deprecations):
        return None
    tried = any(other.setup.mode.replaces_torchscript for other in cells)
    return (
        f"torch {cell.environment['torch']} warns that TorchScript is deprecated.",
        "Plan on torch.compile(model), or torch.export.export(model, args) where the model must be saved."
        if tried
        else "To compare what replaces it, sweep mode=eager,trace,compile,export,aoti",
    )
