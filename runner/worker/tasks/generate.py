"""One call of a Hugging Face model's own `generate`: greedy, and for a fixed number of tokens."""

from collections.abc import Callable
from typing import Any, cast

import torch

from runner.records.errors import CellError, UserError
from runner.ways.way import Example
from runner.worker.data.source import Batch
from runner.worker.tasks.inference import Inference
from runner.worker.tasks.task import Mark, Observation, Task, ignore_phase


class Generate(Inference):
    """A mode applies to the decode step. Prefill sees a new length with every prompt, and stays in eager."""

    has_phases = needs_model = True
    has_layer_times = takes_any_size = False
    bind = Task.bind

    def set_requires_grad(self) -> None:
        if not getattr(self.written, "can_generate", lambda: False)():
            raise CellError("skipped", "task=generate means nothing here: this is no Hugging Face model that generates")
        self.new_tokens = count = self.setup.task.options["new_tokens"]
        self._config = cast(Any, self.written).config
        self._mark: Mark = ignore_phase
        prompt = self.batches[0].kwargs.get("input_ids")
        longest = getattr(self._config, "max_position_embeddings", None)
        length = count + (0 if prompt is None or self._config.is_encoder_decoder else prompt.shape[1])
        if longest and length > longest > 0:
            raise UserError(f"the prompt and task.new_tokens together may have at most {longest} tokens")

    def model_call(self) -> Example:
        batch = self.example()
        return Example(batch.args, self._arguments(batch), trains=False)

    def adopt(self, fast: Callable[..., Any], made: Any = None, replaces_weights: bool = False) -> None:
        super().adopt(cast(Any, fast).generate, made)
        self.recipe.runtime.after_prompt = lambda: self._mark("prefill")

    def step(self, batch: Batch, mark: Mark) -> None:
        self._mark = mark
        self.result = self.forward(batch)
        self._mark = ignore_phase
        mark("decode")

    def forward(self, batch: Batch, **more: Any) -> Any:
        return self.call(*batch.args, **self._arguments(batch) | more)

    def observe(self, batch: Batch) -> Observation:
        """Return the logits on forced random tokens, since greedy text diverges after a near tie."""
        config = self._config.get_text_config(decoder=True)
        special = torch.tensor(self.written.generation_config.eos_token_id or []).flatten()  # type: ignore[union-attr]
        # A generator of its own forces the same tokens in every call. Different tokens would pass for noise.
        generator = torch.Generator().manual_seed(self.setup.seed)

        def force(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            drawn = torch.rand(scores.shape, generator=generator)
            drawn[:, special.long()] = drawn[:, config.vocab_size :] = -1  # an end of text would stop it early
            return drawn.to(scores.device)

        output = self.forward(batch, logits_processor=[force], output_logits=True, return_dict_in_generate=True)
        return {"outputs": {"logits": torch.stack(output.logits, 1)}}

    def forward_in_eager(self) -> None:
        self.forward(self.example())  # its prompt goes through the model itself

    def _arguments(self, batch: Batch) -> dict[str, Any]:
        prompt = {key: value for key, value in batch.kwargs.items() if key not in ("labels", "decoder_input_ids")}
        count = self.new_tokens
        return prompt | {"do_sample": False, "num_beams": 1, "min_new_tokens": count, "max_new_tokens": count}


TASK = Generate
