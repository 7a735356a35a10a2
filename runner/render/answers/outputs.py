"""Whether two sweeps have computed the same, in words."""

from runner.records.comparison import Match
from runner.records.results import Distance
from runner.render.numbers import listed, share
from runner.render.sweep import evaluation
from runner.render.sweep.blocks import Line


def warning(matches: list[Match]) -> list[str]:
    """For the answer, since a speedup can hold for a model that has begun to compute something else."""
    differing = [one.name for one in matches if one.outputs and one.outputs.sameness == "different"]
    return [f"The outputs of {listed(differing)} differ."] if differing else []


def lines(matches: list[Match]) -> list[Line]:
    found = {match.name: match.outputs for match in matches if match.outputs}
    by_sameness = {
        how: {name: one for name, one in found.items() if one.sameness == how}
        for how in ("different", "rounding", "same")
    }
    said = [Line("finding", f"{name}: {difference(one)}.") for name, one in by_sameness["different"].items()]
    if rounding := by_sameness["rounding"]:
        largest = max(one.error or 0 for one in rounding.values())
        text = f"The outputs of {listed([*rounding])} differ in their hash, and a sample of them only by rounding"
        said.append(Line("note", f"{text} ({share(largest)})."))
    if same := by_sameness["same"]:
        said.append(Line("note", f"The outputs of {listed([*same])} are the same, bit for bit."))
    return said + [Line("note", f"{name}: {_metric(one)}.") for name, one in found.items() if one.metric_name]


def difference(distance: Distance) -> str:
    if distance.error is None:
        return f"its {distance.where} have another shape, or are missing"
    text = f"its {distance.where} differ by up to {share(distance.error)}, in a sample"
    return f"{text}; the model draws random numbers, which may be why" if distance.is_random else text


def _metric(distance: Distance) -> str:
    name = distance.metric_name or ""
    assert distance.metric is not None and distance.original_metric is not None
    before, now = (evaluation.formatted(name, value) for value in (distance.original_metric, distance.metric))
    return f"{evaluation.NAMES.get(name, name)} {before} in A, and {now} in B"
