"""CTranslate2 on the CPU, for decoders, encoder-decoders and Whisper. It has no telemetry."""

import ctypes
import importlib
import sys
from pathlib import Path
from typing import Any

import numpy

from ..generating.conversion import OwnLoop
from ..generating.description import DECODER, TRANSCRIBER, TRANSLATOR
from ..generating.loop import Emit, Loop
from ..generating.search import CannotGenerate, Search
from ..way import Call

CTRANSLATE2 = "CTranslate2"
SOFT_PAUSE = 1  # OpenMP's omp_pause_soft
CLASSES_BY_KIND = {DECODER: "Generator", TRANSLATOR: "Translator"}
IN_EVERY_LOOP = ("repetition_penalty", "suppress_tokens")
# No beams: it has no early_stopping, and its search can end on another text than transformers'.
IN_ONE_LOOP = {
    DECODER: (),  # what bans a sequence would miss one that begins with the prompt
    TRANSLATOR: ("no_repeat_ngram_size", "bad_words_ids", "forced_bos_token_id"),
    TRANSCRIBER: ("no_repeat_ngram_size", "begin_suppress_tokens", "language", "task"),
}


class Ctranslate2(OwnLoop):
    requires = ("ctranslate2", "numpy")
    title = CTRANSLATE2
    precisions = {"none": "float32", "int8": "int8_float32"}  # noqa: RUF012
    families_with_windows = ("gemma2", "gemma3_text")
    lacks_architecture = "No conversion is registered"

    def convert(self, source: Path, target: Path) -> None:
        converter = importlib.import_module("ctranslate2.converters").TransformersConverter(str(source))
        converter.convert(str(target), quantization=self.precisions[self.quantize])

    def load(self, file: Path) -> Call:
        return serve_ctranslate2(file, self.threads)


def serve_ctranslate2(file: Path, threads: int) -> Call:
    return Ctranslate2Loop(file, threads).generate


class Ctranslate2Loop(Loop):
    def __init__(self, file: Path, threads: int) -> None:
        super().__init__(file)
        library = self.library = importlib.import_module("ctranslate2")
        make = library.models.Whisper if self.kind == TRANSCRIBER else getattr(library, CLASSES_BY_KIND[self.kind])
        self.runtime = make(str(file.parent), intra_threads=threads)

    def tokens(self, prompts: Any, search: Search, emit: Emit) -> list[list[int]]:
        search.refuse_all_but((*IN_EVERY_LOOP, *IN_ONE_LOOP[self.kind]), CTRANSLATE2)
        release_idle_threads()
        others = search.others
        options = {key: others[key] for key in ("repetition_penalty", "no_repeat_ngram_size") if key in others}
        options |= {"beam_size": 1, "sampling_temperature": search.temperature}
        options |= {"sampling_topk": min(search.top_k, self.model["vocabulary"])}
        if self.kind == TRANSCRIBER:
            return self._transcribed(prompts, search, emit, options)
        suppressed = [*others.get("bad_words_ids", ()), *([token] for token in others.get("suppress_tokens", ()))]
        options |= {"sampling_topp": search.top_p, "suppress_sequences": token_names(suppressed)}
        options |= {"end_token": search.stops, "return_end_token": True}
        if self.kind == DECODER:
            return self._continued(prompts, search, emit, options)
        if "repetition_penalty" in others and self.model["start"] in search.stops:
            raise CannotGenerate(f"{CTRANSLATE2}'s repetition_penalty would miss the token that this model starts with")
        first = (
            token_names([[others["forced_bos_token_id"]]] * len(prompts)) if "forced_bos_token_id" in others else None
        )
        lengths = {"max_input_length": 0, "max_decoding_length": search.most, "min_decoding_length": search.least}
        found = self.runtime.translate_batch(token_names(prompts), first, callback=telling(emit), **lengths, **options)
        return [list(map(int, one.hypotheses[0])) for one in found]

    def logits(self, prompts: Any, search: Search, forced: list[list[int]]) -> Any:
        count = search.most
        options: dict[str, Any] = {"beam_size": 1, "return_logits_vocab": True}
        if self.kind == TRANSCRIBER:
            encoded, starts = self._encoded(prompts, search)
            options |= {"max_length": whisper_length(count, starts), "suppress_blank": False, "suppress_tokens": []}
            found = self.runtime.generate(encoded, [a + b for a, b in zip(starts, forced, strict=True)], **options)
        elif self.kind == TRANSLATOR:
            options |= {"max_input_length": 0, "max_decoding_length": count, "min_decoding_length": 0}
            found = self.runtime.translate_batch(token_names(prompts), token_names(forced), **options)
        else:
            options |= {"max_length": count, "end_token": [], "cache_static_prompt": False}
            found = [
                self.runtime.generate_batch([prompt[-1:] + row], static_prompt=prompt[:-1] or None, **options)[0]
                for prompt, row in zip(token_names(prompts), token_names(forced), strict=True)
            ]
        return numpy.array([[numpy.array(step) for step in one.logits[0]] for one in found])

    def _continued(self, prompts: Any, search: Search, emit: Emit, options: dict[str, Any]) -> list[list[int]]:
        if len(prompts) > 1 and min(map(len, prompts)) == 1:  # beside such a prompt, it would repeat the others
            return [self._continued([prompt], search, emit, dict(options))[0] for prompt in prompts]
        if "repetition_penalty" not in options:
            options |= {"max_length": search.most, "min_length": search.least, "include_prompt_in_result": False}
            found = self.runtime.generate_batch(token_names(prompts), callback=telling(emit), **options)
            return [one.sequences_ids[0] for one in found]
        never_written = {self.model["beginning"]} - set(search.stops)
        if any(prompt[0] not in (*never_written, *prompt[1:]) for prompt in prompts):
            raise CannotGenerate(f"{CTRANSLATE2}'s repetition_penalty would miss this prompt's first token")
        return [self._under_a_penalty(prompt, search, emit, options) for prompt in token_names(prompts)]

    def _under_a_penalty(self, prompt: list[str], search: Search, emit: Emit, options: dict[str, Any]) -> list[int]:
        """A penalty sees the prompt only if that goes through the loop too."""
        steps, row = len(prompt) - 1, []

        def keep(token: int) -> None:
            row.append(token)
            if emit:
                emit(token)

        lengths = {"max_length": steps + search.most, "min_length": steps + search.least}
        self.runtime.generate_batch([prompt], callback=telling(keep, steps), **lengths, **options)
        return row

    def _transcribed(self, features: Any, search: Search, emit: Emit, options: dict[str, Any]) -> list[list[int]]:
        at_first = search.others.get("begin_suppress_tokens")
        if search.top_p < 1 or 0 < search.least < search.most:
            raise CannotGenerate(f"{CTRANSLATE2} has no top_p or min_new_tokens for Whisper")
        if at_first and at_first != self.model["settings"].get("begin_suppress_tokens"):
            raise CannotGenerate(f"{CTRANSLATE2} takes only the model's own begin_suppress_tokens")
        encoded, starts = self._encoded(features, search)
        suppressed = [*search.others.get("suppress_tokens", ()), *(search.stops if search.least else ())]
        options |= {"suppress_tokens": suppressed, "suppress_blank": bool(at_first)}
        found = self.runtime.generate(encoded, starts, max_length=whisper_length(search.most, starts), **options)
        if emit:  # its loop for Whisper tells nothing until it ends
            for token in found[0].sequences_ids[0]:
                emit(token)
        return [one.sequences_ids[0] for one in found]

    def _encoded(self, features: Any, search: Search) -> tuple[Any, list[list[int]]]:
        encoded = self.runtime.encode(self.library.StorageView.from_array(features))

        def detect() -> list[int]:
            return [int(ranked[0][0]) for ranked in self.runtime.detect_language(encoded)]

        return encoded, self.speech_starts(search, len(features), detect)


def release_idle_threads() -> None:
    """OpenMP halves CTranslate2's speed once it has more threads than cores, idle ones too.

    Loading a model leaves some behind, and so does torch, which starts its own again when it needs them.
    """
    if sys.platform == "linux":
        # It uses torch's OpenMP if that was loaded first, and otherwise the one that it brings.
        for symbols in ctypes.CDLL(None), ctypes.CDLL(importlib.import_module("ctranslate2._ext").__file__):
            if hasattr(symbols, "omp_pause_resource_all"):
                symbols.omp_pause_resource_all(SOFT_PAUSE)


def token_names(rows: Any) -> list[list[str]]:
    return [list(map(str, row)) for row in rows]


def telling(emit: Emit, first_step: int = 0) -> Call | None:
    """A callback for CTranslate2, which would stop if it returned true."""
    return emit and (lambda step: bool(step.step >= first_step and emit(step.token_id)))


def whisper_length(new_tokens: int, starts: list[list[int]]) -> int:
    """The `max_length` that allows so many tokens. CTranslate2 keeps half of it for a prompt."""
    return max(2 * new_tokens, new_tokens + len(starts[0]) - 1)


def preload() -> None:
    importlib.import_module("ctranslate2")


def unload(generate: Any) -> None:
    """End a loaded model's threads, which would slow the next one in this process."""
    del generate.__self__.runtime
