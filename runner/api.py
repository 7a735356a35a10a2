"""`runner.sweep`: the same engine, for a model that the caller already has."""

import html as html_text
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore

from runner.engine.new_sweep import run_matrix
from runner.matrix import app
from runner.matrix.guest import own_hydra
from runner.matrix.spelling import as_override
from runner.records import shell
from runner.records.errors import UserError
from runner.records.results import Cell, Results
from runner.render import csv, dry_run, html, terminal
from runner.worker.models import live


@dataclass(frozen=True, repr=False)
class Sweep:
    """A sweep's results. Its repr is the terminal's table, and Jupyter displays the HTML report."""

    results: Results
    folder: Path | None  # None after a dry run

    @property
    def cells(self) -> list[Cell]:
        return self.results.cells

    def to_dataframe(self) -> Any:
        """A pandas DataFrame with the columns of results.csv."""
        import pandas

        return pandas.DataFrame([csv.row(cell) for cell in self.cells])

    def __repr__(self) -> str:
        return (
            terminal.render(self.results, brief=True) if self.folder else terminal.as_text(dry_run.blocks(self.results))
        )

    def _repr_html_(self) -> str:
        # An iframe keeps the report's styles apart from the notebook's.
        page = html_text.escape(html.render(self.results))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:720px;border:0"></iframe>'


def sweep(
    model: Any, inputs: Any, *, targets: Any = None, loss: Any = None, metric: Any = None, **settings: Any
) -> Sweep:
    """Measure a `torch.nn.Module`, which is not modified.

    `inputs` and `targets` are a tensor, a tuple (positional), a dict (keywords), or a function of the batch size.
    `loss` and `metric` are functions of the output and the targets.
    `settings` are the command line's keys. A list sweeps one, and `__` stands for a dot: `mode__backend="eager"`.
    """
    with tempfile.TemporaryDirectory(prefix="torch-matrix-") as scratch, own_hydra():
        file = Path(scratch, "model.pickle")
        rows = live.save(file, model, inputs, targets, loss, metric)
        given: dict[str, Any] = {"model": "live", "model.path": [str(file)], "model.name": [type(model).__name__]}
        given["batch_size"] = rows or 1
        given |= {key.replace("__", "."): _plain(value) for key, value in settings.items()}
        if given.get("limit.metric_drop") is not None and not (metric or given.get("model.metric")):
            raise UserError("limit__metric_drop needs a metric. Add metric=function.")
        # Not a file in conf/model, or --help and glob(*) would offer it.
        ConfigStore.instance().store(group="model", name="live", node={"source": "live", "path": "???", "name": "???"})
        matrix = app.load_matrix([as_override(key, value) for key, value in given.items()])
        assert matrix
        outcome = run_matrix(matrix, None)
    if outcome.interrupted and outcome.folder:
        raise KeyboardInterrupt(f"Finished sets are kept. To go on: {shell.command('resume', outcome.folder.path)}")
    return Sweep(outcome.results, outcome.folder.path if outcome.folder else None)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, str | int | float) else str(value)  # a Path, a torch.dtype
