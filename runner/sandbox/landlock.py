"""Making every write fail outside a few folders. It needs no privilege and no namespace."""

import contextlib
import errno
import os
import struct
from pathlib import Path

from runner.sandbox import linux, seccomp

SYS_CREATE_RULESET, SYS_ADD_RULE, SYS_RESTRICT_SELF = 444, 445, 446
ASK_FOR_VERSION, PATH_BENEATH = 1, 1
OLDEST_VERSION = 3  # Linux 6.2; before it, any file could be truncated
WRITE_FILE, TRUNCATE = 1 << 1, 1 << 14
CHANGE_NAMES = 0b11_1111_1111_0000  # remove, make, link and rename entries of every kind
ALL_WRITES = WRITE_FILE | TRUNCATE | CHANGE_NAMES


def restrict(writable: list[Path]) -> None:
    """Restrict this thread and all that it starts, for good. Devices and /proc stay writable."""
    if linux.call("syscall", SYS_CREATE_RULESET, None, 0, ASK_FOR_VERSION) < OLDEST_VERSION:
        raise OSError(errno.ENOSYS, "it needs Linux 6.2 or later")
    ruleset = linux.call("syscall", SYS_CREATE_RULESET, struct.pack("Q", ALL_WRITES), 8, 0)
    for folder in writable:
        _allow(ruleset, folder, ALL_WRITES)
    devices = [entry for entry in Path("/dev").iterdir() if entry.name != "shm" and not entry.is_symlink()]
    for path in Path("/proc"), *devices:
        with contextlib.suppress(OSError):  # it then stays read-only
            _allow(ruleset, path, WRITE_FILE | TRUNCATE)
    linux.forgo_new_privileges()
    linux.call("syscall", SYS_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
    seccomp.ignore_metadata_changes()


def _allow(ruleset: int, path: Path, rights: int) -> None:
    descriptor = os.open(path, os.O_PATH)
    try:
        linux.call("syscall", SYS_ADD_RULE, ruleset, PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
    finally:
        os.close(descriptor)
