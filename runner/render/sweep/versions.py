"""What is said where cells run under several versions: what each has, and what the version does to each way."""

from runner.records.grouping import grouped
from runner.records.results import Cell
from runner.render.numbers import listed, with_interval
from runner.render.sweep.blocks import Table

MOST_NAMED = 6


def table(cells: list[Cell]) -> list[Table]:
    """Only where the table of speedups does not show this, as its cells are all against one baseline."""
    compared = [cell for cell in cells if cell.version_speedup]
    if all(
        cell.speedup and gain.baseline == cell.speedup.baseline for cell in compared if (gain := cell.version_speedup)
    ):
        return []
    rows = [
        [cell.name, gain.baseline, with_interval(gain), gain.outcome]
        for cell in compared
        if (gain := cell.version_speedup)
    ]
    headers = ["cell", "against", "speedup [95%]", "verdict"]
    return [Table(headers, rows, (0, 1, 3), caption="Each way against itself in the first version:")]


def notes(cells: list[Cell]) -> list[str]:
    """The versions in which the environments differ, of Python and of the packages that the cells have imported."""
    by_lock = grouped((cell.lock, cell) for cell in cells if cell.lock)
    if len(by_lock) < 2:
        return []
    versions = {
        lock: {"Python": own[0].environment["python"]}
        | {name: version for cell in own for name, version in cell.environment.get("packages", {}).items()}
        for lock, own in by_lock.items()
    }
    differing = {
        name
        for own in versions.values()
        for name, version in own.items()
        if any(other.get(name, version) != version for other in versions.values())
    }
    asked = {"Python", "torch", *cells[0].setup.packages}
    sentences = []
    for lock, own in by_lock.items():
        shared = " ".join(word for word in own[0].way.split(" ") if all(word in cell.way.split(" ") for cell in own))
        unsaid = (name for name in differing & versions[lock].keys() if f"{name}={versions[lock][name]}" not in shared)
        names = sorted(unsaid, key=lambda name: (name not in asked, name))
        if names and shared:
            sentences.append(
                f"{shared} has {listed([f'{name} {versions[lock][name]}' for name in names], MOST_NAMED)}."
            )
    return [" ".join(sentences)] if sentences else []
