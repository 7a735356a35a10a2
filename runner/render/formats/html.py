"""Pages that need no other file, no network and no script."""

import functools
import re
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from runner.analysis.exit_status import judge
from runner.records.results import Results
from runner.render import numbers, recipe
from runner.render.answers import best, gate
from runner.render.formats import charts, geometry
from runner.render.sweep import (
    command_lines,
    evaluation,
    notes,
    overview,
    sections,
    stored_files,
    tables,
    together,
    versions,
    wording,
)


def render(results: Results) -> str:
    gate_blocks = gate.blocks(results, *judge(results)) if results.gate else []
    return page("report.html", results=results, gate_blocks=gate_blocks)


def page(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    of_sweeps = command_lines, notes, overview, sections, stored_files, tables, together, versions, wording
    modules = best, charts, evaluation, geometry, numbers, recipe, *of_sweeps
    environment.globals.update({module.__name__.rpartition(".")[2]: module for module in modules})
    environment.filters["prose"] = _prose
    return environment


def _prose(text: str) -> Markup:
    """Escaped text, with what stands between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))
