"""Getting from a command line, through Hydra, to our sweeper and back."""

from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from omegaconf import DictConfig

from runner.commands import COMMANDS
from runner.matrix import app
from runner.matrix.launcher import Sweeper
from runner.records.errors import UserError

T = TypeVar("T")

# Hydra builds the sweeper itself and drops what it returns, so this is how it reaches the caller.
_on_sweeper: ContextVar[Callable[[Sweeper], None]] = ContextVar("on_sweeper")


def with_sweeper(arguments: list[str], use: Callable[[Sweeper], T]) -> T | None:
    """None if Hydra had only something to print, such as --cfg."""
    returned: list[T] = []
    _on_sweeper.set(lambda sweeper: returned.append(use(sweeper)))
    app.run(arguments, run_launched_job, "\n".join(f"{name:11}{summary}" for name, summary in COMMANDS.items()))
    return returned[0] if returned else None


def run_sweeper(sweeper: Sweeper) -> None:
    _on_sweeper.get()(sweeper)


def run_launched_job(config: DictConfig) -> None:
    if not config.job:
        raise UserError("Every invocation is a sweep. Leave out hydra.mode=RUN.")
    from runner.engine import jobs  # not needed for --help, which has to be quick

    jobs.run(Path(config.job))
