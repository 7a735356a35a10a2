"""`runner.sweep` and `runner.best`: the same engine, for a model that the caller already has."""

import dataclasses
import functools
import html as html_text
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore

from runner.engine.new_sweep import run_matrix
from runner.engine.outcome import Outcome
from runner.machine.scratch import Scratch
from runner.matrix import app
from runner.matrix.drafts import Draft, Matrix
from runner.matrix.guest import own_hydra
from runner.matrix.spelling import as_override, escaped
from runner.records import shell
from runner.records.applicability import BEST, SWEEP
from runner.records.errors import UserError
from runner.records.parts import GIVEN
from runner.records.results import Cell, Results
from runner.render.answers import dry_run
from runner.render.answers.best import winner
from runner.render.formats import csv, html, terminal
from runner.search.search import find_best
from runner.worker.models import live

TASK_KEYWORDS = {"step": "task.function", "optimizer": "task.optimizer"}
_one_at_a_time = threading.RLock()  # Hydra's state is global, and concurrent sweeps would disturb each other


@dataclass(frozen=True, repr=False)
class Sweep:
    """A sweep's results. Its repr is the terminal's table, and Jupyter displays the HTML report."""

    results: Results
    folder: Path | None  # None after a dry run

    @property
    def cells(self) -> list[Cell]:
        return self.results.cells

    @property
    def winner(self) -> Cell | None:
        """The cell that `best` chose, if any. The code that runs it is in `folder / "best"`."""
        return winner(self.results)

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


def sweep(model: Any, inputs: Any = None, **settings: Any) -> Sweep:
    """Measure a `torch.nn.Module` or a function, or compare a dict of them by name. The models are not modified.

    `inputs` and `targets` are a tensor, a tuple (positional), a dict (keywords), or a function of the batch size.
    `data` takes their place: a DataLoader, or a function of the batch size that returns one.
    `loss` and `metric` are functions of the output and the targets. `step` and `optimizer` are the functions that
    `task.function` and `task.optimizer` would name.
    Other `settings` are the command line's keys. A list sweeps one, and `__` stands for a dot: `mode__backend="eager"`.
    """
    measure = functools.partial(run_matrix, arguments=None, started=time.monotonic(), keeps_processes=True)
    return _run(measure, model, inputs, settings, SWEEP)


def best(model: Any, inputs: Any = None, **settings: Any) -> Sweep:
    """Find the fastest correct way to run a model. Takes the arguments of `sweep`, plus `goal` and the limits."""
    search = functools.partial(find_best, arguments=None, started=time.monotonic(), keeps_processes=True)
    return _run(search, model, inputs, settings, BEST)


def _run(run: Callable[[Matrix], Outcome], model: Any, inputs: Any, settings: dict[str, Any], command: str) -> Sweep:
    with _one_at_a_time, Scratch() as scratch, own_hydra():
        outcome = run(_matrix(model, *_split(inputs, settings), command, scratch))
    if outcome.interrupted and outcome.folder:
        raise KeyboardInterrupt(f"What was measured is kept. To go on: {shell.command('resume', outcome.folder.path)}")
    return Sweep(outcome.results, outcome.folder.path if outcome.folder else None)


def _split(inputs: Any, settings: dict[str, Any]) -> tuple[live.Given, dict[str, Any]]:
    """Split the arguments into the caller's Python objects and the plain settings that Hydra can take."""
    keys = {key.replace("__", "."): value for key, value in settings.items()}
    keys = {TASK_KEYWORDS.get(key, key): value for key, value in keys.items()}
    objects = {name: keys.pop(name, None) for name in ("targets", "data", "loss", "metric")}
    functions = {key: value for key, value in keys.items() if key in TASK_KEYWORDS.values() and callable(value)}
    if (inputs is None) == (objects["data"] is None) and not {"model.inputs", "model.data"} & keys.keys():
        raise UserError("Give the model's inputs or data=, and not both.")
    has_rows = objects["data"] is not None or {"model.data", "model.inputs"} & keys.keys() or callable(inputs)
    if keys.get("limit.metric_drop") is not None and not (objects["metric"] or keys.get("model.metric") or has_rows):
        raise UserError("limit__metric_drop needs evaluation data or a metric. Add data= or metric=function.")
    given = live.Given(inputs, **objects, task_functions={k.removeprefix("task."): v for k, v in functions.items()})
    implied = {"task": "custom"} if "task.function" in keys else {}
    return given, implied | {key: _plain(value) for key, value in keys.items()} | dict.fromkeys(functions, GIVEN)


def _matrix(model: Any, given: live.Given, keys: dict[str, Any], command: str, scratch: Path) -> Matrix:
    named = model if isinstance(model, dict) else {getattr(model, "__name__", type(model).__name__): model}
    if not named:
        raise UserError("The dict of models is empty.")
    files, origins = {}, {str(name): live.origin(one, given) for name, one in named.items()}
    for number, (name, one) in enumerate(named.items()):
        files[str(name)] = file = scratch / f"model{number or ''}.pickle"
        live.save(file, one, given)
    ours = {"model": "live", "model.path": [str(scratch / "model.pickle")], "model.name": [*map(escaped, files)]}
    if len(files) > 1:
        versus = keys.get("versus", [])
        keys = keys | {"versus": ["model.name", *([versus] if isinstance(versus, str) else versus)]}
    # Not a file in conf/model, or --help and glob(*) would offer it.
    ConfigStore.instance().store(group="model", name="live", node={"source": "live", "path": "???", "name": "???"})
    overrides = [as_override(key, value) for key, value in (ours | keys).items()]
    matrix = app.load_matrix(overrides, command, defaults=[f"batch_size={given.batch_size() or 1}"])
    assert matrix
    return dataclasses.replace(matrix, drafts=[_with_own_file(draft, files, origins) for draft in matrix.drafts])


def _with_own_file(draft: Draft, files: dict[str, Path], origins: dict[str, str]) -> Draft:
    """Point the draft at its own model's file, so that no replicate loads another model's weights."""
    model = draft.setup.model
    if model.options["name"] not in files:  # the caller has renamed it
        return draft
    model = dataclasses.replace(model, options=model.options | {"path": str(files[model.options["name"]])})
    setup = dataclasses.replace(draft.setup, model=model, origin=origins[model.options["name"]])
    return dataclasses.replace(draft, setup=setup)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, str | int | float) else str(value)  # a Path, a torch.dtype
