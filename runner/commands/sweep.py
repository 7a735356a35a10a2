"""`python -m runner KEY=VALUE ...`"""

from runner.engine.application import with_sweeper
from runner.matrix.launcher import Sweeper


def run(arguments: list[str]) -> int:
    return with_sweeper(arguments, lambda sweeper: _run(sweeper, arguments)) or 0


def _run(sweeper: Sweeper, arguments: list[str]) -> int:
    matrix = sweeper.matrix()
    from runner.engine import (
        new_sweep,
        outcome,  # only now, so that a mistake is refused at once
    )

    return outcome.present(new_sweep.run_matrix(matrix, sweeper, arguments))
