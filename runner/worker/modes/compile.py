"""`torch.compile`. It compiles in the first call, not here."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch._dynamo import utils as dynamo

from runner.records.errors import CellError, UserError, suggest
from runner.worker.data.source import Batch
from runner.worker.modes import inductor
from runner.worker.workload.aliases import unwrapped

OFF_SWITCHES = ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE")
TORCH_FOLDER = str(Path(torch.__file__).parent) + os.sep


def validate(backend: str, compile_mode: str, **_: Any) -> None:
    if backend not in torch.compiler.list_backends(exclude_tags=()):
        known = [*torch.compiler.list_backends(), "eager", "aot_eager"]
        raise UserError(f"mode.backend={backend} does not exist. {suggest(backend, known)}")


def prepare(
    model: nn.Module,
    example: Batch,
    backend: str,
    compile_mode: str,
    dynamic: bool | None,
    fullgraph: bool,
    freezing: bool = False,
) -> Callable[..., Any]:
    if compile_mode != "default" and backend != "inductor":
        raise CellError("skipped", f"mode.compile_mode={compile_mode} means nothing for mode.backend={backend}")
    if freezing and backend != "inductor":
        raise CellError("skipped", f"mode.freezing means nothing for mode.backend={backend}")
    if freezing:
        inductor.freeze_weights(example)
    inductor.use_own_caches()
    mode = None if compile_mode == "default" else compile_mode
    return torch.compile(unwrapped(model), backend=backend, mode=mode, dynamic=dynamic, fullgraph=fullgraph)


def describe(run_forward: Callable[[], Any]) -> dict[str, Any]:
    graphs = dynamo.counters["stats"]["unique_graphs"]
    if not graphs:
        switches = [f"{name}={os.environ[name]}" for name in OFF_SWITCHES if os.environ.get(name)]
        why = f"{switches[0]} turns it off" if switches else "it captured no graph of this model"
        raise CellError("unsupported", f"torch.compile ran the model in eager: {why}")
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
    """The n-th recompile of a function records why each of its n earlier versions did not fit."""
    kept, index = [], 0
    while index < len(failures):
        kept.append(failures[index])
        index += len(kept)
    return kept


def _first_line(text: str) -> str:
    line = text.strip().partition("\n")[0].partition("  #")[0]
    return line.partition(": ")[2] if line[:1].isdigit() else line
