"""How fast this machine can do arithmetic in a cell's data type, on its threads. No table of peaks tells that."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import median

import torch
from torch import nn

from runner.records.explanation import Kernel
from runner.records.machine import Resolved
from runner.records.parts import EAGER
from runner.records.samples import RecipeInputs
from runner.records.setup import FOR_CONVOLUTIONS, Setup
from runner.worker import recipe
from runner.worker.timing.clock import Clock

SIDES = (256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192)  # of square matrices
LONG_ENOUGH_S = 0.05
CHANNELS, CONVOLUTIONS = 256, 4  # several, so that a runtime's changes of layout before and after them cost little
STREAMED_BYTES = 64 * 2**20  # in each of three tensors, which no cache holds
TRIES = 4


@dataclass(frozen=True)
class Probe:
    name: str
    flops: int
    run: Callable[[], object]


class CeilingMeter:
    """Times the fastest of some large matrix products and convolutions, in torch or in the cell's own runtime."""

    def __init__(self, setup: Setup, resolved: Resolved, clock: Clock, dtype: str, convolves: bool) -> None:
        self._resolved, self._clock, self._dtype = resolved, clock, getattr(torch, dtype)
        self._probe = max(self._probes(setup, convolves), key=self._best_rate)
        self.kernel = Kernel(self._probe.name, self._bytes_per_s())

    def turn(self, duration_ms: float) -> float:
        """Run the probe for `duration_ms`, and return its FLOPs per second."""
        self._seconds(self._probe.run)  # the other turns have emptied the caches
        times = [self._seconds(self._probe.run)]
        while sum(times) < duration_ms / 1000:
            times.append(self._seconds(self._probe.run))
        return self._probe.flops / median(times)

    def _probes(self, setup: Setup, convolves: bool) -> Iterator[Probe]:
        in_torch = setup.changed(mode=EAGER, **setup.approximated_axes)
        for side in SIDES:
            probe = self._products(in_torch, side)
            if probe.flops / self._best_rate(probe) > LONG_ENOUGH_S:
                break
        ways = [in_torch, setup] if setup.mode.traits.own_kernels else [in_torch]
        makers = [self._products, self._convolutions] if convolves else [self._products]
        for way in ways:
            for make in makers:
                with contextlib.suppress(NotImplementedError):  # for example, int8 leaves convolutions alone
                    yield make(way, side)
        if setup.quantizes_by_torchao and setup.quantize == "int8":
            square = torch.ones(side, side, dtype=torch.int8, device=self._resolved.device)
            yield Probe("int8 matrix products in torch", 2 * side**3, lambda: torch._int_mm(square, square.t()))

    def _products(self, setup: Setup, side: int) -> Probe:
        layer = nn.Linear(side, side, bias=False)
        return self._prepared(setup, "matrix products", layer, torch.randn(side, side), 2 * side**3)

    def _convolutions(self, setup: Setup, side: int) -> Probe:
        """Return a convolution probe with about as many FLOPs as the product of two square matrices of that side."""
        per_pixel = CONVOLUTIONS * 2 * 9 * CHANNELS**2
        width = 2 + math.isqrt(2 * side**3 // per_pixel)
        layers = nn.Sequential(*(nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1, bias=False) for _ in range(CONVOLUTIONS)))
        setup = setup if setup.mode.traits.own_kernels else setup.changed(**FOR_CONVOLUTIONS)
        image = torch.randn(1, CHANNELS, width, width)
        return self._prepared(setup, "convolutions", layers, image, per_pixel * width**2)

    def _prepared(self, setup: Setup, kind: str, layers: nn.Module, tensor: torch.Tensor, flops: int) -> Probe:
        ways = recipe.imported(setup, RecipeInputs(self._resolved, [setup.batch_size], training=False)).recipe()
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
