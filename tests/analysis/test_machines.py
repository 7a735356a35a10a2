"""The table of machines, and its answer."""

import csv
import io
from dataclasses import replace

import pytest

from runner.analysis.across_sweeps.machines import tabulate
from runner.records.errors import UserError
from runner.records.samples import Fingerprint, OutputSample
from runner.render.answers.machines import answer
from runner.render.formats import machines
from tests.support.records import planned_once
from tests.support.scripted import ScriptedTestbed, measured, steady


def sweep(batch_size=4, **step_ms):
    return measured(planned_once("mode=eager,trace", f"batch_size={batch_size}"), ScriptedTestbed(steady(**step_ms)))


def changed(results, **fields):
    return replace(results, cells=[replace(cell, **fields) for cell in results.cells])


@pytest.fixture(scope="module")
def three():
    return {"small": sweep(eager=40, trace=20), "large": sweep(eager=10, trace=8), "arm": sweep(eager=16, trace=30)}


def test_the_cheapest_need_not_be_the_fastest(three):
    (work,) = tabulate([*three.items()], {"small": 0.085, "large": 0.34, "arm": 0.07}).works

    assert answer(work) == "arm is cheapest; large is fastest; trace wins on small and large, eager wins on arm."
    # A scripted step has one row, and takes 16 ms: 225,000 in an hour, which costs 0.07.
    assert work.rows[2].cost_per_million == pytest.approx(0.07 / 0.225, rel=0.02)


def test_a_machine_without_a_price_is_not_called_dearer(three):
    (work,) = tabulate([*three.items()], {"small": 0.085, "large": 0.34}).works

    assert answer(work).startswith("small is cheapest of those with a price;")
    with pytest.raises(UserError, match="Did you mean small"):
        tabulate([*three.items()], {"smal": 1})


def test_a_gap_that_drift_could_make_ranks_nothing(three):
    (work,) = tabulate([("a", three["large"]), ("b", sweep(eager=10, trace=8.4))], {}).works

    assert answer(work) == "a and b are about as fast; trace wins everywhere."


def test_a_machine_that_was_busy_is_neither_slower_nor_as_fast(three):
    (work,) = tabulate([("a", three["large"]), ("b", changed(three["small"], crowded_replicates=3))], {}).works

    assert answer(work).startswith("It is not settled which of a and b is fastest")


def test_other_work_is_not_ranked(three):
    table = tabulate([("a", three["large"]), ("b", sweep(batch_size=64, eager=10, trace=8))], {})

    assert [work.fastest for work in table.works] == [[], []]
    assert "No two machines have done the same work" in machines.render(table, "markdown")


def test_a_way_that_computes_something_else_on_one_machine_is_named(three):
    def giving(results, value):
        sample = OutputSample({"outputs": Fingerprint(str(value), [value])}, is_random=False)
        return changed(results, output_sample=sample, environment={"device": "cpu"})

    sweeps = ("a", giving(three["large"], 1)), ("b", giving(three["small"], 1.00001)), ("c", giving(three["arm"], 1.1))
    (work,) = tabulate([*sweeps], {}).works

    assert {(one.machine, one.other) for one in work.disagreements} == {("c", "a")}


def test_a_machines_name_stays_text(three):
    table = tabulate([("=<b>x", three["large"]), ("b", three["small"])], {})

    assert next(csv.DictReader(io.StringIO(machines.render(table, "csv"))))["machine"] == "'=<b>x"
    assert "<b>x" not in machines.render(table, "html")


def test_a_machine_that_built_other_weights_is_not_ranked_in_any_format(three):
    def with_weights(results, value):
        facts = replace(results.cells[0].facts, fingerprints={"weights": Fingerprint(str(value), [value])})
        return changed(results, facts=facts)

    table = tabulate([("a", with_weights(three["large"], 1)), ("b", with_weights(three["small"], 2))], {"a": 1, "b": 1})

    assert answer(table.works[0]).startswith("They are not ranked: b had other weights than a")
    assert table.works[0].cheapest == [] and "other weights" in machines.render(table, "csv")
