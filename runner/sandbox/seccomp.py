"""A seccomp filter for what Landlock lets through: changes to a file's permissions, owner, times and attributes.

A filter cannot see paths, so these calls do nothing on any file, and report success.
"""

import ctypes
import errno
import platform
import struct
from dataclasses import dataclass

from runner.sandbox import linux

PR_SET_SECCOMP, MODE_FILTER = 22, 2
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
ALLOW, ANSWER_WITH_ERRNO = 0x7FFF0000, 0x00050000
NUMBER_AT, ARCHITECTURE_AT, SECOND_ARGUMENT_AT, THIRD_ARGUMENT_AT = 0, 4, 24, 32  # in `struct seccomp_data`


@dataclass(frozen=True)
class Architecture:
    code: int
    utimensat: int
    others: tuple[int, ...]  # every form of chmod, chown, utime, setxattr and removexattr


NEWER_CALLS = (452, 463, 466, 469)  # the same everywhere: fchmodat2, setxattrat, removexattrat, file_setattr
ARCHITECTURES = {
    "x86_64": Architecture(
        0xC000003E, 280, (90, 91, 92, 93, 94, 132, 188, 189, 190, 197, 198, 199, 235, 260, 261, 268)
    ),
    "aarch64": Architecture(0xC00000B7, 88, (5, 6, 7, 14, 15, 16, 52, 53, 54, 55)),
}


def ignore_metadata_changes() -> None:
    if platform.machine() not in ARCHITECTURES:
        raise OSError(errno.ENOSYS, f"permissions cannot be protected on {platform.machine()}")
    architecture = ARCHITECTURES[platform.machine()]
    program = [
        _instruction(LOAD, ARCHITECTURE_AT),
        _instruction(JUMP_IF_EQUAL, architecture.code, skip_if_so=1),
        _instruction(RETURN, ANSWER_WITH_ERRNO | errno.ENOSYS),  # another architecture's calls have other numbers
        *answering(dict.fromkeys([*architecture.others, *NEWER_CALLS], 0)),
        # `Path.touch` takes a success of utimensat(path, NULL) to mean that the file is there, so that form fails.
        _instruction(JUMP_IF_EQUAL, architecture.utimensat, skip_if_not=6),
        _instruction(LOAD, SECOND_ARGUMENT_AT),
        _instruction(JUMP_IF_EQUAL, 0, skip_if_so=3),
        _instruction(LOAD, THIRD_ARGUMENT_AT),
        _instruction(JUMP_IF_EQUAL, 0, skip_if_not=1),
        _instruction(RETURN, ANSWER_WITH_ERRNO | errno.EACCES),
        _instruction(RETURN, ANSWER_WITH_ERRNO),
    ]
    install(program)


def answering(errors: dict[int, int]) -> list[bytes]:
    """The instructions that answer each of these calls with its error, without making it. Error 0 is success."""
    program = [_instruction(LOAD, NUMBER_AT)]
    for number, error in errors.items():
        program.append(_instruction(JUMP_IF_EQUAL, number, skip_if_not=1))
        program.append(_instruction(RETURN, ANSWER_WITH_ERRNO | error))
    return program


def install(program: list[bytes]) -> None:
    """Filter the calls of this thread and of all that it starts. Those that the program passes over are allowed."""
    instructions = [*program, _instruction(RETURN, ALLOW)]
    code = ctypes.create_string_buffer(b"".join(instructions))
    linux.forgo_new_privileges()
    linux.call("prctl", PR_SET_SECCOMP, MODE_FILTER, struct.pack("HP", len(instructions), ctypes.addressof(code)))


def _instruction(operation: int, value: int, skip_if_so: int = 0, skip_if_not: int = 0) -> bytes:
    return struct.pack("HBBI", operation, skip_if_so, skip_if_not, value)
