"""What cannot run on Windows, which has no forks, no sandbox, and links only for few users."""

from runner import system
from runner.records.errors import UserError
from runner.records.setup import LOCAL, WORKING_TREE, Setup
from runner.records.workloads import kind_of


def refuse(what: str) -> None:
    if system.IS_WINDOWS:
        raise UserError(f"{what} cannot run on Windows. Run it under WSL2, which `wsl --install` sets up.")


def refuse_what_it_lacks(setup: Setup) -> None:
    asked = {
        "A script": kind_of(setup).is_whole_program,
        "ranks=": setup.ranks,
        "revision=": setup.revision != WORKING_TREE,
        "host=": setup.host != LOCAL,
        "measure.start=fork": setup.measure.start == "fork",
    }
    for what, is_asked in asked.items():
        if is_asked:
            refuse(what)
