"""Which settings are worth trying on a measured candidate, given its model, task, mode and device."""

from collections.abc import Iterator
from typing import Any

from runner import system
from runner.machine.host import usable_cores
from runner.records.applicability import takes
from runner.records.results import Cell
from runner.records.setup import FOR_CONVOLUTIONS
from runner.search.candidates import Changes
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


def worth_trying(cell: Cell) -> list[Changes]:
    """Return the changes to try on a cell: single settings, and the pairs that help only together."""
    mode = cell.setup.mode
    if mode.uses_inductor:
        singles = list(_for_inductor(cell))
    elif mode.traits.own_kernels:
        singles = list(_threads(cell))
    else:
        singles = [*_for_torch(cell), *_threads(cell)]
    if cell.setup.limit.allows_loss:
        singles += lossy(cell)
    singles = [setting for setting in singles if takes(cell.setup, setting[0]) and not _is_made_already(setting, cell)]
    pairs = [pair for pair in TOGETHER if set(pair) <= set(singles)]
    loading = [] if mode.uses_inductor else list(_loading(cell))
    return [dict([setting]) for setting in singles] + [dict(pair) for pair in pairs] + loading


def lossy(cell: Cell) -> list[Setting]:
    traits, on_cuda = cell.setup.mode.traits, _is_on_cuda(cell)
    found: list[Setting] = [("precision", "bfloat16")]
    if on_cuda:
        found += [("precision", "float16"), ("tf32", True)]
    if cell.setup.is_inference:
        found += [("dtype", "bfloat16"), *(("quantize", kind) for kind in _quantizations(cell))]
    if traits.own_kernels:
        found = [(key, value) for key, value in found if key in traits.applies]
    if emulates_bfloat16(cell):
        found = [(key, value) for key, value in found if value != "bfloat16"]
    if on_cuda and cell.setup.is_inference:
        found.append(("dtype", "float16"))
    return found


def instance_counts(most: int) -> list[int]:
    """Return `most` and those of its divisors that are at most half the count before, all above 1."""
    counts = [most] if most > 1 else []
    for count in range(most // 2, 1, -1):
        if most % count == 0 and 2 * count <= counts[-1]:
            counts.append(count)
    return counts


def emulates_bfloat16(cell: Cell) -> bool:
    """Whether the CPU lacks bfloat16, which is then several times slower than float32."""
    features = cpu_features()
    is_known = len(features) > 1 and (system.IS_LINUX or features[0] == "x86_64")
    return cell.axes["device"] == "cpu" and is_known and not any("bf16" in name for name in features)


def has_short_steps(cell: Cell) -> bool:
    return cell.step_ms is not None and cell.step_ms.deciding < SHORT_STEP_MS


def _for_torch(cell: Cell) -> Iterator[Setting]:
    facts, options, on_cuda = cell.facts, cell.setup.task.options, _is_on_cuda(cell)
    assert facts
    if cell.setup.requires_grad == "no_grad" and (has_short_steps(cell) or cell.setup.mode.is_eager):
        yield "requires_grad", "inference_mode"
    if facts.has_convolutions:
        yield from FOR_CONVOLUTIONS.items()
    if facts.has_convolutions and on_cuda:
        yield "cudnn_benchmark", True
    if facts.attention in ("eager", "sdpa"):
        yield "attention", "eager" if facts.attention == "sdpa" else "sdpa"
    if facts.attention and on_cuda:
        yield from (("attention", kernel) for kernel in ("flash", "efficient", "cudnn"))
    if "fused" in options and facts.has_optimizer:
        yield "task.fused", True
    if "cache" in options:
        yield "task.cache", "static"


def _loading(cell: Cell) -> Iterator[Changes]:
    """Other numbers of workers for the cell's loader, and persistent ones, if it waits for that."""
    if not ("workers" in cell.setup.task.options and cell.step_ms and cell.facts and cell.facts.loader):
        return
    between_epochs_ms = cell.epoch.between_ms if cell.epoch else 0
    if cell.phases_ms.get("data", 0) + between_epochs_ms <= WAITING_SHARE * cell.step_ms.deciding:
        return
    now, cores = cell.facts.loader.workers or 0, usable_cores()
    may_persist = not _is_made_already(("task.persistent", True), cell) and not cell.setup.task.options.get(
        "persistent"
    )
    for count in dict.fromkeys([0, now, 1, max(1, cores // 4), max(1, cores // 2), cores]):
        workers = {} if count == now else {"task.workers": count}
        if workers:
            yield workers
        if count and may_persist and cell.epoch:
            yield workers | {"task.persistent": True}


def _quantizations(cell: Cell) -> list[str]:
    mode = cell.setup.mode
    if mode.traits.own_loop:
        return mode.traits.quantizes
    if cell.setup.new_tokens and not _is_on_cuda(cell):  # the prompt stays in eager, where torchao is many times slower
        return []
    has_linear_layers = not cell.facts or cell.facts.convolution_share < ALL_CONVOLUTIONS
    if mode.traits.own_kernels and _is_on_cuda(cell):  # only weights in int8 have a kernel there
        return ["int8_weights"] if has_linear_layers else []
    found = []
    if has_linear_layers and (mode.traits.own_kernels or mode.uses_inductor):  # torchao needs a compiler to gain
        found += ["int8", "int8_weights"]
    if mode.traits.own_kernels:
        found.append("int8_static")
    return found


def _is_made_already(setting: Setting, cell: Cell) -> bool:
    """Whether the user's own code makes this setting. Those go by the name of their value or their option."""
    key, value = setting
    own = cell.facts.own_settings if cell.facts else []
    return value in own or key.removeprefix("task.") in own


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
        if threads > 1 and has_short_steps(cell):
            yield "threads", 1
        if threads >= MANY_THREADS:
            yield "threads", threads // 2


def _is_on_cuda(cell: Cell) -> bool:
    return cell.axes["device"].startswith("cuda")
