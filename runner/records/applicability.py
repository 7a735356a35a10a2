"""The one table of which keys apply to which workload and command. What it does not list is refused.

A key *applies*; or a cell that sets it is *skipped*, with the reason, while the others are measured; or it is
*refused* before anything runs. What depends on the machine or on the model itself is found out in the replicate.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal

from runner.records.axes import PARTS, applies, value_of
from runner.records.errors import UserError
from runner.records.setup import AXES, Setup

Outcome = Literal["applies", "skipped", "refused"]

SWEEP, BEST, LARGEST_BATCH = "sweep", "best", "best goal=batch"
BISECT, DOCTOR, REPRODUCE = "bisect", "doctor", "reproduce"
COMMANDS = {  # each with what it does, for the message that refuses a key
    SWEEP: "a sweep, which measures every cell",
    BEST: "best, which chooses each candidate by the last ones, on this machine",
    LARGEST_BATCH: "goal=batch, which finds how many rows fit in one cell",
    BISECT: "bisect, which chooses the revisions itself, and measures here until it has an answer",
    DOCTOR: "doctor, which compares a cell with itself, and keeps nothing",
    REPRODUCE: "reproduce, which measures the same cells again",
}
NEW = (SWEEP, BEST, LARGEST_BATCH, BISECT, DOCTOR)  # the commands that plan their own cells
TIMING = (SWEEP, BEST, BISECT)

SCRIPT = "script"
TASKS = ("inference", "train", "input_grad", "custom", "generate")
WORKLOADS = (*TASKS, SCRIPT)
OF_TORCH = ("precision", "dtype", "memory_format", "attention", "apply_to", "keep_float")
NOT_FROM_OUTSIDE = "{key} cannot be applied to a script from outside; sweep its own flag with +args.NAME=a,b"


@dataclass(frozen=True)
class Row:
    keys: tuple[str, ...]  # `part.*` stands for the other options in that part's config file
    commands: tuple[str, ...] = NEW  # the others refuse it
    workloads: tuple[str, ...] = WORKLOADS
    otherwise: Outcome = "applies"  # in the other workloads
    why: str = ""  # for that
    needs: Callable[[Setup], bool] = lambda setup: True  # or the cell is skipped for the same reason


def _but(*left_out: str) -> tuple[str, ...]:
    return tuple(workload for workload in WORKLOADS if workload not in left_out)


OWN_MODEL = (
    "{key} does not apply to a script, which brings its own model and task. "
    "Leave that out, and end the command with: -- python train.py"
)
TABLE = (
    Row(("batch_size", "mode", "mode.*", "task.*", "requires_grad", "label", "seed")),
    Row(("precision", "memory_format", "attention", "tf32", "cudnn_benchmark", "apply_to", "keep_float")),
    Row(("measure", "measure.*"), (*NEW, REPRODUCE)),
    Row(("tracking.enabled",)),
    Row(("torch", "packages.*"), (SWEEP, BEST, LARGEST_BATCH, BISECT)),
    Row(("environment",), (REPRODUCE,)),
    Row(("host",), (SWEEP, BEST, LARGEST_BATCH)),
    Row(("machine",), (SWEEP, BEST, LARGEST_BATCH, BISECT, REPRODUCE)),
    Row(("device", "threads", "allocator", "python"), (*NEW, REPRODUCE)),
    Row(("tracking",), (*NEW, REPRODUCE)),
    Row(("tracking.uri", "tracking.experiment"), (SWEEP, BEST, LARGEST_BATCH, BISECT, REPRODUCE)),
    Row(
        ("tracking.register",),
        (BEST,),
        ("inference", "generate"),
        "refused",
        "{key} is for a model that serves: task=inference or generate",
    ),
    Row(("model", "task", "model.*"), NEW, TASKS, "refused", OWN_MODEL),
    Row(("model.checkpoint", "model.path"), (*NEW, REPRODUCE), TASKS, "refused", OWN_MODEL),
    Row(("model.metric", "model.eval_rows", "model.output"), TIMING, TASKS, "refused", OWN_MODEL),
    Row(("model.loss",), NEW, ("train", "input_grad"), "refused", "{key} goes with task=train or input_grad"),
    Row(("model.data",), NEW, _but("input_grad", SCRIPT), "skipped", "{key} means nothing for {work}"),
    Row(("model.dataset",), (*NEW, REPRODUCE), _but("input_grad", SCRIPT), "skipped", "{key} means nothing for {work}"),
    Row(("model.sizes",), NEW, ("inference",), "skipped", "{key} means nothing for {work}"),
    Row(("shapes",), NEW, _but("input_grad", SCRIPT), "skipped", "shapes=varying means nothing for {work}"),
    Row(("dtype", "bailout_depth", "mode.freezing"), NEW, TASKS, "skipped", NOT_FROM_OUTSIDE),
    Row(
        ("quantize",),
        workloads=("inference", "custom", "generate"),
        otherwise="skipped",
        why="quantize means nothing in training, as in {work}: whole numbers have no gradients",
    ),
    Row(
        ("checkpointing",),
        workloads=_but("inference", "generate"),
        otherwise="skipped",
        why="checkpointing means nothing without a backward pass; add task=train",
        needs=lambda setup: not setup.is_inference,
    ),
    Row(
        ("ranks",),
        workloads=("train", "custom", SCRIPT),
        otherwise="skipped",
        why="ranks is for training, with task=train, task=custom or a script; instances is for inference",
        needs=lambda setup: not setup.is_inference,
    ),
    Row(
        ("instances",),
        workloads=("inference", "custom", "generate"),
        otherwise="skipped",
        why="instances is for inference; ranks is for training",
        needs=lambda setup: setup.is_inference or setup.task.code == "inference",
    ),
    Row(("task.protect",), (*NEW, REPRODUCE), (SCRIPT,), "refused", "{key} is for a script, which follows `--`"),
    Row(("revision",), (SWEEP, BEST, LARGEST_BATCH)),
    Row(("explain", "layers", "profile", "details", "limit.error"), TIMING),
    Row(
        ("limit.metric_drop",),
        commands=TIMING,
        workloads=TASKS,
        otherwise="refused",
        why="{key} is not available for a script. limit.error=0.01 lets its loss differ by 1%",
    ),
    Row(("limit.kl",), TIMING, ("generate",), "refused", "{key} is for a language model. Add task=generate"),
    Row(("limit.time_s",), (SWEEP, BEST, LARGEST_BATCH, REPRODUCE)),
    Row(("limit.latency_ms",), (BEST,)),
    Row(("limit.memory_mb",), (BEST, LARGEST_BATCH)),
    Row(("goal",), (BEST, LARGEST_BATCH), TASKS, "refused", "{key} would change a script's batch, and what it learns"),
    Row(("versus",), (SWEEP, BEST)),
    Row(("gate", "dry_run", "hydra/launcher"), (SWEEP,)),
)
ROWS = {key: row for row in TABLE for key in row.keys}


def row_of(key: str) -> Row | None:
    """The row of a key, or of the option that holds it, as `model.kwargs` holds `model.kwargs.depth`."""
    section, *rest = key.split(".")
    if not rest:
        return ROWS.get(key)
    return ROWS.get(f"{section}.{rest[0]}") or ROWS.get(f"{section}.*")


def outcome(workload: str, key: str, command: str) -> Outcome:
    row = row_of(key)
    if row is None or command not in row.commands:
        return "refused"
    if workload in row.workloads:
        return "applies"
    if workload == SCRIPT and key.startswith("model."):  # it has no model of ours to skip a cell of
        return "refused"
    return row.otherwise


def workload_of(setup: Setup) -> str:
    return SCRIPT if SCRIPT in (setup.model.code, setup.task.code) else setup.task.code


def takes(setup: Setup, key: str) -> bool:
    """Whether a cell like this one can be measured with the key set. Advice and searches go by that."""
    row = row_of(key)
    return row is not None and workload_of(setup) in row.workloads and row.needs(setup)


def keys_of(command: str) -> list[str]:
    return [key for key, row in ROWS.items() if command in row.commands]


def refuse(keys: Collection[str], setups: Collection[Setup], command: str) -> None:
    """Raise for the first of the keys that are set which the command, or every one of its cells, would ignore."""
    workloads = set(map(workload_of, setups))
    for key in keys:
        row = row_of(key)
        if row is None:
            raise UserError(f"{key} is no key that can be set.")
        if command not in row.commands:
            fix = "Type `best` before the settings" if command == SWEEP and BEST in row.commands else "Leave it out"
            raise UserError(f"{key} does not apply to {COMMANDS[command]}. {fix}.")
        if all(outcome(workload, key, command) == "refused" for workload in workloads):
            why = OWN_MODEL if SCRIPT in workloads and key.startswith("model.") else row.why
            raise UserError(f"{why.format(key=key)}.")
        if key in AXES and not any(applies(setup, key) for setup in setups):
            raise UserError(f"{key} applies to no cell of this sweep. It goes with {AXES[key].goes_with}.")
        if key in ("model.eval_rows", "model.output") and not any(map(_has_rows_to_evaluate, setups)):
            raise UserError(f"{key} applies to no cell of this sweep. It goes with model.metric, or with your data.")


def skip_reason(setup: Setup) -> str | None:
    """Why the cell is not measured, if one of its settings means nothing for its workload."""
    work = f"task={setup.task.name}"
    if workload_of(setup) == SCRIPT:
        work = "a script"
        if setup.model.code != SCRIPT:
            return "task=script needs a script after `--`"
        if not setup.mode.traits.in_place:
            return f"mode={setup.mode.name} cannot be applied to a script from outside; mode=compile can"
    if setup.mode.traits.own_loop and (reason := _beside_an_own_loop(setup)):
        return reason
    for key, row in ROWS.items():
        if row.otherwise == "skipped" and _is_set(setup, key) and not takes(setup, key):
            return row.why.format(key=key, work=work)
    return None


def _beside_an_own_loop(setup: Setup) -> str | None:
    mode = f"mode={setup.mode.name}"
    if setup.task.code != "generate":
        return f"{mode} only generates; add task=generate"
    keys = [key for key in OF_TORCH if key in setup.non_default_axes]
    if setup.task.options["cache"] != "dynamic":
        keys.append("task.cache")
    if setup.model.options.get("method"):
        keys.append("model.method")
    return f"{keys[0]} means nothing for {mode}, which has its own loop" if keys else None


def _has_rows_to_evaluate(setup: Setup) -> bool:
    has_metric_or_data = any(map(setup.model.options.get, ("metric", "data", "dataset")))
    return has_metric_or_data or setup.model.is_live or setup.limit.metric_drop is not None


def _is_set(setup: Setup, key: str) -> bool:
    is_an_option = key.partition(".")[0] in PARTS
    return bool(value_of(setup, key)) if is_an_option else key in setup.non_default_axes
