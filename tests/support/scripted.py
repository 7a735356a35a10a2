"""Workers and a machine whose time is scripted, so that the real scheduler runs in milliseconds."""

import math
import random
from collections import Counter

from runner.analysis.summary import summarize, with_group
from runner.engine.jobs import JUDGE
from runner.machine.monitor import Monitor
from runner.records.errors import CellError
from runner.records.machine import Conditions
from runner.records.results import Group
from runner.scheduling.scheduler import Scheduler
from tests.support.records import bare_cells


class QuietMonitor(Monitor):
    def begin(self):
        pass

    def end(self):
        pass

    def conditions(self):
        return Conditions()


class ScriptedSite:
    """`step_ms(name, call)` is a cell's true time. The other arguments disturb it, as standard deviations or shares."""

    on_accelerator = False

    def __init__(
        self, step_ms, seed=0, jitter=0.0, by_process=0.0, by_template=0.0, outliers=0.0, slowdown=None, room=99
    ):
        self.step_ms, self.random = step_ms, random.Random(seed)
        self.jitter, self.by_process, self.by_template, self.outliers = jitter, by_process, by_template, outliers
        self.slowdown, self.room = slowdown or (lambda seconds: 1), room
        self.prepare_ms = lambda name: 0.0
        self.checked = lambda name: {}
        self.on_request = lambda name, do: None
        self.clock_ms = 0.0
        self.alive, self.most_alive, self.turns, self.requests = set(), 0, [], Counter()
        self._template_luck = {}

    def start(self, cell, template, cold):
        if len(self.alive) >= self.room:
            raise CellError("oom", "no room")
        self.on_request(cell.name, "start")
        luck = self._template_luck.setdefault((cell.name, template), self.random.gauss(0, self.by_template))
        luck += self.random.gauss(0, self.by_process) + (0.3 if self.random.random() < self.outliers else 0)
        worker = ScriptedWorker(self, cell.name, math.exp(luck))
        self.alive.add(worker)
        self.most_alive = max(self.most_alive, len(self.alive))
        self.clock_ms += 50
        return worker, {"prepare_ms": self.prepare_ms(cell.name), "calls_ms": worker.run(1, 0), "has_phases": False}

    def recording_file(self, cell):
        return cell.id

    def has_room(self, for_mb):
        return True

    def share_a_core(self, replicas):
        pass

    def now_s(self):
        return self.clock_ms / 1000


class ScriptedWorker:
    def __init__(self, site, name, luck):
        self.site, self.name, self.luck, self.calls = site, name, luck, 0

    def run(self, count, duration_ms):
        site, times = self.site, []
        deadline = site.clock_ms + duration_ms
        while len(times) < count or site.clock_ms < deadline:
            noise = math.exp(site.random.gauss(0, site.jitter))
            times.append(site.step_ms(self.name, self.calls) * self.luck * site.slowdown(site.now_s()) * noise)
            site.clock_ms += times[-1]
            self.calls += 1
        return times

    def ask(self, do, count=1, duration_ms=0, lead_in=False, **_):
        self.site.requests[self.name, do] += 1
        try:
            self.site.on_request(self.name, do)
        except CellError:
            self.close()
            raise
        if do == "calls":
            return self.run(count, duration_ms)
        if do == "turn":
            self.site.turns.append(self.name)
            return self.run(1 + lead_in, duration_ms)
        return {
            "usage": {"host_mb": 10, "device_mb": None, "cores": 1, "page_fault_share": 0},
            "environment": {"torch": "2.14.1", "cpu": "scripted"},
            "facts": {"rows": 1, "batch_sizes": [1]},
            "check": {"check": None, "inspection": {}} | self.site.checked(self.name),
        }.get(do)

    def close(self):
        self.site.alive.discard(self)


def schedule(cells, site):
    return Scheduler(cells, site, JUDGE, QuietMonitor(), seed=getattr(site, "random", random).random()).run()


def measure(site, names="ab", **effort):
    cells = bare_cells(names, **effort)
    return {cell.name: cell for cell in summarize(Group("g", asked_baseline=names[0]), cells, schedule(cells, site))[1]}


def measured(results, site):
    for group, cells in results.by_group():
        results = with_group(results, group.id, schedule([cell for cell in cells if cell.status == "pending"], site))
    return results


def steady(**step_ms):
    return lambda name, call: step_ms[name]
