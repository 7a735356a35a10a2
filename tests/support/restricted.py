"""`python restricted.py RESTRICTIONS ARGUMENTS...` runs `python ARGUMENTS...` as on a stricter machine.

`namespaces` and `landlock` are refused the way that a container's filter does it. `user` leaves root for an ordinary
user, and `admin` keeps root without its right to mount, as in a container. `mounted` makes `data` a mount.
"""

import errno
import os
import platform
import sys
from pathlib import Path

from runner.sandbox import linux, namespace, seccomp

UNSHARE = {"x86_64": 272, "aarch64": 97}[platform.machine()]
REFUSALS = {"namespaces": {UNSHARE: errno.EPERM}, "landlock": {444: errno.ENOSYS}}
ORDINARY_USER = 54321
PR_CAPBSET_DROP, CAP_SYS_ADMIN = 24, 21


def open_the_way_to(needed):
    """The interpreter may be in root's home folder. In a namespace, an open folder with only that takes its place."""
    closed = [folder for folder in reversed(needed.parents) if not folder.stat().st_mode & 0o001]
    for folder in closed:
        inner = folder / needed.relative_to(folder).parts[0]
        descriptor = os.open(inner, os.O_PATH)
        linux.mount("tmpfs", folder, "tmpfs", options="mode=755")
        inner.mkdir()
        linux.mount(f"/proc/self/fd/{descriptor}", inner, flags=linux.MS_BIND | linux.MS_REC)


def become_an_ordinary_user():
    namespace.create()
    for needed in sys.base_prefix, sys.prefix, __file__:
        open_the_way_to(Path(needed).resolve())
    os.environ["USER"] = "ordinary"  # it has no entry in /etc/passwd
    os.setgroups([ORDINARY_USER + 1])
    os.setgid(ORDINARY_USER)
    os.setuid(ORDINARY_USER)


if __name__ == "__main__":
    restrictions = sys.argv[1].split(",")
    if "mounted" in restrictions:
        namespace.create()
        linux.mount("data", Path("data"), flags=linux.MS_BIND)
    if "user" in restrictions and os.geteuid() == 0:
        become_an_ordinary_user()
    if "admin" in restrictions:
        linux.call("prctl", PR_CAPBSET_DROP, CAP_SYS_ADMIN, 0, 0, 0)
    for name in REFUSALS.keys() & restrictions:
        seccomp.install(seccomp.answering(REFUSALS[name]))
    os.execv(sys.executable, [sys.executable, *sys.argv[2:]])
