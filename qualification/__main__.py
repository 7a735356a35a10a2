"""`python -m qualification [--device cpu] [STEP ...]` goes on after a failed step, and exits 1 if any failed."""

import argparse
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

from qualification.bench import Bench, NotApplicableError, StepError
from qualification.steps import STEPS, Step

TIME_LIMIT_S = 570
LONGEST_OUTPUT = 4000


@dataclass(frozen=True)
class Result:
    name: str
    status: str
    seconds: float
    finding: str
    output: str


def main() -> int:
    parser = argparse.ArgumentParser(prog="make test-gpu ARGS=")
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"default: all of {', '.join(STEPS)}")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or cpu to try the command itself")
    parser.add_argument("--seconds", type=float, default=TIME_LIMIT_S, help="for all steps together; %(default)s")
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    arguments = parser.parse_args()
    if unknown := set(arguments.steps) - STEPS.keys():
        parser.error(f"no step {unknown.pop()}; there are {', '.join(STEPS)}")
    names, deadline = arguments.steps or list(STEPS), time.monotonic() + arguments.seconds
    results: list[Result] = []
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.device, Path(scratch))
        for name in names:
            step, seconds = STEPS[name]
            if results and time.monotonic() + seconds > deadline:
                continue  # with less than its whole time, a slow compiler would look like a fault
            bench.begin(time.monotonic() + seconds)
            results.append(result := _run(name, step, bench))
            print(f"{result.status:8}{name}: {result.finding} ({result.seconds:.0f} s)", flush=True)
            arguments.report.write_text(bench.without_paths(_report(results, len(names), bench)), encoding="utf-8")
    if left := [name for name in names if name not in {result.name for result in results}]:
        rest = ["--device", arguments.device, "--report", f"{arguments.report.stem}-more.md", *left]
        print(f"No time was left for {len(left)} of the steps. To run them:\n  make test-gpu ARGS='{' '.join(rest)}'")
    print(f"Report  {arguments.report}")
    return int(any(result.status == "FAILED" for result in results))


def _run(name: str, step: Step, bench: Bench) -> Result:
    started = time.monotonic()
    try:
        status, finding = "passed", step(bench)
    except NotApplicableError as error:
        status, finding = "not run", str(error)
    except StepError as error:
        status, finding = "FAILED", str(error)
    except Exception as error:
        status, finding = "FAILED", repr(error)
        bench.output += traceback.format_exc()
    return Result(name, status, time.monotonic() - started, " ".join(finding.split()), bench.output)


def _report(results: list[Result], planned: int, bench: Bench) -> str:
    failed = [result for result in results if result.status == "FAILED"]
    lines = [f"# Qualification on {bench.device}: {len(results)} of {planned} steps done, {len(failed)} failed", ""]
    lines += ["This is the CPU, so it says nothing about a GPU.", ""] * (not bench.on_gpu)
    lines += [", ".join(f"{key} {value}" for key, value in bench.environment.items()), ""]
    lines += ["| step | result | seconds | found |", "| --- | --- | --: | --- |"]
    lines += [f"| {r.name} | {r.status} | {r.seconds:.0f} | {r.finding.replace('|', '/')} |" for r in results]
    for result in failed:
        lines += ["", f"## {result.name}", "", "````text", result.output[-LONGEST_OUTPUT:].strip(), "````"]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    sys.exit(main())
