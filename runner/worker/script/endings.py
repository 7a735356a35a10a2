"""Why a script gave no more steps, with the fix and its own last lines."""

import os
import sys
import traceback
from pathlib import Path

from runner.records.errors import CellError
from runner.records.protocol import LOG
from runner.worker import error_kinds
from runner.worker.script.observer import Observer

LAST_LINES, LONGEST_LINE, READ_BYTES = 3, 160, 2000


class Endings:
    def __init__(self, seen: Observer, mirror: Path) -> None:
        self._seen, self._mirror, self._log = seen, mirror, Path(os.environ[LOG])
        self._log_start = self._log.stat().st_size  # earlier replicates have written the rest

    def timeout(self, seconds: float) -> CellError:
        why = f"no step ended in {seconds:.0f} s{self._instead()}, or raise measure.timeout_s"
        return CellError("timeout", self._with_last_lines(why))

    def ended(self, error: BaseException, was_changed: bool) -> CellError:
        """Return the error for a script that exited or raised. `was_changed`: an applied way may be the cause."""
        if isinstance(error, SystemExit):
            return CellError("failed", self._with_last_lines(self._why_it_exited(error)))
        frames = [
            one for one in traceback.extract_tb(error.__traceback__) if one.filename.startswith(str(self._mirror))
        ]
        where = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
        if isinstance(error, EOFError) and "reading a line" in str(error):
            return CellError(
                "failed", self._with_last_lines(f"the script waits for input{where}; pass it as an argument")
            )
        raised = error_kinds.one_line(error).replace(str(self._mirror), "")
        reason = self._with_last_lines(f"the script raised {raised}{where}")
        traceback.print_exception(error)
        if error_kinds.is_disk_full(error):
            return CellError("disk_full", reason)
        if error_kinds.is_out_of_memory(error):
            return CellError("oom", reason)
        if "address already in use" in str(error).lower():  # another replicate has its port
            return CellError("busy", reason)
        return CellError("unsupported" if was_changed else "failed", reason)

    def _why_it_exited(self, exit_: SystemExit) -> str:
        if exit_.code:
            return f"the script exited with {exit_.code!r}; check its arguments"
        if steps := self._seen.steps:
            return f"the script ended after {steps:,} steps, too soon to be measured; give it more epochs or data"
        return f"the script ended without a step{self._instead()}"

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
        sys.stdout.flush()
        sys.stderr.flush()
        with self._log.open("rb") as file:
            file.seek(max(self._log_start, self._log.stat().st_size - READ_BYTES))
            text = file.read().decode(errors="replace").replace(str(self._mirror), "")
        lines = [line.strip()[:LONGEST_LINE] for line in text.splitlines() if line.strip()][-LAST_LINES:]
        return f"{reason}. Its last lines: {' | '.join(lines)}" if lines else f"{reason}. It printed nothing"
