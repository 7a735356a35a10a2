"""`python plain_generators.py FOLDER MODEL DATASET`: a folder beside eager, and beside a plain loop of its library."""

import json
import os
import re
import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}

import numpy
import torch
import transformers

NEW, TIMED, REST_S = 32, 24, 0.1
GREEDY = {"do_sample": False, "num_beams": 1}


def genai_loop(folder: Path, threads: int, model: Any) -> Callable[[Any], Any]:
    import onnxruntime_genai as genai

    config, parts = genai.Config(str(folder)), ["decoder", *["encoder"] * model.config.is_encoder_decoder]
    config.overlay(
        json.dumps({"model": {part: {"session_options": {"intra_op_num_threads": threads}} for part in parts}})
    )
    runtime = genai.Model(config)

    def run(inputs: Any) -> None:
        ids = inputs.get("input_ids", numpy.array([[50258, 50259, 50359, 50363]]))
        parameters = genai.GeneratorParams(runtime)
        parameters.set_search_options(min_length=ids.shape[1] + NEW, max_length=ids.shape[1] + NEW)
        generator = genai.Generator(runtime, parameters)
        if "input_features" in inputs:
            generator.set_model_input("audio_features", inputs["input_features"])
        generator.append_tokens(ids.astype("int32"))
        while not generator.is_done():
            generator.generate_next_token()

    return run


def ctranslate2_loop(folder: Path, threads: int, model: Any) -> Callable[[Any], Any]:
    import ctranslate2

    if model.config.model_type == "whisper":
        whisper = ctranslate2.models.Whisper(str(folder), intra_threads=threads)

        def transcribe(inputs: Any) -> None:
            encoded = whisper.encode(ctranslate2.StorageView.from_array(inputs["input_features"]))
            start = [50258, int(whisper.detect_language(encoded)[0][0][0]), 50359, 50363]
            whisper.generate(encoded, [start], beam_size=1, max_length=2 * NEW, suppress_tokens=[-1, 50257])

        return transcribe
    options: dict[str, Any] = {"max_length": NEW, "min_length": NEW, "include_prompt_in_result": False}
    if model.config.is_encoder_decoder:
        options = {"max_decoding_length": NEW, "min_decoding_length": NEW}
        run = ctranslate2.Translator(str(folder), intra_threads=threads).translate_batch
    else:
        run = ctranslate2.Generator(str(folder), intra_threads=threads).generate_batch
    return lambda inputs: run(inputs["input_ids"].astype(str).tolist(), beam_size=1, **options)


def read(name: str, tokenizer: Any, dataset: Path) -> list[tuple[Any, dict[str, Any]]]:
    """Each input as a pipeline takes it, and as the model does."""
    if dataset.is_dir():
        from scipy.io import wavfile

        extract, files = transformers.AutoFeatureExtractor.from_pretrained(name), sorted(dataset.glob("*.wav"))
        clips = (samples for _, samples in map(wavfile.read, files))
        return list(
            zip(files, (dict(extract(one, sampling_rate=16_000, return_tensors="pt")) for one in clips), strict=True)
        )
    lines = dataset.read_text().splitlines()
    if dataset.suffix == ".txt":
        return [(line, dict(tokenizer(line, return_tensors="pt"))) for line in lines]
    chats, options = [json.loads(line)["messages"] for line in lines], {"return_dict": True, "return_tensors": "pt"}
    return [(chat, dict(tokenizer.apply_chat_template(chat, add_generation_prompt=True, **options))) for chat in chats]


def speeds(programs: dict[str, Callable[[Any], Any]], prompts: list[Any]) -> dict[str, float]:
    seconds: dict[str, list[float]] = {key: [] for key in programs}
    for number, prompt in enumerate(prompts[:TIMED]):
        for key in list(programs)[:: (-1) ** number]:
            time.sleep(REST_S)  # until the other program's threads have stopped spinning
            started = time.perf_counter()
            programs[key]({name: tensor.numpy() for name, tensor in prompt.items()})
            seconds[key].append(time.perf_counter() - started)
    ours = seconds.pop("ours")
    return {f"over_{key}": median(a / b for a, b in zip(found, ours, strict=True)) for key, found in seconds.items()}


def divergence(model: Any, fast: Any, prompts: list[Any], outputs: list[Any]) -> float:
    """Eager's logits come from one forward pass over the whole text."""
    found = []
    for prompt, output in zip(prompts, outputs, strict=True):
        start = 1 if model.config.is_encoder_decoder else prompt["input_ids"].shape[1]
        whole = prompt | {"decoder_input_ids": output} if model.config.is_encoder_decoder else {"input_ids": output}
        exact, forced = model(**whole).logits[0, start - 1 : -1].log_softmax(-1), output[:, start:].clone()
        forced[:, -1] = 3  # the last is never fed, and must not be the end
        ours = fast.generate(**prompt, forced_tokens=forced)[0].log_softmax(-1)
        found += (exact.exp() * (exact - ours)).sum(-1).tolist()
    return sum(found) / len(found)


def rise_in_errors(truths: list[str], ours: list[str], eagers: list[str]) -> dict[str, float]:
    """With eager's errors on a clip counted up to its length, as the manual says; and with all of them."""
    from rapidfuzz.distance import Levenshtein

    words = rise = whole_rise = 0
    for texts in zip(truths, ours, eagers, strict=True):
        truth, our, eager = (re.findall(r"\w+", one.lower().replace("'", "")) for one in texts)
        our_errors, eager_errors = Levenshtein.distance(truth, our), Levenshtein.distance(truth, eager)
        words += len(truth)
        whole_rise += our_errors - eager_errors
        if eager_errors > len(truth):
            rise += max(our_errors - eager_errors, min(0, our_errors - len(truth)))
        else:
            rise += our_errors - eager_errors
    return {"word_accuracy": rise / words, "with_loops": whole_rise / words}


@torch.no_grad()
def main(folder: Path, name: str, dataset: Path) -> dict[str, float]:
    best, manifest = runpy.run_path(str(folder / "best.py")), json.loads((folder / "manifest.json").read_text())
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(name).architectures[0])
    model, tokenizer = kind.from_pretrained(name).float(), transformers.AutoTokenizer.from_pretrained(name)
    inputs, prompts = map(list, zip(*read(name, tokenizer, dataset), strict=True))
    fast, fixed = best["load"](), GREEDY | {"min_new_tokens": NEW, "max_new_tokens": NEW}
    loop = genai_loop if "onnxruntime_genai" in manifest["requires"] else ctranslate2_loop
    programs = {
        "ours": lambda arrays: fast.generate(**arrays, **fixed),
        "eager": lambda arrays: model.generate(**{key: torch.tensor(one) for key, one in arrays.items()}, **fixed),
    }
    found = speeds(programs, prompts)
    # Only now, since two models of CTranslate2 in one process slow each other with their idle threads.
    found |= speeds({"ours": programs["ours"], "plain": loop(folder, manifest["threads"], model)}, prompts)
    most = 444 if dataset.is_dir() else NEW
    outputs = [model.generate(**prompt, **GREEDY, max_new_tokens=most) for prompt in prompts]
    starts = (0 if model.config.is_encoder_decoder else prompt["input_ids"].shape[1] for prompt in prompts)
    theirs = [
        tokenizer.decode(one[0, start:], skip_special_tokens=True) for one, start in zip(outputs, starts, strict=True)
    ]
    ours = best["pipeline"]()(inputs, most, **GREEDY)
    found["same_texts"] = sum(a.split() == b.split() for a, b in zip(ours, theirs, strict=True)) / len(ours)
    if not dataset.is_dir():
        return found | {"kl": divergence(model, fast, prompts, outputs)}
    truths = [file.with_suffix(".txt").read_text() for file in inputs]
    return found | rise_in_errors(truths, ours, theirs)


if __name__ == "__main__":
    print(json.dumps(main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))))
