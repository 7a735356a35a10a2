"""The code that runs a model as a cell did, without this package."""

import functools
import re
from pathlib import Path

import jinja2

from runner.records.errors import UserError
from runner.records.parts import split_reference
from runner.records.results import Cell, Results
from runner.records.text import printable
from runner.render.numbers import ratio, share

CAPTURING = ("trace", "freeze", "export", "aoti", "onnx")  # these take and return only tensors
KERNELS = {"math": "MATH", "flash": "FLASH_ATTENTION", "efficient": "EFFICIENT_ATTENTION", "cudnn": "CUDNN_ATTENTION"}


def render(cell: Cell, results: Results) -> str:
    setup, facts, mode = cell.setup, cell.facts, cell.setup.mode.code
    assert facts
    method = setup.model.options.get("method")
    speedup = results.best.speedup if results.best and results.best.cell == cell.id and cell.speedup else cell.speedup
    summary = f"{setup.model.title}, {setup.task.name}, batch {setup.batch_size}: {cell.way}"
    summary += f", {ratio(speedup.value)}× {speedup.baseline}" if speedup else ""
    summary += f", with a deviation of {share(cell.deviation.error)}" if cell.deviation and cell.differs else ""
    return _template().render(
        summary=printable(summary),
        torch=printable(cell.environment.get("torch")),
        setup=setup,
        axes=cell.axes,
        facts=facts,
        mode=mode,
        options=setup.mode.options,
        own_mode=None if setup.mode.built_in else split_reference(mode),
        task=setup.task.code,
        trains=setup.task.code in ("train", "input_grad"),
        grad_mode=setup.requires_grad if setup.is_inference else None,
        method=method,
        kernel=KERNELS.get(setup.attention),
        is_flat=mode in CAPTURING and (not facts.is_plain_call or bool(method) or facts.is_function),
        size_varies=len(facts.batch_sizes) > 1 or setup.task.code == "input_grad",
    )


def _name(text: object) -> str:
    """The sweep may have come from anywhere, and its text must not become code."""
    if not str(text).isidentifier():
        raise UserError(f"This sweep is damaged: {printable(text)} is not a name.")
    return str(text)


@functools.cache
def _template() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("formats") / "templates")
    environment = jinja2.Environment(
        loader=loader,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(name=_name, literal=_literal)
    return environment.get_template("best.py.jinja")


def _literal(value: object) -> str:
    return f'"{value}"' if isinstance(value, str) and re.fullmatch(r"[\w:./-]*", value) else ascii(value)
