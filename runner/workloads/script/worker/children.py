"""Noticing that a script trains in a process that it has started, where its steps cannot be timed."""

import os
from pathlib import Path

from torch.optim.optimizer import register_optimizer_step_post_hook

SIGN = "TORCH_MATRIX_CHILD_TRAINS"  # an environment variable, which in_children/sitecustomize.py reads
TRAINS_IN_A_CHILD = (
    "the script starts processes of its own and trains in those, where no step can be timed. Name the file that they "
    "run, or let it train in its first process; for several processes, use ranks=2 or torchrun"
)


class Children:
    def __init__(self, folder: Path) -> None:
        """Watch the forks of this process, and the interpreters that it starts."""
        self._sign = folder / f"child-of-{os.getpid()}-trains"
        self._sign.unlink(missing_ok=True)
        os.environ[SIGN] = str(self._sign)
        folders = str(Path(__file__).with_name("in_children")), os.environ.get("PYTHONPATH")
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
        os.register_at_fork(after_in_child=lambda: register_optimizer_step_post_hook(lambda *_: self._sign.touch()))

    def have_trained(self) -> bool:
        return self._sign.exists()
