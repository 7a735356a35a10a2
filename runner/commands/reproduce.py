"""`torch-matrix reproduce SWEEP`"""

import argparse
import dataclasses

from runner.commands import SWEEP_HELP, add_uri_argument, process_start
from runner.engine.repeating import adaptation, reproduction, software
from runner.engine.stored import lookup, two_sweeps
from runner.records import shell
from runner.records.results import Results
from runner.records.setup import CURRENT, ORIGINAL
from runner.render.answers import comparison, machine_or_software
from runner.render.formats import terminal
from runner.render.sweep.blocks import Block
from runner.storage import trust


def add_arguments(parser: argparse.ArgumentParser) -> None:
    keys = ", ".join(key for key in adaptation.KEYS if key not in adaptation.EFFORT_KEYS)
    parser.add_argument("sweep", metavar="SWEEP", help=SWEEP_HELP)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help=f"for {keys} and measure.*")
    parser.add_argument("--files", metavar="DIR", help="where the files are that the sweep names and does not hold")
    parser.add_argument("--out", metavar="DIR", help="the new sweep's folder")
    parser.add_argument("--trust", action="store_true", help="run code that came with the sweep")
    add_uri_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    started, overrides = process_start(), adaptation.parse(arguments.overrides)
    original = lookup.locate(arguments.sweep, arguments.uri)
    original = dataclasses.replace(original, results=reproduction.of_one_machine(original.results))
    flags = [*(["--files", arguments.files] if arguments.files else []), *(["--trust"] if arguments.trust else [])]
    typed = [arguments.sweep, *arguments.overrides, *flags]
    planned, store = reproduction.plan(original.results, overrides, typed, arguments.uri)
    code = trust.code_in(planned)
    if code and not arguments.trust:
        trust.require(code, trusted=False, where=f" in {shell.quoted(lookup.kept_to_read(original))}")
    outcome = reproduction.reproduce(original, planned, store, overrides, arguments.out, arguments.files, started)
    assert outcome.folder
    terminal.show(outcome.blocks(against(original.results, lookup.Stored(outcome.folder, outcome.results))))
    return outcome.exit_status


def against(original: Results, new: lookup.Stored) -> list[Block]:
    if "environment" not in new.results.swept:
        return comparison.blocks(two_sweeps.compare_sweeps(original, new, []))
    has_run = any(cell.environment for cell in new.results.cells if cell.setup.environment == ORIGINAL)
    name = ORIGINAL if has_run else CURRENT
    ids = {cell.id for cell in new.results.cells if cell.setup.environment == name}
    rebased = two_sweeps.among_themselves(new, ids, {group.baseline for group in original.groups}, f"-{name}")
    found = two_sweeps.compare_sweeps(original, lookup.Stored(new.folder, software.only(name, rebased)), [])
    if not has_run:
        return [*comparison.blocks(found), [machine_or_software.WITHOUT_THE_ORIGINAL]]
    return [machine_or_software.answer(found, new.results), *comparison.blocks(found, has_answer=False)]
