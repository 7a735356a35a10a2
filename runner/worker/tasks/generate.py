"""One call of a Hugging Face model's own `generate`: greedy, and for a fixed number of tokens."""

from collections.abc import Callable
from typing import Any, cast

import torch

from runner.records.errors import CellError, UserError
from runner.ways.generating.search import as_ids
from runner.ways.way import Example
from runner.worker.data.source import Batch
from runner.worker.tasks.inference import Inference
from runner.worker.tasks.task import Mark, Observation, Task, ignore_phase

SAMPLED_TOKENS = 4  # in a folder's sample
WHOLE = "whole"  # a phase that holds both of the others


class Generate(Inference):
    """A mode of torch applies to the decode step. Prefill sees a new length with every prompt, and stays in eager."""

    has_phases = True
    has_layer_times = takes_any_size = False
    bind = Task.bind
    new_tokens: int

    def set_requires_grad(self) -> None:
        if not getattr(self.written, "can_generate", lambda: False)():
            raise CellError("skipped", "task=generate means nothing here: this is no Hugging Face model that generates")
        self.new_tokens = count = self.setup.task.options["new_tokens"]
        self.needs_model = not self.setup.mode.traits.own_loop
        self.config = cast(Any, self.written).config
        self.stops = as_ids(cast(Any, self.written).generation_config.eos_token_id)
        self._mark: Mark = ignore_phase
        prompt = self.batches[0].kwargs.get("input_ids")
        longest = getattr(self.config, "max_position_embeddings", None)
        length = count + (0 if prompt is None or self.config.is_encoder_decoder else prompt.shape[1])
        if longest and length > longest > 0:
            raise UserError(f"the prompt and task.new_tokens together may have at most {longest} tokens")

    def inputs_of(self, batch: Batch) -> tuple[Any, dict[str, Any]]:
        count = self.new_tokens
        return batch.args, self.greedy(batch) | {"min_new_tokens": count, "max_new_tokens": count}

    def greedy(self, batch: Batch) -> dict[str, Any]:
        """The keywords for a greedy call, without any lengths."""
        prompt = {key: value for key, value in batch.kwargs.items() if key not in ("labels", "decoder_input_ids")}
        return prompt | {"do_sample": False, "num_beams": 1}

    def model_call(self) -> Example:
        return Example(*self.inputs_of(self.example()), trains=False)

    def sample_call(self) -> Example:
        batch = self.example()
        forced = self._random_tokens(batch, min(SAMPLED_TOKENS, self.new_tokens))
        return Example(batch.args, self.greedy(batch) | {"forced_tokens": forced}, trains=False)

    def adopt(self, fast: Callable[..., Any], made: Any = None, replaces_weights: bool = False) -> None:
        super().adopt(cast(Any, fast).generate, made, replaces_weights)
        self.recipe.runtime.after_prompt = lambda: self._mark("prefill")

    def step(self, batch: Batch, mark: Mark) -> None:
        if self.setup.mode.traits.own_loop and mark is not ignore_phase:  # not every loop tells of its first token
            self.forward(batch, min_new_tokens=1, max_new_tokens=1)
            mark("prefill")
        self._mark = mark
        self.result = self.forward(batch)
        self._mark = ignore_phase
        mark(WHOLE if self.setup.mode.traits.own_loop else "decode")

    def in_phases(self, marked_ms: dict[str, float]) -> dict[str, float]:
        if WHOLE in marked_ms:
            marked_ms["decode"] = max(0, marked_ms.pop(WHOLE) - marked_ms["prefill"])
        return marked_ms

    def forward(self, batch: Batch, **more: Any) -> Any:
        args, kwargs = self.inputs_of(batch)
        return self.call(*args, **kwargs | more)

    def logits_on(self, batch: Batch, tokens: torch.Tensor) -> torch.Tensor:
        """The logits before each token, by row. None of those may end the text."""
        return self.call(*batch.args, **self.greedy(batch), forced_tokens=tokens)

    def observe(self, batch: Batch) -> Observation:
        """Return the logits on forced random tokens, since greedy text diverges after a near tie."""
        return {"outputs": {"logits": self.logits_on(batch, self._random_tokens(batch, self.new_tokens))}}

    def forward_in_eager(self) -> None:
        self.forward(self.example())  # its prompt goes through the model itself

    def _random_tokens(self, batch: Batch, count: int) -> torch.Tensor:
        # A generator of its own forces the same tokens in every call. Different tokens would pass for noise.
        generator = torch.Generator().manual_seed(self.setup.seed)
        shape = len(batch.tensors[0]), self.config.get_text_config(decoder=True).vocab_size
        drawn = torch.stack([torch.rand(shape, generator=generator) for _ in range(count)], 1)
        drawn[..., self.stops] = -1
        if self.config.model_type == "whisper" and self.stops:  # its commands and timestamps follow its end of text
            drawn[..., self.stops[0] :] = -1
        return drawn.argmax(-1)


TASK = Generate
