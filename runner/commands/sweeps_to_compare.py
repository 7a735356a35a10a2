"""The arguments that `compare` and `ui` share: sweeps, names for their machines, filters and prices."""

import argparse
import math
import os
from dataclasses import dataclass

from runner.analysis.across_sweeps.machines import tabulate
from runner.engine.stored import lookup, two_sweeps
from runner.records.applicability import ROWS, row_of
from runner.records.errors import UserError, suggest
from runner.records.machines import Machines


@dataclass(frozen=True)
class Compared:
    names: list[str]  # empty where the user gave none
    sweeps: list[lookup.Stored]
    filters: list[str]
    prices: dict[str, float]

    @property
    def is_of_machines(self) -> bool:
        has_hosts = len(self.sweeps) == 1 and "host" in self.sweeps[0].results.swept
        return len(self.sweeps) > 2 or has_hosts or any(self.names) or bool(self.prices)

    def machines(self) -> Machines:
        results = [sweep.results for sweep in self.sweeps]
        for text in self.filters:
            results = two_sweeps.narrowed(results, text)
        return tabulate(list(zip(self.names, results, strict=True)), self.prices)


def add_price_argument(parser: argparse.ArgumentParser) -> None:
    help = "what an hour of that machine costs; adds the cost of a million samples"
    parser.add_argument("--price", action="append", default=[], metavar="NAME=PER_HOUR", help=help)


def read(words: list[str], prices: list[str], uri: str | None) -> Compared:
    compared = Compared([], [], [], dict(map(_price, prices)))
    for word in words:
        name, equals, sweep = word.partition("=")
        if not equals or os.path.exists(word):  # noqa: PTH110  it never raises
            name, sweep = "", word
        elif row_of(name.lstrip("+")):
            compared.filters.append(word)
            continue
        if name and name in compared.names:
            raise UserError(f"Two sweeps are named {name}. Give each a name of its own.")
        compared.names.append(name)
        compared.sweeps.append(_located(name, sweep, uri))
    if not compared.sweeps:
        raise UserError("Those are all settings. Name the sweeps too.")
    return compared


def _located(name: str, sweep: str, uri: str | None) -> lookup.Stored:
    try:
        return lookup.locate(sweep, uri)
    except UserError as error:
        hint = suggest(name, ROWS)
        raise UserError(f"{error} Nor is {name} a key. {hint}" if hint.startswith("Did") else str(error)) from error


def _price(text: str) -> tuple[str, float]:
    name, _, amount = text.rpartition("=")
    try:
        if name and 0 < float(amount.strip("$€£")) < math.inf:
            return name, float(amount.strip("$€£"))
    except ValueError:
        pass
    raise UserError(
        f"--price {text} is not valid. Give a machine's name and its price for an hour: --price small=0.085"
    )
