"""What the templates import."""

import sys
from pathlib import Path

from runner.records.parts import split_reference
from runner.records.protocol import PRELOADABLE
from runner.records.setup import Setup
from runner.records.workloads import kind_of, worker_module


def _runs_without_dynamo(setup: Setup) -> bool:
    """Whether the cell is known not to need Dynamo, which the templates otherwise preload.

    Many parts of torch import Dynamo on first use, which would cost each replicate seconds, some of them timed.
    """
    is_plain = setup.mode.is_eager or setup.mode.torchscript
    return is_plain and not (setup.runs_own_code or setup.model.is_program or setup.profile or setup.layers)


def modules_to_preload(setups: list[Setup]) -> set[str]:
    """What the templates import, so that no replicate spends time on imports."""
    modules = {"numpy.random"} | {
        f"runner.{kind}.{part.code}"
        for setup in setups
        for kind, part in {
            "worker.models": setup.model,
            "ways.runtimes": setup.mode,
            "worker.tasks": setup.task,
        }.items()
        if part.built_in
    }
    if any(setup.quantizes_by_torchao for setup in setups):
        modules.add("runner.ways.settings.quantize")
    if not all(map(_runs_without_dynamo, setups)):
        modules.add("torch._dynamo")
    modules |= set(map(worker_module, setups))
    has_whole_program = any(kind_of(setup).is_whole_program for setup in setups)
    references = {text for setup in setups for part in (setup.model, setup.task) for text in part.functions.values()}
    for place in {split_reference(reference)[0] for reference in references}:
        text = Path(place).read_text("utf-8", errors="replace") if Path(place).is_file() else place
        if not (has_whole_program and "environ" in text):  # a library may read its variables when it is imported
            modules |= {module for library, module in PRELOADABLE.items() if library in text}
    for root in {root for setup in setups for root in setup.import_paths}:  # the user may be working on that library
        modules -= {module for library, module in PRELOADABLE.items() if Path(root, library).is_dir()}
    if any(setup.model.is_live for setup in setups):
        modules |= {module for library, module in PRELOADABLE.items() if library in sys.modules}
    return modules


def with_what_is_weighed(modules: set[str]) -> set[str]:
    """torchvision imports Dynamo in a user's program, so its memory counts, though no step needs it."""
    return modules | {"torch._dynamo"} if "runner.worker.models.torchvision" in modules else modules
