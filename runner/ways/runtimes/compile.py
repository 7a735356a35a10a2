"""`torch.compile`. It compiles in the first call, and has guards of its own."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from ..aliases import unwrapped
from ..arguments import free_axes, takes_of
from ..guard import fallback
from ..structures import converted, tensors
from ..watching import watching
from ..way import Call, Convert, Example, Meaningless, Program, Refusal, Runtime
from .inductor import freeze_weights, preload  # noqa: F401

OFF_SWITCHES = ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE")
TORCH_FOLDER = str(Path(torch.__file__).parent) + os.sep


class Compile(Runtime):
    def __init__(
        self, backend: str, compile_mode: str, dynamic: bool | None, fullgraph: bool, freezing: bool = False
    ) -> None:
        self.backend, self.mode, self.freezing = backend, None if compile_mode == "default" else compile_mode, freezing
        self.dynamic, self.fullgraph = dynamic, fullgraph

    def prepare(self, model: Any, example: Example) -> Any:
        if self.backend != "inductor" and (self.mode or self.freezing):
            option = f"compile_mode={self.mode}" if self.mode else "freezing"
            raise Meaningless(f"mode.{option} means nothing for mode.backend={self.backend}")
        if self.freezing:
            freeze_weights(example)
        compiled = torch.compile(
            unwrapped(model), backend=self.backend, mode=self.mode, dynamic=self.dynamic, fullgraph=self.fullgraph
        )
        if self.mode not in ("reduce-overhead", "max-autotune") or example.has_cache:
            return compiled
        # A CUDA graph would write over its output in the next call.
        return lambda *args, **kwargs: converted(lambda t: t.clone() if t.is_cuda else t, compiled(*args, **kwargs))

    def capture(self, model: Any, example: Example, convert: Convert, is_strict: bool) -> Program:
        made = self.prepare(model, example.mapped(convert))
        if self.dynamic is None and any(axis for _, _, places in example.sizes or () for _, axis in places):
            made = marking_lengths(made, free_axes(takes_of(model, example, is_strict=False)))
        return Program(made, weights="copied" if self.freezing and is_strict else None)

    def call(self, program: Program, model: Any, convert: Convert) -> Call:
        call = super().call(program, model, convert)
        return watching(call, model, convert, fallback(model, convert), program.weights) if program.weights else call


def marking_lengths(compiled: Call, free: list[dict[int, Any]]) -> Call:
    """Mark varying lengths as dynamic in the first call, so that one compilation serves them all.

    The batch dimension is left to torch: a fixed batch size is common, and faster.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        if free:
            for tensor, axes in zip(tensors((args, kwargs)), free, strict=False):
                torch._dynamo.maybe_mark_dynamic(tensor, [axis for axis in axes if 0 < axis < tensor.dim()])
            free.clear()
        return compiled(*args, **kwargs)

    return call


def unknown_option(backend: str, **_: Any) -> tuple[str, list[str]] | None:
    """Return the name of an option whose value does not exist, and its valid values. None if all are valid."""
    is_known = backend in torch.compiler.list_backends(exclude_tags=())
    return None if is_known else ("backend", [*torch.compiler.list_backends(), "eager", "aot_eager"])


def describe(run_forward: Callable[[], Any]) -> dict[str, Any]:
    dynamo = torch._dynamo.utils
    graphs = dynamo.counters["stats"]["unique_graphs"]
    if not graphs:
        switches = [f"{name}={os.environ[name]}" for name in OFF_SWITCHES if os.environ.get(name)]
        why = f"{switches[0]} turns it off" if switches else "it captured no graph of this model"
        raise Refusal(f"torch.compile ran the model in eager: {why}")
    breaks = {found["place"]: found for found in map(_graph_break, dynamo.graph_break_reasons)}
    return {
        "graphs": graphs,
        "graph_breaks": list(breaks.values()),
        "recompiles": [
            {"place": f"{Path(code.co_filename).name}:{code.co_firstlineno}", "reason": _first_line(str(failure))}
            for code, failures in dynamo.guard_failures.items()
            for failure in _last_failure_per_recompile(failures)
        ],
        "cuda_graph_skips": dynamo.counters["inductor"]["cudagraph_skips"],
        "hit_recompile_limit": any("limit" in str(why).lower() for why in dynamo.counters["unimplemented"]),
    }


def _graph_break(found: Any) -> dict[str, str]:
    frames = [frame for frame in found.user_stack if not frame.filename.startswith(TORCH_FOLDER)] or found.user_stack
    place = f"{Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else "an unknown place"
    return {"place": place, "line": frames[-1].line if frames else "", "reason": _first_line(found.reason)}


def _last_failure_per_recompile(failures: list[Any]) -> list[Any]:
    """Keep one guard failure for each recompile. The n-th recompile records n, one for each earlier version."""
    kept, index = [], 0
    while index < len(failures):
        kept.append(failures[index])
        index += len(kept)
    return kept


def _first_line(text: str) -> str:
    line = text.strip().partition("\n")[0].partition("  #")[0]
    return line.partition(": ")[2] if line[:1].isdigit() else line
