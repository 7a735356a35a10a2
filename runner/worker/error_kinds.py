"""Recognizing kinds of exception, and summarizing one in a line."""

import os
import re
import sysconfig
import traceback
from pathlib import Path
from types import FrameType

import torch

from runner.masking.texts import masked
from runner.records.errors import CellError, UserError
from runner.worker import cuda

OUR_FOLDER = Path(__file__).resolve().parent.parent
TORCH_FOLDER = Path(torch.__file__).resolve().parent
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
# Our functions that call a model or a mode. If torch raises under any other function of ours, the bug is ours.
CALLS_INTO_MODEL = re.compile(
    r"ways/|workloads/task/|worker/(models/|tasks/|explain/|together/|hand_over|replicate|timing/(timer|fed_timer)|"
    r"data/(source|feed|supplies|user_data|survey)|check/evaluation|user_code/references)"
)
DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded|File too large|File size limit exceeded")
OUT_OF_BOUNDS = re.compile(r"out of (bounds|range)|must match the (existing )?size|exceeds dimension size")
LOST_PEER = re.compile(r"by peer|Broken pipe|Dist\w+Error|gloo/transport|NCCL (error|communicator)", re.IGNORECASE)
LONGEST_REASON = 300
OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|not enough memory|failed to allocate memory|bad_alloc|ALLOC(ATION)?_FAILED",
    re.IGNORECASE,
)
# What cuDNN, cuBLAS and AOTInductor say on a full device, and also for other reasons.
MAYBE_OUT_OF_MEMORY = re.compile(
    r"STATUS_(INTERNAL_ERROR|NOT_INITIALIZED|EXECUTION_FAILED)|unable to find an? (engine|valid cuDNN)|API call failed",
    re.IGNORECASE,
)


def caller_of_torch(frame: FrameType) -> FrameType:
    """Return the nearest frame, from this one outwards, that is not torch's."""
    while frame.f_back and Path(frame.f_code.co_filename).is_relative_to(TORCH_FOLDER):
        frame = frame.f_back
    return frame


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or OUT_OF_MEMORY.search(str(error)):
        return True
    room = cuda.room() if MAYBE_OUT_OF_MEMORY.search(str(error)) else None
    return room is not None and room.is_nearly_full


def is_out_of_bounds(error: BaseException) -> bool:
    return isinstance(error, IndexError) or bool(OUT_OF_BOUNDS.search(str(error)))


def is_disk_full(error: BaseException | None) -> bool:
    """Whether the error, or one it arose from, reports a full disk. Goes by text: torch wraps a compiler's output."""
    return error is not None and (bool(DISK_FULL.search(str(error))) or is_disk_full(error.__context__))


def is_infrastructure_error(error: BaseException) -> bool:
    """Whether the error comes from the machine or from our code, and so says nothing about the model."""
    return is_out_of_memory(error) or is_disk_full(error) or bool(place_of_our_bug(error))


def is_from_loader(error: BaseException) -> bool:
    """Whether a DataLoader worker raised or died. A signal handler raises a death, so it can surface anywhere."""
    is_cut_off = isinstance(error, ConnectionError | EOFError) and any(
        frame.name == "_try_get_data" for frame in traceback.extract_tb(error.__traceback__)
    )
    return is_cut_off or bool(
        re.match(r"DataLoader worker \(pid|Caught \w+ in DataLoader worker", str(error).strip("'\""))
    )


def is_an_echo(message: str) -> bool:
    """Whether torch.distributed says that this rank has lost another, whose own error is then the one to report."""
    return "RANK" in os.environ and bool(LOST_PEER.search(message))


def is_refusal(error: BaseException) -> bool:
    """Whether a way refused the cell. Each recipe has its own exception classes, so this goes by the attribute."""
    return isinstance(error, NotImplementedError) and hasattr(error, "status")


def place_of_our_bug(error: BaseException) -> str | None:
    frames = traceback.extract_tb(error.__traceback__)
    ours = [index for index, frame in enumerate(frames) if Path(frame.filename).resolve().is_relative_to(OUR_FOLDER)]
    if not ours or isinstance(error, CellError | UserError) or is_refusal(error):
        return None
    if any(is_user_file(frame.filename) for frame in frames[ours[-1] + 1 :]):
        return None
    frame = frames[ours[-1]]
    file = Path(frame.filename).resolve().relative_to(OUR_FOLDER).as_posix()
    is_slip = frame is frames[-1] and isinstance(error, NameError | AttributeError | KeyError | AssertionError)
    return f"{file}:{frame.lineno}" if is_slip or not CALLS_INTO_MODEL.match(file) else None


def is_user_file(filename: str) -> bool:
    """Whether a file is none of ours, torch's or Python's. A library that the model uses counts as the user's."""
    path = Path(filename).resolve()
    is_standard = path.is_relative_to(STANDARD_LIBRARY) and "site-packages" not in path.parts
    is_known = is_standard or path.is_relative_to(OUR_FOLDER) or path.is_relative_to(TORCH_FOLDER)
    return not is_known and not filename.startswith("<frozen")


def torch_package(filename: str) -> str | None:
    path = Path(filename).resolve()
    return path.relative_to(TORCH_FOLDER).parts[0] if path.is_relative_to(TORCH_FOLDER) else None


def is_missing(error: BaseException) -> bool:
    """Whether a file or a module is not there. Libraries in C say so only in words."""
    is_said = re.search("No such file|does not exist", str(error)) and not isinstance(error, UserError)
    return isinstance(error, FileNotFoundError | ImportError) or bool(is_said)


def one_line(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"the model's code called sys.exit({error.code!r})"
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    text = lines[0] if lines else ""
    if is_from_loader(error):
        places = re.findall(r'File "([^"]+)", line (\d+)', str(error))
        where = next((f" ({Path(file).name}:{line})" for file, line in reversed(places) if is_user_file(file)), "")
        return _shortened(
            f"a worker of your loader raised {lines[-1]}{where}" if places else f"a worker of your loader died: {text}"
        )
    if "failed in the TorchScript interpreter" in text:
        return _shortened(next((line for line in reversed(lines) if "Error" in line), lines[-1]))
    if place := re.search(r'^\s*File "([^"]+)", line (\d+)', str(error), re.MULTILINE):
        text = f"{text.rstrip(':')} ({place[1].rpartition('/')[2]}:{place[2]})"
    elif text.endswith(":") and len(lines) > 1:
        text = f"{text} {lines[1]}"
    return _shortened(text if isinstance(error, UserError) else f"{type(error).__name__}: {text}".rstrip(": "))


def _shortened(text: str) -> str:
    text = masked(text)  # first, since half a secret is not recognized
    return text if len(text) <= LONGEST_REASON else text[: LONGEST_REASON - 1] + "…"
