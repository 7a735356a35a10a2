"""A sweep's exit status."""

from runner.records.results import FAULTS, Results

OK, BAD_CELLS, INTERRUPTED = 0, 3, 130


def exit_status(results: Results) -> int:
    statuses = {cell.status for cell in results.cells}
    return BAD_CELLS if statuses & {*FAULTS, "pending"} or "ok" not in statuses else OK
