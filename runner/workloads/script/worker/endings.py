"""Why a script gave no more steps, with the fix and its own last lines."""

import os
import re
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from runner.masking.texts import masked
from runner.records.errors import CellError
from runner.records.protocol import LOG
from runner.worker import error_kinds
from runner.workloads.script.ways.patching import wrap
from runner.workloads.script.worker.children import TRAINS_IN_A_CHILD, Children
from runner.workloads.script.worker.observer import Observer
from runner.workloads.script.worker.running import Running
from runner.workloads.script.worker.writes import Writes

SIGNS_OF_PROGRESS = re.compile("epoch|step|iter|optim")  # among the keys of a checkpoint
LAST_LINES, LONGEST_LINE, READ_BYTES = 3, 160, 20_000


class Endings:
    def __init__(self, seen: Observer, running: Running, writes: Writes, children: Children) -> None:
        self._seen, self._running, self._writes, self._children = seen, running, writes, children
        self._log = Path(os.environ[LOG])
        self._checkpoint: str | None = None
        wrap(torch, "load", self._load)

    def timeout(self, seconds: float) -> CellError:
        why = f"no step ended in {seconds:.0f} s{self._instead()}, or raise measure.timeout_s"
        return CellError("timeout", self._with_last_lines(why))

    def in_a_child(self) -> CellError | None:
        """The error for a script that has left the training to a process that it started."""
        is_in_a_child = self._children.have_trained() and not self._seen.steps
        return CellError("failed", TRAINS_IN_A_CHILD) if is_in_a_child else None

    def ended(self, error: BaseException, was_changed: bool) -> CellError:
        """Return the error for a script that exited or raised. `was_changed`: an applied way may be the cause."""
        found = self.in_a_child()
        if found:
            return found
        is_refused, file = self._writes.refusal(error, self._printed())
        if isinstance(error, SystemExit):
            is_refused = is_refused and bool(error.code)
            reason = self._with_last_lines(self._why_it_exited(error))
            found = CellError("failed", reason, code="echo" if error_kinds.is_an_echo(self._printed()) else None)
        else:
            found = self._raised(error, was_changed)
        if is_refused:
            return CellError("write_refused", found.reason, self._running.as_the_user_knows(str(file or "")))
        return found

    def _raised(self, error: BaseException, was_changed: bool) -> CellError:
        frames = [one for one in traceback.extract_tb(error.__traceback__) if self._running.is_own_file(one.filename)]
        where = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
        if isinstance(error, EOFError) and "reading a line" in str(error):
            return CellError(
                "failed", self._with_last_lines(f"the script waits for input{where}; pass it as an argument")
            )
        raised = self._running.as_the_user_knows(error_kinds.one_line(error))
        reason = self._with_last_lines(f"the script raised {raised}{where}")
        traceback.print_exception(error)
        if error_kinds.is_disk_full(error):
            return CellError("disk_full", reason)
        if error_kinds.is_out_of_memory(error):
            return CellError("oom", reason)
        if "address already in use" in str(error).lower():  # another replicate has its port
            return CellError("busy", reason)
        if error_kinds.is_an_echo(repr(error)):
            return CellError("failed", reason, code="echo")
        if error_kinds.is_missing(error) and not was_changed:
            return CellError("failed", reason, code="missing")
        return CellError("unsupported" if was_changed else "failed", reason)

    def _why_it_exited(self, exit_: SystemExit) -> str:
        if exit_.code:
            return f"the script exited with {exit_.code!r}; check its arguments"
        if self._checkpoint:
            steps_taken = f" after {self._seen.steps:,} steps" if self._seen.steps else ""
            return (
                f"the script loaded {self._checkpoint} and then ended{steps_taken}; if it resumes from that file, move "
                "it away, or raise the epochs"
            )
        if steps := self._seen.steps:
            return f"the script ended after {steps:,} steps, too soon to be measured; give it more epochs or data"
        return f"the script ended without a step{self._instead()}"

    def _load(self, load: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        loaded, file = load(*args, **kwargs), args[0] if args else kwargs.get("f")
        if isinstance(loaded, Mapping) and any(SIGNS_OF_PROGRESS.search(str(key)) for key in loaded):
            self._checkpoint = Path(str(getattr(file, "name", file))).name
        return loaded

    def _instead(self) -> str:
        """What was seen in place of a step, and the fix."""
        seen = self._seen
        if seen.steps:
            fix = (
                "choose another optimizer with task.which_optimizer"
                if len(seen.optimizers) > 1
                else "see its last lines"
            )
            return f", after {seen.steps:,} steps; {fix}"
        if seen.optimizers:
            return f": only {len(seen.optimizers)} of its optimizers stepped; lower task.which_optimizer"
        if seen.model_calls:
            return f": it called the model {seen.model_calls:,} times, and no optimizer; add task.which_optimizer=none"
        return ": it called no model and no optimizer in this process; give it the arguments with which it trains"

    def _with_last_lines(self, reason: str) -> str:
        lines = [line.strip()[:LONGEST_LINE] for line in masked(self._printed()).splitlines() if line.strip()]
        return (
            f"{reason}. Its last lines: {' | '.join(lines[-LAST_LINES:])}" if lines else f"{reason}. It printed nothing"
        )

    def _printed(self) -> str:
        """The end of what the script has printed."""
        sys.stdout.flush()
        sys.stderr.flush()
        with self._log.open("rb") as file:
            file.seek(max(0, self._log.stat().st_size - READ_BYTES))
            return self._running.as_the_user_knows(file.read().decode(errors="replace"))
