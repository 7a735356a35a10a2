"""Writing a folder's pipeline, checking it against the library's own, and timing the two."""

import importlib
import math
import runpy
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from runner.recipes.processing import MODULE, processing
from runner.records.samples import PipelineTrial
from runner.records.setup import Setup
from runner.ways.arguments import ranges_of
from runner.ways.processing.decoding import decoded
from runner.ways.processing.files import TOKENIZER
from runner.ways.structures import tensors
from runner.worker.datasets.preprocessing import ForTexts
from runner.worker.datasets.reading import read_dataset
from runner.worker.hand_over.plan import NoPipelineError
from runner.worker.tasks.task import Task

FILE = "processing.py"
CHECKED, MOST_TIMED, MOST_READ = 4, 256, 1000  # inputs
ENCODED_AT_ONCE = 32  # by SentenceTransformer.encode, after sorting
ROUNDS, ROUND_S, REST_S = 3, 0.6, 0.1  # the rest lets the other's threads stop spinning
TEXTS_AT_ONCE = 16  # more gain little on a CPU
KINDS: dict[Any, str] = {"softmax": "classes", "sigmoid": "classes", "none": "values"}  # by the function of the logits
LONGEST_TRIED = 1024  # tokens
ODD_TEXT = "  An ODD text:\tcafé, 東京, 🙂 and 3.14!\n"
# Of a score, or of a vector's length. Two libraries may round a pixel to different levels.
TOLERANCE = {"Texts": 1e-3, "Images": 2e-2}
MEAN_PIXEL_GAP = 0.01


class WrittenPipeline:
    """Making one writes its files, or raises NoPipelineError if they do not give the library's answers."""

    def __init__(self, winner: Setup, exact: Task, folder: Path, is_saved: bool, takes_arrays: bool) -> None:
        setup = exact.setup
        library = importlib.import_module(f"runner.worker.hand_over.libraries.{setup.model.code}")
        self._exact, self._folder = exact, folder
        self._dataset = read_dataset(setup.model, setup.seed, MOST_READ)
        self._takes_text = isinstance(self._dataset.model, ForTexts)
        if not is_saved:
            torch.save(exact.written, folder / MODULE)
        with exact.running():
            self._plan = plan = library.plan(exact, self._dataset)
        declared = setup.model.options.get("output")
        if declared and declared != KINDS.get(plan.answers.arguments.get("function"), "embedding"):
            raise NoPipelineError(f"its library takes the output for something else than model.output={declared}")
        device = None if takes_arrays else str(exact.device)
        rows = setup.batch_size
        if self._takes_text and not winner.depends_on_its_batch and not self._dataset.model.padding_problem:
            rows = max(rows, TEXTS_AT_ONCE)  # otherwise the stated loss holds only for the batch that was evaluated
        text = processing(plan.reader, plan.answers, device, rows, is_saved)
        (folder / FILE).write_text(text, encoding="utf-8")
        takes = "image"
        if self._takes_text:
            save_tokenizer(self._dataset.model.tokenizer, folder, self._dataset.model.most_tokens)
            takes = "pair" if plan.reader.arguments["pairs"] else "text"
        self.modules = ["numpy", "tokenizers" if self._takes_text else "PIL", *(() if is_saved else library.PACKAGES)]
        self.entry: dict[str, Any] = {
            "takes": takes,
            "gives": "label" if plan.answers.kind == "Classes" else "vector",
            "labels": plan.answers.arguments.get("labels"),
            "width": plan.answers.arguments.get("width"),
        }
        with exact.running():
            self._check()

    def tried(self, takes: dict[str, Any] | None) -> PipelineTrial:
        """Run the finished folder's pipeline in turns with the library's."""
        ours, theirs = runpy.run_path(str(self._folder / "best.py"))["pipeline"](), self._plan.run
        with self._exact.running():
            library_s = _seconds(theirs, self._dataset.examples(CHECKED))[0] / CHECKED
            count = max(CHECKED, min(MOST_TIMED, int(ROUND_S / library_s)))
            is_sorted = self._takes_text and self.entry["gives"] == "vector"
            inputs = (
                as_in_bulk(self._dataset.examples(MOST_READ), count) if is_sorted else self._dataset.examples(count)
            )
            ours.values(inputs)
            ours.call = in_the_model = Stopwatch(ours.call)
            rounds = [(_seconds(ours.values, inputs), _seconds(theirs, inputs)) for _ in range(ROUNDS)]
        ms, library_ms = (1000 * statistics.median(one[side][0] for one in rounds) / len(inputs) for side in (0, 1))
        (_, found), (_, wanted) = rounds[-1]
        return PipelineTrial(
            takes=self.entry["takes"],
            gives=self.entry["gives"],
            library=self._plan.library,
            inputs=len(inputs),
            batch_size=ours.batch_size,
            ms=ms,
            model_ms=ms * in_the_model.seconds / sum(own_s for (own_s, _), _ in rounds),
            library_ms=library_ms,
            likeness=self._likeness(found, wanted),
            largest_gap=float((found - wanted).abs().max()),
            most_tokens=self._fewer_tokens(takes),
        )

    def _check(self) -> None:
        """Put the written code around the exact model, so that no loss of the winner's can hide a fault."""
        exact, inputs = self._exact, self._dataset.examples(CHECKED)
        folder = SimpleNamespace(path=self._folder, manifest={"pipeline": self.entry})
        ours = runpy.run_path(str(self._folder / FILE))["around"](exact.written, folder, str(exact.device), 2)
        if self._takes_text:
            most = self._dataset.model.most_tokens
            odd = [ODD_TEXT, *([" ".join(map(str, range(most)))] if most <= LONGEST_TRIED else [])]
            inputs += [(text, ODD_TEXT) for text in odd] if self.entry["takes"] == "pair" else odd
        else:
            pixels = ours.reader.collate(ours.reader.read(list(enumerate(inputs))))
            pixels = torch.from_numpy(next(iter(pixels.values())) if isinstance(pixels, Mapping) else pixels)
            wanted = tensors(self._dataset.model.collate(list(map(decoded, inputs))))[0]
            if pixels.shape != wanted.shape or (pixels - wanted).abs().mean() > MEAN_PIXEL_GAP:
                raise NoPipelineError("its library prepares images in a way that is not built in")
        found, wanted = (_seconds(run, inputs)[1] for run in (ours.values, self._plan.run))
        gaps = (found - wanted).norm(dim=1) / wanted.norm(dim=1).clamp_min(1) if found.shape == wanted.shape else None
        if gaps is None or not gaps.max() <= TOLERANCE[self._plan.reader.kind]:
            raise NoPipelineError(f"{self._plan.library} does something that is not built in, and gives other answers")

    def _likeness(self, found: torch.Tensor, wanted: torch.Tensor) -> float:
        if self.entry["gives"] == "label":
            return float((found.argmax(1) == wanted.argmax(1)).double().mean())
        return float(torch.cosine_similarity(found, wanted).mean())

    def _fewer_tokens(self, takes: dict[str, Any] | None) -> int | None:
        if not (takes and self._takes_text):
            return None
        most = ranges_of(takes, "input_ids").get(1, (0, 0))[1]
        return most if 0 < most < self._dataset.model.most_tokens else None


def save_tokenizer(tokenizer: Any, folder: Path, cuts_at: int | None = None) -> None:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise NoPipelineError(f"{type(tokenizer).__name__} has no form that runs without transformers")
    own = type(tokenizer.backend_tokenizer).from_str(tokenizer.backend_tokenizer.to_str())
    own.no_padding()
    own.no_truncation()
    if cuts_at:
        own.enable_truncation(cuts_at, direction=tokenizer.truncation_side)
    own.save(str(folder / TOKENIZER), pretty=False)


def as_in_bulk(texts: list[Any], count: int) -> list[Any]:
    """About `count` texts, in some of the batches that sorting them all would make.

    A random few would need much more padding than they do among all, and so make the library look slow.
    """
    ordered = sorted(texts, key=len)
    batches = [ordered[start : start + ENCODED_AT_ONCE] for start in range(0, len(ordered), ENCODED_AT_ONCE)]
    wanted = min(len(batches), math.ceil(count / ENCODED_AT_ONCE))
    return [text for number in range(wanted) for text in batches[int((number + 0.5) * len(batches) / wanted)]]


class Stopwatch:
    def __init__(self, call: Callable[..., Any]) -> None:
        self._call, self.seconds = call, 0.0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        started = time.perf_counter()
        output = self._call(*args, **kwargs)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self.seconds += time.perf_counter() - started
        return output


def _seconds(run: Callable[[list[Any]], Any], inputs: list[Any]) -> tuple[float, torch.Tensor]:
    time.sleep(REST_S)
    started = time.perf_counter()
    values = run(inputs)
    return time.perf_counter() - started, torch.as_tensor(values).double()
