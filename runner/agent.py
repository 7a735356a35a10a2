"""What runs on a host: one order, measured as a local sweep or search is. It ends when its input does."""

import contextlib
import dataclasses
import math
import os
import signal
import sys
import threading
import time
from pathlib import Path

from runner import system
from runner.engine import interrupts, outputs
from runner.engine.hosts.messages import Channel
from runner.engine.hosts.orders import Order
from runner.engine.hosts.receiving import Reporter, take_files
from runner.engine.repeating.plans import Plan
from runner.engine.repeating.resumption import refuse_another_environment
from runner.engine.session import Session
from runner.engine.stored.lookup import Stored
from runner.environments import cache
from runner.machine.scratch import Scratch
from runner.records import codec
from runner.records.errors import UserError
from runner.search import search
from runner.search.candidates import Candidates
from runner.shipped import PACKAGE
from runner.storage.claim import occupying
from runner.storage.folder import SweepFolder, read_record
from runner.storage.workspace import Workspace


def main() -> None:
    channel = Channel(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # whatever is printed is no message
    for number in system.stopping_signals():
        signal.signal(number, signal.default_int_handler)
    for folder in PACKAGE.parent, Path(sys.prefix):
        cache.mark_as_in_use(folder)
    with contextlib.suppress(KeyboardInterrupt, EOFError, BrokenPipeError):
        try:
            with Scratch() as scratch:
                _serve(channel, scratch)
            channel.send("done")
        except (UserError, OSError) as error:
            channel.send("failed", text=str(error))


def _serve(channel: Channel, scratch: Path) -> None:
    channel.send("ready")
    message = channel.receive()
    order, folder = codec.decode(Order, message["order"]), SweepFolder(scratch / "sweep")
    os.environ.update(order.secrets)
    workspace = Workspace(scratch / "files", order.results.sources)
    take_files(channel, message["places"], workspace, folder)
    workspace.make_views(order.setups)
    os.chdir(workspace.folder)
    threading.Thread(target=_interrupt_at_the_end_of, args=[channel.incoming.fileno()], daemon=True).start()
    reporter = Reporter(channel, folder, workspace, order.is_a_search)
    folder.path.mkdir(exist_ok=True)
    with occupying(folder.path), Session(None, host=order.host, progress=reporter) as session:
        session.workspace = workspace
        deadline = time.monotonic() + (math.inf if order.left_s is None else order.left_s)
        try:
            machines = session.start(order.setups, deadline=deadline, requests=order.requests)
            refuse_another_environment(Stored(folder, order.results), machines)
            if order.is_a_search:
                _search(session, folder, deadline + session.building_s)
                reporter.send_what_is_handed_over()
            else:
                session.measurement(order.results, folder).run(session.pool, None, [], order.host)
        finally:
            with interrupts.ignored():
                reporter.send_changes()


def _search(session: Session, folder: SweepFolder, deadline: float) -> None:
    """The caller has planned the search without knowing this machine, which resolves `auto`."""
    plan = read_record(Plan, folder.plan)
    import_paths = {cell.setup.revision: cell.setup.import_paths for cell in plan.results.cells}
    drafts = []
    for draft in plan.drafts:
        setup = draft.to_run or draft.setup
        setup = setup.changed(import_paths=import_paths.get(setup.revision, setup.import_paths))
        drafts.append(dataclasses.replace(draft, to_run=session.placed(setup)))
    seeds = Candidates(drafts, plan.versus, session.pool.machines()).seeds
    plan = dataclasses.replace(plan, drafts=drafts, results=dataclasses.replace(plan.results, cells=seeds))
    results, interrupted = search.search_here(plan, folder, session, deadline)
    outputs.write_data(results, folder)
    if interrupted:
        raise KeyboardInterrupt


def _interrupt_at_the_end_of(descriptor: int) -> None:
    while os.read(descriptor, 1):
        pass
    os.kill(os.getpid(), signal.SIGINT)
