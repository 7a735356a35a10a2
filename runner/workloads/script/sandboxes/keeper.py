"""The controller's end of `runner.sandbox.keeper`."""

import json
import select
import subprocess
import sys

from runner.sandbox.keeper import Plan
from runner.shipped import PACKAGE

TIMEOUT_S = 60  # a dead network mount hangs whoever looks at it


class Keeper:
    def __init__(self, plan: Plan) -> None:
        """Build a view. Raises OSError if that fails."""
        self._process = subprocess.Popen(
            bare_python("from runner.sandbox import keeper; keeper.main()"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C must not reach it; it ends when its input does
            text=True,
        )
        assert self._process.stdin and self._process.stdout
        self.pid = self._process.pid
        print(json.dumps(plan), file=self._process.stdin, flush=True)
        has_answered = select.select([self._process.stdout], [], [], TIMEOUT_S)[0]
        answer = self._process.stdout.readline() if has_answered else ""
        error = json.loads(answer) if answer else {"reason": "its process gave no answer", "file": None}
        if error:
            self._process.kill()
            self._process.communicate()
            raise OSError(None, error["reason"], error["file"])

    def close(self) -> list[str]:
        """Throw the view away, and return the paths that were written in it."""
        return json.loads(self._process.communicate()[0] or "[]")


def bare_python(code: str) -> list[str]:
    """The command that runs `code` with only the standard library and the runner, and so starts quickly."""
    return [sys.executable, "-I", "-S", "-c", f"import sys; sys.path.append({str(PACKAGE.parent)!a}); {code}"]
