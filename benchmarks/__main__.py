"""`python -m benchmarks [--short] [ROW ...]`. Exits 1 if a target is missed."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from benchmarks import (
    accuracy,
    best_ways,
    compiling,
    costs,
    elsewhere,
    expected_loss,
    explaining,
    generators,
    large_models,
    layers,
    memory,
    metric_interval,
    nights,
    real_data,
    real_models,
    scale,
    script_totals,
    scripts,
    search,
    search_time,
    shipping,
    simulation,
    steps,
    together,
    turn_taking,
)
from benchmarks.rows import Row

MODULES = (
    *(real_models, accuracy, simulation, turn_taking, costs, layers, compiling),
    *(scale, nights, steps, scripts, search, best_ways, real_data, metric_interval, explaining, together),
    *(script_totals, memory, elsewhere, search_time, large_models, shipping, expected_loss, generators),
)
ROWS: dict[str, Row] = {name: row for module in MODULES for name, row in module.ROWS.items()}
OUT = Path(__file__).resolve().parent / "out"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: all of {', '.join(ROWS)}")
    parser.add_argument("--short", action="store_true", help="a few trials of each row: a smoke test, not a proof")
    parser.add_argument("--resume", action="store_true", help=f"keep the trials already in {OUT.name}/")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - ROWS.keys():
        parser.error(f"no row {unknown.pop()}; there are {', '.join(ROWS)}")
    missed = False
    for name in arguments.rows or ROWS:
        row = ROWS[name]
        found = _run(name, row, row.short_trials if arguments.short else row.trials, arguments.resume)
        print(f"\n{name}")
        for figure in row.summarize(found):
            judgement = "" if figure.met is None else f"  ({figure.target}: {'met' if figure.met else 'MISSED'})"
            print(f"  {figure.name}: {figure.measured}{judgement}", flush=True)
            missed |= figure.met is False
    return int(missed)


def _run(name: str, row: Row, count: int, resume: bool) -> list[dict[str, Any]]:
    """Each trial is kept as one line of a file, as soon as it ends."""
    OUT.mkdir(exist_ok=True)
    file = OUT / f"{name}.jsonl"
    lines = file.read_text().splitlines() if resume and file.exists() else []
    for number in range(len(lines), count):
        print(f"{name}: trial {number + 1} of {count}", file=sys.stderr, flush=True)
        lines.append(json.dumps(row.trial(number)))
        file.write_text("\n".join(lines) + "\n")
    return [one for line in lines for one in json.loads(line)]


if __name__ == "__main__":
    sys.exit(main())
