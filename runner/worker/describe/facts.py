"""Facts about a cell besides its times. They are gathered afterwards, so that they do not disturb the timing."""

import traceback
from collections import Counter
from statistics import fmean
from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from runner.records.samples import Facts
from runner.ways.runtimes import torchscript
from runner.ways.structures import floats, is_opaque, leaves, tensors
from runner.worker.check.error import in_pieces
from runner.worker.describe import structure, switches
from runner.worker.describe.fingerprints import fingerprint
from runner.worker.recipe import hook
from runner.worker.tasks.task import Task

SMALLEST_DTYPE_SHARE = 0.1


def gather(task: Task, has_time: bool = True, looks_for_parts: bool = True) -> Facts:
    """Without `has_time`, the facts that would take another step are left out."""
    setup, found = task.setup, task.ways.FACTS
    mode_facts: dict[str, Any] = found.get("mode", {})
    parts: list[str] = []
    outputs: list[Any] = []

    def run_forward() -> None:
        task.next_step()
        outputs.append(task.forward(task.example()))

    with task.running():
        try:
            mode_facts = hook(setup.mode, "describe")(run_forward) or mode_facts
        except (AttributeError, ImportError):  # it reads torch's internals; if they move, the times are still good
            traceback.print_exc()
        if looks_for_parts and setup.as_shipped and setup.is_plain_python and not setup.apply_to:
            parts = structure.largest_parts(task.written, run_forward)
        if has_time and not outputs and not task.trains:
            run_forward()
        run_eager = run_forward if setup.mode.is_eager else task.forward_in_eager
        structure.refuse_ignored_attention(setup.attention, run_eager)
        structure.refuse_ignored_keep_float(setup, task.stepped, run_eager)
        blocks = (
            structure.blocks_in_use(setup, task.written, run_eager) if task.trains and not setup.is_inference else []
        )
        task.restore()
    uses_batch_size, rows = _rows(task)
    return Facts(
        rows=rows,
        batch_size_used=uses_batch_size,
        batch_sizes=task.batch_sizes,
        fusion_strategy=torchscript.fusion_strategy() if setup.mode.torchscript else None,
        mutates_inputs=task.mutates_inputs,
        output_requires_grad=any(tensor.requires_grad for tensor in tensors(outputs)),
        gradients_expected=task.trains or setup.requires_grad in ("params", "inputs"),
        subnormal_shares=_subnormal_shares(task.model) if task.device.type == "cpu" else {},
        fingerprints={"weights": fingerprint(task.model.parameters()), "inputs": fingerprint(tensors(task.draw(0)))},
        mode=mode_facts,
        dtypes=_dtypes(task.model),
        unreached_inputs=[
            f"{path} ({type(leaf).__name__})"
            for name in ("args", "kwargs")
            for path, leaf in leaves(getattr(task.batches[0], name), name)
            if is_opaque(leaf)
        ],
        debug_switches=switches.debug_switches(task.device),
        compiled_inside=switches.compiled_parts() if setup.is_plain_python else [],
        loader=task.feed.loader if task.data else None,
        epoch=task.data.survey.epoch if task.data else None,
        sizes=task.sizes,
        calibration_rows=found.get("calibration_rows"),
        new_tokens=task.new_tokens,
        quantized_share=_quantized_share(task),
        attention=structure.attention_in_use(task.written),
        has_convolutions=has_convolutions(task.model),
        convolution_share=_convolution_share(task),
        has_optimizer=task.has_optimizer(),
        largest_parts=parts,
        blocks=blocks,
        choices=task.source.choices,
        has_batch_norm=has_batch_norm(task.written),
        deprecations=sorted(set(found.get("deprecations", ()))),
    )


def has_convolutions(model: torch.nn.Module) -> bool:
    return any(weight.dim() == 4 for weight in model.parameters())


def has_batch_norm(model: torch.nn.Module) -> bool:
    return any(isinstance(one, _BatchNorm) and one.training for one in model.modules())


def main_dtype(values: Any) -> str:
    """The data type of the largest floating-point tensor among some weights or inputs."""
    sizes = ((one.numel(), one.dtype) for one in floats(values))
    return str(max(sizes, key=lambda size: size[0], default=(0, torch.float32))[1]).removeprefix("torch.")


def _convolution_share(task: Task) -> float:
    weights = list(task.model.parameters())
    return sum(one.numel() for one in weights if one.dim() > 2) / max(1, sum(one.numel() for one in weights))


def _quantized_share(task: Task) -> float | None:
    if not task.setup.quantizes_by_torchao:
        return task.ways.FACTS.get("quantized_share")
    weights, exact = list(task.stepped.parameters()), set(task.written.parameters())
    return sum(weight.numel() for weight in weights if weight not in exact) / sum(map(torch.numel, weights))


def _dtypes(model: torch.nn.Module) -> list[str]:
    counts: Counter[str] = Counter()
    for weight in model.parameters():
        counts[str(weight.dtype).removeprefix("torch.")] += weight.numel()
    return [name for name, count in counts.most_common() if count >= SMALLEST_DTYPE_SHARE * counts.total()]


def _rows(task: Task) -> tuple[bool, float | None]:
    """Whether the inputs follow `batch_size` at all, and the rows that a step really gets."""
    size = task.setup.batch_size
    if task.data:
        counts = task.data.survey.rows[: task.data.survey.epoch.batches]
        return len(set(counts)) > 1 or counts[0] == size, fmean(counts) * task.micro_batches or None
    shapes = [tensor.shape for tensor in task.source.batch(size).tensors]
    try:
        ignored = shapes == [tensor.shape for tensor in task.source.batch(size + 1).tensors]
    except Exception:  # it rejected the other size, so it does use its argument
        ignored = False
    rows = next((shape[0] for shape in shapes if shape), None)
    return (rows == size, rows and rows * task.micro_batches) if ignored else (True, task.rows())


def _subnormal_shares(model: torch.nn.Module) -> dict[str, float]:
    shares: dict[str, float] = {}
    for name, weight in model.named_parameters():
        if weight.dtype in (torch.float32, torch.float64) and weight.layout == torch.strided and weight.numel():
            tiny, pieces = torch.finfo(weight.dtype).tiny, in_pieces(weight.detach())
            count = sum(int(piece.where(piece.abs() < tiny, 0).count_nonzero()) for (piece,) in pieces)
            if count > 0:
                module = name.rpartition(".")[0] or name
                shares[module] = max(shares.get(module, 0), count / weight.numel())
    return shares
