"""Running on the number of threads that a cell names, whatever the user's code sets."""

import torch


class Threads:
    def __init__(self, count: int, is_named: bool) -> None:
        """Set the thread count and, if `is_named`, hold it. Under `threads=auto` the user's code may change it."""
        self._count, self._is_named, self._set = count, is_named, torch.set_num_threads
        self.overruled: int | None = None
        self._apply()
        if is_named:
            torch.set_num_threads = self._ignore  # type: ignore[assignment]

    def reassert(self) -> None:
        """Set the count again, in case the user's code changed it through OpenMP directly."""
        if self._is_named:
            self._ignore(torch.get_num_threads())
            self._apply()

    def _apply(self) -> None:
        if torch.get_num_threads() != self._count:
            self._set(self._count)

    def _ignore(self, count: int) -> None:
        if count != self._count:
            self.overruled = count
