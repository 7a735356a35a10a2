"""The system calls that Python lacks. Each raises OSError if it fails."""

import ctypes
import os
import struct
from pathlib import Path

CLONE_NEWNS, CLONE_NEWUSER = 0x00020000, 0x10000000
MS_BIND, MS_REC, MS_UNBINDABLE, MS_PRIVATE = 0x1000, 0x4000, 0x20000, 0x40000
SYS_MOUNT_SETATTR, MOUNT_ATTR_RDONLY = 442, 0x1
AT_FDCWD, AT_RECURSIVE = -100, 0x8000
PR_SET_NO_NEW_PRIVS = 38
CAPABILITY_VERSION_3 = 0x20080522


def call(function: str, *arguments: int | bytes | None) -> int:
    """Call a function of the C library. Numbers are passed at full width, as `syscall` and `prctl` need them."""
    widened = [ctypes.c_long(one) if isinstance(one, int) else one for one in arguments]
    result = getattr(ctypes.CDLL(None, use_errno=True), function)(*widened)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def mount(source: Path | str, target: Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, options.encode())


def make_read_only(target: Path) -> None:
    """Make a mount and all mounts below it read-only. It needs Linux 5.12."""
    attributes = struct.pack("4Q", MOUNT_ATTR_RDONLY, 0, 0, 0)
    call("syscall", SYS_MOUNT_SETATTR, AT_FDCWD, os.fsencode(target), AT_RECURSIVE, attributes, len(attributes))


def forgo_new_privileges() -> None:
    """Give up setuid programs, which Landlock and seccomp ask of an ordinary user."""
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def drop_capabilities() -> None:
    call("capset", struct.pack("Ii", CAPABILITY_VERSION_3, 0), bytes(24))
