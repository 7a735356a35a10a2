"""Why a way was not applied to a script, or would add nothing. Such a cell must not be timed under its name."""

from collections.abc import Iterator

import torch

from runner.ways.outside import Outside
from runner.worker.script.observer import Observer


def refusals(ways: Outside, seen: Observer, device: torch.device) -> Iterator[str]:
    """Yield each reason to skip the cell. Call this after the script's first step."""
    weights = [weight for model in ways.models for weight in model.parameters()]
    asked = {
        "compile": ways.compile is not None,
        "autocast": bool(ways.autocast),
        "channels_last": ways.channels_last,
        "tf32": ways.tf32 is not None,
        "cudnn_benchmark": ways.cudnn_benchmark is not None,
        "fused": ways.fused,
    }
    for name in (name for name, is_asked in asked.items() if is_asked):
        if name in ways.own:
            yield f"the script sets {name} by itself; turn that off, or sweep its own flag with +args.NAME=a,b"
        elif name in ("tf32", "cudnn_benchmark") and device.type != "cuda":
            yield f"{name} means nothing off CUDA"
        elif name != "fused" and not ways.models:
            wanted = f"of the class {ways.which_model}" if ways.which_model else "that the optimizer trains"
            yield f"{name} needs the model, and the script calls no module {wanted} outside compiled code"
    if (asked["compile"] or asked["autocast"]) and not ways.parts:
        names = [name for model in ways.models for name, _ in model.named_children()]
        yield f"apply_to names no submodule; the model has {', '.join(names[:12]) or 'none'}"
    if ways.autocast and any(weight.is_floating_point() and weight.dtype != torch.float32 for weight in weights):
        yield "the script has cast its weights by itself, so autocast would not mean what it says"
    if ways.autocast == "float16" and seen.in_a_step("backward"):
        yield "training in float16 needs a gradient scaler, which cannot be added from outside; try bfloat16"
    if ways.channels_last and not any(weight.dim() == 4 for weight in weights):
        yield "channels_last means nothing here: the model has no convolution"
    if ways.fused and not any(group.get("fused") for one in seen.optimizers for group in one.param_groups):
        yield "task.fused means nothing here: the script steps no optimizer that has a fused form"
    if ways.workers is not None and not seen.loader:
        yield "task.workers means nothing here: the script takes no batch from a DataLoader"
    if ways.threads and torch.get_num_threads() != ways.threads:
        yield f"the script sets {torch.get_num_threads()} threads by itself"
