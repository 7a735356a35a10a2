"""Planning a sweep from a matrix, and measuring it unless it is a dry run."""

import contextlib
import dataclasses
import datetime
import getpass
import platform
import secrets
import tempfile
from pathlib import Path
from typing import Any

from runner.analysis.exit_status import all_gate_pairs
from runner.engine.outcome import Outcome
from runner.engine.session import Session, check_here
from runner.machine import host
from runner.matrix.cells import plan
from runner.matrix.drafts import Matrix
from runner.processes.pool import Pool
from runner.records.errors import UserError
from runner.records.machine import Machine
from runner.records.results import Results, Sources, Tracking
from runner.records.setup import Setup
from runner.records.text import without_secrets
from runner.render.progress import Progress
from runner.storage import sources
from runner.storage.claim import claimed
from runner.storage.revisions import Revisions
from runner.tracking import uri as tracking_uri


def run_matrix(matrix: Matrix, arguments: list[str] | None) -> Outcome:
    """`arguments` is the command line, if there is one that would repeat the sweep."""
    store = tracking_uri.resolve(matrix.tracking["uri"]) if matrix.tracking["enabled"] else None
    launcher = matrix.launcher
    with contextlib.ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) if matrix.dry_run else matrix.folder
        folder = stack.enter_context(claimed(path))
        revisions = Revisions(folder.revisions)
        drafts = [dataclasses.replace(draft, to_run=revisions.apply(draft.setup)) for draft in matrix.drafts]
        setups = [draft.to_run or draft.setup for draft in drafts]
        if not matrix.dry_run:
            session = stack.enter_context(Session(store, launcher))
            machines = session.start(setups)
        else:
            machines = _machines_for_dry_run(setups) if launcher.is_local else {}
        groups, cells = plan(drafts, matrix.versus, machines)
        typed = [without_secrets(argument) for argument in arguments or [] if argument not in ("-m", "--multirun")]
        results = Results(
            **new_header(),
            arguments=["-m", *typed] if arguments is not None else ["reproduce", str(path), "--trust"],
            swept=list(drafts[0].swept),
            gate=matrix.gate,
            launched_elsewhere=not launcher.is_local,
            sources=Sources(revisions=revisions.commits),
            tracking=Tracking(without_secrets(store), matrix.tracking["experiment"]) if store else None,
            groups=groups,
            cells=cells,
        )
        if results.gate and not all_gate_pairs(results):
            example = "revision=main,HEAD or mode=eager,trace"
            raise UserError(f"gate=true has nothing to compare. Sweep an axis such as {example}.")
        return Outcome(results) if matrix.dry_run else session.measure(sources.take(results, folder), folder)


def _machines_for_dry_run(setups: list[Setup]) -> dict[str, Machine]:
    say = Progress().say
    with Pool(setups, say, templates=1) as pool:
        return check_here(pool, setups, say)


def new_header() -> dict[str, Any]:
    now = datetime.datetime.now().astimezone()
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = "unknown"
    return {
        "sweep_id": f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}",
        "started": now.isoformat(timespec="milliseconds"),
        "user": user,
        "node": platform.node(),
        "git": host.git_state(),
    }
