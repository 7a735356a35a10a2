"""Does a search end with an answer where steps are slow, and how many copies of large weights does a process hold?"""

import contextlib
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from benchmarks import photos, trials
from benchmarks.costs import RUNNER
from benchmarks.rows import Figure, Row

Found = list[dict[str, Any]]

TIME_S, FEWEST_CANDIDATES = 240, 3
SLOW = {
    "facebook/detr-resnet-50": ("model.dataset=photos",),
    "bert-base-uncased": ("batch_size=16", "model.sequence_length=256"),
}
UNCONFIRMED = 5  # an exit status that says nothing against the memory
WIDTH, LAYERS = 4096, 16
WEIGHTS_BYTES = 4 * LAYERS * WIDTH * (WIDTH + 1)
LARGE = f"""
import torch

def build(width):
    layers = [torch.nn.Sequential(torch.nn.Linear(width, width), torch.nn.Tanh()) for _ in range({LAYERS})]
    return torch.nn.Sequential(*layers)
"""
MODEL = "model=custom", "model.factory=large.py:build", "batch_size=1", "measure=quick", "tracking=none"
COMMANDS = {
    "a sweep with compile": (("-m", "mode=eager,compile"), 1.5),
    "a search with onnx": (("best", "mode=eager,onnx"), 3),
}


def _slow(number: int) -> Found:
    name, overrides = list(SLOW.items())[number]
    with tempfile.TemporaryDirectory() as folder:
        photos.link(Path(folder, "photos"), has_labels=False, count=5)
        model = "model=hf", f"model.name={name}", "model.pretrained=true"
        results, seconds = trials.best(Path(folder), *model, *overrides, f"limit.time_s={TIME_S}")
    best, working = results["best"], [cell for cell in results["cells"] if cell["status"] == "ok"]
    winner = next((cell["name"] for cell in working if cell["id"] == best["cell"]), None)
    found = {"winner": winner, "speedup": best["speedup"], "confirmed": best["confirmed"], "candidates": len(working)}
    return [{"name": name, "seconds": seconds, "step_ms": working[0]["step_ms"]["median"]} | found]


def _in_time(found: Found) -> Iterator[Figure]:
    for one in found:
        answer = f"{one['winner']} at {one['speedup']['value']:.2f}" if one["winner"] else "no answer"
        state = "confirmed" if one["confirmed"] else "unconfirmed"
        measured = f"{answer}, {state}, of {one['candidates']} candidates in {one['seconds']:.0f} s"
        is_met = one["confirmed"] and one["candidates"] >= FEWEST_CANDIDATES and one["seconds"] <= TIME_S
        target = f"confirmed, of {FEWEST_CANDIDATES}, in {TIME_S} s"
        yield Figure(f"{one['name']}, {one['step_ms']:,.0f} ms a step", measured, target, is_met)


def _largest_process(command: tuple[str, ...], folder: str) -> int:
    """The highest peak of resident memory among a command's Python processes, in bytes."""
    largest = 0
    with psutil.Popen(command, cwd=folder, stdout=sys.stderr) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, OSError):
                for member in (one for one in process.children(recursive=True) if "python" in one.name()):
                    lines = Path(f"/proc/{member.pid}/status").read_text().splitlines()
                    largest = max([largest, *(1024 * int(one.split()[1]) for one in lines if one.startswith("VmHWM"))])
            time.sleep(0.05)
    if process.returncode not in (0, UNCONFIRMED):
        raise RuntimeError(f"{command} exited with {process.returncode}")
    return largest


def _weights(number: int) -> Found:
    """Imports are what the same command takes with a model of almost no weights."""
    name, ((first, modes), _) = list(COMMANDS.items())[number]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "large.py").write_text(LARGE)
        sizes = ((f"+model.kwargs.width={width}", f"model.input_shape=[{width}]") for width in (8, WIDTH))
        imports, largest = (_largest_process((*RUNNER, first, *MODEL, modes, *size), folder) for size in sizes)
    return [{"name": name, "copies": (largest - imports) / WEIGHTS_BYTES}]


def _copies(found: Found) -> Iterator[Figure]:
    for one in found:
        most = COMMANDS[one["name"]][1]
        yield Figure(one["name"], f"{one['copies']:.2f} times the weights", f"at most {most}", one["copies"] <= most)


ROWS = {
    "slow_steps": Row(_slow, _in_time, trials=len(SLOW), short_trials=1),
    "large_weights": Row(_weights, _copies, trials=len(COMMANDS), short_trials=1),
}
