"""Writing the pipeline of a model that generates, checking it against transformers, and timing the two."""

import importlib
import json
import re
import runpy
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from runner.recipes.processing import MODULE, Stage, processing
from runner.records.samples import PipelineTrial
from runner.ways.generating.conversion import OwnLoop
from runner.ways.generating.description import SPEECH_START, decoder_positions
from runner.ways.processing.files import CHAT_TEMPLATE, MEL_FILTERS
from runner.worker.check.generated.words import texts_of
from runner.worker.data.source import Batch
from runner.worker.datasets.prompt_file import PromptFile
from runner.worker.datasets.reading import read_dataset
from runner.worker.datasets.sound_folder import SoundFolder
from runner.worker.hand_over.pipeline import CHECKED, FILE, ODD_TEXT, REST_S, Stopwatch, save_tokenizer
from runner.worker.hand_over.plan import NoPipelineError
from runner.worker.tasks.generate import Generate

MOST_READ, NEW_TOKENS = 32, 256  # inputs; the default of transformers' pipelines
FEATURE_TOLERANCE = 1e-3
# transformers' own tag for the tokens that a model is trained on. It adds no text.
GENERATION_TAG = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")


class WrittenGeneration:
    """Making one writes its files, or raises NoPipelineError if they would give the model other inputs."""

    def __init__(self, exact: Generate, folder: Path, is_saved: bool, takes_arrays: bool) -> None:
        setup, self._exact, self._folder = exact.setup, exact, folder
        dataset = read_dataset(setup.model, setup.seed, MOST_READ, exact.new_tokens)
        if not isinstance(dataset, PromptFile | SoundFolder):
            raise NoPipelineError("there is one for generating from prompts and from sounds, and not from images")
        self._dataset, self._settings = dataset, exact.written.generation_config.to_diff_dict()  # type: ignore[union-attr, operator]
        self._window = self._shorter_window() if is_saved else None
        save_tokenizer(dataset.model.tokenizer, folder)
        if not is_saved:
            torch.save(exact.written, folder / MODULE)
        if isinstance(dataset, PromptFile):
            reader, takes = self._prompts(dataset), "chat" if dataset.is_chat else "prompt"
        else:
            reader, takes = self._sounds(dataset), "sound"
        answers, device = self._completions(), None if takes_arrays else str(exact.device)
        (folder / FILE).write_text(processing(reader, answers, device, setup.batch_size, is_saved), encoding="utf-8")
        self.modules = [
            "numpy",
            "tokenizers",
            "av" if takes == "sound" else "jinja2",
            *(() if is_saved else ["transformers"]),
        ]
        self.entry: dict[str, Any] = {"takes": takes, "gives": "text"}
        self._check()

    def tried(self, takes: dict[str, Any] | None) -> PipelineTrial:
        """Run the finished folder's pipeline in turns with transformers: greedy, and to the end of each text."""
        ours = runpy.run_path(str(self._folder / "best.py"))["pipeline"]()
        size = ours.batch_size
        inputs = self._dataset.examples(max(CHECKED, size))
        greedy = {"do_sample": False, "num_beams": 1}
        with self._exact.running():
            self._try_its_own_settings(ours, inputs[0])
            ours.call = in_the_model = Stopwatch(ours.call)
            found, wanted, seconds, library_s = [], [], 0.0, 0.0
            for batch in (inputs[start : start + size] for start in range(0, len(inputs), size)):
                time.sleep(REST_S)
                started = time.perf_counter()
                found += ours(batch, self._exact.new_tokens, **greedy)
                seconds += time.perf_counter() - started
                time.sleep(REST_S)
                started = time.perf_counter()
                wanted += texts_of(
                    self._exact, self._batch_of(batch), self._exact.new_tokens, self._dataset.model.tokenizer
                )
                library_s += time.perf_counter() - started
        ms, model_ms, library_ms = (1000 * one / len(inputs) for one in (seconds, in_the_model.seconds, library_s))
        likeness = sum(a.split() == b.split() for a, b in zip(found, wanted, strict=True)) / len(inputs)
        return PipelineTrial(
            *(self.entry["takes"], "text", "transformers' generate", len(inputs), size),
            *(ms, model_ms, library_ms, likeness),
            largest_gap=0,
            most_tokens=self._window,
        )

    def _try_its_own_settings(self, ours: Any, given: Any) -> None:
        try:
            ours([given], 2)
        except ValueError as error:
            raise NoPipelineError(f"the model's own generation settings do not work: {error}") from error

    def _shorter_window(self) -> int | None:
        """The most tokens that the saved runtime takes, if the model takes more."""
        window = json.loads((self._folder / OwnLoop.file).read_bytes())["window"]
        is_shorter = isinstance(self._dataset, PromptFile) and 0 < window < self._dataset.model.most_tokens
        return window if is_shorter else None

    def _prompts(self, dataset: PromptFile) -> Stage:
        tokenizer = dataset.model.tokenizer
        if tokenizer.chat_template:
            template = GENERATION_TAG.sub(
                lambda tag: f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}", tokenizer.get_chat_template()
            )
            (self._folder / CHAT_TEMPLATE).write_text(template, encoding="utf-8", newline="")
        special = {key: value for key, value in tokenizer.special_tokens_map.items() if isinstance(value, str)}
        padding = {"pad": tokenizer.pad_token_id, "pads_left": dataset.model.continues}
        return Stage("Prompts", {"folder": None, "is_chat": dataset.is_chat, **padding, "special": special})

    def _sounds(self, dataset: SoundFolder) -> Stage:
        extractor = dataset.model.extractor
        importlib.import_module("numpy").save(
            self._folder / MEL_FILTERS, extractor.mel_filters.T.astype("float32", order="C")
        )
        sizes = {"seconds": extractor.chunk_length, "window": extractor.n_fft, "hop": extractor.hop_length}
        return Stage("Sounds", {"folder": None, "rate": extractor.sampling_rate, **sizes})

    def _completions(self) -> Stage:
        dataset, settings = self._dataset, self._settings
        if isinstance(dataset, SoundFolder):
            continues, positions = False, decoder_positions(self._exact.config) - SPEECH_START
            stated = settings.get("max_new_tokens") or positions
        else:
            continues, positions = dataset.model.continues, self._window or dataset.model.most_tokens
            stated = settings.get("max_new_tokens") or (not continues and settings.get("max_length", 1) - 1)
        lengths = {"continues": continues, "positions": positions, "new_tokens": stated or NEW_TOKENS}
        lengths["max_length"] = settings.get("max_length", 0) if continues and not stated else 0
        return Stage("Completions", {"folder": None, "stops": self._exact.stops, **lengths})

    def _batch_of(self, inputs: list[Any]) -> Batch:
        dataset = self._dataset
        read = dataset.ids_of if isinstance(dataset, PromptFile) else dataset.samples
        return Batch.of(dataset.collate(list(map(read, inputs))))

    def _check(self) -> None:
        """The written code must give the model what transformers gives it, and decode as that does."""
        dataset, folder = self._dataset, SimpleNamespace(path=self._folder)
        ours = runpy.run_path(str(self._folder / FILE))["around"](self._exact.written, folder, None, 1)
        inputs = dataset.examples(CHECKED if isinstance(dataset, SoundFolder) else MOST_READ)
        if isinstance(dataset, PromptFile):
            inputs.append([{"role": "user", "content": ODD_TEXT}] if dataset.is_chat else ODD_TEXT)
        found = ours.reader.collate([ours.reader.read(number, given) for number, given in enumerate(inputs)])
        for name, wanted in self._batch_of(inputs).kwargs.items():
            if found[name].shape != wanted.shape or not abs(found[name] - wanted.numpy()).max() <= FEATURE_TOLERANCE:
                raise NoPipelineError("transformers prepares its inputs in a way that is not built in")
        tokenizer = dataset.model.tokenizer
        ids = tokenizer(ODD_TEXT)["input_ids"]
        wanted_text = tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        if ours.answers.tokenizer.decode(ids) != wanted_text:
            raise NoPipelineError("transformers decodes its tokens in a way that is not built in")
