"""Turning an exception into a cell's status and reason."""

import inspect
import re
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from runner.records.errors import CellError
from runner.records.parts import Mode
from runner.ways.runtimes.own import CAPTURING
from runner.worker import cuda, error_kinds
from runner.worker.tasks.task import NonFiniteError
from runner.worker.user_code.references import find


def classify_error(
    error: BaseException, suspect: Mode | None = None, run_eager: Callable[[bool], None] = lambda _: None
) -> CellError:
    """Return the status and reason for an error. The `suspect` mode is blamed only if eager can do the same work.

    `run_eager` is told whether to look for divergence.
    """
    reason = error_kinds.one_line(error)
    if error_kinds.is_disk_full(error):
        return CellError("disk_full", reason)
    if "busy or unavailable" in str(error):  # another process holds a GPU that is in exclusive mode
        return CellError("busy", reason)
    if error_kinds.is_an_echo(repr(error)):
        return CellError("failed", reason, code="echo")
    if error_kinds.is_missing(error) and (suspect is None or error_kinds.is_from_loader(error)):
        return CellError("failed", reason, code="missing")
    if error_kinds.is_from_loader(error):
        return CellError("failed", reason)
    if "CUDA error: out of memory" in str(error):  # no context fits on the device, so it looks dead as well
        return CellError("oom", reason)
    if "size(0) needs to be greater than 16" in str(error):
        return CellError("unsupported", "on CUDA, compiled int8 needs more than 16 rows; try quantize=int8_weights")
    if "Expected to have finished reduction" in str(error):
        return CellError("failed", "a step has left out weights that DDP waits for; add task.find_unused=true")
    if re.search("ready only once|bug in DDP", str(error)):
        return CellError("unsupported", "DDP takes one backward for each call of the model, and the step makes more")
    if cuda.is_dead():  # nothing else can be tried here, and the line that raised need not be the cause
        under = f" under mode={suspect.name}" if suspect else ""
        return CellError("failed", f"a kernel faulted{under}: {reason}; CUDA_LAUNCH_BLOCKING=1 shows where")
    if isinstance(error, CellError):
        return error
    if error_kinds.is_refusal(error):
        return CellError(cast(Any, error).status, str(error))
    if error_kinds.is_out_of_memory(error):
        return CellError("oom", reason)
    if re.search("No (available kernel|viable backend)", str(error)):
        return CellError("unsupported", "this attention kernel does not take the model's device, data type or mask")
    if place := error_kinds.place_of_our_bug(error):
        return CellError("failed", f"a bug in torch-matrix-runner, not in your code, at {place}: {reason}")
    if suspect is None:
        if isinstance(error, NonFiniteError):
            return CellError("failed", f"{error} is not finite (NaN or infinity); {error.remedy}", code="not_finite")
        if "Expected more than 1 value per channel when training" in str(error):
            reason = "BatchNorm cannot train on one value per channel; add batch_size=2"
        return CellError("failed", reason)
    diverged = isinstance(error, NonFiniteError)
    try:
        run_eager(diverged)
    except BaseException as eagers_error:
        print("Eager fails too:")
        traceback.print_exc(chain=False)
        return classify_error(eagers_error)
    if diverged:
        return CellError("wrong", f"{error} is not finite, though eager's is")
    if not suspect.built_in and (place := _place_of_mistake(error, suspect)):
        return CellError("failed", f"mode={suspect.name} has a mistake at {place}: {reason}")
    return CellError("unsupported", reason)


def _place_of_mistake(error: BaseException, mode: Mode) -> str | None:
    """The file and line in the user's own mode that raised. None if it only passed on an error of torch's capture."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if error_kinds.is_user_file(frame.filename)]
    try:
        code = inspect.unwrap(find(mode.code)).__code__
        file, line = code.co_filename, code.co_firstlineno
    except Exception:  # its file cannot be imported, or it is no function
        return f"{Path(own[-1].filename).name}:{own[-1].lineno}" if own else Path(mode.code).name
    in_its_file = [frame for frame in own if frame.filename == file]
    is_typo = frames[-1].filename == file and isinstance(error, NameError | AttributeError)
    is_refusal = (
        isinstance(error, NotImplementedError)
        or "TorchScript interpreter" in str(error)
        or any(
            error_kinds.torch_package(frame.filename) in CAPTURING and not frame.filename.endswith("eval_frame.py")
            for frame in frames
        )
    )
    if is_refusal and not is_typo and type(error).__name__ != "InvalidBackend":
        return None
    return f"{Path(file).name}:{in_its_file[-1].lineno if in_its_file else line}"
