"""`python -m runner KEY=VALUE ...`"""

from runner.commands.application import with_sweeper
from runner.matrix.sweeper import Sweeper


def run(arguments: list[str]) -> int:
    return with_sweeper(arguments, lambda sweeper: _run(sweeper, arguments)) or 0


def _run(sweeper: Sweeper, arguments: list[str]) -> int:
    matrix = sweeper.matrix()
    from runner.commands import planning, presenting  # only now, so that a mistake is refused at once

    return presenting.present(planning.run_matrix(matrix, sweeper, arguments))
