"""Other processes hold the cores, in bursts or for good. The machine and its counters are scripted."""

import pytest

from runner.analysis.explanation.work import work_of
from runner.analysis.summary import summarize
from runner.machine.monitor import Lap, Monitor
from runner.records.explanation import Ceiling, Counted, Kernel
from runner.records.results import Group
from runner.records.samples import Breakdown, Layer, ReplicateSamples
from runner.search.journal import Journal
from runner.search.race import Race
from tests.support.racing import candidates
from tests.support.scripted import ScriptedReplicate, ScriptedTestbed, scheduler


class Loaded(ScriptedTestbed):
    """`b` is 1.1 times as fast as `a`, whose threads spin beside other load."""

    def __init__(self, is_busy):
        super().__init__(self.time_of, jitter=0.01, by_process=0.002)
        self.is_busy, self.others_s = lambda: is_busy(self.now_s()), 0

    def time_of(self, name, call):
        return 5 / 1.1 if name == "b" else 30 if self.is_busy() else 5

    def spend(self, ms):
        self.others_s += self.is_busy() * ms / 2000
        super().spend(ms)


class Watching(Monitor):
    def __init__(self, testbed):
        super().__init__(threads=2)
        self.testbed = testbed

    def begin(self):
        self.before = self.testbed.now_s(), self.testbed.others_s

    def lap(self):
        then_s, others_s = self.before
        self.begin()
        held_s = self.testbed.others_s - others_s
        return Lap(self.testbed.now_s() - then_s, held_s, held_s, threads=2)


def in_bursts(seconds):
    return seconds % 4 < 1.5


def measure(is_busy, **changes):
    testbed = Loaded(is_busy)
    cells = [type(cell).of(cell, setup=cell.setup.changed(**changes)) for cell in candidates("ab")]
    samples = scheduler(cells, testbed, Watching(testbed)).run()
    return summarize(Group("g"), cells, samples)[1], testbed.now_s()


def test_bursts_are_waited_out_and_what_they_disturbed_is_measured_again():
    (_, quiet), quiet_s = measure(lambda seconds: False)
    (a, b), seconds = measure(in_bursts)

    assert (b.outcome, b.speedup.value) == ("faster", pytest.approx(1.1, rel=0.01))
    assert b.disturbed_rounds and not quiet.disturbed_rounds and seconds < 2.5 * quiet_s
    assert a.step_ms.deciding == pytest.approx(5, rel=0.02) and not a.findings


def test_load_that_does_not_end_gives_no_verdict_and_no_winner():
    (_, b), seconds = measure(lambda seconds: True)
    testbed = Loaded(lambda seconds: True)
    race = Race(Journal(testbed, Watching(testbed), seed=0))
    race.run([candidates("ab")])

    assert (b.verdict, b.outcome, b.break_even_steps) == ("inconclusive", "machine busy", None) and seconds < 40
    assert (race.best().cell, race.best().confirmed) == ("a", False)


def test_a_long_burst_costs_only_the_sets_that_it_has_hit():
    (_, b), _ = measure(lambda seconds: 1 < seconds < 12)

    assert b.crowded_replicates and (b.outcome, b.speedup.value) == ("faster", pytest.approx(1.1, rel=0.01))


@pytest.mark.parametrize(("is_busy", "named"), [(in_bursts, "slow"), (lambda seconds: True, None)])
def test_spinning_threads_name_no_layer(monkeypatch, is_busy, named):
    def breakdown(replicate, is_first):
        spins = replicate.testbed.is_busy()
        replicate.testbed.spend(200)
        return Breakdown([Layer("threaded", 1, 50 if spins else 1), Layer("slow", 1, 9)])

    monkeypatch.setattr(ScriptedReplicate, "breakdown", breakdown)

    assert measure(is_busy, layers=True)[0][0].slowest_backward == named


def test_the_ceiling_is_paired_with_the_rounds_that_count():
    (cell, _), _ = measure(in_bursts)
    ceiling = Ceiling(Kernel("matmul", 1e9), [1e9, 1e9])
    replicate = ReplicateSamples(0, 0, 0, 0, [], 0, [[5], [30], [5]], ceiling=ceiling, disturbed=[1])

    work = work_of(cell, Counted(flops=4e6, operations=1, bytes=1, matrix_bytes=1, weight_bytes=1), [replicate], None)

    assert (work.rounds, work.share_of_ceiling) == (2, pytest.approx(0.8, rel=0.03))
