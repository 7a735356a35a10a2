"""One call of a Hugging Face model's own `generate`: greedy, and for a fixed number of tokens."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, cast

import torch

from runner.records.errors import CellError, UserError
from runner.worker.data.source import Batch
from runner.worker.tasks.inference import Inference
from runner.worker.tasks.interception import first_call
from runner.worker.tasks.task import Mark, Observation, Task, ignore_phase
from runner.worker.workload.aliases import alias


class Generate(Inference):
    """A mode applies to the decode step. Prefill sees a new length with every prompt, and stays in eager."""

    has_phases = True
    has_layer_times = False
    bind = Task.bind

    def set_requires_grad(self) -> None:
        if not getattr(self.written, "can_generate", lambda: False)():
            raise CellError("skipped", "task=generate means nothing here: this is no Hugging Face model that generates")
        self.new_tokens = count = self.setup.task.options["new_tokens"]
        self._config = cast(Any, self.written).config
        self._calls = 0
        self._mark: Mark = ignore_phase
        prompt = self._prompt(self.batches[0]).get("input_ids")
        longest = getattr(self._config, "max_position_embeddings", None)
        length = count + (0 if prompt is None or self._config.is_encoder_decoder else prompt.shape[1])
        if longest and length > longest > 0:
            raise UserError(f"the prompt and task.new_tokens together may have at most {longest} tokens")

    def model_call(self) -> Batch:
        """The first decode step, for a mode of the user's own. Ours need no example, and would be timed less cold."""
        if self.setup.mode.built_in:
            return dataclasses.replace(self.example(), has_cache=True)

        def run(intercept: Callable[..., Any]) -> None:
            self._decode_with(intercept)
            self.forward(self.example())

        call = first_call(run, self.device)
        assert call
        return dataclasses.replace(call.example, has_cache=True)

    def adopt(self, prepared: Callable[..., Any]) -> None:
        super().adopt(prepared)
        if self.setup.mode.is_recipe:
            self.generate = cast(Any, prepared).generate
        else:
            self._decode_with(prepared)

    def step(self, batch: Batch, mark: Mark) -> None:
        self._mark = mark
        self.result = self.forward(batch)
        self._mark = ignore_phase
        mark("decode")

    def forward(self, batch: Batch, **more: Any) -> Any:
        self._calls, count = 0, self.new_tokens
        greedy = {"do_sample": False, "num_beams": 1, "min_new_tokens": count, "max_new_tokens": count}
        return self.generate(*batch.args, **self._prompt(batch) | greedy | more)

    def observe(self, batch: Batch) -> Observation:
        """Logits on forced tokens, since greedy text goes its own way after a near tie."""
        config = self._config.get_text_config(decoder=True)
        special = torch.tensor(self.written.generation_config.eos_token_id or []).flatten()  # type: ignore[union-attr]
        generator = torch.Generator().manual_seed(self.setup.seed)  # not the call's: other tokens would pass for noise

        def force(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            drawn = torch.rand(scores.shape, generator=generator)
            drawn[:, special.long()] = drawn[:, config.vocab_size :] = -1  # an end of text would stop it early
            return drawn.to(scores.device)

        output = self.forward(batch, logits_processor=[force], output_logits=True, return_dict_in_generate=True)
        return {"outputs": {"logits": torch.stack(output.logits, 1)}}

    def _decode_with(self, decode: Callable[..., Any]) -> None:
        def call(*args: Any, **kwargs: Any) -> Any:
            self._calls += 1
            if self._calls == 2:
                self._mark("prefill")
            return (self.stepped if self._calls == 1 else decode)(*args, **kwargs)

        model: Any = alias(self.stepped, __call__=staticmethod(call))
        cache = self.setup.task.options["cache"]
        # Without disable_compile, it would compile by itself on a GPU, under the name of eager.
        generate = functools.partial(model.generate, use_cache=True, cache_implementation=cache, disable_compile=True)
        self.generate = self.autocasting(generate)

    def _prompt(self, batch: Batch) -> dict[str, Any]:
        return {key: value for key, value in batch.kwargs.items() if key not in ("labels", "decoder_input_ids")}


TASK = Generate
