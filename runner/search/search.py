"""`best`: a search that is stored as a sweep of one group, and ends with a folder that has been tried."""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from runner.analysis.summary import with_group
from runner.engine import interrupts, outputs, registering
from runner.engine.hosts.host import Host
from runner.engine.hosts.orders import order_for
from runner.engine.jobs.group import testbed_for
from runner.engine.new_sweep import affordable_effort, in_their_revisions, new_results, store_of
from runner.engine.outcome import Outcome
from runner.engine.repeating import plans
from runner.engine.repeating.plans import Plan
from runner.engine.repeating.resumption import unchanged_session
from runner.engine.session import Session, deadline_of
from runner.engine.stored.lookup import Stored
from runner.matrix.drafts import Draft, Matrix
from runner.processes.connection import OutOfTimeError
from runner.records import codec
from runner.records.applicability import takes
from runner.records.errors import CellError, UserError
from runner.records.machine import Machine
from runner.records.results import Cell, Group, Job, Results
from runner.records.setup import LOCAL, Effort, Setup
from runner.records.sources import Sources
from runner.records.workloads import kind_of
from runner.render.answers import best as wording
from runner.render.numbers import counted
from runner.render.progress import Progress
from runner.scheduling.testbed import LocalTestbed
from runner.search import on_a_host
from runner.search.candidates import Candidates, beside_the_cpu
from runner.search.handing_over import hand_over
from runner.search.journal import Entry, Journal
from runner.search.largest_batch import BatchSearch, the_one_way
from runner.search.race import Race
from runner.search.stages import Stages
from runner.storage import leftovers, set_log, sources
from runner.storage.claim import claimed
from runner.storage.folder import SweepFolder, write_atomically
from runner.storage.revisions import Revisions

TEMPLATES = 4  # each imports every mode's libraries, which takes several seconds
SECONDS_FOR_A_TEMPLATE = 60  # of limit.time_s
NEEDS_A_LIMIT = "it is lossy, and enters only under limit.error or limit.metric_drop"


def find_best(matrix: Matrix, arguments: list[str] | None, started: float, keeps_processes: bool = False) -> Outcome:
    """Plan and run a new search. `started` is when the user asked, on the monotonic clock."""
    if len({draft.setup.host for draft in matrix.drafts}) > 1:
        raise UserError("runner.best searches on one host. Call it for each.")
    with begun(matrix, arguments, started, keeps_processes) as finish:
        return finish()


@contextlib.contextmanager
def begun(
    matrix: Matrix, arguments: list[str] | None, started: float, keeps_processes: bool = False
) -> Iterator[Callable[[], Outcome]]:
    """Plan a search, and yield the function that takes it to its end. A host is at work meanwhile."""
    asked = _drafts(matrix)
    _refuse_what_cannot_be_registered(matrix, asked[0].setup)
    deadline = deadline_of(asked[0].setup, started)
    taken = SweepFolder(matrix.folder).handed_over
    if taken.exists():
        raise UserError(f"{taken} exists, and a sweep overwrites nothing. Choose another folder.")
    with claimed(matrix.folder) as folder, Session(store_of(matrix), keeps_processes=keeps_processes) as session:
        revisions = Revisions(folder.revisions)
        drafts, setups = in_their_revisions(asked, revisions)
        machines = session.start(_to_prepare_for(setups), deadline=deadline)
        versus = [*matrix.versus, "batch_size"] if asked[0].setup.goal == "throughput" else matrix.versus
        if _is_on_mps(drafts[0].setup, machines):
            drafts, versus = beside_the_cpu(drafts), [*versus, "device"]
        seeds = Candidates(drafts, versus, machines).seeds
        results = new_results(
            matrix,
            ["reproduce", str(folder.path), "--trust"] if arguments is None else arguments,
            swept=list(drafts[0].swept),
            sources=Sources(revisions=revisions.commits),
            groups=[Group(seeds[0].group, asked_baseline=seeds[0].id)],
            cells=seeds,
        )
        plan = Plan(sources.take(results, folder), drafts, versus, sorted(matrix.typed))
        plans.keep(plan, folder)
        yield follow(plan, plan.results, folder, session, deadline + session.building_s)


def _is_on_mps(setup: Setup, machines: dict[str, Machine]) -> bool:
    """Whether the search would be, though the user has named no device. A whole program chooses its own."""
    machine = machines.get(setup.interpreter)
    is_free = setup.device == "auto" and setup.goal != "batch" and not kind_of(setup).is_whole_program
    return bool(machine and is_free and machine.resolve(setup).device == "mps")


def go_on(plan: Plan, stored: Stored, uri: str | None) -> Outcome:
    with unchanged_session(stored, plan.results, setups_of(plan), uri) as session:
        deadline = deadline_of(plan.results.cells[0].setup, time.monotonic())
        return follow(plan, stored.results, stored.folder, session, deadline)()


def search_here(plan: Plan, folder: SweepFolder, session: Session, deadline: float) -> tuple[Results, bool]:
    """Search, or go on from what the folder's journal has. Also returns whether the user interrupted."""
    planned, pool = plan.results, session.pool
    pool.deadline, pool.builds = math.inf, folder.builds
    job = Job(str(folder.path), planned.groups[0].id, planned.cells, copies=session.copies(planned, folder))
    with leftovers.building_in(folder), testbed_for(job, pool, session.progress.say) as testbed:
        candidates = Candidates(plan.drafts, plan.versus, pool.machines())
        search = (BatchSearch if planned.cells[0].setup.goal == "batch" else Search)(
            plan, folder, candidates, testbed, session.progress, deadline - time.monotonic()
        )
        interrupted = search.run()
    with interrupts.ignored():
        return search.results(), interrupted


def setups_of(plan: Plan) -> list[Setup]:
    return _to_prepare_for([cell.setup for cell in plan.results.cells if cell.status == "pending"])


def _to_prepare_for(setups: list[Setup]) -> list[Setup]:
    """The setups whose libraries the templates import: with an int8 one if loss is allowed."""
    first = setups[0]
    setups = [first, *(setup for setup in setups[1:] if setup.task.code not in setup.mode.traits.cannot)]
    if first.limit.allows_loss and takes(first, "quantize"):
        return [*setups, first.changed(quantize="int8")]
    return setups


def follow(
    plan: Plan, so_far: Results, folder: SweepFolder, session: Session, deadline: float
) -> Callable[[], Outcome]:
    session.say_what_is_logged(plan.results)
    if plan.results.cells[0].setup.host == LOCAL:
        run = functools.partial(search_here, plan, folder, session, deadline)
    else:
        order = order_for(so_far, setups_of(plan), deadline, is_a_search=True)
        outputs.write_data(so_far, folder)
        host = session.enter_context(Host(order, folder, session.progress))
        host.start()
        run = functools.partial(on_a_host.wait_for, host, plan.results, folder, session.progress)

    def finish() -> Outcome:
        results, interrupted = run()
        with interrupts.ignored():
            is_unfinished = interrupted or on_a_host.has_dropped_out(results)
            may_choose_again = not why_not_again(results)
            leftovers.remove_builds(folder, but_for=_builds_to_keep(results, is_unfinished, may_choose_again))
            outcome = session.finish(results, folder, interrupted)
            if not is_unfinished:
                (plans.end if may_choose_again else plans.discard)(folder)
            return outcome

    return finish


def why_not_again(results: Results) -> str | None:
    """Why a search cannot choose again under other limits, if so."""
    first = results.cells[0].setup
    if first.goal == "batch":
        return "goal=batch has no candidates to choose from"
    if first.host != LOCAL:
        return "what it built was on its host, and is gone"
    return "its checkouts of git revisions are gone" if results.sources.revisions else None


def _builds_to_keep(results: Results, is_unfinished: bool, may_choose_again: bool) -> list[str]:
    """Builds are large. Keep those that `resume` is likely to need, and the baseline's answers."""
    best = results.best
    if best and is_unfinished:
        return best.finalists
    return [results.cells[0].id, *(option.cell for option in best.trade_off)] if best and may_choose_again else []


class Search:
    def __init__(
        self,
        plan: Plan,
        folder: SweepFolder,
        candidates: Candidates,
        testbed: LocalTestbed,
        progress: Progress,
        limit_s: float,
    ) -> None:
        self._planned, self._folder, self._testbed, self._progress = plan.results, folder, testbed, progress
        earlier = list(set_log.records(folder.journal, Entry))
        keep = functools.partial(set_log.append_record, folder.journal)
        self._journal = Journal(testbed, testbed.monitor(progress.say), limit_s, earlier, keep, progress.say)
        self._race = Race(self._journal, self._write, self._announce, plan.inherited)
        self._seeds = [cell for cell in plan.results.cells if cell.status == "pending"]
        self._stages = Stages(self._seeds, candidates, self._race, plan.typed)
        left_out = ", ".join(plan.passed_over)
        self._passed_over = (
            [f"{left_out}, which the first search left out (a new one may try them)"] if left_out else []
        )
        self._handed: dict[str, Any] = {"recipe_problem": "the search was stopped before it was written and tried"}
        if earlier:
            finished = sum(entry.heat is not None for entry in earlier)
            progress.say(f"Going on after {counted(finished, 'finished repeat')}.")

    def run(self) -> bool:
        """Run the race and hand over the winner. Return whether the user interrupted."""
        try:
            self._write()
            self._race.run(self._stages)
            self._write()
            self._hand_over()
            self._write()
            self._race.use_what_is_left()
        except KeyboardInterrupt:
            if self._journal.is_replaying:  # writing results now would lose the sets not yet replayed
                raise
            return True
        return False

    def results(self) -> Results:
        race, planned = self._race, self._planned
        cells = [*(race.cells or self._seeds[:1]), *(cell for cell in planned.cells if cell.status == "skipped")]
        varying = (
            key for key in cells[0].axes if len({str(c.axes[key]) for c in cells if c.axes[key] is not None}) > 1
        )
        swept = list(dict.fromkeys(["mode", *planned.swept, *varying]))
        groups = [dataclasses.replace(planned.groups[0], asked_baseline=cells[0].id)]
        waiting = [f"{wording.names(race.left_waiting, 8)}, for want of time"] if race.left_waiting else []
        best = dataclasses.replace(
            race.best(), not_tried=[*waiting, *self._passed_over, *self._stages.passed_over], **self._handed
        )
        results = dataclasses.replace(planned, swept=swept, groups=groups, cells=cells, best=best)
        if not race.cells:
            return results
        samples = self._testbed.completed(race.samples())
        write_atomically(self._folder.samples(groups[0].id), codec.dumps(samples))
        return with_group(results, groups[0].id, samples)

    def _hand_over(self) -> None:
        """A winner whose folder fails gives way to the next. The baseline has none to give way to."""
        while winner := wording.winner(self.results()):
            reason = self._journal.earlier_refusal_of(winner) or self._try_to_hand_over(winner)
            if not reason or not winner.speedup:
                return
            self._race.disqualify(winner, reason)
        self._handed = {"recipe_problem": "there is no winner"}

    def _try_to_hand_over(self, winner: Cell) -> str | None:
        """Return why its folder has failed, if it has."""
        self._progress.say(f"Writing the folder, and trying it.{self._leader()}")
        try:
            with self._testbed.until(math.inf if self._journal.is_replaying else self._journal.end_s):
                self._handed = hand_over(winner, self.results(), self._folder, self._testbed, self._progress.say)
        except OutOfTimeError:
            self._handed = {"recipe_problem": "limit.time_s left no time to try it"}
        except CellError as error:
            self._handed = {"recipe_problem": f"it failed when it was tried: {error.reason}"}
            return f"its folder failed when it was tried: {error.reason}"
        return None

    def _announce(self, doing: str, cells: list[Cell]) -> None:
        self._testbed.add(cells)
        if not self._journal.is_replaying:
            self._progress.say(f"{doing} {wording.names(cells)}.{self._leader()}")

    def _write(self) -> None:
        """Write the results. It is called after every set, so that even a kill leaves the best so far."""
        if not self._journal.is_replaying:
            outputs.write_data(self.results(), self._folder)
            self._progress.update(None, f"repeat {self._race.sets + 1}.{self._leader()}")

    def _leader(self) -> str:
        return wording.leader(self._race.best(), self._race.cells)


def _drafts(matrix: Matrix) -> list[Draft]:
    first = next((draft.setup for draft in matrix.drafts if not draft.skip_reason), None)
    if first is None:
        raise UserError(f"There is nothing to measure: {matrix.drafts[0].skip_reason}.")
    if first.goal == "batch":
        return the_one_way(matrix)
    if first.goal == "latency" and len({draft.setup.instances for draft in matrix.drafts}) > 1:
        raise UserError("More instances give more throughput, and no shorter step. Add goal=throughput.")
    refuse_a_lossy_baseline(first)
    effort = affordable_effort(matrix, first, TEMPLATES, SECONDS_FOR_A_TEMPLATE)
    # The variance between only two templates is so uncertain that it can block any verdict.
    if effort.templates == 2 and effort != first.measure:
        effort = dataclasses.replace(effort, templates=1)
    return [_entered(draft, effort) for draft in matrix.drafts]


def _refuse_what_cannot_be_registered(matrix: Matrix, first: Setup) -> None:
    if (name := matrix.tracking["register"]) is None:
        return
    registering.refuse_bad_name(name)
    if not matrix.tracking["enabled"]:
        raise UserError("tracking.register needs MLflow. Leave out tracking=none.")
    options = first.model.options
    if first.model.has_preprocessing and not any(map(options.get, ("pretrained", "weights", "checkpoint"))):
        real = "model.pretrained=true" if "pretrained" in options else "model.weights=DEFAULT"
        raise UserError(f"tracking.register needs real weights. Add {real} or model.checkpoint=FILE.")


def refuse_a_lossy_baseline(first: Setup) -> None:
    if first.is_lossy and not first.limit.allows_loss:
        lossy = next(iter(first.lossy_axes), "mode")
        raise UserError(f"{lossy} changes the results. Say by how much it may, as with limit.error=0.01.")


def why_skipped(setup: Setup, reason: str | None) -> str | None:
    """`reason` is the one that it had so far, which may be from other limits."""
    if reason and reason != NEEDS_A_LIMIT:
        return reason
    return NEEDS_A_LIMIT if setup.is_lossy and not setup.limit.allows_loss else None


def _entered(draft: Draft, effort: Effort) -> Draft:
    setup = draft.setup.changed(measure=effort, as_shipped=True)
    return dataclasses.replace(draft, setup=setup, skip_reason=why_skipped(setup, draft.skip_reason))
