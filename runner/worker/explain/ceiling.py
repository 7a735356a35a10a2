"""How fast this machine can do arithmetic in a cell's data type, on its threads. No table of peaks tells that."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import median

import torch
from torch import nn

from runner.recipes.source import Found
from runner.records.explanation import Kernel
from runner.records.machine import Resolved
from runner.records.parts import EAGER, Model, Part
from runner.records.setup import Setup
from runner.worker import recipe
from runner.worker.timing.clock import Clock

LAYERS = 4  # so that converting the input and the output costs little
SMALLEST_SIDE, LARGEST_SIDE = 256, 8192
LONG_ENOUGH_S = 0.025
CHANNELS = 256
STREAMED_BYTES = 64 * 2**20  # in each of three tensors, which no cache holds
TRIES = 4


@dataclass(frozen=True)
class Probe:
    name: str
    flops: int
    run: Callable[[], object]


class CeilingMeter:
    """It keeps the fastest of some large matrix products and convolutions, by torch and by the cell's own runtime."""

    def __init__(self, setup: Setup, resolved: Resolved, clock: Clock, dtype: str, convolves: bool) -> None:
        self._resolved, self._clock, self._dtype = resolved, clock, getattr(torch, dtype)
        self._probe = max(self._probes(_for_probes(setup), convolves), key=self._best_rate)
        self.kernel = Kernel(self._probe.name, self._bytes_per_s())

    def turn(self, duration_ms: float) -> float:
        """Returns FLOPs a second."""
        self._seconds(self._probe.run)  # the other turns have emptied the caches
        times = [self._seconds(self._probe.run)]
        while sum(times) < duration_ms / 1000:
            times.append(self._seconds(self._probe.run))
        return self._probe.flops / median(times)

    def _probes(self, setup: Setup, convolves: bool) -> Iterator[Probe]:
        in_torch, side = setup.changed(mode=EAGER, **setup.approximated_axes), SMALLEST_SIDE
        while side < LARGEST_SIDE:
            probe = self._products(in_torch, side)
            if probe.flops / self._best_rate(probe) > LONG_ENOUGH_S:
                break
            side *= 2
        for way in [in_torch, *[setup] * setup.mode.traits.own_kernels]:
            for make in [self._products, *[self._convolutions] * convolves]:
                with contextlib.suppress(NotImplementedError):  # as int8 that leaves convolutions alone
                    yield make(way, side)
        if setup.quantizes_by_torchao and setup.quantize == "int8":
            square = torch.ones(side, side, dtype=torch.int8, device=self._resolved.device)
            yield Probe("int8 matrix products in torch", 2 * side**3, lambda: torch._int_mm(square, square.t()))

    def _products(self, setup: Setup, side: int) -> Probe:
        layers = nn.Sequential(*(nn.Linear(side, side, bias=False) for _ in range(LAYERS)))
        return self._prepared(setup, "matrix products", layers, torch.randn(side, side), 2 * LAYERS * side**3)

    def _convolutions(self, setup: Setup, side: int) -> Probe:
        """With about as much arithmetic as the products of that side."""
        per_pixel = 2 * 9 * CHANNELS**2
        width = 2 + math.isqrt(2 * side**3 // per_pixel)
        layers = nn.Sequential(*(nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1, bias=False) for _ in range(LAYERS)))
        setup = setup if setup.mode.traits.own_kernels else setup.changed(memory_format="channels_last")
        image = torch.randn(1, CHANNELS, width, width)
        return self._prepared(setup, "convolutions", layers, image, LAYERS * per_pixel * width**2)

    def _prepared(self, setup: Setup, kind: str, layers: nn.Module, tensor: torch.Tensor, flops: int) -> Probe:
        ways = recipe.imported(setup, Found(self._resolved, [setup.batch_size], training=False)).recipe()
        tensor = tensor.to(self._resolved.device, self._dtype)
        tensor = ways.convert(tensor) if ways.convert else tensor
        fast = ways.prepare(layers.to(self._dtype).requires_grad_(False), (tensor,), {})
        lossy = [str(getattr(setup, key)) for key in ("quantize", "precision", "dtype") if key in setup.lossy_axes]
        dtype = next(iter(lossy), str(self._dtype).removeprefix("torch."))
        runtime = "torch" if setup.mode.is_eager else setup.mode.name
        return Probe(f"{dtype} {kind} in {runtime}", flops, functools.partial(fast, tensor))

    def _bytes_per_s(self) -> float:
        a, b, total = torch.ones(3, STREAMED_BYTES // 4, device=self._resolved.device)
        return 3 * STREAMED_BYTES / min(self._seconds(lambda: torch.add(a, b, out=total)) for _ in range(TRIES))

    def _best_rate(self, probe: Probe) -> float:
        return probe.flops / min(self._seconds(probe.run) for _ in range(TRIES))

    def _seconds(self, run: Callable[[], object]) -> float:
        start = self._clock.read()
        run()
        return (self._clock.read() - start) / 1e9


def _for_probes(setup: Setup) -> Setup:
    """The cell's runtime and data types, without what concerns its model or task."""
    plain = {"apply_to": None, "keep_float": None, "checkpointing": "none", "attention": "auto", "as_shipped": False}
    work = {"model": Model("", ""), "task": Part("inference", "inference"), "requires_grad": "no_grad"}
    return setup.changed(**plain, **work, memory_format="contiguous")
