"""Making a mount namespace, and joining that of another process. Both need a process that has only one thread."""

import os
from pathlib import Path

from runner.sandbox import linux

ALL_USERS = ["0", "0", "4294967295"]  # the map of the system's own user namespace


def create() -> bool:
    """Move to a mount namespace of this process's own. Return whether it is root for the whole system there."""
    try:
        linux.call("unshare", linux.CLONE_NEWNS)
        is_root = Path("/proc/self/uid_map").read_text().split() == ALL_USERS
    except PermissionError:
        is_root = False
        if os.geteuid() == 0:
            _create_for_all_users()
        else:
            _create_for_this_user()
    linux.mount("none", Path("/"), flags=linux.MS_REC | linux.MS_PRIVATE)  # or our mounts would show outside
    return is_root


def join(pid: int) -> None:
    """See the files as that process does, from the same current folder if it is there."""
    folder, theirs = Path.cwd(), Path("/proc", str(pid))
    root = os.open(theirs / "root", os.O_RDONLY | os.O_DIRECTORY)
    has_own_users = not (theirs / "ns/user").samefile("/proc/self/ns/user")
    with (theirs / "ns/user").open() as users, (theirs / "ns/mnt").open() as mounts:
        if has_own_users:
            linux.call("setns", users.fileno(), linux.CLONE_NEWUSER)
        linux.call("setns", mounts.fileno(), linux.CLONE_NEWNS)
    os.fchdir(root)
    os.chroot(".")
    os.close(root)
    os.chdir(folder)
    if os.geteuid() != 0:
        linux.drop_capabilities()  # with those of the namespace, it could write to its read-only files


def _create_for_this_user() -> None:
    user, group = os.geteuid(), os.getegid()
    linux.call("unshare", linux.CLONE_NEWUSER | linux.CLONE_NEWNS)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def _create_for_all_users() -> None:
    """Keep root's access to other users' files. Only a process that stays outside may map more than one user."""
    wait_end, start_end = os.pipe()
    helper = os.fork()
    if helper == 0:
        try:
            os.close(start_end)
            os.read(wait_end, 1)
            for name in "uid_map", "gid_map":
                ranges = map(str.split, Path("/proc/self", name).read_text().splitlines())
                identity = "".join(f"{first} {first} {count}\n" for first, _, count in ranges)
                Path("/proc", str(os.getppid()), name).write_text(identity)
            os._exit(0)
        finally:
            os._exit(1)
    try:
        linux.call("unshare", linux.CLONE_NEWUSER | linux.CLONE_NEWNS)
    finally:
        os.close(start_end)
        status = os.waitpid(helper, 0)[1]
    if status:
        raise PermissionError(None, "the users cannot be mapped into a namespace")
