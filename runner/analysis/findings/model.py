"""Findings about the user's model, its data and its results."""

import math

from runner.records.applicability import takes
from runner.records.results import Cell, Group

# For each switch: its name in the message, and the line that turns it off.
DEBUG_SWITCHES = {
    "anomaly_detection": ("autograd's anomaly detection", "torch.autograd.set_detect_anomaly(False)"),
    "deterministic_algorithms": ("deterministic algorithms", "torch.use_deterministic_algorithms(False)"),
    "CUDA_LAUNCH_BLOCKING": ("CUDA_LAUNCH_BLOCKING (it slows a GPU only)", "unset CUDA_LAUNCH_BLOCKING"),
    "PYTORCH_NO_CUDA_MEMORY_CACHING": ("PYTORCH_NO_CUDA_MEMORY_CACHING", "unset PYTORCH_NO_CUDA_MEMORY_CACHING"),
    "cudnn_deterministic": ("cuDNN's deterministic algorithms", "torch.backends.cudnn.deterministic = False"),
    "cudnn_disabled": ("cuDNN turned off", "torch.backends.cudnn.enabled = True"),
    "mkldnn_disabled": ("oneDNN turned off", "torch.backends.mkldnn.enabled = True"),
    "profiler": ("a running profiler", "profiler.stop()"),
}
OFF_SWITCHES = {"torch.compile": "TORCHDYNAMO_DISABLE=1", "TorchScript": "PYTORCH_JIT=0"}
SUBNORMAL_SHARE = 0.001
LOADER_SHARE = 0.25


def results_differ(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.deviation or cell.deviation.same:
        return None
    found, setup = cell.deviation, cell.setup
    message = f"Its results differ from those of {found.baseline}, most in {found.where}"
    if found.caveats and takes(setup, "model.checkpoint"):
        remedy = "To compare the code alone, give both the same weights with model.checkpoint=FILE"
        return f"{message}, and {' and '.join(found.caveats)}.", remedy
    if cell.results_code == "too_few_rows":
        return f"{message}, and the rows are too few to judge that by your limit.", "Give it more rows."
    if setup.limit.allows_loss and cell.is_doubtful:
        return f"{message}, and it is not shown to keep to your limit.", "Its notes say why."
    if setup.limit.allows_loss:
        return f"{message}, but within your limit.", "Use this cell only if you can accept that much difference."
    if not setup.is_lossy:
        return f"{message}. Rounding does not explain that.", "To fail such a cell, add limit.error=0.0001"
    if not takes(setup, "model.metric"):
        remedy = "limit.error=0.01"
    elif cell.metric is not None:
        remedy = "limit.metric_drop=0.01"
    else:
        remedy = "limit.error=0.05, or model.metric=FILE:NAME"
    advice = f"To say how much is too much, add {remedy}"
    if setup.has_lossy_layers and not setup.explain:
        advice += ". To see which layer loses it, add explain=true"
    return f"{message}, as expected with a lossy setting.", advice


def ranks_share_rows(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not (cell.facts and cell.facts.same_rows):
        return None
    return (
        f"Its {cell.facts.processes} ranks train on the same rows, so they add nothing to one. Samples per second and "
        "the speedup count each row once.",
        "Give the DataLoader a DistributedSampler, or each rank a seed of its own.",
    )


def ranks_train_apart(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not (cell.facts and cell.facts.weights_apart):
        return None
    return (
        "The ranks have different weights after their first steps, so this is no data-parallel training, and no "
        "efficiency is given.",
        "Unless they hold different parts of the model, call the DistributedDataParallel itself, and not its .module",
    )


def batch_size_ignored(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.facts or cell.facts.batch_size_used:
        return None
    shape = f"have {cell.facts.rows:g} rows" if cell.facts.rows else "are the same"
    message = f"The inputs {shape} whatever batch_size asks for, so no throughput is given."
    if cell.facts.epoch:
        return message, "Set batch_size to the rows that your batches have, or make model.data use its argument."
    if cell.setup.model.options.get("inputs"):
        return message, "Make model.inputs use its argument: torch.randn(batch_size, ...)"
    return message, "Export the program with a dynamic batch dimension, or set batch_size to the one that it has."


def debug_switch(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.facts or not cell.facts.debug_switches:
        return None
    names, lines = zip(*(DEBUG_SWITCHES.get(key, (key, "")) for key in cell.facts.debug_switches), strict=True)
    return (
        f"It was timed with {' and with '.join(names)}, which can make a step many times slower.",
        "\n".join(["Unless your program runs that way too, take it out of your code or environment, or add:", *lines]),
    )


def remembers_inputs(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.repeat_speedup:
        return None
    return (
        f"The model takes {cell.repeat_speedup:,.1f} times as long on a new input as on one that it has had. "
        "The timed steps repeat their inputs, so they are too fast.",
        "Turn off the model's cache of results while it is measured.",
    )


def compiled_inside(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.facts or not (compilers := cell.facts.compiled_inside):
        return None
    switches = " ".join(OFF_SWITCHES.get(compiler, "") for compiler in compilers)
    return (
        f"This is not wholly eager: the model's own code runs parts of it through {' and '.join(compilers)}.",
        f"Take that out of the model to compare with plain eager, or time mode=eager alone after:\nexport {switches}",
    )


def subnormal_weights(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    shares = cell.facts.subnormal_shares if cell.facts and cell.axes["device"] == "cpu" else {}
    modules = sorted((name for name in shares if shares[name] >= SUBNORMAL_SHARE), key=lambda name: -shares[name])
    if not modules:
        return None
    others = f" (and some in {len(modules) - 1} more)" if len(modules) > 1 else ""
    return (
        f"{shares[modules[0]]:.1%} of the weights of module {modules[0]} are subnormal{others}, "
        "which many CPUs compute with far more slowly.",
        "Treat them as zero:\ntorch.set_flush_denormal(True)",
    )


def loader_bound(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.facts or not (loader := cell.facts.loader):
        return None
    share = cell.phases_ms.get("data", 0) / sum(cell.phases_ms.values())
    if share < LOADER_SHARE:
        return None
    if loader.workers:
        message = (
            f"The loader is the limit: {share:.0%} of a step is spent waiting for it, so a faster model gains little."
        )
        has_spare_cores = loader.workers < (cell.environment.get("usable_cores") or math.inf)
        advice = "Try more workers, or less" if has_spare_cores else "Every core has a worker, so try less"
        advice += " work for each sample."
    else:
        message = (
            f"Loading data slows the step: making the batch takes {share:.0%} of a step, which no mode can shorten."
        )
        advice = "Let it work beside the model, as a DataLoader with num_workers=2 does."
    if not cell.setup.explain:
        advice += " explain=true names the functions that make the batch."
    return message, advice
