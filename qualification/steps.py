"""The steps. Each returns what it found, or raises StepError."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path

from qualification.bench import Bench, NotApplicableError, StepError
from runner.records.results import Cell
from runner.render.numbers import figure, with_interval

Step = Callable[[Bench], str]

WORKLOADS = Path(__file__).with_name("workloads.py")
CLOCK_TOLERANCE = 0.05
FILLED_SHARE = 0.6
ROW_MB = 4  # of the workload `Wide`
CPU_STAND_IN_MB = 400


def clock(bench: Bench) -> str:
    if not bench.on_gpu:
        raise NotApplicableError("CUDA events need a GPU")
    ours, events, unsynchronized = json.loads(bench.python("-m", "qualification.clock", bench.device))
    found = f"our clock {figure(ours)} ms, CUDA events {figure(events)} ms, without waiting {figure(unsynchronized)} ms"
    return _passed_if(abs(ours / events - 1) < CLOCK_TOLERANCE, found)


def known_ratios(bench: Bench) -> str:
    """Identical cells, and two that do 21 blocks of work in place of 20."""
    model = "model=custom", f"model.factory={WORKLOADS}:Repeated", "model.input_shape=[1024]"
    axes = "+model.kwargs.blocks=20,21", "label=a,b", "versus=[model.kwargs.blocks]"
    effort = "measure.templates=2", "measure.budget_s=5", "measure.max_sets=12"
    _, *cells = bench.sweep(*model, *axes, f"batch_size={8192 if bench.on_gpu else 16}", effort=effort).values()
    identical, *longer = (cell.verdict for cell in cells)
    is_near = all(abs(cell.relative_speed * 21 / 20 - 1) < 0.02 for cell in cells[1:])
    return _passed_if(identical in ("same", "inconclusive") and set(longer) == {"slower"} and is_near, _speedups(cells))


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
    """Two replicates do not fit together, and neither may be called `oom`."""
    card_mb = bench.environment.get("gpu_memory_mb") if bench.on_gpu else CPU_STAND_IN_MB
    if not card_mb:
        raise StepError("no earlier step has learnt the size of the GPU's memory")
    rows = int(FILLED_SHARE * card_mb / ROW_MB)
    model = "model=custom", f"model.factory={WORKLOADS}:Wide", "model.input_shape=[16]"
    eager, trace = bench.sweep(*model, f"batch_size={rows}", "mode=eager,trace").values()
    peak_mb = (eager.peak_device_memory_mb if bench.on_gpu else eager.peak_memory_mb) or 0
    found = f"peak {peak_mb:,.0f} MB for {rows * ROW_MB:,} MB of activations; {_speedups([trace])}"
    return _passed_if(not bench.on_gpu or (not trace.took_turns and 1 <= peak_mb / (rows * ROW_MB) < 1.2), found)


def every_mode(bench: Bench) -> str:
    model = "model=convnet", "task=inference", "model.image_size=32", "batch_size=32"
    return _speedups(bench.sweep(*model, "mode=eager,trace,script,freeze,export,compile,aoti").values())


def reduce_overhead(bench: Bench) -> str:
    modes = "mode=eager,compile", "mode.compile_mode=reduce-overhead"
    cells = bench.sweep("model=simple_net", "task=inference,train", *modes).values()
    skips = sum(cell.facts.mode.get("cuda_graph_skips", 0) for cell in cells if cell.facts)
    return _passed_if(not (skips and bench.on_gpu), f"{_speedups(cells)}; {skips} CUDA graphs skipped")


def _ready_sweep(name: str, *on_gpu: str) -> Step:
    def step(bench: Bench) -> str:
        cells = bench.sweep(f"sweep={name}", *(on_gpu if bench.on_gpu else ())).values()
        calls = "; ".join(f"{cell.name} {', '.join(map(figure, cell.first_calls_ms[:3]))}" for cell in cells)
        return f"{_speedups(cells)}. Calls 1 to 3 in ms: {calls}"

    return step


def _speedups(cells: Iterable[Cell]) -> str:
    return "; ".join(f"{cell.name} {with_interval(cell.speedup)} {cell.verdict}" for cell in cells if cell.speedup)


def _passed_if(condition: bool, found: str) -> str:
    if not condition:
        raise StepError(found)
    return found


# Those that compile come last, since they are the likeliest to run out of time.
STEPS: dict[str, Step] = {
    **{step.__name__: step for step in (clock, training_layers, known_ratios, full_card)},
    "trace_training": _ready_sweep("trace_training", "batch_size=128"),
    "script_warmup": _ready_sweep("script_warmup"),
    "second_call_spike": _ready_sweep("second_call_spike", "batch_size=64"),
    **{step.__name__: step for step in (reduce_overhead, every_mode)},
}
