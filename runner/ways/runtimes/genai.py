"""ONNX Runtime GenAI on the CPU, for decoders and Whisper."""

import contextlib
import importlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy

from ..generating.conversion import OwnLoop
from ..generating.description import TRANSCRIBER
from ..generating.loop import Emit, Loop, padded_rows
from ..generating.search import SUPPRESSIONS, Search
from ..way import Call, Example, Refusal

GENAI = "ONNX Runtime GenAI"
NO_TOKEN = -1  # GenAI masks whatever equals its padding, and a model's own padding may be in a prompt
MOST_GENAI_ROWS = 32
PENALTIES = ("repetition_penalty", "no_repeat_ngram_size")
IMPOSSIBLE = numpy.finfo("float32").min


class Genai(OwnLoop):
    requires = ("onnxruntime_genai", "onnxruntime", "numpy")
    title = GENAI
    precisions = {"none": "fp32", "int8": "int8", "int4": "int4"}  # noqa: RUF012
    lacks_architecture = "is not currently supported"

    def prepare(self, model: Any, example: Example) -> Any:
        model = super().prepare(model, example)
        if model.config.is_encoder_decoder and model.config.model_type != "whisper":
            raise Refusal(f"{GENAI} has no converter for {type(model).__name__}")
        return model

    def convert(self, source: Path, target: Path) -> None:
        arguments = None, str(source), str(target), self.precisions[self.quantize], "cpu", str(source)
        with genai_builder() as builder:
            builder.create_model(*arguments, **builder.parse_extra_options(*arguments, ["hf_token=false"]))

    def load(self, file: Path) -> Call:
        return serve_genai(file, self.threads)


def serve_genai(file: Path, threads: int) -> Call:
    return GenaiLoop(file, threads).generate


class GenaiLoop(Loop):
    def __init__(self, file: Path, threads: int) -> None:
        super().__init__(file)
        self.library = import_genai()
        parts = ("encoder", "decoder") if self.kind == TRANSCRIBER else ("decoder",)
        sessions = {part: {"session_options": {"intra_op_num_threads": threads}} for part in parts}
        config = self.library.Config(str(file.parent))
        config.overlay(
            json.dumps({"model": sessions | {"pad_token_id": NO_TOKEN, "eos_token_id": self.model["stops"]}})
        )
        self.runtime = self.library.Model(config)
        self.is_gemma = self.model["family"].startswith("gemma")
        self.most_rows = 1 if self.is_gemma else MOST_GENAI_ROWS  # whose kernel takes no padding

    def tokens(self, prompts: Any, search: Search, emit: Emit) -> list[list[int]]:
        search.refuse_all_but(
            (*PENALTIES, *SUPPRESSIONS, *(("language", "task") if self.model["speech"] else ())), GENAI
        )
        penalties = {key: search.others[key] for key in PENALTIES if key in search.others}
        size = 1 if penalties else self.most_rows  # a penalty would take the padding for a token
        if len(prompts) > size:
            return [row for part in in_parts(prompts, size) for row in self.tokens(part, search, emit)]
        top_k = min(search.top_k or self.model["vocabulary"], self.model["vocabulary"])
        sampling = {
            "do_sample": search.samples,
            "temperature": search.temperature,
            "top_k": top_k,
            "top_p": search.top_p,
        }
        generator = self._begun(prompts, search, search.least, sampling | penalties)
        always, at_first = (list(search.others.get(key, ())) for key in SUPPRESSIONS)
        rows: list[list[int]] = [[] for _ in prompts]
        for _ in range(search.most):
            if generator.is_done():
                break
            if suppressed := always if rows[0] else always + at_first:
                logits = generator.get_logits()
                logits[..., suppressed] = IMPOSSIBLE
                generator.set_logits(logits)
            generator.generate_next_token()
            for row, token in zip(rows, generator.get_next_tokens().tolist(), strict=True):
                if not (row and row[-1] in search.stops):
                    row.append(token)
            if emit:
                emit(rows[0][-1])
        return rows

    def logits(self, prompts: Any, search: Search, forced: list[list[int]]) -> Any:
        if len(prompts) > self.most_rows:
            parts = zip(in_parts(prompts, self.most_rows), in_parts(forced, self.most_rows), strict=True)
            return numpy.concatenate([self.logits(part, search, its_tokens) for part, its_tokens in parts])
        generator = self._begun(prompts, search, 0, {})
        return numpy.stack([self._force(generator, column) for column in zip(*forced, strict=True)], axis=1)

    def _begun(self, prompts: Any, search: Search, least: int, options: dict[str, Any]) -> Any:
        """A generator that has taken the prompts."""
        if self.kind == TRANSCRIBER:
            ids = numpy.full((len(prompts), 1), self.model["start"])
            length = len(self.speech_starts(search, 1, lambda: [0])[0])
        else:
            ids = padded_rows(prompts, NO_TOKEN)
            length = ids.shape[1]
        parameters = self.library.GeneratorParams(self.runtime)
        plain = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}
        least_cache = self.model["window"] if self.is_gemma else 0  # its kernel demands that
        lengths = {"min_length": length + least if least else 0, "max_length": max(length + search.most, least_cache)}
        parameters.set_search_options(batch_size=len(ids), **lengths, **plain | options)
        generator = self.library.Generator(self.runtime, parameters)
        if self.kind == TRANSCRIBER:
            generator.set_model_input("audio_features", prompts)
        generator.append_tokens(ids.astype("int32"))
        if self.kind == TRANSCRIBER:
            starts = self.speech_starts(search, len(prompts), lambda: self._languages(generator))
            for column in list(zip(*starts, strict=True))[1:]:
                self._force(generator, column)
        return generator

    def _languages(self, generator: Any) -> list[int]:
        known = numpy.array(list(self.model["speech"]["languages"].values()))
        return known[generator.get_logits()[:, -1, known].argmax(axis=1)].tolist()

    def _force(self, generator: Any, tokens: Any) -> Any:
        """Make each row take its token, and return the logits that it had."""
        logits = generator.get_logits()
        certain = numpy.full_like(logits, IMPOSSIBLE)
        certain[range(len(logits)), -1, list(tokens)] = 0
        generator.set_logits(certain)
        generator.generate_next_token()
        return logits[:, -1]


@contextlib.contextmanager
def genai_builder() -> Iterator[Any]:
    """It imports its modules by plain names such as `quantization`, which may be the user's too."""
    folder, path = Path(import_genai().__file__).with_name("models"), list(sys.path)
    names = {entry.stem for entry in folder.iterdir()}

    def take_out() -> dict[str, Any]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in names}

    users = take_out()
    sys.path.insert(0, str(folder))
    try:
        yield importlib.import_module("builder")
    finally:
        take_out()
        sys.modules |= users
        sys.path[:] = path


def in_parts(rows: Any, size: int) -> list[Any]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def import_genai() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read at the import, by GenAI and by ONNX Runtime
    library = importlib.import_module("onnxruntime_genai")
    library.disable_telemetry_events()
    return library


def preload() -> None:
    import_genai()
