"""The KL divergence of a cell's next token from the baseline's, along the baseline's own continuations."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch

from runner.records.samples import Scores
from runner.worker.check.generated.tally import Tally, evaluated_batches, side_by_side
from runner.worker.check.generated.words import prompts_of, texts_of
from runner.worker.check.scores import LARGEST_LOSS
from runner.worker.data.source import Batch
from runner.worker.tasks.generate import Generate

FEWEST_ROWS = 8  # that can rule a limit out
ROWS_AT_ONCE = 16  # for the baseline, which takes little longer for these than for one
TOKENS_AT_ONCE = 4096  # of their prompts


def scores(task: Generate, exact: Generate, tally: Tally, is_fixed: bool, tokenizer: Any) -> Scores:
    same_tops, places, is_cut_short = 0, [], False
    for batch, tokens, wanted in _continued(exact, evaluated_batches(task, is_fixed)):
        has_ended = torch.isin(tokens, torch.tensor(task.stops))
        counted = has_ended.cumsum(1) - has_ended.long() == 0  # up to and with the first end of text
        harmless = next(token for token in itertools.count() if token not in task.stops)
        with task.running():
            found = task.logits_on(task.copy_of(batch), tokens.masked_fill(has_ended | ~counted, harmless))
        for row, (ours, theirs, kept) in enumerate(zip(found.cpu(), wanted, counted, strict=True)):
            ours, theirs = ours[kept].double().log_softmax(-1), theirs[kept].double().log_softmax(-1)
            by_token = (theirs.exp() * (theirs - ours)).where(theirs > -torch.inf, 0).sum(-1)
            tally.add(float(by_token.nan_to_num(LARGEST_LOSS).clamp(0, LARGEST_LOSS).sum()), len(by_token))
            same_tops += int((ours.argmax(-1) == theirs.argmax(-1)).sum())
            places.append((batch, row, tokens[row, kept]))
        if is_cut_short := tally.rules_out_the_limit(task, FEWEST_ROWS):
            break
    examples = []
    for batch, row, theirs in (places[number] for number in tally.examples() if tokenizer):
        answer = texts_of(task, batch, task.new_tokens, tokenizer)[row]
        baseline = tokenizer.decode(theirs, skip_special_tokens=True)
        examples.append(side_by_side(prompts_of(batch, tokenizer)[row], baseline, answer))
    return Scores(
        *("kl", len(places), len(places), tally.mean, 0, tally.squares),
        is_count=False,
        is_cut_short=is_cut_short,
        tokens=tally.size,
        same_top_token=same_tops / tally.size,
        examples=examples,
    )


def _continued(exact: Generate, batches: Iterator[Batch]) -> Iterator[tuple[Batch, torch.Tensor, torch.Tensor]]:
    """Yield each batch with the baseline's greedy tokens, and its logits before each."""
    for group in _groups(exact, batches):
        whole = exact.copy_of(_joined(group, pads_left=not exact.config.is_encoder_decoder))
        wanted = {"max_new_tokens": exact.new_tokens, "output_logits": True, "return_dict_in_generate": True}
        with exact.running():
            output = exact.call(*whole.args, **exact.greedy(whole), **wanted)
        logits = torch.stack(output.logits, 1).cpu()
        tokens, sizes = output.sequences[:, -logits.shape[1] :].cpu(), [len(one.tensors[0]) for one in group]
        yield from zip(group, tokens.split(sizes), logits.split(sizes), strict=True)


def _groups(exact: Generate, batches: Iterator[Batch]) -> Iterator[list[Batch]]:
    """Only plain prompts are joined. A penalty on repetition would see their padding."""
    settings: Any = exact.written.generation_config
    has_penalty = settings.repetition_penalty not in (None, 1) or settings.no_repeat_ngram_size
    group: list[Batch] = []
    for batch in batches:
        if has_penalty or batch.args or batch.kwargs.keys() != {"input_ids", "attention_mask"}:
            yield [batch]
            continue
        shapes = [one.kwargs["input_ids"].shape for one in (*group, batch)]
        rows = sum(shape[0] for shape in shapes)
        if group and (rows > ROWS_AT_ONCE or rows * max(shape[1] for shape in shapes) > TOKENS_AT_ONCE):
            yield group
            group = []
        group.append(batch)
    if group:
        yield group


def _joined(group: list[Batch], pads_left: bool) -> Batch:
    if len(group) == 1:
        return group[0]
    length = max(batch.kwargs["input_ids"].shape[1] for batch in group)

    def padded(tensor: torch.Tensor) -> torch.Tensor:
        missing = length - tensor.shape[1]
        return torch.nn.functional.pad(tensor, (missing, 0) if pads_left else (0, missing))

    return Batch.of({key: torch.cat([padded(batch.kwargs[key]) for batch in group]) for key in group[0].kwargs})
