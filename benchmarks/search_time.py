"""How long does a search take beside the release's, and how long does choosing again take?"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import photos, release, trials
from benchmarks.costs import RUNNER, seconds
from benchmarks.real_data import CLASSIFIER, LIMIT, PHOTO_LIMIT, RESNET, REVIEWS
from benchmarks.rows import Figure, Row

Found = list[dict[str, Any]]

SENTENCES = "model=hf", f"model.name={CLASSIFIER}", f"model.dataset={REVIEWS}", f"limit.metric_drop={LIMIT}"
PHOTOS = "model=timm", f"model.name={RESNET}", "model.dataset=../photos", f"limit.metric_drop={PHOTO_LIMIT}"
# Each with the limit under which it chooses again.
SEARCHES = {
    "best_resnet": (("model=resnet18",), None),
    "best_sentences": ((*SENTENCES, "model.pretrained=true"), "limit.metric_drop=null"),
    "best_photos": ((*PHOTOS, "model.pretrained=true"), "limit.metric_drop=null"),
}


def _answer(results: dict[str, Any], seconds: float) -> dict[str, Any]:
    best = results["best"]
    name = next(cell["name"] for cell in results["cells"] if cell["id"] == best["cell"])
    return {"name": name, "seconds": seconds, **best["speedup"]}


def _trial(number: int) -> Found:
    name, (overrides, other_limit) = list(SEARCHES.items())[number]
    with tempfile.TemporaryDirectory() as folder:
        photos.link(Path(folder, "photos"), has_labels=True)
        for own in (ours := Path(folder, "ours")), (theirs := Path(folder, "theirs")):
            own.mkdir()
        with release.in_use():
            found = {"search": name, "release": _answer(*trials.best(theirs, *overrides))}
        found["now"] = _answer(*trials.best(ours, *overrides))
        if other_limit:
            again_s = seconds((*RUNNER, "resume", "out", other_limit), str(ours))
            found["again"] = _answer(json.loads((ours / "out-2/results.json").read_text()), again_s)
    return [found]


def _in_words(one: dict[str, Any]) -> str:
    return f"{one['name']}, {one['value']:.2f} [{one['low']:.2f}, {one['high']:.2f}], in {one['seconds']:.0f} s"


def _summarize(found: Found) -> Iterator[Figure]:
    for one in found:
        search, before, now = one["search"], one["release"], one["now"]
        is_as_good = now["name"] == before["name"] or now["high"] >= before["low"]
        yield Figure(f"{search}: the release", _in_words(before))
        yield Figure(f"{search}: now", _in_words(now), "the same winner, or one as fast", is_as_good)
        share = now["seconds"] / before["seconds"]
        yield Figure(f"{search}: time over the release's", f"{share:.2f}", "at most 0.5", share <= 0.5)
        if again := one.get("again"):
            share = again["seconds"] / now["seconds"]
            measured = f"{_in_words(again)}: {share:.2f} of the search"
            yield Figure(f"{search}: again with {SEARCHES[search][1]}", measured, "a third", share <= 1 / 3)


ROWS = {"search_time": Row(_trial, _summarize, trials=len(SEARCHES), short_trials=1)}
