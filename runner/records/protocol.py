"""What the controller can ask of a replicate. Each call is one line of JSON, and so is its answer."""

import functools
import json
import typing
from dataclasses import dataclass
from typing import Any, Protocol

from runner.records import codec
from runner.records.errors import CellError
from runner.records.explanation import Blame, Counted, Kernel, PhaseProfile
from runner.records.machine import DeviceRoom, Machine, Resolved
from runner.records.samples import BetweenEpochs, Breakdown, Check, Facts, HandedOver, Inspection, Ran
from runner.records.setup import Setup
from runner.records.together import Place

# Libraries that templates may import: they are slow to, and known to run no tensor operation then.
PRELOADABLE = {"torchvision": "torchvision", "timm": "timm", "transformers": "transformers.modeling_utils"}
ARCHITECTURES = "transformers.models."  # these modules are imported only when a model first needs them
GROUP_FOLDER = "TORCH_MATRIX_GROUP_FOLDER"  # an environment variable: the folder that a group's replicates share
LOG = "TORCH_MATRIX_LOG"  # an environment variable: the file that a replicate's output goes to
LOG_SECRETS = ".secrets"  # the suffix of a file beside that: a JSON list of values to mask in it
LOG_STAGE = ".stage"  # the suffix of another: what the replicate is doing, and in a second line how far it is
SHARES_MAIN_THREAD = "TORCH_MATRIX_SHARES_MAIN_THREAD"  # an environment variable, set if the workload needs that
BUILT_FOLDER = "TORCH_MATRIX_BUILT_FOLDER"  # an environment variable: the folder for what a cell saves or compiles
ANSWERS = "answers/answers.pt"  # in that folder: a baseline's answers on the evaluation set
EVIDENCE = "evidence.json"  # in that folder: what a cell has computed, if its trial by `best` must match that
PROGRESS = "progress-of-rank-{}"  # in a cell's temporary folder: the collectives and exchanges that a rank has begun


@dataclass(frozen=True)
class Started:
    prepare_ms: float
    calls_ms: list[float]  # the first call at each batch size
    has_phases: bool
    steps_per_sample: int | None = None  # set with the user's data, where turns go by step count and not by time
    can_start_beside_others: bool = False
    cannot_rewind: bool = False  # it goes through its data only once, so it takes `advance_to` and not `seek`
    may_wait_again: bool = False  # it has waited long for its first batch
    dtype: str = "float32"  # of its largest weight
    convolves: bool = False
    needs_warming: bool = False  # its work still grows, or its own code compiles


@dataclass(frozen=True)
class Usage:
    host_mb: float | None
    device: DeviceRoom | None
    cores: float  # how many cores its steps keep busy
    page_fault_share: float | None
    process_mb: float | None = None


@dataclass(frozen=True)
class DevicePeaks:
    allocated_mb: float | None = None
    reserved_mb: float | None = None
    total_mb: float | None = None  # with what it holds outside torch's allocator


@dataclass(frozen=True)
class Baseline:
    """The cell whose outputs the rest of its group is compared with."""

    name: str
    setup: Setup
    recording: str | None  # the file of the baseline's outputs; None if each cell must compute them itself
    answers: str | None = None  # and that of its answers on the evaluation set


@dataclass(frozen=True)
class Checked:
    check: Check | None
    inspection: Inspection


class Replicate(Protocol):
    """One process that measures one cell. A method raises CellError if the cell cannot be measured."""

    def describe_machine(self) -> Machine: ...
    def validate(self, setup: Setup, only_its_mode: bool = False) -> str | None:
        """Check the setup's names and download what it needs. Returns an error message, or None."""

    def imported_architectures(self) -> list[str]: ...
    def pin_sources(self, copies: dict[str, str]) -> None: ...
    def open_store(self) -> int:
        """Open the store at which a replicate's ranks meet. Returns its port."""

    def join(self, setup: Setup, resolved: Resolved, place: Place) -> None:
        """Become one of several processes, before `start`."""

    def set_up(self, setup: Setup, resolved: Resolved) -> None:
        """Apply the cell's threads, allocator and device, and build nothing. `start` does this too."""

    def own_device(self) -> str:
        """After `set_up`, and in the place of `start`: the device on which the work puts its model."""

    def start(self, setup: Setup, resolved: Resolved, trace_file: str, is_alone: bool = True) -> Started: ...
    def calls(self, count: int, duration_ms: float) -> list[float]: ...
    def seek(self, place: int) -> None:
        """Warm up on the other kinds of batch, then go to `place` in the data, where the whole heat starts."""

    def advance_to(self, step: int) -> None:
        """Take steps until it has taken so many since its start."""

    def turn(self, duration_ms: float, at_least: int, block: int) -> list[float]: ...
    def steps_apart(self, count: int, block: int) -> list[float]:
        """Time a turn in which the ranks do not synchronize. Empty if synchronizing cannot be turned off."""

    def between_epochs(self, most_ms: float, awaited: dict[str, int] | None) -> BetweenEpochs | None:
        """Go on to the end of an epoch, if that takes no longer. Only for a replicate that cannot rewind.

        `awaited` has the `first_steps` of an earlier replicate. Without one, the script's text says what to wait for.
        """

    def ran(self, lead_in: bool) -> Ran: ...
    def phases(self, duration_ms: float, lead_in: bool) -> list[dict[str, float]]:
        """The time of each phase with synchronization and, on a GPU, also without."""

    def usage(self) -> Usage: ...
    def device_peaks(self, in_a_new_step: bool = True) -> DevicePeaks:
        """Without `in_a_new_step`, those since the last such step began."""

    def environment(self) -> dict[str, Any]: ...
    def facts(self) -> Facts: ...
    def breakdown(self, is_first: bool) -> Breakdown: ...
    def check(self, baseline: Baseline, is_baseline: bool, is_alone: bool, on_cpu: bool, evaluates: bool) -> Checked:
        """Check the results. `on_cpu` runs the references on the CPU, if the GPU is full; `evaluates` the metric."""

    def hand_over(self, folder: str, way: str, summary: str) -> HandedOver:
        """Complete a folder that holds only `best.py`, and test that it works."""

    # These need only `set_up`.
    def profile_functions(self) -> list[PhaseProfile]:
        """Ask this first, since it must see a loader's workers start."""

    def count_work(self) -> Counted: ...
    def layer_errors(self, blames_mode: bool) -> Blame: ...
    def find_ceiling(self, dtype: str, convolves: bool) -> Kernel: ...
    def ceiling_turn(self, duration_ms: float) -> float: ...


def encode_request(method: str, *args: Any, **kwargs: Any) -> bytes:
    return codec.dumps([method, dict(zip(_types(method), args, strict=False)) | kwargs]).encode() + b"\n"


def decode_request(line: bytes) -> tuple[str, dict[str, Any]]:
    method, arguments = json.loads(line)
    return method, {name: codec.decode(_types(method)[name], value) for name, value in arguments.items()}


def encode_reply(value: Any) -> bytes:
    reply = vars(value) if isinstance(value, CellError) else {"value": value}
    return codec.dumps(reply).encode() + b"\n"


def decode_reply(method: str, line: bytes) -> Any:
    reply = json.loads(line)
    return CellError(**reply) if "status" in reply else codec.decode(_types(method)["return"], reply["value"])


@functools.cache
def _types(method: str) -> dict[str, Any]:
    return typing.get_type_hints(getattr(Replicate, method))
