"""`torch-matrix KEY=VALUE ...`"""

from runner.commands import COMMANDS, process_start
from runner.matrix import app


def run(arguments: list[str]) -> int:
    started = process_start()
    matrix = app.load_matrix(arguments, listed_in_help=COMMANDS)
    if matrix is None:
        return 0
    # Imported only now, so that a mistake is refused at once.
    from runner.engine.new_sweep import run_matrix
    from runner.render.formats import terminal

    outcome = run_matrix(matrix, arguments, started)
    terminal.show(outcome.blocks())
    return outcome.exit_status
