"""A plain program that serves a model and prints its peak memory in MB: `eager`, `mapped`, or `onnx FILE`."""

import os
import re
import sys
from pathlib import Path
from typing import Any

CALLS = 5


def layers() -> Any:
    from torch import nn

    return nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(24)))


def mapped() -> Any:
    """384 MB of weights, mapped from `weights.pt` in the current folder."""
    import torch

    with torch.device("meta"):
        model = layers()
    model.load_state_dict(torch.load("weights.pt", mmap=True), assign=True)
    return model


def _serve_with_torch(kind: str) -> None:
    import torch

    if kind == "mapped":
        model, inputs = mapped().eval(), torch.randn(8, 2048)
    else:
        import torchvision

        model, inputs = torchvision.models.resnet18().eval(), torch.randn(8, 3, 224, 224)
    with torch.no_grad():
        for _ in range(CALLS):
            model(inputs)


def _serve_without_torch(file: str) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import numpy as np
    import onnxruntime

    session = onnxruntime.InferenceSession(file)
    for _ in range(CALLS):
        session.run(None, {session.get_inputs()[0].name: np.ones((8, 3, 224, 224), np.float32)})


if __name__ == "__main__":
    if sys.argv[1] == "onnx":
        _serve_without_torch(sys.argv[2])
    else:
        _serve_with_torch(sys.argv[1])
    print(int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024)
