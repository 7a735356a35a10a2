"""Which settings are worth trying on a measured candidate, given its model, task, mode and device."""

from collections.abc import Iterator
from typing import Any

from runner.records.results import Cell
from runner.search.candidates import Changes
from runner.shipped import mode_traits
from runner.ways.cpu import cpu_features

SHORT_STEP_MS = 10  # below this, the cost of threads and of Python can count
WAITING_SHARE = 0.1  # of a step, for its batch
MANY_THREADS = 4
ALL_CONVOLUTIONS = 0.9  # of the weights; quantizing only the rest costs accuracy, and gains nothing

Setting = tuple[str, Any]

TOGETHER: list[tuple[Setting, Setting]] = [
    (("task.cache", "static"), ("mode.compile_mode", "reduce-overhead")),  # a CUDA graph needs fixed addresses
    (("attention", "flash"), ("precision", "bfloat16")),  # these kernels take only half precision
    (("attention", "cudnn"), ("precision", "bfloat16")),
    (("quantize", "int8_weights"), ("dtype", "bfloat16")),  # torchao's fast kernel for them takes bfloat16
]


def all_modes() -> str:
    orders = {name: traits.search_order for name, traits in mode_traits().items() if traits.search_order is not None}
    return f"mode={','.join(sorted(orders, key=orders.__getitem__))}"


def worth_trying(cell: Cell) -> list[Changes]:
    """Return the changes to try on a cell: single settings, and the pairs that help only together."""
    mode = cell.setup.mode
    for_torch = _for_script if cell.setup.model.is_script else _for_torch
    exact = _for_inductor(cell) if mode.uses_inductor else [] if mode.traits.own_kernels else for_torch(cell)
    threads = [] if mode.uses_inductor else _threads(cell)
    singles = [*exact, *threads, *(lossy(cell) if cell.setup.limit.allows_loss else [])]
    return [*(dict([setting]) for setting in singles), *(dict(pair) for pair in TOGETHER if set(pair) <= set(singles))]


def lossy(cell: Cell) -> list[Setting]:
    mode, on_cuda = cell.setup.mode, _is_on_cuda(cell)
    found: list[Setting] = [("precision", "bfloat16")] + [("precision", "float16"), ("tf32", True)] * on_cuda
    if cell.setup.is_inference:
        found += [("dtype", "bfloat16")]
        has_linear_layers = not cell.facts or cell.facts.convolution_share < ALL_CONVOLUTIONS
        if has_linear_layers and (mode.traits.own_kernels or mode.uses_inductor):  # torchao needs a compiler to gain
            found += ("quantize", "int8"), ("quantize", "int8_weights")
        found += [("quantize", "int8_static")] * mode.traits.own_kernels
    found = [(key, value) for key, value in found if not mode.traits.own_kernels or key in mode.traits.applies]
    if on_cuda and mode.traits.own_kernels:  # of these, only weights in int8 have a kernel there
        found = [setting for setting in found if setting[1] not in ("int8", "int8_static")]
    found = [(key, value) for key, value in found if value != "bfloat16" or not emulates_bfloat16(cell)]
    return found + [("dtype", "float16")] * (on_cuda and cell.setup.is_inference)


def instance_counts(most: int) -> list[int]:
    """Return `most` and those of its divisors that are at most half the count before, all above 1."""
    counts = [most] * (most > 1)
    for count in range(most // 2, 1, -1):
        counts += [count] * (most % count == 0 and 2 * count <= counts[-1])
    return counts


def emulates_bfloat16(cell: Cell) -> bool:
    """Whether the CPU lacks bfloat16, which is then several times slower than float32. Only Linux tells."""
    features = cpu_features()
    return cell.axes["device"] == "cpu" and len(features) > 1 and not any("bf16" in name for name in features)


def has_short_steps(cell: Cell) -> bool:
    return cell.step_ms is not None and cell.step_ms.deciding < SHORT_STEP_MS


def _for_torch(cell: Cell) -> Iterator[Setting]:
    facts, options, on_cuda = cell.facts, cell.setup.task.options, _is_on_cuda(cell)
    assert facts
    if cell.setup.requires_grad == "no_grad" and (has_short_steps(cell) or cell.setup.mode.is_eager):
        yield "requires_grad", "inference_mode"
    if facts.has_convolutions:
        yield "memory_format", "channels_last"
        yield from [("cudnn_benchmark", True)] * on_cuda
    if facts.attention in ("eager", "sdpa"):
        yield "attention", "eager" if facts.attention == "sdpa" else "sdpa"
    if facts.attention and on_cuda:
        yield from (("attention", kernel) for kernel in ("flash", "efficient", "cudnn"))
    if "fused" in options and facts.has_optimizer:
        yield "task.fused", True
    if "cache" in options:
        yield "task.cache", "static"


def _for_script(cell: Cell) -> Iterator[Setting]:
    facts = cell.facts
    assert facts and facts.script
    if facts.has_convolutions and "channels_last" not in facts.script.own_ways:
        yield "memory_format", "channels_last"
    if facts.has_convolutions and _is_on_cuda(cell) and "cudnn_benchmark" not in facts.script.own_ways:
        yield "cudnn_benchmark", True
    if facts.has_optimizer and "fused" not in facts.script.own_ways:
        yield "task.fused", True
    if facts.loader and cell.phases_ms.get("data", 0) > WAITING_SHARE * sum(cell.phases_ms.values()):
        now, cores = facts.loader.workers or 0, cell.environment.get("usable_cores") or 1
        counts = dict.fromkeys([0, min(2 * now or 2, cores), min(4 * now or 8, cores)])
        yield from (("task.workers", count) for count in counts if count != now)


def _for_inductor(cell: Cell) -> Iterator[Setting]:
    """Yield the few settings to try under Inductor, where each costs a compilation."""
    options = cell.setup.mode.options
    if "cache" in cell.setup.task.options:
        yield "task.cache", "static"
    if _is_on_cuda(cell) and "compile_mode" in options:
        yield "mode.compile_mode", "reduce-overhead"
    if _is_on_cuda(cell) and cell.setup.is_inference:
        yield "mode.freezing", True


def _threads(cell: Cell) -> Iterator[Setting]:
    threads = cell.axes["threads"]
    if cell.axes["device"] == "cpu" and isinstance(threads, int):
        yield from [("threads", 1)] * (threads > 1 and has_short_steps(cell))
        yield from [("threads", threads // 2)] * (threads >= MANY_THREADS)


def _is_on_cuda(cell: Cell) -> bool:
    return cell.axes["device"].startswith("cuda")
