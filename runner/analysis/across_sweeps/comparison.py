"""Which conclusions of one sweep hold in another. Only speedups are compared: absolute times did not take turns."""

import dataclasses
import functools
import math
import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

from runner.analysis.accuracy.outputs import distance
from runner.analysis.across_sweeps.pairing import pair
from runner.analysis.ranking import by_goal
from runner.records import settings
from runner.records.axes import is_version
from runner.records.comparison import DOES_NOT_HOLD, HOLDS, INCONCLUSIVE, Comparison, Difference, Match, Side
from runner.records.environments import environment_values
from runner.records.grouping import grouped
from runner.records.locks import BUILT_WITH_TORCH, by_canonical_name
from runner.records.machine import MACHINE_AXES
from runner.records.results import Cell, Results, Speedup
from runner.records.samples import Fingerprint
from runner.records.setup import WORKING_TREE
from runner.shipped import mode_traits

# In the order in which they are shown.
CAN_MATTER = (
    *("device", "gpu", "driver", "cuda", "cudnn", "torch", "torch_build", "threads", "cpu", "cpu_capability"),
    *("instructions", "allocator", "usable_cores", "flags", "variables", "cuda_libraries", "python"),
    *("torchvision", "libraries"),
)
# Kernels, compilers and the libraries that define models.
PACKAGES_THAT_MATTER = re.compile(
    r"nvidia.(cu|nv|nccl)|triton|xformers|flash.attn|transformers$|timm$|torchao", re.IGNORECASE
)
# Only some cells, or only later releases, record these. So it means nothing that one side lacks one.
NOT_ALWAYS_KNOWN = ("libraries.", "instructions", "torchvision")
ROUNDING = 1e-4
DRIFT = 1.1  # a speedup moves this far by itself on a shared machine
# These statuses mean that a cell was not measured in that sweep, not that its mode fails.
UNMEASURED = ("pending", "oom", "timeout")


def compare(a: Results, b: Results) -> Comparison:
    a, b = by_goal(a), by_goal(b)
    pairing = pair(a, b)
    partners = {ours.id: theirs.id for ours, theirs in pairing.pairs}
    (baselines_a, rows_a), (baselines_b, rows_b) = _baselines(a), _baselines(b)

    def is_alike(x: Cell, y: Cell) -> bool:
        """Whether both speedups are against one baseline and of one quantity, step time or throughput."""
        is_one_quantity = x.counted_rows / rows_a[x.group] == y.counted_rows / rows_b[y.group]
        return is_one_quantity and partners.get(baselines_a[x.group]) == baselines_b[y.group]

    environments = ([_as_used(cell.environment) for cell in results.cells] for results in (a, b))
    sides, changed_files = [_side(a), _side(b)], files_that_differ(a, b)
    taken, moved = set(partners.values()), _moved_code(a, b)
    matches = [_match(x, y, is_alike(x, y)) for x, y in pairing.pairs]
    if changed_files and b.reproduces == a.sweep_id:
        matches = [*map(_on_other_files, matches)]
    return Comparison(
        a=a.sweep_id,
        b=b.sweep_id,
        settings=_differing_settings(a, b) + moved,
        environment=environment_differences(*environments) + _packages_that_differ(a, b),
        cells=matches,
        only_in_a=[cell.name for cell in a.cells if cell.id not in partners],
        only_in_b=[cell.name for cell in b.cells if cell.id not in taken],
        choice=pairing.choice,
        sides=sides,
        changed_files=changed_files,
        revisions=_revisions(*sides) if changed_files and not moved and "revision" not in (*a.swept, *b.swept) else [],
    )


def _as_used(environment: dict[str, Any]) -> dict[str, Any]:
    """Without the version of torchvision, if the cell is known not to have imported it."""
    is_unused = "packages" in environment and "torchvision" not in environment["packages"]
    return {key: value for key, value in environment.items() if not (key == "torchvision" and is_unused)}


def _baselines(results: Results) -> tuple[dict[str, str], dict[str, float]]:
    """Return two dicts by group id: the baseline's id, and the baseline's `counted_rows`."""
    rows = {cell.id: cell.counted_rows for cell in results.cells}
    ids = {group.id: group.baseline or "" for group in results.groups}
    return ids, {group: rows.get(baseline, 1) for group, baseline in ids.items()}


def _differing_settings(a: Results, b: Results) -> list[Difference]:
    """List the settings that differ. `auto` does not differ from the value that it stood for."""
    found = _differences(*([settings.of_cell(cell.setup) for cell in results.cells] for results in (a, b)))
    ours, theirs = ({key: {cell.axes.get(key) for cell in one.cells} for key in MACHINE_AXES} for one in (a, b))
    return [one for one in found if one.key not in MACHINE_AXES or ours[one.key] != theirs[one.key]]


def _moved_code(a: Results, b: Results) -> list[Difference]:
    """List the names that mean different code in the two sweeps: a moved revision, or another repository's model."""
    ours, theirs = a.sources.revisions, b.sources.revisions
    moved = (name for name in ours if theirs.get(name, ours[name]) != ours[name])
    found = [Difference(f"the commit of {name}", ours[name][:10], theirs[name][:10], True) for name in moved]
    here, there = ({cell.setup.origin for cell in results.cells} - {""} for results in (a, b))
    if here and there and not here & there:
        found.append(Difference("the model's origin", min(here), min(there), True))
    return found


def _differences(a: list[dict[str, str]], b: list[dict[str, str]]) -> list[Difference]:
    """The settings that differ, but not the options of a model, mode or task that itself differs."""
    ours, theirs = (settings.values_by_key(map(settings.wherever_it_runs, side)) for side in (a, b))
    keys = [key for key in ours | theirs if set(ours.get(key, ())) != set(theirs.get(key, ()))]

    def is_own(key: str) -> bool:
        part, _, option = key.partition(".")
        is_in_both = key in ours and key in theirs
        return is_in_both or (part not in keys if option else "mode" not in keys)

    def shown(side: dict[str, list[str]], key: str) -> str:
        return ",".join(side.get(key, ["unset"]))

    effort = "measure.", "limit.time_s"
    return [Difference(k, shown(ours, k), shown(theirs, k), not k.startswith(effort)) for k in keys if is_own(k)]


def environment_differences(a: Iterable[dict[str, Any]], b: Iterable[dict[str, Any]]) -> list[Difference]:
    ours, theirs = environment_values(a), environment_values(b)
    if not ours or not theirs:
        return []

    def rank(key: str) -> int:
        family = key.partition(".")[0]
        return CAN_MATTER.index(family) if family in CAN_MATTER else len(CAN_MATTER)

    def shown(side: dict[str, list[str]], key: str) -> str:
        return " | ".join(side.get(key, ["unset"]))

    known = (key for key in ours | theirs if (key in ours and key in theirs) or not key.startswith(NOT_ALWAYS_KNOWN))
    differing = (key for key in sorted(known, key=rank) if set(ours.get(key, ())) != set(theirs.get(key, ())))
    return [Difference(k, shown(ours, k), shown(theirs, k), rank(k) < len(CAN_MATTER)) for k in differing]


def _packages_that_differ(a: Results, b: Results) -> list[Difference]:
    """Over all of each sweep's environments. Any package that the cells import, in both, can matter."""

    def versions(results: Results) -> dict[str, str]:
        found = settings.values_by_key(lock.packages for lock in results.used_locks())
        return {name: " | ".join(own) for name, own in found.items()} or results.packages

    ours, theirs = ({name for cell in one.cells for name in cell.environment.get("packages", ())} for one in (a, b))
    used = {f"packages.{name}" for name in (ours & theirs) - set(BUILT_WITH_TORCH)}  # those have keys of their own
    found = package_differences(*(by_canonical_name(versions(one)) for one in (a, b)))
    return [dataclasses.replace(one, matters=one.matters or one.key in used) for one in found]


def package_differences(a: dict[str, str], b: dict[str, str]) -> list[Difference]:
    changed = (name for name in sorted(a.keys() & b.keys(), key=str.lower) if a[name] != b[name])
    return [Difference(f"packages.{name}", a[name], b[name], _can_matter(name)) for name in changed]


def _can_matter(package: str) -> bool:
    of_modes = tuple(name for traits in mode_traits().values() for name in traits.packages)
    return package.lower().startswith(of_modes) or bool(PACKAGES_THAT_MATTER.search(package))


def conclusion(a: Speedup, b: Speedup, margin: float) -> tuple[str, str | None]:
    a, b = _within(a, margin), _within(b, margin)
    gap = max(b.low / a.high, a.low / b.high)
    apart = gap > 1
    if a.verdict == b.verdict != "inconclusive":
        by = "more" if abs(math.log(b.value)) > abs(math.log(a.value)) else "less"
        if gap > DRIFT:
            return DOES_NOT_HOLD, f"{a.verdict} in both, but by much {by} in B"
        if not apart and max(a.value / b.value, b.value / a.value) > DRIFT:
            return HOLDS, f"{a.verdict} in both, but too noisy to say whether by as much"
        return HOLDS, f"{a.verdict} in both, by {by} in B" if apart and a.verdict != "same" else None
    if apart and (_rules_out(a, b.verdict, margin) or _rules_out(b, a.verdict, margin)):
        return DOES_NOT_HOLD, f"{a.verdict} in A, {b.verdict} in B"
    if "inconclusive" in (a.verdict, b.verdict):
        return INCONCLUSIVE, None
    return INCONCLUSIVE, f"{a.verdict} in A and {b.verdict} in B, but the intervals overlap"


def sameness(a: Fingerprint, b: Fingerprint) -> str:
    """Classify two fingerprints as `same`, `rounding` or `different`.

    One seed gives slightly different random numbers on different CPUs.
    """
    if a.sha256 == b.sha256:
        return "same"
    scale = max(map(abs, a.sample), default=0)
    is_close = functools.partial(math.isclose, rel_tol=ROUNDING, abs_tol=ROUNDING * scale / 100)
    close = len(a.sample) == len(b.sample) and all(map(is_close, a.sample, b.sample))
    return "rounding" if close else "different"


def _within(speedup: Speedup, margin: float) -> Speedup:
    """Judge a `same` verdict again by `margin`, which may be narrower than the margin of its own sweep."""
    faster, slower = 1 + margin, 1 / (1 + margin)
    if speedup.verdict != "same" or (slower <= speedup.low and speedup.high <= faster):
        return speedup
    if speedup.low > faster:
        return dataclasses.replace(speedup, verdict="faster")
    if speedup.high < slower:
        return dataclasses.replace(speedup, verdict="slower")
    return dataclasses.replace(speedup, verdict="inconclusive")


def _rules_out(speedup: Speedup, verdict: str, margin: float) -> bool:
    faster, slower = 1 + margin, 1 / (1 + margin)
    return {
        "faster": speedup.high <= faster,
        "slower": speedup.low >= slower,
        "same": speedup.low > faster or speedup.high < slower,
    }.get(verdict, False)


def _match(a: Cell, b: Cell, same_baseline: bool) -> Match:
    outcome: tuple[str | None, str | None] = None, None
    if a.status != b.status:
        is_unmeasured = a.status in UNMEASURED or b.status in UNMEASURED
        outcome = INCONCLUSIVE if is_unmeasured else DOES_NOT_HOLD, f"{a.status} in A, {b.status} in B"
        if "missing" in (a.reason_code, b.reason_code):
            outcome = INCONCLUSIVE, f"a file or a package was missing in {'A' if a.reason_code else 'B'}"
    elif a.speedup and b.speedup and same_baseline:
        outcome = conclusion(a.speedup, b.speedup, min(a.setup.measure.margin, b.setup.measure.margin))
    elif a.speedup or b.speedup:
        outcome = INCONCLUSIVE, "the two sweeps compare it with different baselines, or by different goals"
    differences = _differences([settings.what_runs(a.setup)], [settings.what_runs(b.setup)]) if a.id != b.id else []
    is_the_same_cell = all(one.key == "device" or is_version(one.key) for one in differences)
    prints = [cell.facts.fingerprints if cell.facts and is_the_same_cell else {} for cell in (a, b)]
    same = {kind: sameness(prints[0][kind], prints[1][kind]) for kind in prints[0].keys() & prints[1].keys()}
    steps = [cell.step_ms.deciding if cell.step_ms else None for cell in (a, b)]
    return Match(
        a.id,
        a.name if a.id == b.id else " ".join(word for word in a.name.split() if word in b.name.split()) or a.way,
        a.status,
        b.status,
        steps[0],
        steps[1],
        a.speedup,
        b.speedup,
        *outcome,
        same.get("weights"),
        same.get("inputs"),
        b.id,
        differences,
        distance(a.answers, b.answers) if is_the_same_cell else None,
    )


def _on_other_files(match: Match) -> Match:
    """A reproduction that has had other files says nothing against the original."""
    if match.conclusion != DOES_NOT_HOLD:
        return match
    return dataclasses.replace(match, conclusion=INCONCLUSIVE, why=f"{match.why}, but on other files")


def _side(results: Results) -> Side:
    baselines, git = {group.baseline for group in results.groups}, results.git or {}
    revisions = list(results.sources.revisions.values())
    is_one_revision = len(revisions) == 1 and "revision" not in results.swept
    return Side(
        started=results.started,
        models=list(dict.fromkeys(cell.setup.model.title for cell in results.cells)),
        baselines=list(dict.fromkeys(cell.way for cell in results.cells if cell.id in baselines)),
        commit=revisions[0] if is_one_revision else git.get("commit"),
        dirty=not is_one_revision and bool(git.get("dirty")),
        arguments=results.arguments,
        machine=", ".join(dict.fromkeys(cell.machine for cell in results.cells if cell.environment)),
    )


def files_that_differ(a: Results, b: Results) -> list[str]:
    """List the user's files whose content differs. They are matched by name, since each sweep has its own root."""

    def digests(results: Results) -> dict[str, list[str]]:
        files = results.sources.files | results.sources.data | results.sources.withheld_code
        return grouped((PurePath(path).name, digest) for path, digest in files.items())

    ours, theirs = digests(a), digests(b)
    read_here, read_there = _files_read(a), _files_read(b)
    ours, theirs = read_here | ours, read_there | theirs
    return sorted(name for name in ours.keys() & theirs.keys() if set(ours[name]) != set(theirs[name]))


def _files_read(results: Results) -> dict[str, list[str]]:
    """By their paths in the project. A reproduction may have read the author's own file by its full path."""
    sources = results.sources
    read = [item for cell in results.cells if cell.facts for item in cell.facts.files.items()]
    found = grouped((sources.shown(name), digest) for name, digest in read if digest)
    return grouped((sources.shown(one.path), one.digest) for one in sources.read if one.digest) | found


def _revisions(a: Side, b: Side) -> list[str]:
    """Return the `revision` values that would measure both sweeps' code in one sweep, or [] if there are none.

    Only the later sweep's uncommitted changes can still be in the working tree.
    """
    earlier, later = sorted((a, b), key=lambda side: side.started)
    names = [WORKING_TREE if side.dirty else side.commit for side in (a, b)]
    return [] if earlier.dirty or not later.commit or len({*names} - {None}) < 2 else [str(name) for name in names]
