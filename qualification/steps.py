"""The steps. Each returns what it found, or raises StepError."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path

from qualification.bench import Bench, NotApplicableError, StepError
from runner.records.results import Cell
from runner.render.answers import best
from runner.render.numbers import figure, with_interval

Step = Callable[[Bench], str]

WORKLOADS = Path(__file__).with_name("workloads.py")
SCRIPT = WORKLOADS.with_name("train.py")
CLOCK_TOLERANCE = 0.05
FILLED_SHARE = 0.6
ROW_MB = 4  # of the workload `Wide`
CPU_STAND_IN_MB = 400
RESNET18_MB = 44  # of weights
UPDATES = "weight updates"


def clock(bench: Bench) -> str:
    if not bench.on_gpu:
        raise NotApplicableError("CUDA events need a GPU")
    ours, events, unsynchronized = json.loads(bench.python("-m", "qualification.clock", bench.device))
    found = f"our clock {figure(ours)} ms, CUDA events {figure(events)} ms, without waiting {figure(unsynchronized)} ms"
    return _passed_if(abs(ours / events - 1) < CLOCK_TOLERANCE, found)


def known_ratios(bench: Bench) -> str:
    """Check the verdicts for two identical cells, and for two that do 21 blocks of work in place of 20."""
    model = "model=custom", f"model.factory={WORKLOADS}:Repeated", "model.input_shape=[1024]"
    axes = "+model.kwargs.blocks=20,21", "label=a,b", "versus=[model.kwargs.blocks]"
    effort = "measure.templates=2", "measure.budget_s=5", "measure.max_sets=12"
    _, *cells = bench.sweep(*model, *axes, f"batch_size={8192 if bench.on_gpu else 16}", effort=effort).values()
    identical, *longer = (cell.verdict for cell in cells)
    is_near = all(abs(cell.relative_speed * 21 / 20 - 1) < 0.02 for cell in cells[1:])
    return _passed_if(identical in ("same", "inconclusive") and set(longer) == {"slower"} and is_near, _speedups(cells))


def training_step(bench: Bench) -> str:
    """Check that a training step updates the weights correctly, with a fused optimizer and under autocast."""
    precisions = "precision=float32,bfloat16" + ",float16" * bench.on_gpu
    model = "model=convnet", "model.image_size=16", "batch_size=32", "task.fused=false,true"
    _, *cells = bench.sweep(*model, precisions, *["tf32=false"] * bench.on_gpu).values()
    fused = next(cell.deviation for cell in cells if not cell.setup.is_lossy)
    errors = [cell.deviation.error for cell in cells if cell.deviation]
    found = f"{_speedups(cells)}; deviations up to {max(errors, default=0):.2g}"
    return _passed_if(len(errors) == len(cells) and bool(fused and fused.same and UPDATES in fused.compared), found)


def script(bench: Bench) -> str:
    """Check that `device=auto` follows a script to the GPU, and one that stays on the CPU to that."""
    devices = list(dict.fromkeys([bench.device, "cpu"]))
    command = "--", "python", str(SCRIPT), "{device}"
    axes = f"+args.device={','.join(map(repr, devices))}", "memory_format=contiguous,channels_last"
    cells = bench.sweep(*axes, "task.protect=false", *command).values()  # it writes nothing
    used = list(dict.fromkeys(cell.environment["device"] for cell in cells))
    is_followed = [name.partition(":")[0] for name in used] == [name.partition(":")[0] for name in devices]
    return _passed_if(is_followed and not any(cell.differs for cell in cells), f"on {used}; {_speedups(cells)}")


def half_precision(bench: Bench) -> str:
    """Check that `model=hf` in bfloat16 stays close to float32, in less memory."""
    bench.require("transformers")
    folder = bench.python("-m", "qualification.llama").strip()
    model = "model=hf", f"model.name={folder}", "model.sequence_length=512"
    exact, half = bench.sweep(*model, "dtype=auto,bfloat16", "limit.error=0.2").values()
    error, sizes = half.deviation.error if half.deviation else 0, [cell.peak_mb or 0 for cell in (exact, half)]
    found = f"{_speedups([half])}; deviation {error:.2g}; {sizes[1]:,.0f} MB against {sizes[0]:,.0f}"
    return _passed_if(error > 0 and (sizes[1] < sizes[0] or not bench.on_gpu), found)


def best_folder(bench: Bench) -> str:
    """Check that `best` picks the trace, and that the folder it writes runs in another program."""
    model = "model=custom", f"model.factory={WORKLOADS}:Waiting", "model.input_shape=[64]", "batch_size=8"
    folder, results = bench.run("best", *model, "mode=eager,trace", "measure=quick", "limit.memory_mb=4000")
    if not (results.best and results.best.confirmed and results.best.folder and results.best.folder.saved):
        raise StepError(" ".join([best.answer(results), *best.what_is_missing(results)]))
    error = float(bench.python("-m", "qualification.folder", str(folder.handed_over), bench.device))
    return _passed_if(error < 1e-4, f"{best.answer(results)} In another program its largest error is {error:.1g}.")


def generation(bench: Bench) -> str:
    bench.require("transformers")
    model = "model=custom", f"model.factory={WORKLOADS}:language_model", f"model.inputs={WORKLOADS}:prompts"
    task = "task=generate", "task.new_tokens=8", "task.cache=static"
    cells = bench.sweep(*model, *task, "mode=eager,compile", "mode.compile_mode=reduce-overhead").values()
    rates = ", ".join(figure(cell.generation.tokens_per_s) for cell in cells if cell.generation)
    return _passed_if(not any(cell.differs for cell in cells), f"{_speedups(cells)}; tokens/s {rates}")


def onnx(bench: Bench) -> str:
    """Check ONNX Runtime's results, and that its weights count as memory although torch did not allocate them."""
    bench.require("onnxruntime", "onnxscript")
    _, cell = bench.sweep("model=resnet18", "mode=eager,onnx").values()
    found = f"{_speedups([cell])}; {cell.peak_mb or 0:,.0f} MB"
    return _passed_if(not cell.differs and (not bench.on_gpu or (cell.peak_mb or 0) > RESNET18_MB), found)


def quantizing(bench: Bench) -> str:
    bench.require("torchao")
    model = "model=custom", f"model.factory={WORKLOADS}:Repeated", "+model.kwargs.blocks=2", "model.input_shape=[1024]"
    _, cell = bench.sweep(*model, "batch_size=64", "mode=compile", "quantize=none,int8", "limit.error=0.1").values()
    return _passed_if(
        cell.differs, f"{_speedups([cell])}; deviation {cell.deviation.error if cell.deviation else 0:.2g}"
    )


def training_layers(bench: Bench) -> str:
    size = 32 if bench.on_gpu else 1
    (cell,) = bench.sweep("model=resnet18", "task=train", "layers=true", f"batch_size={size}").values()
    left_out = cell.layers_unattributed["backward"]
    found = f"{len(cell.layers)} modules, {left_out:.0%} of backward not attributed"
    is_described = all(cell.environment[key] for key in ("cuda", "cudnn", "driver", "gpu_memory_mb", "cuda_libraries"))
    if bench.on_gpu and not (is_described and cell.peak_device_memory_mb and cell.unsynchronized_phases_ms):
        raise StepError(f"{found}; but the GPU's description, its memory or the unsynchronized phases are missing")
    return _passed_if(left_out < 0.2, found)


def full_card(bench: Bench) -> str:
    """Check that two replicates that do not fit on the GPU together are both measured, and neither is called `oom`."""
    asking = f"import torch; print(torch.cuda.mem_get_info({bench.device!r})[1] / 2**20)"
    card_mb = float(bench.python("-c", asking)) if bench.on_gpu else CPU_STAND_IN_MB
    rows = int(FILLED_SHARE * card_mb / ROW_MB)
    model = "model=custom", f"model.factory={WORKLOADS}:Wide", "model.input_shape=[16]"
    eager, trace = bench.sweep(*model, f"batch_size={rows}", "mode=eager,trace").values()
    peak_mb = (eager.peak_device_memory_mb if bench.on_gpu else eager.peak_memory_mb) or 0
    found = f"peak {peak_mb:,.0f} MB for {rows * ROW_MB:,} MB of activations; {_speedups([trace])}"
    return _passed_if(not bench.on_gpu or (not trace.took_turns and 1 <= peak_mb / (rows * ROW_MB) < 1.2), found)


def explaining(bench: Bench) -> str:
    """Check that `explain` puts a large matrix product near the FLOP/s ceiling, and finds its activations' memory."""
    model = "model=custom", f"model.factory={WORKLOADS}:Repeated", "+model.kwargs.blocks=4", "model.input_shape=[1024]"
    (cell,) = bench.sweep(*model, f"batch_size={16384 if bench.on_gpu else 256}", "explain=true").values()
    share = cell.work and cell.work.share_of_ceiling
    found = f"{share or 0:.0%} of the ceiling; MB: {', '.join(f'{k} {v:.0f}' for k, v in cell.memory_mb.items())}"
    return _passed_if(bool(share and share > 0.4 and cell.memory_mb.get("activations")), found)


def two_ranks(bench: Bench) -> str:
    """Check training with two ranks: over NCCL on two GPUs, or over gloo on the CPU."""
    if bench.on_gpu and int(bench.python("-c", "import torch; print(torch.cuda.device_count())")) < 2:
        raise NotApplicableError("it needs two GPUs")
    _, cell = bench.sweep("model=simple_net", "ranks=1,2").values()
    check, scaling = cell.gradient_check, cell.scaling
    if not (check and scaling and scaling.efficiency and scaling.synchronizing_ms):
        raise StepError("the gradients, the efficiency or the time of synchronizing is missing")
    found = f"efficiency {scaling.efficiency.value:.0%}; synchronizing adds {figure(scaling.synchronizing_ms.value)} ms"
    return _passed_if(not check.why_not, f"{found}; gradients off by {check.whole_error}")


def every_mode(bench: Bench) -> str:
    model = "model=convnet", "task=inference", "model.image_size=32", "batch_size=32"
    return _speedups(bench.sweep(*model, "mode=eager,trace,script,freeze,export,compile").values())


def aoti(bench: Bench) -> str:
    model = "model=convnet", "task=inference", "model.image_size=32", "batch_size=32"
    return _speedups(bench.sweep(*model, "mode=eager,aoti").values())


def reduce_overhead(bench: Bench) -> str:
    modes = "mode=eager,compile", "mode.compile_mode=reduce-overhead"
    cells = bench.sweep("model=simple_net", "task=inference,train", *modes).values()
    skips = sum(cell.facts.mode.get("cuda_graph_skips", 0) for cell in cells if cell.facts)
    return _passed_if(not (skips and bench.on_gpu), f"{_speedups(cells)}; {skips} CUDA graphs skipped")


def _ready_sweep(name: str, *on_gpu: str) -> Step:
    def step(bench: Bench) -> str:
        cells = bench.sweep(f"sweep={name}", *(on_gpu if bench.on_gpu else ())).values()
        calls = "; ".join(f"{cell.name} {', '.join(map(figure, cell.first_calls_ms[:3]))}" for cell in cells)
        return ". ".join(filter(None, [_speedups(cells), f"Calls 1 to 3 in ms: {calls}"]))

    return step


def _speedups(cells: Iterable[Cell]) -> str:
    return "; ".join(f"{cell.name} {with_interval(cell.speedup)} {cell.verdict}" for cell in cells if cell.speedup)


def _passed_if(condition: bool, found: str) -> str:
    if not condition:
        raise StepError(found)
    return found


# Each step with its time limit in seconds. The cheapest and most telling come first.
STEPS: dict[str, tuple[Step, int]] = {
    "clock": (clock, 45),
    **{step.__name__: (step, 120) for step in (training_step, script, best_folder, known_ratios, half_precision)},
    **{step.__name__: (step, 120) for step in (training_layers, full_card)},
    **{step.__name__: (step, 180) for step in (reduce_overhead, generation, onnx, quantizing)},
    **{step.__name__: (step, 120) for step in (explaining, two_ranks)},
    "trace_training": (_ready_sweep("trace_training", "batch_size=128"), 90),
    "script_warmup": (_ready_sweep("script_warmup", "batch_size=64"), 90),
    "backward_layers": (_ready_sweep("backward_layers", "batch_size=128"), 90),
    "input_gradients": (_ready_sweep("input_gradients", "task.samples=40000"), 180),
    "second_call_spike": (_ready_sweep("second_call_spike", "batch_size=64"), 120),
    **{step.__name__: (step, 240) for step in (every_mode, aoti)},
}
