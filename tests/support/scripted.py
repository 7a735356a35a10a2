"""Replicates and a machine whose time is scripted, so that the real scheduler runs in milliseconds."""

import contextlib
import math
import random
from collections import Counter

from runner.analysis.summary import summarize, with_group
from runner.machine.monitor import Lap, Monitor
from runner.processes.connection import LiveReplicate, OutOfTimeError
from runner.records.errors import CellError
from runner.records.machine import Conditions
from runner.records.protocol import Checked, Started, Usage
from runner.records.results import Group
from runner.records.samples import Facts, Inspection, Ran
from runner.scheduling.scheduler import Scheduler
from runner.scheduling.testbed import Testbed
from tests.support.records import bare_cells


class QuietMonitor(Monitor):
    def begin(self):
        pass

    def lap(self):
        return Lap()

    def conditions(self):
        return Conditions()


class ScriptedTestbed(Testbed):
    """`step_ms(name, call)` is a cell's true time. The other arguments disturb it, as standard deviations or shares."""

    on_accelerator = False

    def __init__(
        self,
        step_ms,
        seed=0,
        jitter=0.0,
        by_process=0.0,
        by_template=0.0,
        outliers=0.0,
        slowdown=None,
        room=99,
        noisier=None,
    ):
        self.step_ms, self.random = step_ms, random.Random(seed)
        self.jitter, self.by_process, self.by_template, self.outliers = jitter, by_process, by_template, outliers
        self.slowdown, self.room = slowdown or (lambda seconds: 1), room
        self.noisier, self.free_mb = noisier or {}, math.inf
        self.prepare_ms = lambda name: 0.0
        self.on_request = lambda name, method: None
        self.build_ms = lambda name: 0.0  # of a cell's first replicate
        self.start_ms, self.clock_ms, self.deadline_s = 50, 0.0, math.inf
        self.alive, self.most_alive, self.turns, self.requests = set(), 0, [], Counter()
        self._template_shift = {}

    def start(self, cell, template, cold):
        if len(self.alive) >= self.room:
            raise CellError("oom", "no room")
        self.on_request(cell.name, "start")
        self.spend(self.start_ms + cold * self.build_ms(cell.name))
        shift = self._template_shift.setdefault((cell.name, template), self.random.gauss(0, self.by_template))
        shift += self.noise(cell.name, self.by_process) + (0.3 if self.random.random() < self.outliers else 0)
        replicate = ScriptedReplicate(self, cell, math.exp(shift))
        self.alive.add(replicate)
        self.most_alive = max(self.most_alive, len(self.alive))
        return replicate, Started(self.prepare_ms(cell.name), replicate.run(1, 0), has_phases=False)

    def spend(self, ms):
        """Waiting for a replicate ends at the deadline."""
        if self.clock_ms + ms > 1000 * self.deadline_s:
            self.clock_ms = max(self.clock_ms, 1000 * self.deadline_s + 1)
            raise OutOfTimeError
        self.clock_ms += ms

    @contextlib.contextmanager
    def until(self, deadline_s):
        before, self.deadline_s = self.deadline_s, min(self.deadline_s, deadline_s)
        try:
            yield
        finally:
            self.deadline_s = before

    def noise(self, name, deviation):
        return self.random.gauss(0, deviation * self.noisier.get(name, 1))

    def recording_file(self, cell):
        return cell.id

    answers_file = recording_file

    def has_room(self, for_mb):
        return self.free_mb - ScriptedReplicate.MEMORY_MB * len(self.alive) >= for_mb

    def share_a_core(self, replicates):
        pass

    def wait(self, seconds):
        self.spend(1000 * seconds)

    def now_s(self):
        return self.clock_ms / 1000


class ScriptedReplicate(LiveReplicate):
    MEMORY_MB = 10

    def __init__(self, testbed, cell, factor):
        self.testbed, self.name, self.setup, self.factor, self.calls_made = testbed, cell.name, cell.setup, factor, 0

    def run(self, count, duration_ms):
        testbed, times = self.testbed, []
        deadline = testbed.clock_ms + duration_ms
        while len(times) < count or testbed.clock_ms < deadline:
            noise = self.factor * testbed.slowdown(testbed.now_s()) * math.exp(testbed.noise(self.name, testbed.jitter))
            times.append(testbed.step_ms(self.name, self.calls_made) * noise)
            testbed.spend(times[-1])
            self.calls_made += 1
        return times

    def calls(self, count, duration_ms):
        self._note("calls")
        return self.run(count, duration_ms)

    def turn(self, duration_ms, at_least, block):
        self._note("turn")
        self.testbed.turns.append(self.name)
        return self.run(at_least, duration_ms)

    def ran(self, lead_in):
        return Ran()

    def usage(self):
        self._note("usage")
        return Usage(self.MEMORY_MB, None, cores=1, page_fault_share=0)

    def environment(self):
        return {"torch": "2.14.1", "cpu": "scripted"}

    def facts(self):
        self._note("facts")
        return Facts(rows=1, batch_sizes=[1])

    def check(self, baseline, is_baseline, is_alone, on_cpu, evaluates):
        self._note("check")
        return Checked(None, Inspection())

    def close(self):
        self.testbed.alive.discard(self)

    def _note(self, method):
        self.testbed.requests[self.name, method] += 1
        try:
            self.testbed.on_request(self.name, method)
        except CellError:
            self.close()
            raise


def scheduler(cells, testbed, monitor=None, **options):
    seed = getattr(testbed, "random", random).random()
    return Scheduler(cells, testbed, monitor or QuietMonitor(), seed, **options)


def schedule(cells, testbed):
    return scheduler(cells, testbed).run()


def measure(testbed, names="ab", **effort):
    cells = bare_cells(names, **effort)
    _, measured_cells = summarize(Group("g", asked_baseline=names[0]), cells, schedule(cells, testbed))
    return {cell.name: cell for cell in measured_cells}


def measured(results, testbed):
    for group, cells in results.by_group():
        pending = [cell for cell in cells if cell.status == "pending"]
        if pending:
            results = with_group(results, group.id, schedule(pending, testbed))
    return results


def steady(**step_ms):
    return lambda name, call: step_ms[name]
