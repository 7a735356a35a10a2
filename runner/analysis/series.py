"""Which logged cells belong to one series, and what it is called. A cell's id leaves out the folder of its model."""

from collections import Counter
from pathlib import PurePath

from runner.records.grouping import grouped
from runner.records.history import LoggedCell

PLACE_KEYS = ("model.factory", "model.function", "model.path")
HOW = ("hydra", "tracking", "measure")  # keys that do not say what was measured


def by_model(cells: list[LoggedCell]) -> list[list[LoggedCell]]:
    """Split the cells of one id into those of each model.

    A model is known by its origin. Without one, as outside git, a path that recurs names it. A path that is new in
    each sweep, as in CI, says nothing, so the path as it was typed does.
    """
    origins = {_place(cell.params): cell.origin for cell in cells if cell.origin}
    only_origin = next(iter(origins.values())) if len(set(origins.values())) == 1 else ""
    uses = Counter(_place(cell.params) for cell in cells)

    def model(cell: LoggedCell) -> str:
        place = _place(cell.params)
        if known := cell.origin or origins.get(place) or (place if uses[place] > 1 else ""):
            return known
        typed = "" if PurePath(typed := _place(_typed(cell))).is_absolute() else typed
        return only_origin if only_origin.endswith(typed) else typed

    return list(grouped((model(cell), cell) for cell in cells).values())


def machine(cell: LoggedCell) -> str | None:
    """Its kind, and not its name, which in a cluster or in CI changes every night. None if the cell never ran."""
    if "env.cpu" not in cell.params:
        return None
    gpu, cpu, cores = (cell.params.get(f"env.{key}", "null") for key in ("gpu", "cpu", "usable_cores"))
    return f"{gpu} with {cpu}" if gpu != "null" else f"{cpu}, {cores} core{'s' * (cores != '1')}"


def works(latest: list[LoggedCell]) -> list[str]:
    """What each of these cells measures, with more words where two would read alike."""
    found = [_work(cell) for cell in latest]
    alike = grouped(((found[index], cell.name, machine(cell)), index) for index, cell in enumerate(latest))
    for indices in (indices for indices in alike.values() if len(indices) > 1):
        for index, words in zip(indices, _told_apart([latest[index] for index in indices]), strict=True):
            found[index] += f" · {words}" * bool(words)
    return found


def _told_apart(cells: list[LoggedCell]) -> list[str]:
    typed = [_typed(cell) for cell in cells]
    differing = {key for one in typed for key in one if any(other.get(key) != one[key] for other in typed)}
    own = [" ".join(f"{k}={v}" for k, v in one.items() if k in differing and not k.startswith(HOW)) for one in typed]
    folders = [str(PurePath(_place(cell.params)).parent) if "model.name" not in cell.params else "" for cell in cells]
    for words in own, folders:
        if len(set(words)) == len(cells):
            return words
    return [f"last in {cell.sweep_id}" for cell in cells]


def _work(cell: LoggedCell) -> str:
    get = cell.params.get
    model = get("model.name") or PurePath(_place(cell.params)).name or get("model", "")
    return f"{model} · {get('task')} · batch {get('batch_size')}"


def _place(values: dict[str, str]) -> str:
    return next((values[key] for key in PLACE_KEYS if key in values), "")


def _typed(cell: LoggedCell) -> dict[str, str]:
    return {key.lstrip("+"): value for key, _, value in (text.partition("=") for text in cell.arguments) if value}
