"""What does `best` hand over for a user's own sentences and photos, and does that hold in another program?"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import photos, trials
from benchmarks.costs import RUNNER, peak_gb
from benchmarks.rows import Figure, Row
from runner.ways.cpu import cpu_features

Found = list[dict[str, Any]]

CLASSIFIER, RESNET = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "resnet18.a1_in1k"
REVIEWS, HELD_OUT = trials.HERE / "data/reviews.csv", trials.HERE / "data/held_out.csv"
LIMIT, PHOTO_LIMIT, LEAST_SPEEDUP = 0.01, 0.02, 3.5
LEAST_WITHOUT_VNNI, MOST_LOST = 2.5, 0.005  # on photos
LARGER = (("timm", "timm/resnet50.a1_in1k"), ("hf", "google/vit-base-patch16-224"))


def has_vnni() -> bool:
    return any("vnni" in one for one in cpu_features())


def search(folder: Path, source: str, name: str, data: Path, limit: float, *more: str) -> dict[str, Any]:
    model = f"model={source}", f"model.name={name}", "model.pretrained=true", f"model.dataset={data}"
    results, seconds = trials.best(folder, *model, f"limit.metric_drop={limit}", *more)
    winner = next(cell for cell in results["cells"] if cell["id"] == results["best"]["cell"])
    int8 = [
        {"name": cell["name"], "speedup": cell["speedup"], "evaluation": cell["evaluation"]}
        for cell in results["cells"]
        if "int8" in cell["name"] and cell["evaluation"] and cell is not winner
    ]
    found = {"name": winner["name"], "evaluation": winner["evaluation"], "speedup": results["best"]["speedup"]}
    return found | {"model": name, "int8": int8, "seconds": seconds, "vnni": has_vnni()}


def _used(folder: Path, name: str, *data: Path) -> dict[str, Any]:
    command = [sys.executable, trials.HERE / "plain_runtimes.py", folder / "out/best", name, *data]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])  # type: ignore[arg-type]


def _sentences(number: int) -> Found:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        return [search(folder, "hf", CLASSIFIER, REVIEWS, LIMIT) | _used(folder, CLASSIFIER, REVIEWS, HELD_OUT)]


def _photos(number: int) -> Found:
    """With labels, and then without. The plain program has them, and so shows what the second has really lost."""
    with tempfile.TemporaryDirectory() as name:
        folder, has_labels = Path(name), number == 0
        data = photos.link(folder / "photos", has_labels)
        found = search(folder, "timm", RESNET, data, PHOTO_LIMIT)
        return [found if has_labels else found | _used(folder, RESNET, data)]


def _larger_photos(number: int) -> Found:
    with tempfile.TemporaryDirectory() as name:
        return [search(Path(name), *LARGER[number], photos.link(Path(name, "photos"), has_labels=True), PHOTO_LIMIT)]


def _cost(cell: dict[str, Any]) -> str:
    speedup, found = cell["speedup"], cell["evaluation"]
    speed = speedup and f"{speedup['value']:.2f} [{speedup['low']:.2f}, {speedup['high']:.2f}]"
    cost = found and f"{found['name']} {found['value']:.1%} on {found['rows']} rows, {found['drop']:.1%} lower"
    return "; ".join(filter(None, [speed, cost]))


def _sentence_figures(found: Found) -> Iterator[Figure]:
    for one in found:
        is_fast, is_quick = one["speedup"]["value"] >= LEAST_SPEEDUP, one["seconds"] <= 360
        on = "" if one["vnni"] else " (this CPU has no VNNI, so the target does not apply)"
        yield Figure(one["name"] + on, _cost(one), f"{LEAST_SPEEDUP}×", is_fast if one["vnni"] else None)
        yield Figure("the whole command" + on, f"{one['seconds']:.0f} s", "360 s", is_quick if one["vnni"] else None)
        yield from (Figure(cell["name"], _cost(cell)) for cell in one["int8"])
        yield from _in_a_plain_program(one)


def _photo_figures(found: Found) -> Iterator[Figure]:
    for one in found:
        least = LEAST_SPEEDUP if one["vnni"] else LEAST_WITHOUT_VNNI
        is_met = "int8" in one["name"] and one["speedup"]["value"] >= least
        yield Figure(f"{one['name']}, in {one['seconds']:.0f} s", _cost(one), f"int8, at {least}×", is_met)
        lost = one["drops"][0]["1"] if "drops" in one else (one["evaluation"] or {"drop": 0})["drop"]
        yield Figure("accuracy lost, by the labels", f"{lost:.2%}", f"{MOST_LOST:.1%}", lost <= MOST_LOST)
        if "drops" in one:
            yield from _in_a_plain_program(one)


def _larger_figures(found: Found) -> Iterator[Figure]:
    for one in found:
        name = f"{one['model']}: {one['name']}, in {one['seconds']:.0f} s"
        yield Figure(name, _cost(one), "a lossy winner", "int8" in one["name"] or "bfloat16" in one["name"])
        yield from (Figure(cell["name"], _cost(cell)) for cell in one["int8"])


def _in_a_plain_program(one: dict[str, Any]) -> Iterator[Figure]:
    yield Figure("in a plain program", ", ".join(f"{name} {x:.2f}" for name, x in one["speedups"].items()))
    if plain := [x for name, x in one["speedups"].items() if name not in ("eager", "best")]:
        ratio = one["speedups"]["best"] / max(plain)
        yield Figure("its speed over the fastest plain program's", f"{ratio:.3f}", "0.95", ratio >= 0.95)
    high = (one["evaluation"] or {"high": 0})["high"]
    for rows, drops in zip(("the same rows", "other rows"), one["drops"], strict=False):
        measured = ", ".join(f"{drop:.2%} at batch {size}" for size, drop in drops.items())
        yield Figure(f"the drop on {rows}", measured, f"at most the stated {high:.2%}", max(drops.values()) <= high)


def _many_rows(number: int) -> Found:
    header, *lines = REVIEWS.read_text().splitlines(keepends=True)
    model = "model=hf", f"model.name={CLASSIFIER}", "model.pretrained=true", "model.dataset=reviews.csv"
    found = []
    for rows in (10_000, 100_000)[:: (-1) ** number]:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "reviews.csv").write_text(header + "".join(lines * (rows // len(lines))))
            started = time.perf_counter()
            gb = peak_gb((*RUNNER, *model, "batch_size=8", "measure=quick"), folder)
            found.append({"rows": rows, "seconds": time.perf_counter() - started, "GB": gb})
    return found


def _scaling(found: Found) -> Iterator[Figure]:
    for key in "seconds", "GB":
        few, many = (min(one[key] for one in found if one["rows"] == rows) for rows in (10_000, 100_000))
        yield Figure(f"{key} for 10,000 rows; for 100,000", f"{few:.3g}; {many:.3g}", "within 10%", many <= 1.1 * few)


ROWS = {
    "best_sentences": Row(_sentences, _sentence_figures, trials=1, short_trials=1),
    "best_photos": Row(_photos, _photo_figures, trials=2, short_trials=1),
    "larger_photos": Row(_larger_photos, _larger_figures, trials=len(LARGER), short_trials=1),
    "many_rows": Row(_many_rows, _scaling, trials=2, short_trials=1),
}
