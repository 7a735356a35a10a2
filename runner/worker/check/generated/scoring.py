"""Choosing the measure for a generator: its words for speech or under `limit.metric_drop`, and else the KL."""

import functools
import importlib
from pathlib import Path
from typing import Any, cast

from runner.records.protocol import Baseline
from runner.records.samples import Scores
from runner.worker.check.generated import divergence, words
from runner.worker.check.generated.tally import Tally
from runner.worker.check.references import References
from runner.worker.check.scores import NoMetricError
from runner.worker.tasks.generate import Generate


def generated_scores(references: References, baseline: Baseline, is_baseline: bool, is_apart: bool) -> Scores | None:
    """None for an exact baseline that could only be held against itself."""
    task, is_fixed = cast(Generate, references.task), references.sequence.is_fixed
    limit = task.setup.limit
    counts_words = limit.kl is None and (limit.metric_drop is not None or words.is_speech(task))
    stored = Path(baseline.answers).with_suffix(".json") if baseline.answers and not is_apart else None
    tally = Tally(counts_words, is_baseline)
    if is_baseline and not task.setup.is_lossy:
        has_a_use = words.transcripts_of(task.batches[0]) or not task.setup.as_shipped
        return (
            words.scores(task, None, stored, tally, is_fixed, _tokenizer(task)) if counts_words and has_a_use else None
        )

    @functools.cache
    def exact() -> Generate:
        if baseline.setup.program != task.setup.program:
            raise NoMetricError(f"{baseline.name} runs other code or weights, so the two cannot generate side by side")
        return cast(Generate, references.build(baseline.setup.lossless))

    if counts_words:
        return words.scores(task, exact, stored, tally, is_fixed, _tokenizer(task))
    return divergence.scores(task, exact(), tally, is_fixed, _tokenizer(task))


def _tokenizer(task: Generate) -> Any:
    model = task.setup.model
    if model.code != "hf":
        return None
    return importlib.import_module("runner.worker.datasets.libraries.hf").tokenizer_of(**model.own_options)
