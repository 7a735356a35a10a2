"""What the replicates are doing: said as it goes on, and summed up for the report."""

import contextlib
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

TIMING = "timing steps"
BY_REQUEST = {
    "start": "starting",
    "calls": "warming up",
    "seek": "warming up",
    "advance_to": "warming up",
    "turn": TIMING,
    "phases": TIMING,
    "steps_apart": TIMING,
    "between_epochs": TIMING,
    "ceiling_turn": TIMING,
    "check": "checking",
    "hand_over": "trying the folder",
    "validate": "checking the settings",
    "describe_machine": "importing torch",
    "own_device": "finding the script's device",
}
OTHER_REQUESTS = "inspecting"
WITH_STAGES = ("start", "check")  # the replicate says how far it has got with these


class Activities:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.show: Callable[[str, bool], None] = lambda text, is_timed: None


class Watcher:
    """Follows one replicate."""

    def __init__(self, activities: Activities, title: str, stage_file: Path) -> None:
        self._activities, self._title, self._stage_file = activities, title, stage_file

    def begin(self, request: str) -> None:
        if request in WITH_STAGES:
            self._stage_file.unlink(missing_ok=True)

    def show(self, request: str) -> str:
        """Say what the replicate is doing, and return the name of that activity."""
        activity, how_far = BY_REQUEST.get(request, OTHER_REQUESTS), ""
        if request in WITH_STAGES:
            with contextlib.suppress(OSError, ValueError):  # it has said nothing yet, or is saying it
                activity, how_far = self._stage_file.read_text("utf-8").split("\n")
        doing = f"{activity} {how_far}".strip()
        self._activities.show(f"{self._title}: {doing}" if self._title else doing, activity == TIMING)
        return activity

    def charge(self, activity: str, seconds: float) -> None:
        self._activities.seconds[activity] += seconds
