"""The latest release, unpacked from git, so that it can be measured side by side with the working tree."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from unittest import mock

from benchmarks.trials import HERE

COMMIT = "5ca8c02"


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    """Within this context, `python -m runner` is the release."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", COMMIT], cwd=HERE.parent)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        with mock.patch.dict(os.environ, PYTHONPATH=folder):
            yield
