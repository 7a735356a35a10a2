"""Records for tests that need no process."""

import functools

from runner.matrix import app
from runner.matrix.cells import plan
from runner.records.machine import Machine
from runner.records.parts import Mode, Model, Part
from runner.records.results import Cell, Results
from runner.records.setup import Effort, Setup

MACHINE = Machine({"cpu": "cpu"}, 2, {"cuda": None}, {})


def matrix(*arguments):
    return app.load_matrix([*map(str, arguments)])


@functools.cache
def planned_once(*arguments):
    """For arguments that name no file. Hydra takes a quarter of a second for each option that it composes."""
    return planned(*arguments)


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
    parts = {"model": Model("m", "m"), "mode": Mode("eager", "eager"), "task": Part("inference", "inference")}
    setup = Setup(**parts, measure=Effort(**effort), batch_size=1, requires_grad="no_grad")
    return [Cell(id=name, group="g", name=name, way=name, axes={"device": "cpu"}, setup=setup) for name in names]
