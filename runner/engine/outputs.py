"""Writing a sweep's results to its files and to MLflow."""

from runner.analysis.across_sweeps.machines import tabulate
from runner.analysis.exit_status import judge
from runner.engine.stored.partial import so_far
from runner.records import shell
from runner.records.results import Results
from runner.records.text import without_secrets
from runner.render.answers import gate, machines
from runner.render.formats import csv, html, json, requirements, terminal
from runner.render.sweep import command_lines, overview, run_names, stored_files, wording
from runner.storage.folder import SweepFolder, write_atomically
from runner.tracking.tracker import Tracker
from runner.tracking.uri import local_file


def write_data(results: Results, folder: SweepFolder) -> None:
    write_atomically(folder.results, json.render(results))
    write_atomically(folder.csv, csv.render(results))


def write_all(results: Results, folder: SweepFolder) -> None:
    write_data(results, folder)
    write_atomically(folder.report, html.render(so_far(results, folder)))
    if results.gate:
        write_atomically(folder.gate, gate.render(results, *judge(results)))
    locks = results.used_locks()
    write_atomically(folder.requirements, requirements.render(locks[0]) if locks else "")
    if len(locks) > 1:
        for lock in locks:
            write_atomically(folder.locks / f"{lock.id}.txt", requirements.render(lock))


def what_is_logged(results: Results, store: str) -> str:
    file = local_file(store)
    return stored_files.going_to_mlflow(results.sources, shell.quoted(file) if file else without_secrets(store))


def log(tracker: Tracker, results: Results, folder: SweepFolder, experiment: str) -> dict[str, str]:
    """Log the sweep to MLflow, and return the ids of its run and experiment."""
    is_one_group = len(results.groups) == 1 and not results.bisection and not results.best
    headline = wording.answer(*results.by_group()[0]) if is_one_group else overview.headline(results)
    if "host" in results.swept:
        headline = " ".join(map(machines.answer, tabulate([("", results)], {}).works))
    words = {
        "name": run_names.of_sweep(results),
        "cells": run_names.of_cells(results),
        "command": command_lines.repeat(results),
        "headline": headline,
        "answer": terminal.render(so_far(results, folder), brief=True),
    }
    return tracker.ask("log", experiment=experiment, folder=str(folder.path), words=words)
