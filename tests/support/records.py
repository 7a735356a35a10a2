"""Records for tests that need no process."""

import dataclasses

from runner.engine.application import with_sweeper
from runner.matrix.cells import plan
from runner.records.machine import Machine
from runner.records.results import Cell, Results
from runner.records.setup import Effort, Mode, Part, Setup

MACHINE = Machine({"cpu": "cpu"}, 2, {"cuda": None}, {})
EFFORT = Effort(0.02, 600, templates=6, min_sets=6, max_sets=24, budget_s=7, set_ms=150, turn_ms=25, warmup_s=3)


def matrix(*arguments):
    return with_sweeper([*map(str, arguments)], lambda sweeper: sweeper.matrix())


def planned(*arguments):
    asked = matrix(*arguments)
    groups, cells = plan(asked.drafts, asked.versus, {"current": MACHINE})
    return Results(
        sweep_id="20260101-000000-abcdef",
        started="2026-01-01T00:00:00+00:00",
        user="someone",
        arguments=["-m", *arguments],
        swept=list(asked.drafts[0].swept),
        gate=asked.gate,
        groups=groups,
        cells=cells,
    )


def setup_of(*arguments):
    return matrix(*arguments).drafts[0].setup


def bare_cells(names, **effort):
    setup = Setup(
        Part("m", "m"),
        Mode("eager", "eager"),
        Part("inference", "inference"),
        dataclasses.replace(EFFORT, **effort),
        1,
        "no_grad",
    )
    return [Cell(id=name, group="g", name=name, way=name, axes={"device": "cpu"}, setup=setup) for name in names]
