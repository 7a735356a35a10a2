"""Findings about gradients and the backward pass."""

from runner.analysis.findings.siblings import sibling
from runner.records.results import Cell, Group

SLOWER_BY = 1.2
STEP_BACKWARD_TO_FORWARD = 4  # about 2 is usual
SHARE_OF_BACKWARD = 0.4
LAYER_BACKWARD_TO_FORWARD = 6  # about 2 is usual


def dataset_requires_grad(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if cell.setup.requires_grad != "always" or not cell.step_ms:
        return None
    phases, other = cell.phases_ms, sibling(cell, cells, "requires_grad", "toggle", "detach")
    if other and other.step_ms and cell.step_ms.deciding > SLOWER_BY * other.step_ms.deciding:
        phase = max(phases, key=lambda name: phases[name] - other.phases_ms[name])
        against = f"{other.phases_ms[phase]:,.1f} ms with {other.setup.requires_grad}"
        evidence = f"{phase} takes {phases[phase]:,.1f} ms, against {against}"
    elif other is None and phases["backward"] > STEP_BACKWARD_TO_FORWARD * phases["forward"]:
        evidence = f"backward takes {phases['backward'] / phases['forward']:.0f} times as long as forward"
    else:
        return None
    return (
        f"With requires_grad on the data set, {evidence}: each row is indexed out of the big tensor, so backward "
        "builds a gradient of the whole data set for each.",
        "Leave the data set alone, and take the gradient on an alias:\nx = data.detach().requires_grad_()",
    )


def slow_backward_layer(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    total_ms = sum(layer.backward_ms or 0 for layer in cell.layers)
    for layer in (layer for layer in cell.layers if layer.module == cell.slowest_backward):
        backward_ms = layer.backward_ms or 0
        if backward_ms > max(SHARE_OF_BACKWARD * total_ms, LAYER_BACKWARD_TO_FORWARD * layer.forward_ms):
            return (
                f"Module {layer.module} ({layer.kind}) takes {backward_ms:.3g} ms backward, "
                f"{backward_ms / total_ms:.0%} of all modules' time there, but {layer.forward_ms:.3g} ms forward.",
                "Open its trace in Perfetto to see which operators its backward runs."
                if cell.setup.profile
                else "To see which operators its backward runs, add profile=true",
            )
    return None


def requires_grad_leak(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.facts or cell.facts.gradients_expected or not cell.facts.output_requires_grad:
        return None
    eager_is_clean = any(o.setup.mode.is_eager and o.facts and not o.facts.output_requires_grad for o in cells)
    culprit = f"mode={cell.setup.mode.name}" if eager_is_clean and not cell.setup.mode.is_eager else "the model"
    return (
        f"The output requires grad in spite of requires_grad={cell.setup.requires_grad}: {culprit} turns it on, "
        "so whoever keeps an output keeps its graph too.",
        "Look for torch.enable_grad() or a stray tensor with requires_grad=True, or keep output.detach()",
    )


def needless_graph(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    may_use_it = "backward" in cell.phases_ms or cell.setup.task.code == "custom"
    if may_use_it or cell.setup.requires_grad not in ("params", "inputs"):
        return None
    if not cell.facts or not cell.facts.output_requires_grad or not cell.step_ms:
        return None
    message = "Every call builds an autograd graph that nothing uses"
    other = sibling(cell, cells, "requires_grad", "no_grad", "inference_mode")
    if other is None or not other.step_ms:
        return f"{message}.", f"To see what it costs, sweep requires_grad={cell.setup.requires_grad},inference_mode"
    advice = f"Call the model under `with torch.{other.setup.requires_grad}():`"
    if other.differs != cell.differs:
        advice += ", if you can accept that it changes the results: see the deviation"
    times = f"{cell.step_ms.deciding:.3g} ms a step, against {other.step_ms.deciding:.3g} ms without"
    return f"{message}: {times}.", advice
