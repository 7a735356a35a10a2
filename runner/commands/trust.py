"""A sweep from elsewhere may name code to run."""

from runner.execution.imports import references
from runner.records.errors import UserError
from runner.records.results import Results
from runner.records.setup import CURRENT_PYTHON
from runner.render.numbers import printable


def code_in(results: Results) -> list[str]:
    """Judged by what would run, not by what the sweep calls it."""
    found: dict[str, None] = {}
    for setup in (cell.setup for cell in results.cells):
        items = [f"function {reference}" for reference in references(setup)]
        items += [f"saved model {setup.model.options['path']}"] if "path" in setup.model.options else []
        items += [f"interpreter {setup.python}"] if setup.python != CURRENT_PYTHON else []
        items += [f"modules under {path}" for path in setup.import_paths]
        found |= dict.fromkeys(items)
    return [*found, *(f"file source/{name}" for name in results.sources.files)]


def require(code: list[str], trusted: bool) -> None:
    if code and not trusted:
        listing = "\n".join(f"  {printable(item)}" for item in code)
        raise UserError(f"This sweep would run code that came with it:\n{listing}\nRead it, then add --trust.")
