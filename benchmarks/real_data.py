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
LIMIT, LEAST_SPEEDUP = 0.01, 3.5


def _search_and_use(folder: Path, source: str, name: str, data: Path, held_out: Path) -> Found:
    model = f"model={source}", f"model.name={name}", "model.pretrained=true", f"model.dataset={data}"
    results, seconds = trials.best(folder, *model, f"limit.metric_drop={LIMIT}")
    winner = next(cell for cell in results["cells"] if cell["id"] == results["best"]["cell"])
    int8 = [
        {"name": cell["name"], "speedup": cell["speedup"], "evaluation": cell["evaluation"]}
        for cell in results["cells"]
        if "int8" in cell["name"] and cell["evaluation"] and cell is not winner
    ]
    command = [sys.executable, trials.HERE / "plain_runtimes.py", folder / "out/best", name, data, held_out]
    used = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])  # type: ignore[arg-type]
    found = {"name": winner["name"], "evaluation": winner["evaluation"], "speedup": results["best"]["speedup"]}
    return [found | used | {"int8": int8, "seconds": seconds, "vnni": any("vnni" in one for one in cpu_features())}]


def _sentences(number: int) -> Found:
    with tempfile.TemporaryDirectory() as folder:
        return _search_and_use(Path(folder), "hf", CLASSIFIER, REVIEWS, HELD_OUT)


def _photos(number: int) -> Found:
    with tempfile.TemporaryDirectory() as folder:
        photos.cut(data := Path(folder, "photos"), 1000, seed=0)
        photos.cut(held_out := Path(folder, "held_out"), 400, seed=1)
        (found,) = _search_and_use(Path(folder), "timm", RESNET, data, held_out)
    for cell in found["int8"]:
        if cell["name"] == "onnx quantize=int8_static" and not cell["speedup"]:  # beyond the limit, it has no time
            model = "model=timm", f"model.name={RESNET}", "model.pretrained=true"
            cell["speedup"] = trials.sweep(*model, "mode=eager,onnx", "quantize=none,int8_static").cells[-1]["speedup"]
    return [found]


def _cost(cell: dict[str, Any]) -> str:
    speedup, found = cell["speedup"], cell["evaluation"]
    speed = speedup and f"{speedup['value']:.2f} [{speedup['low']:.2f}, {speedup['high']:.2f}]"
    cost = found and f"{found['name']} {found['value']:.1%} on {found['rows']} rows, {found['drop']:.1%} lower"
    return "; ".join(filter(None, [speed, cost]))


def _figures(found: Found, most_s: int) -> Iterator[Figure]:
    for one in found:
        is_fast, is_quick = one["speedup"]["value"] >= LEAST_SPEEDUP, one["seconds"] <= most_s
        on = "" if one["vnni"] else " (this CPU has no VNNI, so the target does not apply)"
        yield Figure(one["name"] + on, _cost(one), f"{LEAST_SPEEDUP}×", is_fast if one["vnni"] else None)
        yield Figure(
            "the whole command" + on, f"{one['seconds']:.0f} s", f"{most_s} s", is_quick if one["vnni"] else None
        )
        yield from (Figure(cell["name"], _cost(cell)) for cell in one["int8"])
        yield Figure("in a plain program", ", ".join(f"{name} {x:.2f}" for name, x in one["speedups"].items()))
        if plain := [x for name, x in one["speedups"].items() if name not in ("eager", "best")]:
            ratio = one["speedups"]["best"] / max(plain)
            yield Figure("its speed over the fastest plain program's", f"{ratio:.3f}", "0.95", ratio >= 0.95)
        high = (one["evaluation"] or {"high": 0})["high"]
        for rows, key in ("the same rows", "drops"), ("other rows", "held_out"):
            measured = ", ".join(f"{drop:.2%} at batch {size}" for size, drop in one[key].items())
            yield Figure(
                f"the drop on {rows}", measured, f"at most the stated {high:.2%}", max(one[key].values()) <= high
            )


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
    "best_sentences": Row(_sentences, lambda found: _figures(found, 360), trials=1, short_trials=1),
    "best_photos": Row(_photos, lambda found: _figures(found, 240), trials=1, short_trials=1),
    "many_rows": Row(_many_rows, _scaling, trials=2, short_trials=1),
}
