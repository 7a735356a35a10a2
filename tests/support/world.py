"""A user's home, project and other disk, and commands that run there as on a stricter machine."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support import restricted
from tests.support.project import Finished, brief


class World:
    def __init__(self, path):
        """`path` must be open to an ordinary user, which pytest's own folders are not."""
        self.files, self.ours = path / "files", path / "ours"
        self.home, self.disk = self.files / "home", self.files / "disk"
        self.project = self.home / "project"
        for folder in self.project, self.disk, self.ours:
            folder.mkdir(parents=True)
        path.chmod(0o755)
        self.restrictions, self._sweeps = "none", 0

    def restrict(self, restrictions):
        """Call this when the files are written."""
        self.restrictions = restrictions
        if "user" in restrictions and os.geteuid() == 0:
            owner = f"{restricted.ORDINARY_USER}:{restricted.ORDINARY_USER}"
            subprocess.run(["chown", "-hR", owner, self.home, self.disk, self.ours], check=True)

    def python(self, *arguments):
        places = {"HOME": self.home} | dict.fromkeys(["TMPDIR", "XDG_STATE_HOME", "TORCH_MATRIX_LOCK_DIR"], self.ours)
        command = [sys.executable, restricted.__file__, self.restrictions, *map(str, arguments)]
        return subprocess.run(command, cwd=self.project, env=os.environ | places, capture_output=True, text=True)

    def sweep(self, settings, *script):
        self._sweeps += 1
        overrides, folder = settings.split(), self.ours / f"out{self._sweeps}"
        overrides += brief(overrides, "tracking=none", f"hydra.sweep.dir={folder}")
        done = self.python("-m", "runner", *overrides, "--", "python", *script)
        assert "Traceback" not in done.stderr, done.stderr
        return Finished(done.returncode, done.stdout, done.stderr, folder)

    def state(self):
        """All that could change about each of the user's files."""
        found = {}
        for path in self.files.rglob("*"):
            about = path.lstat()
            content = path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
            attributes = os.listxattr(path, follow_symlinks=False)
            found[path] = content, about.st_mode, about.st_uid, about.st_nlink, about.st_mtime_ns, attributes
        return found


def printed(done, word):
    """What each process has printed after this word, as JSON."""
    lines = (line for log in sorted(Path(done.folder, "logs").iterdir()) for line in log.read_text().splitlines())
    return [json.loads(line.removeprefix(word)) for line in lines if line.startswith(word)]
