"""Are the verdicts right? Each row is a trial, repeated over the step sizes, and a summary."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from statistics import median
from typing import Any

from benchmarks import trials
from benchmarks.rows import Figure, Row
from benchmarks.trials import SIZES, Workload

Found = list[dict[str, Any]]
OURS = "torch-matrix"
THREADS = ("1", "auto")
MODELS = ("squeezenet1_0", "resnet18", "mobilenet_v3_small", "simple_net")
IDENTICAL: list[tuple[list[str], Callable[[], AbstractContextManager[None]]]] = [
    *(
        (Workload(size, threads=threads).overrides, disturbance)
        for disturbance in (nullcontext, trials.bursts)
        for threads in THREADS
        for size in SIZES
    ),
    *(([f"model={model}", f"mode={mode}"], nullcontext) for mode in ("eager", "trace") for model in MODELS),
]


def _size(trial: int) -> str:
    return SIZES[trial % len(SIZES)]


def _identical(number: int) -> Found:
    overrides, disturbance = IDENTICAL[number]
    with disturbance():
        cells = trials.sweep(*overrides, trials.SIX_ALIKE).cells
    return [{"truth": 1, **cell["speedup"]} for cell in cells[1:]]


def _five_percent(number: int) -> Found:
    return trials.one_block_apart(Workload(_size(number), threads=THREADS[number % len(THREADS)]))


def _false_verdicts(found: Found) -> Iterator[Figure]:
    false = sum(one["verdict"] in ("faster", "slower") for one in found)
    yield Figure("called faster or slower", f"{false} of {len(found)}", "at most 1 in 100", false <= len(found) / 100)
    yield Figure("called the same", f"{sum(one['verdict'] == 'same' for one in found)} of {len(found)}")
    yield _coverage(found)
    yield Figure("median error", f"{_median_error(found):.2%}")


def _detection(least_share: float, largest_error: float | None = None) -> Any:
    def summarize(everyones: Found) -> Iterator[Figure]:
        methods = {name: [one for one in everyones if one["method"] == name] for name in (OURS, *trials.PEERS)}
        ours = methods.pop(OURS)
        hits, wrong = sum(one["verdict"] == "slower" for one in ours), sum(one["verdict"] == "faster" for one in ours)
        yield Figure("found", f"{hits} of {len(ours)}", f"{least_share:.0%}", hits >= least_share * len(ours))
        for size in dict.fromkeys(one["size"] for one in ours):
            sized = [one for one in ours if one["size"] == size]
            hits_here = sum(one["verdict"] == "slower" for one in sized)
            yield Figure(
                f"  with steps of {size}", f"{hits_here} of {len(sized)}, median error {_median_error(sized):.2%}"
            )
        yield Figure("found with the wrong sign", str(wrong), "never", wrong == 0)
        yield Figure("estimates with the wrong sign", str(sum(one["value"] > 1 for one in ours)))
        yield _coverage(ours)
        error = _median_error([one for one in ours if one["threads"] == "1"])
        if not all(methods.values()):
            target = (f"at most {largest_error:.2%}", error <= largest_error) if largest_error else ("", None)
            yield Figure("median error on one thread", f"{error:.2%}", *target)
            return
        limit = min(max(_median_error(methods["torch.utils.benchmark"]) / 10, 0.003), _median_error(methods["pyperf"]))
        yield Figure("median error", f"{error:.2%}", f"at most {limit:.2%}", error <= limit)
        for name, theirs in methods.items():
            held = "no interval" if theirs[0]["low"] is None else f"interval holds {_held(theirs)} of {len(theirs)}"
            signs = sum(one["value"] > 1 for one in theirs)
            yield Figure(name, f"median error {_median_error(theirs):.2%}, wrong sign {signs}, {held}")

    return summarize


def _held(found: Found) -> int:
    return sum(one["low"] <= one["truth"] <= one["high"] for one in found)


def _coverage(found: Found) -> Figure:
    return Figure(
        "intervals that hold the truth", f"{_held(found)} of {len(found)}", "90%", _held(found) >= 0.9 * len(found)
    )


def _median_error(found: Found) -> float:
    return median(abs(one["value"] / one["truth"] - 1) for one in found)


ROWS = {
    "identical": Row(_identical, _false_verdicts, trials=len(IDENTICAL)),
    "five_percent": Row(_five_percent, _detection(0.95, 0.0025)),
    "peers": Row(lambda n: trials.one_block_apart(Workload(_size(n)), with_peers=True), _detection(0.95), trials=6),
    "one_percent": Row(
        lambda n: trials.one_block_apart(Workload(_size(n), blocks=100), "measure=careful", "measure.margin=0.005"),
        _detection(0.8),
        trials=10,
    ),
}
