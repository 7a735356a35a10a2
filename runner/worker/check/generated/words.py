"""The share of words that are right, 1 - WER: against the transcripts, or else against the baseline's text."""

import json
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runner.records.samples import Scores
from runner.ways.generating.description import SPEECH_START, decoder_positions
from runner.worker.check.generated.tally import Tally, evaluated_batches, side_by_side
from runner.worker.check.looks import FEWEST_UNITS
from runner.worker.check.scores import NoMetricError
from runner.worker.data.source import Batch
from runner.worker.tasks.generate import Generate

WITHOUT_SPACES = re.compile(r"([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff])")  # Thai to Chinese
LEAST_ACCURACY = 0.5


def scores(
    task: Generate,
    exact: Callable[[], Generate] | None,
    stored: Path | None,
    tally: Tally,
    is_fixed: bool,
    tokenizer: Any,
) -> Scores:
    """`exact` builds the baseline, unless the cell is that. It is needed only for the texts that `stored` lacks."""
    try:
        from rapidfuzz.distance import Levenshtein
    except ImportError:
        raise NoMetricError("counting wrong words needs `pip install rapidfuzz`") from None
    theirs: list[str] = json.loads(stored.read_bytes()) if stored and stored.exists() else []
    their_errors, is_cut_short = 0, False
    rows: list[tuple[str, str, str]] = []
    count = decoder_positions(task.config) - SPEECH_START if is_speech(task) else task.new_tokens
    for batch in evaluated_batches(task, is_fixed):
        ours = texts_of(task, batch, count, tokenizer)
        if len(theirs) <= len(rows):
            theirs += texts_of(exact(), batch, count, tokenizer) if exact else ours
        own = theirs[len(rows) : len(rows) + len(ours)]
        truths = transcripts_of(batch) or own
        for prompt, truth, baseline, answer in zip(prompts_of(batch, tokenizer), truths, own, ours, strict=True):
            errors, its_errors = (Levenshtein.distance(words(truth), words(text)) for text in (answer, baseline))
            errors, its_errors = without_the_baselines_loop(errors, its_errors, len(words(truth)))
            tally.add(errors - its_errors, len(words(truth)))
            their_errors += its_errors
            rows.append((prompt, baseline, answer))
        is_cut_short = tally.rules_out_the_limit(task, FEWEST_UNITS)
        if is_cut_short or tally.is_enough(task):
            break
    if stored:
        stored.parent.mkdir(parents=True, exist_ok=True)
        stored.with_suffix(".partial").write_text(json.dumps(theirs))
        stored.with_suffix(".partial").replace(stored)
    accuracy = 1 - their_errors / tally.size
    return Scores(
        *("word_accuracy", len(rows), len(rows), accuracy - tally.mean, accuracy, tally.squares),
        is_count=True,
        doubt=_doubt(accuracy, tally),
        is_cut_short=is_cut_short,
        tokens=tally.size,
        has_transcripts=bool(transcripts_of(batch)),
        examples=[side_by_side(*rows[row]) for row in tally.examples() if tokenizer and exact],
    )


def without_the_baselines_loop(errors: int, baseline_errors: int, size: int) -> tuple[int, int]:
    """Count a row's errors as if the baseline had at most all of its `size` words wrong.

    A baseline that repeats itself makes hundreds of errors on one row. They would hide what a cell loses on all the
    others. A cell that repeats itself where the baseline does not still pays for every word.
    """
    beyond = max(0, baseline_errors - size)
    return max(errors - beyond, min(errors, size)), baseline_errors - beyond


def is_speech(task: Generate) -> bool:
    return task.config.model_type == "whisper"


def transcripts_of(batch: Batch) -> list[str] | None:
    targets = batch.targets
    return list(targets) if isinstance(targets, list | tuple) and all(isinstance(one, str) for one in targets) else None


def texts_of(task: Generate, batch: Batch, new_tokens: int, tokenizer: Any) -> list[str]:
    """Greedy, to the end of each text. Without a tokenizer, a word is a token's number."""
    batch = task.copy_of(batch)
    with task.running():
        output = task.call(*batch.args, **task.greedy(batch), max_new_tokens=new_tokens)
    start = _ids(batch).shape[1]
    if task.config.is_encoder_decoder:
        start = 0 if is_speech(task) else 1
    rows = [
        row[: min([len(row), *(row.index(one) for one in task.stops if one in row)])]
        for row in output[:, start:].tolist()
    ]
    return [tokenizer.decode(row, skip_special_tokens=True) if tokenizer else " ".join(map(str, row)) for row in rows]


def prompts_of(batch: Batch, tokenizer: Any) -> list[str]:
    ids = _ids(batch)
    if tokenizer and not ids.is_floating_point():
        return tokenizer.batch_decode(ids, skip_special_tokens=True)
    return transcripts_of(batch) or [""] * len(ids)


def words(text: str) -> list[str]:
    """Without case and punctuation. In a script without spaces, each character counts as a word."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("'", "").replace("\u2019", "")
    spaced = "".join(" " if unicodedata.category(character).startswith("P") else character for character in text)
    return WITHOUT_SPACES.sub(r" \1 ", spaced).split()


def _ids(batch: Batch) -> Any:
    return batch.kwargs.get("input_ids", batch.tensors[0])


def _doubt(accuracy: float, tally: Tally) -> str | None:
    if not any(tally.sizes):
        return "the baseline gives no words; check the weights and the inputs"
    if accuracy < LEAST_ACCURACY:
        return f"the baseline gets {max(0, accuracy):.0%} of the words right; check the transcripts and the weights"
    return None
