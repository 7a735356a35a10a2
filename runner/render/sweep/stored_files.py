"""Saying which of the user's files a sweep sends to MLflow, before it does, and which a colleague must get."""

from pathlib import PurePath

from runner.records.sources import Sources
from runner.render.numbers import listed, size

MOST_NAMES = 8


def going_to_mlflow(sources: Sources, store: str) -> str:
    names = list(dict.fromkeys(_short(name, sources) for name in (*sources.files, *sources.stored_reads)))
    if names:
        text = f"MLflow ({store}) gets the results and a copy of {listed(names, MOST_NAMES)}."
    else:
        text = f"MLflow ({store}) gets the results, and none of your files."
    if sources.masked:
        masked = list(dict.fromkeys(_short(name, sources) for name in sources.masked))
        text += f" The secrets in {listed(masked, MOST_NAMES)} are masked."
    if sources.withheld:
        places = list(dict.fromkeys(one.place for one in sources.withheld))
        text += f" Left out, as credentials or ignored by git: {listed(places, MOST_NAMES)}."
    return text


def also_going_to_mlflow(before: Sources, now: Sources) -> str | None:
    added = [name for name in now.stored_reads if name not in before.stored_reads]
    if not added:
        return None
    names = list(dict.fromkeys(_short(name, now) for name in added))
    masked = ", with the secrets masked" if set(added) & set(now.masked) else ""
    return f"MLflow also gets what the cells have read{masked}: {listed(names, MOST_NAMES)}."


def for_a_colleague(sources: Sources) -> str | None:
    remarks = {one.path: f" ({size(one.size)})" for one in sources.read if one.size >= 2**20}
    only_listed = (one.path for one in sources.read if one.path.endswith("/") and not one.digest)
    remarks |= dict.fromkeys(only_listed, " (if the names in it matter)")
    names = [sources.shown(path) + remarks.get(path, "") for path in sources.not_stored]
    if not names:
        return None
    return f"To reproduce this, a colleague needs the sweep and also {listed(names, MOST_NAMES)}, for --files."


def _short(name: str, sources: Sources) -> str:
    """A file's name, without the folder that its revision was unpacked in."""
    read = sources.stored_reads.get(name)
    parts = PurePath(sources.shown(read.path).replace(":", "/", 1) if read else name).parts
    trees = {commit[:12] for commit in sources.revisions.values()}
    start = max((index + 1 for index, part in enumerate(parts) if part in trees), default=0)
    return PurePath(*parts[start:]).as_posix()
