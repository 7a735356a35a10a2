"""Converting a transformers model for a runtime with its own loop. Only the model in memory is read."""

import contextlib
import io
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from ..guard import fallback
from ..runtimes.generation import forcing
from ..watching import watching
from ..way import Call, Convert, Example, Program, Refusal, Runtime
from .description import loop_description
from .search import CannotGenerate, as_ids


class OwnLoop(Runtime):
    file = "generation.json"
    runs_from_file = True
    title = ""
    precisions: dict[str, str]  # the converter's word for each value of `quantize`
    families_with_windows: tuple[str, ...] = ()  # the models that it is known to follow beyond their windows
    lacks_architecture = ""  # what the converter says then

    def __init__(self, device: str, threads: int, quantize: str) -> None:
        self.device, self.threads, self.quantize = device, threads, quantize

    def convert(self, source: Path, target: Path) -> None:
        """From a folder as `save_pretrained` writes it. A converter would take apart the model that it is given."""
        raise NotImplementedError

    def prepare(self, model: Any, example: Example) -> Any:
        if self.device != "cpu":
            raise Refusal(f"{self.title} runs on the CPU here; add device=cpu")
        if self.quantize not in self.precisions:
            raise Refusal(f"{self.title} has no quantize={self.quantize}")
        if not hasattr(model, "save_pretrained"):
            raise Refusal(f"{self.title} takes only a model of transformers")
        if model.main_input_name != "input_ids" and model.config.model_type != "whisper":
            raise Refusal(f"{self.title} takes models of text, and Whisper")
        if not as_ids(model.generation_config.eos_token_id):
            raise Refusal(f"{self.title} needs the model's eos_token_id")
        return model

    def capture(self, model: Any, example: Example, convert: Convert, is_strict: bool) -> Program:
        return Program(self.prepare(model, example), weights="copied" if is_strict else None)

    def save(self, made: Any, file: Path) -> None:
        description = loop_description(made)
        if description["family"] in self.families_with_windows:
            description["window"] = 0
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "source"), Path(folder, "target")
            made.save_pretrained(source)
            numbering_tokenizer(description).save_pretrained(source)
            try:
                with contextlib.redirect_stdout(io.StringIO()):
                    self.convert(source, target)
            except (MemoryError, OSError):
                raise
            except Exception as error:
                if self.lacks_architecture in str(error):
                    raise Refusal(f"{self.title} has no converter for {type(made).__name__}") from None
                raise Refusal(f"{self.title} cannot convert this model: {error!r:.200}") from error
            for converted_file in target.iterdir():
                if not converted_file.name.startswith("tokenizer"):
                    shutil.move(converted_file, file.with_name(converted_file.name))
        file.write_text(json.dumps(description))

    def call(self, program: Program, model: Any, convert: Convert) -> Call:
        if model is None:
            return program.made
        instead = fallback(model, convert)

        def generate(*args: Any, **kwargs: Any) -> Any:
            try:
                return program.made(*args, **kwargs)
            except CannotGenerate as error:
                return instead(str(error), args, kwargs)

        return watching(generate, model, convert, instead, program.weights)

    def plain(self, model: Any) -> Call:
        return forcing(model)


def numbering_tokenizer(description: dict[str, Any]) -> Any:
    """Converters want a tokenizer, and the loops get ids. So a token is named by its id, but for Whisper's own."""
    import tokenizers
    import transformers

    names, stop = {number: str(number) for number in range(description["vocabulary"])}, description["stops"][0]
    if speech := description["speech"]:
        no_timestamps = speech["no_timestamps"]
        names |= {stop: "<|endoftext|>", description["start"]: "<|startoftranscript|>"}
        names |= {no_timestamps: "<|notimestamps|>", no_timestamps - 1: "<|nospeech|>"}
        if speech["languages"]:
            names[stop - 1] = ""  # by which CTranslate2 knows a multilingual model
    words = tokenizers.models.WordLevel({name: number for number, name in names.items()}, names[stop])
    special = dict.fromkeys(("bos_token", "eos_token", "unk_token", "pad_token"), names[stop])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words), **special)
