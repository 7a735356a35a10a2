"""The plan that `best` and `bisect` choose their cells from, kept in the folder until they end, for `resume`."""

import shutil
from dataclasses import dataclass, field

from runner.engine.stored import lookup
from runner.matrix.drafts import Draft
from runner.records import codec
from runner.records.results import Results
from runner.records.samples import CellSamples
from runner.storage import trust
from runner.storage.folder import SweepFolder, read_record, write_atomically


@dataclass(frozen=True)
class Plan:
    results: Results  # before anything was measured
    drafts: list[Draft]
    versus: list[str] = field(default_factory=list)
    typed: list[str] = field(default_factory=list)
    commits: list[str] = field(default_factory=list)  # of `bisect`, from GOOD to BAD
    inherited: dict[str, CellSamples] = field(default_factory=dict)  # by id, from a search under other limits
    passed_over: list[str] = field(default_factory=list)  # the modes that it left out


def keep(plan: Plan, folder: SweepFolder) -> None:
    write_atomically(folder.plan, codec.dumps(plan))
    for text in codec.dumps(plan), "":  # the mark without the plan is for trusting the sweep's MLflow store
        trust.remember_as_own(plan.results, text)
    lookup.remember_as_latest(folder)


def load(folder: SweepFolder, trusted: bool) -> Plan:
    file = folder.plan if folder.plan.exists() else folder.ended_plan
    plan = read_record(Plan, file)
    as_written = file.read_text("utf-8", errors="replace")  # the mark is of this text, whichever release wrote it
    setups = [setup for draft in plan.drafts for setup in (draft.setup, draft.to_run) if setup]
    code = [*trust.code_in(plan.results, setups)]
    if folder.builds.exists():
        code.append("the saved models in jobs/builds/")
    trust.require(code, trusted or trust.is_own(plan.results, as_written))
    return plan


def end(folder: SweepFolder) -> None:
    """Keep the plan of a search that has ended, for choosing again."""
    folder.plan.replace(folder.ended_plan)
    folder.journal.unlink(missing_ok=True)


def discard(folder: SweepFolder) -> None:
    folder.plan.unlink()
    folder.journal.unlink(missing_ok=True)
    shutil.rmtree(folder.builds, ignore_errors=True)
