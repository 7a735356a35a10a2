"""Progress on standard error. It has no thread, and is seldom drawn while steps are timed."""

import math
import shutil
import sys
import textwrap
import time
from collections.abc import Callable
from typing import TextIO

from runner.records.text import printable
from runner.render import output
from runner.render.numbers import clock_time

PLAIN_LINE_EVERY_S = 10
STAGE_EVERY_S, LONGEST_SILENCE_S = 1, 9
BAR_WIDTH = 16


class Progress:
    def __init__(self, stream: TextIO | None = None, now: Callable[[], float] = time.monotonic) -> None:
        self._stream, self._now = stream or sys.stderr, now
        self._redraws = self._stream.isatty()
        self._started: float | None = None
        self._printed = -float("inf")
        self._began = self._shown = now()
        self._bar = ""
        self._has_estimated = False
        self._warnings: set[str] = set()
        self.deadline = math.inf

    def say(self, message: str) -> None:
        """Print a line that stays. Each warning is printed only once."""
        if message in self._warnings:
            return
        if message.startswith("Warning"):
            self._warnings.add(message)
        self.clear()
        self._write(f"{printable(message)}\n")

    def say_wrapped(self, message: str) -> None:
        for line in textwrap.wrap(message, 80, break_long_words=False, break_on_hyphens=False):
            self.say(line)

    def announce(self, doing: str, is_passing: bool = False) -> None:
        """Show a line that the next replaces on a terminal, and that stays elsewhere; if passing, only now and then."""
        if self._redraws:
            self.update(None, doing)
        elif not is_passing:
            self.say(doing)
        elif self._now() - self._printed >= PLAIN_LINE_EVERY_S:
            self._printed = self._now()
            self.say(doing)

    def stage(self, doing: str, is_timed: bool) -> None:
        """Show what a replicate is doing, if nothing has been shown for a while."""
        now = self._now()
        pause_s = STAGE_EVERY_S if self._redraws and not is_timed else LONGEST_SILENCE_S
        if now - self._shown >= pause_s:
            self._shown = now
            self.announce(f"{self._bar}{doing} ({now - self._began:,.0f} s so far)")

    def update(self, share: float | None, doing: str) -> None:
        """Show the progress and the time left. `share` is the part that is done, or None if the end is not known."""
        if share is None:
            self._redraw(printable(doing))
            return
        now = self._now()
        self._started = now if self._started is None else self._started
        left_s = min((now - self._started) * (1 - share) / share, max(0, self.deadline - now)) if share else 0
        left = f", about {clock_time(left_s)} left" if share else ""
        status = printable(f"{share:.0%}{left}: {doing}")
        if self._redraws:
            filled = round(share * BAR_WIDTH)
            self._bar = f"{'━' * filled}{'·' * (BAR_WIDTH - filled)} "
            self._redraw(self._bar + status)
        elif now - self._printed >= PLAIN_LINE_EVERY_S or (share and not self._has_estimated):
            self._printed, self._has_estimated = now, bool(share)
            self._write(f"{status[:80]}\n")

    def clear(self) -> None:
        if self._redraws:
            self._write("\r\x1b[2K")

    def _redraw(self, line: str) -> None:
        """Replace the terminal's last line. One that wrapped could not be erased, so it is cut to fit."""
        if self._redraws:
            self._write(f"\r\x1b[2K{line[: shutil.get_terminal_size().columns - 1]}")

    def _write(self, text: str) -> None:
        self._shown = self._now()
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:  # nobody reads the stream any more, which is no reason to lose the sweep
            output.discard(self._stream.fileno())
