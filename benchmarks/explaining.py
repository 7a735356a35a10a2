"""`explain=true` and `goal=batch`: the share of the ceiling, its cost, fragile layers, and the largest batch."""

import json
import math
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.rows import Figure, Row
from benchmarks.trials import HERE, best, sweep

PRODUCT = "model=custom", "model.factory=torch.nn:Linear", "model.input_shape=[2500]", "batch_size=2000"
PRODUCT_SIZES = "+model.kwargs.in_features=2500", "+model.kwargs.out_features=2000"
MODELS = {
    "a large matrix product": (*PRODUCT, *PRODUCT_SIZES),
    "resnet18 in eager and onnx": ("model=resnet18", "mode=eager,onnx"),
    "resnet18 in training": ("model=resnet18", "task=train", "batch_size=2"),
    "vit_b_16": ("model=vit_b_16",),
}
LOSSY = {"bfloat16": "precision=bfloat16", "int8": "quantize=int8"}
DEPTH, PLACES, LIMIT = 12, 20, 0.1
LIMIT_MB = 2000
PLAIN_TRAINING = """
import resource, sys, torch, torchvision
model, rows = torchvision.models.resnet18(), int(sys.argv[1])
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
images, labels = torch.randn(rows, 3, 224, 224), torch.randint(1000, (rows,))
for _ in range(5):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def _ceiling_trial(number: int) -> list[dict[str, Any]]:
    name = list(MODELS)[number]
    return [{"model": name, **cell["work"]} for cell in sweep(*MODELS[name], "explain=true", "measure=quick").cells]


def _summarize_ceiling(found: list[dict[str, Any]]) -> Iterator[Figure]:
    for name in dict.fromkeys(one["model"] for one in found):
        # Not `share_of_ceiling`, which is withheld beyond 105%.
        shares = [one["flops_per_s"] / one["ceiling_flops_per_s"] for one in found if one["model"] == name]
        least = 0.85 if name == next(iter(MODELS)) else 0
        measured = ", ".join(f"{share:.0%}" for share in shares)
        yield Figure(name, measured, f"{least:.0%} to 105%", least <= min(shares) and max(shares) <= 1.05)


def _cost_trial(number: int) -> list[dict[str, Any]]:
    order = ("false", "true") if number % 2 else ("true", "false")
    done = {value: sweep("model=resnet18", f"explain={value}") for value in order}
    step_ms = {value: one.cells[0]["step_ms"]["median"] for value, one in done.items()}
    return [{"added_s": done["true"].seconds - done["false"].seconds, "step": step_ms["true"] / step_ms["false"]}]


def _summarize_cost(found: list[dict[str, Any]]) -> Iterator[Figure]:
    added_s, steps = max(one["added_s"] for one in found), sorted(one["step"] for one in found)
    yield Figure("added by explain=true, at most", f"{added_s:.0f} s", "at most 60 s", added_s <= 60)
    measured = f"{median(steps):.3f} ({steps[0]:.3f} to {steps[-1]:.3f})"
    yield Figure("its step time over that without", measured, "within 2%", abs(median(steps) - 1) <= 0.02)


def _fragile_trial(number: int) -> list[dict[str, Any]]:
    """In one process, since nothing here is timed."""
    command = [sys.executable, "-m", __name__, list(LOSSY)[number]]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])


def _plant_and_blame(under: str) -> Iterator[dict[str, Any]]:
    from runner.matrix import app
    from runner.records.machine import Resolved
    from runner.records.protocol import Baseline
    from runner.worker.replicate import TorchReplicate

    file, resolved = HERE.parent / "tests/cases/fragile_layer.py", Resolved("cpu", 1, "system")

    def error(setup: Any) -> float:
        (replicate := TorchReplicate()).start(setup, resolved, "")
        deviation = replicate.check(Baseline("eager", setup, None), True, True, False, False).inspection.deviation
        return deviation.error if deviation else math.inf

    for seed in range(PLACES):
        place = random.Random(seed).randrange(DEPTH)
        model = "model=custom", f"model.factory={file}:build", f"model.inputs={file}:inputs", "batch_size=8"
        planted = (
            f"+model.kwargs.{key}={value}" for key, value in {"under": under, "place": place, "depth": DEPTH}.items()
        )
        matrix = app.load_matrix([*model, *planted, LOSSY[under], f"seed={seed}"])
        assert matrix
        (replicate := TorchReplicate()).set_up(setup := matrix.drafts[0].setup, resolved)
        first = replicate.layer_errors(blames_mode=False).errors[0].module
        errors = {"before": error(setup), "after": error(setup.changed(keep_float=first))}
        yield {"under": under, "is_first": f"{first}.".startswith(f"blocks.{place}.first."), **errors}


def _summarize_fragile(found: list[dict[str, Any]]) -> Iterator[Figure]:
    for under in dict.fromkeys(one["under"] for one in found):
        own = [one for one in found if one["under"] == under]
        named, cured = sum(one["is_first"] for one in own), sum(one["after"] < LIMIT < one["before"] for one in own)
        errors = (
            f"median error {median(one['before'] for one in own):.0%}, then {median(one['after'] for one in own):.1%}"
        )
        yield Figure(f"{under}: named first", f"{named} of {len(own)}", "19 of 20", named >= 19)
        yield Figure(
            f"{under}: brought under {LIMIT:.0%}", f"{cured} of {len(own)} ({errors})", "19 of 20", cured >= 19
        )


def _batch_trial(_: int) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        asked = "goal=batch", "model=resnet18", "task=train", f"limit.memory_mb={LIMIT_MB}", "tracking=none"
        results, seconds = best(Path(folder), *asked)
    size = results["cells"][0]["axes"]["batch_size"]
    sizes = size, math.ceil(1.15 * size)
    peaks = [float(subprocess.check_output([sys.executable, "-c", PLAIN_TRAINING, str(rows)])) for rows in sizes]
    return [{"sizes": sizes, "peaks": peaks, "seconds": seconds}]


def _summarize_batch(found: list[dict[str, Any]]) -> Iterator[Figure]:
    for one in found:
        (size, more), (peak, beyond) = one["sizes"], one["peaks"]
        measured = f"{peak:,.0f} MB at {size}, {beyond:,.0f} MB at {more}"
        yield Figure("a plain program's peak", measured, f"{LIMIT_MB:,} between them", peak <= LIMIT_MB < beyond)
        yield Figure("the search", f"{one['seconds']:.0f} s", "at most 180 s", one["seconds"] <= 180)


ROWS = {
    "ceiling": Row(_ceiling_trial, _summarize_ceiling, trials=len(MODELS), short_trials=1),
    "explain_cost": Row(_cost_trial, _summarize_cost, trials=3, short_trials=1),
    "fragile_layer": Row(_fragile_trial, _summarize_fragile, trials=len(LOSSY), short_trials=1),
    "largest_batch": Row(_batch_trial, _summarize_batch, trials=1, short_trials=1),
}

if __name__ == "__main__":
    print(json.dumps(list(_plant_and_blame(sys.argv[1]))))
