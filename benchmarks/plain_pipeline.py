"""`python plain_pipeline.py FOLDER MODEL`: a folder's `pipeline()` and its library's own, in turns on 1,000 texts."""

import csv
import json
import os
import runpy
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy

ROUNDS, REST_S = 3, 0.3


def libraries(name: str, texts: list[str], gives: str) -> dict[str, Any]:
    """The call that the library's manual shows comes first."""
    if gives == "vector":
        from sentence_transformers import SentenceTransformer

        encoder = SentenceTransformer(name)
        return {"SentenceTransformer.encode": lambda: encoder.encode(texts)}
    from transformers import pipeline

    classify = pipeline("text-classification", name)
    return {
        "transformers' pipeline": lambda: classify(texts),
        "the same with batch_size=16": lambda: classify(texts, batch_size=16),
    }


def main(folder: str, name: str) -> dict[str, Any]:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    rows = list(csv.DictReader(Path(__file__).with_name("data").joinpath("reviews.csv").read_text().splitlines()))
    texts, predict = [row["text"] for row in rows], runpy.run_path(f"{folder}/best.py")["pipeline"]()
    gives = json.loads(Path(folder, "manifest.json").read_text())["pipeline"]["gives"]
    programs = {"ours": lambda: predict(texts), **libraries(name, texts, gives)}
    seconds: dict[str, list[float]] = {key: [] for key in programs}
    answers = {}
    for _ in range(ROUNDS):
        for key, program in programs.items():
            time.sleep(REST_S)  # until the other program's threads have stopped spinning
            started = time.perf_counter()
            answers[key] = program()
            seconds[key].append(time.perf_counter() - started)
    ours, theirs, *_ = answers.values()
    if gives == "vector":
        loss = 1 - float(numpy.mean((ours * theirs).sum(1)))
    else:
        right = [
            sum(one["label"].lower() == row["label"] for one, row in zip(side, rows, strict=True))
            for side in (ours, theirs)
        ]
        loss = (right[1] - right[0]) / len(rows)
    own_s = seconds.pop("ours")
    speedups = {key: median(a / b for a, b in zip(found, own_s, strict=True)) for key, found in seconds.items()}
    return {"speedups": speedups, "loss": loss}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
