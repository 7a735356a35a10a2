"""Planning a sweep from a matrix, and measuring it unless it is a dry run."""

import contextlib
import dataclasses
import datetime
import getpass
import math
import platform
import secrets
from typing import Any

from runner.analysis.exit_status import all_gate_pairs
from runner.engine.outcome import Outcome
from runner.engine.session import STARTING, Session, check_here, deadline_of
from runner.machine import host, windows
from runner.machine.scratch import Scratch
from runner.masking.settings import concealed_arguments
from runner.matrix.cells import plan
from runner.matrix.drafts import Draft, Matrix
from runner.processes.pool import Pool
from runner.records import shell
from runner.records.errors import UserError
from runner.records.machine import Machine
from runner.records.results import Results, Tracking
from runner.records.setup import WORKING_TREE, Effort, Setup
from runner.records.sources import Sources
from runner.records.text import without_secrets
from runner.render.progress import Progress
from runner.storage import sources, trust
from runner.storage.claim import claimed
from runner.storage.revisions import Revisions
from runner.tracking import uri as tracking_uri

SECONDS_FOR_A_TEMPLATE = 30  # of limit.time_s; on a busy machine, a template's imports can take half of that


def run_matrix(matrix: Matrix, arguments: list[str] | None, started: float, keeps_processes: bool = False) -> Outcome:
    """Plan the sweep, and measure it unless it is a dry run.

    `arguments` is the command line that would repeat it, if any. `started` is when it began, on the monotonic clock.
    """
    launcher, store = matrix.launcher, store_of(matrix)
    if matrix.drafts[0].setup.limit.time_s:
        matrix = _for_its_time_limit(matrix)
    with contextlib.ExitStack() as stack:
        path = stack.enter_context(Scratch()) / "sweep" if matrix.dry_run else matrix.folder
        folder = stack.enter_context(claimed(path))
        revisions = Revisions(folder.revisions)
        drafts, setups = in_their_revisions(matrix.drafts, revisions)
        if not matrix.dry_run:
            session = stack.enter_context(Session(store, launcher, keeps_processes=keeps_processes))
            machines = session.start(setups, deadline=deadline_of(drafts[0].setup, started))
        else:
            machines = _machines_for_dry_run(setups) if launcher.is_local else {}
        groups, cells = plan(drafts, matrix.versus, machines)
        own, rest = shell.split_at_dashes(arguments or [])
        typed = [*(argument for argument in own if argument not in ("-m", "--multirun")), *rest]
        results = new_results(
            matrix,
            ["-m", *typed] if arguments is not None else ["reproduce", str(path), "--trust"],
            swept=list(drafts[0].swept),
            sources=Sources(revisions=revisions.commits),
            groups=groups,
            cells=cells,
        )
        if results.gate and not all_gate_pairs(results):
            example = "revision=main,HEAD or mode=eager,trace"
            raise UserError(f"gate=true has nothing to compare. Sweep an axis such as {example}.")
        return Outcome(results) if matrix.dry_run else session.measure(sources.take(results, folder), folder)


def affordable_effort(matrix: Matrix, setup: Setup, most_templates: int, seconds_for_each: float) -> Effort:
    """Return the setup's effort, with only as many templates as the time limit allows, unless the user chose them."""
    if {"measure", "measure.templates"} & matrix.typed:
        return setup.measure
    affordable = math.ceil(setup.limit.time_s / seconds_for_each) if setup.limit.time_s else most_templates
    return dataclasses.replace(setup.measure, templates=min(most_templates, affordable))


def _for_its_time_limit(matrix: Matrix) -> Matrix:
    if not matrix.launcher.is_local:
        raise UserError("limit.time_s cannot bound jobs that wait in a queue. Use the launcher's own time limit.")

    def adapted(setup: Setup) -> Setup:
        return setup.changed(measure=affordable_effort(matrix, setup, setup.measure.templates, SECONDS_FOR_A_TEMPLATE))

    return dataclasses.replace(matrix, drafts=[dataclasses.replace(d, setup=adapted(d.setup)) for d in matrix.drafts])


def store_of(matrix: Matrix) -> str | None:
    return tracking_uri.resolve(matrix.tracking["uri"]) if matrix.tracking["enabled"] else None


def new_results(matrix: Matrix, arguments: list[str], **plan: Any) -> Results:
    store, tracking = store_of(matrix), matrix.tracking
    return Results(
        **new_header(host.git_state()),
        arguments=concealed_arguments(arguments),
        gate=matrix.gate,
        details=matrix.details,
        launched_elsewhere=not matrix.launcher.is_local,
        tracking=Tracking(without_secrets(store), tracking["experiment"], tracking["register"]) if store else None,
        **plan,
    )


def at_revision(draft: Draft, revision: str) -> Draft:
    setup = dataclasses.replace(draft.setup, revision=revision)
    return dataclasses.replace(draft, setup=setup, swept=draft.swept | {"revision": revision})


def in_their_revisions(asked: list[Draft], revisions: Revisions) -> tuple[list[Draft], list[Setup]]:
    """Expand `revision=A..B` into a draft for each commit. Returns the drafts, and the setups that must be valid.

    A commit inside a range need not be valid: it is skipped if it lacks the model's file, and otherwise fails alone.
    """
    drafts, setups = [], []
    has_commits = any(draft.setup.revision != WORKING_TREE for draft in asked)
    for draft in asked:
        windows.refuse_what_it_lacks(draft.setup)
        first, dots, last = draft.setup.revision.partition("..")
        commits = revisions.line(draft.setup, first or "HEAD", last or "HEAD") if dots else []
        line = [at_revision(draft, commit) for commit in commits] or [draft]
        for one in line:
            is_end = one is line[0] or one is line[-1]
            if is_end or revisions.has_model(one.setup):
                setup = revisions.apply(revisions.with_origin(one.setup), has_commits)
                drafts.append(dataclasses.replace(one, to_run=setup))
                if is_end:
                    setups.append(setup)
            else:
                drafts.append(dataclasses.replace(one, skip_reason="this commit lacks the model's file"))
    return drafts, setups


def _machines_for_dry_run(setups: list[Setup]) -> dict[str, Machine]:
    """Those that are here already: a dry run builds no environment, and asks no host."""
    setups = [setup for setup in setups if setup.interpreter == setup.python]
    if not setups:
        return {}
    say = Progress().say
    say(STARTING)
    with Pool(setups, say, trust.import_folder(setups), templates=1) as pool:
        return check_here(pool, setups, say)


def new_header(git: dict[str, Any] | None) -> dict[str, Any]:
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
        "git": git,
    }
