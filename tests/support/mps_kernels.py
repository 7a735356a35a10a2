"""Which operators run on MPS, by torch's own list of kernels."""

import functools
import sys
from pathlib import Path

import torch
import torchgen
import yaml

import runner

LIST = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
OURS, BETWEEN = str(Path(runner.__file__).parent), (str(Path(torch.__file__).parent), str(Path(__file__).parent))


@functools.cache
def _entries():
    return {entry["func"].partition("(")[0]: entry for entry in yaml.load(LIST.read_bytes(), yaml.CSafeLoader)}


def has(operator):
    return _has(operator.name().removeprefix("aten::"))


def _has(name):
    entry = _entries().get(name, {})
    backends = " ".join(entry.get("dispatch", ()))
    if any(word.strip(",") == "MPS" or word.startswith("Composite") for word in backends.split()):
        return True
    return _has(entry["structured_delegate"]) if "structured_delegate" in entry else not backends


def is_asked_by_us():
    """Whether the running operator was called by the runner's code, and not by a model, a loss or an optimizer."""
    frame = sys._getframe()
    while frame.f_code.co_filename.startswith(BETWEEN):
        if frame.f_code.co_name in ("_call_impl", "backward", "grad", "step"):
            return False
        frame = frame.f_back
    return frame.f_code.co_filename.startswith(OURS)
