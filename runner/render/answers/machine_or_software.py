"""Why a reproduction differs: the answer of `environment=original,current`."""

import math

from runner.analysis.accuracy.outputs import distance
from runner.records.comparison import DOES_NOT_HOLD, INCONCLUSIVE, Comparison
from runner.records.results import Results
from runner.render.answers.comparison import NOTABLE_FACTOR
from runner.render.numbers import listed, ratio
from runner.render.sweep.blocks import Line

HEADLINES = {
    (True, True): "It is both the machine and the software.",
    (True, False): "It is the machine, not the software.",
    (False, True): "It is the software, not the machine.",
    (False, False): "Neither the machine nor the software makes a clear difference.",
    (True, None): "The machine makes a difference. Whether the software does is not settled.",
    (False, None): "The machine makes no clear difference. Whether the software does is not settled.",
    (None, True): "The software makes a difference. Whether the machine does is not settled.",
    (None, False): "The software makes no difference. Whether the machine does is not settled.",
    (None, None): "It is not settled whether the machine or the software makes a difference.",
}
WITHOUT_THE_ORIGINAL = Line(
    "problem", "B is the current environment. The original's did not run, so machine and software cannot be told apart."
)


def answer(same_software: Comparison, both: Results) -> list[Line]:
    """`same_software` holds the original against its own environment here. In `both`, two environments took turns."""
    (machine, of_the_machine), (software, of_the_software) = _machine(same_software), _software(both)
    if same_software.changed_files:
        machine, of_the_machine = None, f"This run had another {listed(same_software.changed_files)} than the original."
    return [
        Line("answer", HEADLINES[machine, software]),
        Line("note", of_the_software),
        Line("note", f"{of_the_machine} Below, A is the original, and B is its environment on this machine."),
    ]


def _machine(comparison: Comparison) -> tuple[bool | None, str]:
    opening = "With the original's software on this machine,"
    times = [(one.b_step_ms / one.a_step_ms, one.name) for one in comparison.cells if one.a_step_ms and one.b_step_ms]
    if not times:
        return None, f"{opening} no cell could be measured."
    factor, name = max(times, key=lambda pair: abs(math.log(pair[0])))
    found = []
    if max(factor, 1 / factor) > NOTABLE_FACTOR:
        found.append(
            f"a step of {name} takes {ratio(factor)} times as long as it did, which other load may explain too"
        )
    if broken := [one.name for one in comparison.cells if one.conclusion == DOES_NOT_HOLD]:
        found.append(f"the conclusion for {listed(broken)} does not hold")
    if differing := [one.name for one in comparison.cells if one.outputs and one.outputs.sameness == "different"]:
        found.append(f"the outputs of {listed(differing)} differ")
    if found:
        return True, f"{opening} {'; '.join(found)}."
    alike = f"{opening} steps take within {NOTABLE_FACTOR - 1:.0%} of the time that they did"
    if unsettled := [one.name for one in comparison.cells if one.conclusion == INCONCLUSIVE]:
        return None, f"{alike}, but the conclusion for {listed(unsettled)} is not settled."
    return False, f"{alike}, and every conclusion holds."


def _software(results: Results) -> tuple[bool | None, str]:
    first = results.cells[0].setup.environment
    statuses = {cell.id: cell.status for cell in results.cells if cell.reason_code != "missing"}
    later = [cell for cell in results.cells if cell.setup.environment != first and cell.status != "skipped"]
    twins = {cell.id: cell.id.removesuffix(f"-{cell.setup.environment}") for cell in later}
    known = [cell for cell in later if cell.id in statuses and twins[cell.id] in statuses]
    found = [
        f"{cell.name} is {cell.status}, and {statuses[twins[cell.id]]} under {first}"
        for cell in known
        if cell.status != statuses[twins[cell.id]] and "pending" not in (cell.status, statuses[twins[cell.id]])
    ]
    for cell in later:
        if (gain := cell.version_speedup) and gain.verdict in ("faster", "slower"):
            found.append(
                f"{cell.name} is {ratio(max(gain.value, 1 / gain.value))}× {gain.verdict} than {gain.baseline}"
            )
    by_id = {cell.id: cell for cell in results.cells}
    for cell in later:
        apart = distance(by_id[twins[cell.id]].answers, cell.answers)
        if apart and apart.sameness == "different" and not apart.is_random:
            found.append(f"{cell.name} gives other outputs than {by_id[twins[cell.id]].name}")
    opening = "The two environments took turns on this machine"
    if found:
        return True, f"{opening}: {listed(found, 4)}."
    if later and all(cell.version_speedup and cell.version_speedup.verdict == "same" for cell in later):
        return False, f"{opening}, and are as fast as each other, within {later[0].setup.measure.margin:.0%}."
    if any(cell.version_speedup for cell in later):
        return None, f"{opening}, and neither is clearly faster."
    return None, "The two environments have no cell that works in both."
