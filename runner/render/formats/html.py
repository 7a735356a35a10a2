"""Pages that need no other file, no network and no script."""

import functools
from pathlib import Path
from typing import Any

import jinja2

from runner.records.results import Results
from runner.render import numbers, recipe
from runner.render.answers import best
from runner.render.formats import charts, geometry
from runner.render.sweep import command_lines, notes, overview, sections, tables, wording


def render(results: Results) -> str:
    return page("report.html", results=results)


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
    modules = best, charts, command_lines, geometry, notes, numbers, overview, recipe, sections, tables, wording
    environment.globals.update({module.__name__.rpartition(".")[2]: module for module in modules})
    return environment
