"""Why a way was not applied to a script, or would add nothing. Such a cell must not be timed under its name."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from runner.records.errors import CellError
from runner.records.setup import FOR_CONVOLUTIONS, Setup
from runner.worker.describe import structure
from runner.worker.describe.facts import has_convolutions
from runner.workloads.script.worker.run import Run

FOR_THE_PROCESS = (  # the rest need a model
    *("threads", "allocator", "ranks", "label", "device"),
    *("python", "torch", "environment", "revision", "host"),
)
LEAST_REACH = 0.5
NOT_WAYS = ("model", "task", "batch_size", "requires_grad")


def device_in_use(run: Run, expected: torch.device) -> str:
    """Where the script's models are: on the `expected` device, if any of their weights is."""
    modules = run.ways.models or run.called
    weights = [weight for module in modules for weight in module.parameters()] or run.observer.recorder.weights
    devices = {weight.device for weight in weights}
    names = {str(one) if one.type == "cuda" else one.type for one in devices}  # only GPUs differ by their number
    if not names or str(expected) in names:
        return str(expected)
    return min(names - {"cpu", "meta"}, default="cpu")


def refuse_after_the_first_step(run: Run, device: torch.device) -> None:
    if (own := device_in_use(run, device)) != str(device):
        raise CellError("failed", f"the script runs on {own}, and not on {device}; add device={own}")
    for reason in _reasons_to_skip(run):
        raise CellError("skipped", reason)


def refuse_what_the_model_ignores(run: Run, step_in_eager: Callable[[], Any]) -> None:
    """As for any model, see that a step really uses what the cell's settings have changed."""
    setup = run.setup
    structure.refuse_ignored_attention(setup.attention, step_in_eager)
    for model in run.ways.models:
        structure.refuse_ignored_keep_float(setup, model, step_in_eager)
        structure.blocks_in_use(setup, model, step_in_eager)


def share_reached(run: Run) -> float:
    """The share of the weights that get the ways, among those of all modules that the script calls."""
    return _share_in_models(run, {weight for module in run.called for weight in module.parameters()})


def _share_of_trained(run: Run) -> float:
    return _share_in_models(run, set(run.observer.recorder.trained))


def _share_in_models(run: Run, weights: set[torch.Tensor]) -> float:
    reached = {weight for model in run.ways.models for weight in model.parameters()}
    total = sum(weight.numel() for weight in weights if not is_lazy(weight))
    return sum(weight.numel() for weight in weights & reached if not is_lazy(weight)) / total if total else 1


def made_twice(setup: Setup, own: set[str]) -> Iterator[str]:
    """Yield a reason for each of the cell's settings that the script makes by itself too."""
    asked = {
        "compile": not setup.mode.is_eager,
        "autocast": setup.precision != "float32",
        "tf32": setup.tf32 != "auto",
        "cudnn_benchmark": setup.cudnn_benchmark != "auto",
        "fused": setup.task.options["fused"],
        "persistent": setup.task.options.get("persistent"),
    }
    asked |= {value: getattr(setup, key) == value for key, value in FOR_CONVOLUTIONS.items()}
    for name in sorted(own):
        if asked[name]:
            yield f"the script sets {name} by itself; turn that off, or sweep its own flag with +args.NAME=a,b"


def _reasons_to_skip(run: Run) -> Iterator[str]:
    setup, seen, options = run.setup, run.observer, run.setup.task.options
    if not run.is_on_trial:  # the script then applies our ways too
        yield from made_twice(setup, run.own_settings.names)
    yield from _reasons_in_the_models(run)
    if setup.precision == "float16" and seen.in_a_step("backward"):
        yield "training in float16 needs a gradient scaler, which cannot be added from outside; try bfloat16"
    if setup.checkpointing != "none" and not seen.in_a_step("backward"):
        yield "checkpointing means nothing without a backward pass"
    if options["fused"] and not any(group.get("fused") for one in seen.optimizers for group in one.param_groups):
        yield "task.fused means nothing here: the script steps no optimizer that has a fused form"
    if options.get("persistent") and not (seen.loader is not None and seen.loader.num_workers):
        yield "task.persistent means nothing here: the script takes no batch from a DataLoader with workers"
    if options["workers"] is not None and seen.loader is None:
        yield "task.workers means nothing here: the script takes no batch from a DataLoader"
    if setup.threads != "auto" and torch.get_num_threads() != setup.threads:
        yield f"the script sets {torch.get_num_threads()} threads by itself"


def _reasons_in_the_models(run: Run) -> Iterator[str]:
    setup, models = run.setup, run.ways.models
    needing_a_model = [key for key in setup.non_default_axes if key not in (*FOR_THE_PROCESS, *NOT_WAYS, "mode")]
    if not setup.mode.is_eager:
        needing_a_model.insert(0, f"mode={setup.mode.name}")
    if needing_a_model and not models:
        wanted = f"of the class {run.ways.which_model}" if run.ways.which_model else "that the optimizer trains"
        yield f"{needing_a_model[0]} needs the model, and the script calls no module {wanted} outside compiled code"
    if needing_a_model and models and not run.ways.which_model and (share := _share_of_trained(run)) < LEAST_REACH:
        yield (
            f"{needing_a_model[0]} would reach only {share:.1%} of the weights that train, as the rest are in no "
            "module that is called. Call the model itself: model(batch), and not model.forward(batch)"
        )
    if setup.apply_to and not any(map(run.ways.parts_of, models)):
        names = [name for model in models for name, _ in model.named_children()]
        yield f"apply_to names no submodule; the model has {', '.join(names[:12]) or 'none'}"
    if setup.apply_to and not run.has_called_a_part:
        yield "apply_to names nothing that is called as a module; name what is, as with 'layers.*' for a list's items"
    weights = [weight for model in models for weight in model.parameters() if weight.is_floating_point()]
    if setup.precision != "float32" and any(weight.dtype != torch.float32 for weight in weights):
        yield "the script has cast its weights by itself, so autocast would not mean what it says"
    for key, value in FOR_CONVOLUTIONS.items():
        if getattr(setup, key) == value and not any(map(has_convolutions, models)):
            yield f"{value} means nothing here: the model has no convolution"
