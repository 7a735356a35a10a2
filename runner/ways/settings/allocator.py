"""`allocator=steady`: making glibc's malloc keep its memory.

Left alone, it gives freed memory back to the system and faults it in again, or not, by a threshold that it adjusts from
the process's whole past. That can be a quarter of a step in one process and nothing in the next.
"""

import ctypes
import platform

from ..way import Setting


class SteadyAllocator(Setting):
    def in_process(self) -> None:
        keep_freed_memory()


def keep_freed_memory() -> None:
    if libc := glibc():
        libc.mallopt(-1, -1)  # M_TRIM_THRESHOLD
        libc.mallopt(-4, 0)  # M_MMAP_MAX


def glibc() -> ctypes.CDLL | None:
    """Return glibc, or None if it is absent or another malloc, such as jemalloc, has been loaded in its place."""
    if platform.libc_ver()[0] != "glibc":
        return None
    libc = ctypes.CDLL("libc.so.6")
    in_use, own = (ctypes.cast(library.malloc, ctypes.c_void_p).value for library in (ctypes.CDLL(None), libc))
    return libc if in_use == own else None
