"""A cell's `best.py`: the source that its replicates ran, under a few lines on how to use it."""

from collections.abc import Iterable

from runner.records.results import Cell, Results
from runner.records.text import printable
from runner.records.workloads import RecipeText, kind_of
from runner.render.numbers import ratio, share
from runner.render.sweep import evaluation


def render(cell: Cell, results: Results) -> str:
    text = _text(cell)
    return f'"""{text.usage}"""\n\n{_comments(cell, results)}\n{text.source}'


def outline(cell: Cell, results: Results) -> str:
    """Return how to use the recipe, its comments and its list of ways, without the code that implements them."""
    text = _text(cell)
    return f"{text.usage}\n{_comments(cell, results)}{text.outline}"


def summary(cell: Cell, results: Results) -> str:
    setup, speedup = cell.setup, cell.speedup
    if speedup and results.best and results.best.cell == cell.id:
        speedup = results.best.speedup
    work = "" if kind_of(setup).is_whole_program else f", {setup.task.name}, batch {setup.batch_size}"
    text = f"{setup.model.title}{work}: {cell.way}"
    if speedup:
        text += f", {ratio(speedup.value)}× {speedup.baseline}"
    if cell.deviation and cell.differs and not cell.evaluation:
        text += f", with a deviation of {share(cell.deviation.error)}"
    if cell.evaluation and (cell.differs or setup.is_lossy):
        text += f"; {evaluation.phrase(cell)}"
    return f"{text}. Measured with torch {cell.environment.get('torch')}"


def duties(cell: Cell) -> Iterable[str]:
    return kind_of(cell.setup).duties(cell)


def _comments(cell: Cell, results: Results) -> str:
    return "".join(f"# {printable(line)}.\n" for line in (summary(cell, results), *duties(cell)))


def _text(cell: Cell) -> RecipeText:
    assert cell.facts and cell.facts.recipe_inputs
    return kind_of(cell.setup).recipe(cell.setup, cell.facts.recipe_inputs)
