"""`python plain_runtimes.py FOLDER MODEL DATA ...`: what `best` has handed over, tried without the runner.

It is timed against the programs that its library's manual leads to, and scored at batch sizes that it has not seen.
"""

import csv
import json
import os
import runpy
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any

import torch

Call = Callable[[dict[str, Any]], Any]  # from arrays by name to class scores

ROUNDS, CALLS, REST_S = 30, 24, 0.1
UNSEEN_BATCH_SIZES = 1, 7, 33


class Texts(torch.nn.Module):
    def __init__(self, name: str) -> None:
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        super().__init__()
        self.model = AutoModelForSequenceClassification.from_pretrained(name)
        self.tokenizer = AutoTokenizer.from_pretrained(name)

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any = None) -> Any:
        return self.model(input_ids, attention_mask).logits

    def read(self, file: str) -> tuple[list[Any], Any]:
        rows = list(csv.DictReader(Path(file).read_text().splitlines()))
        return [row["text"] for row in rows], torch.tensor(
            [self.model.config.label2id[r["label"].upper()] for r in rows]
        )

    def batch(self, rows: list[Any]) -> dict[str, Any]:
        return dict(self.tokenizer(rows, padding=True, return_tensors="pt"))


class Photos(torch.nn.Module):
    def __init__(self, name: str) -> None:
        import timm

        super().__init__()
        self.model = timm.create_model(name, pretrained=True)
        self.transform = timm.data.create_transform(**timm.data.resolve_model_data_config(self.model))

    def forward(self, x: Any) -> Any:
        return self.model(x)

    def read(self, folder: str) -> tuple[list[Any], Any]:
        from PIL import Image

        files = sorted(Path(folder).iterdir())  # one for each class, in their order
        return [self.transform(Image.open(file).convert("RGB")) for file in files], torch.arange(len(files))

    def batch(self, rows: list[Any]) -> dict[str, Any]:
        return {"x": torch.stack(rows)}


def onnx_programs(task: Texts | Photos, files: list[Path], calibration: list[Any], kind: str) -> Iterator[Path]:
    import onnx
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.transformers import optimizer

    if isinstance(task, Texts):
        fused = files[0].with_stem("transformer_optimizer")
        optimizer.optimize_model(str(files[0]), "bert", opt_level=0).save_model_to_file(str(fused))
        files = [*files, fused]
    for file in files:
        del (model := onnx.load(file)).graph.value_info[:]
        onnx.save(model, file)
        out, floats = file.with_stem(f"{file.stem}_{kind}"), {"DefaultTensorType": onnx.TensorProto.FLOAT}
        if kind == "none":
            yield file
        elif kind == "int8_weights":
            (quantizer := MatMulNBitsQuantizer(model, bits=8, is_symmetric=True, accuracy_level=4)).process()
            quantizer.model.save_model_to_file(str(out))
            yield out
        elif kind == "int8":
            only = ["MatMul"] if file.stem == "opset23" else None  # it would take that Attention for its own
            quantization.quantize_dynamic(file, out, only, extra_options=floats)
            yield out
        else:
            for form in quantization.QuantFormat:
                feeds = iter(calibration)
                reader = SimpleNamespace(get_next=lambda feeds=feeds: next(feeds, None))
                out, unsigned = file.with_stem(f"{file.stem}_{form}"), quantization.QuantType.QUInt8
                quantization.quantize_static(file, out, reader, form, per_channel=True, activation_type=unsigned)
                yield out


def plain_programs(task: Texts | Photos, rows: list[Any], manifest: Any, folder: Path) -> Iterator[tuple[str, Call]]:
    example, files, threads = task.batch(rows[:2]), [], manifest["threads"]
    axes = dict.fromkeys(range(2 if isinstance(task, Texts) else 1), torch.export.Dim.AUTO)
    for opset in (20, 23) if isinstance(task, Texts) and "onnxruntime" in manifest["requires"] else (20,):
        files.append(folder / f"opset{opset}.onnx")
        shapes = dict.fromkeys(example, axes)
        torch.onnx.export(
            task, (), files[-1], kwargs=example, dynamic_shapes=shapes, opset_version=opset, verbose=False
        )
    if "openvino" in manifest["requires"]:
        import openvino

        hint = {"INFERENCE_PRECISION_HINT": "bf16" if "bfloat16" in manifest["way"] else "f32"}
        converted = openvino.convert_model(task, example_input=example)
        for name, source in ("from ONNX", files[0]), ("convert_model", converted):
            compiled = openvino.Core().compile_model(source, "CPU", hint | {"INFERENCE_NUM_THREADS": threads})
            yield name, inferring(compiled)
    elif "onnxruntime" in manifest["requires"]:
        import onnxruntime

        (options := onnxruntime.SessionOptions()).intra_op_num_threads = threads
        kind = next((word for word in manifest["way"].replace("=", " ").split() if "int8" in word), "none")
        for file in onnx_programs(task, files, [arrays(task.batch([row])) for row in rows[:64]], kind):
            yield (
                file.stem,
                running(onnxruntime.InferenceSession(file, options, disabled_optimizers=["SkipLayerNormFusion"])),
            )


def running(session: Any) -> Call:
    names = [one.name for one in session.get_inputs()]
    return lambda feed: session.run(None, {name: feed[name] for name in names})[0]


def inferring(compiled: Any) -> Call:
    names = [one.any_name for one in compiled.inputs]
    return lambda feed: compiled({name: feed[name] for name in names}, share_inputs=True)[0]


def arrays(batch: dict[str, Any]) -> dict[str, Any]:
    return {name: tensor.numpy() for name, tensor in batch.items()}


def speedups(programs: dict[str, Call], feeds: list[Any]) -> dict[str, float]:
    """Over the first. They take turns, on the same batches."""
    seconds: dict[str, list[float]] = {name: [] for name in programs}
    for round_ in range(ROUNDS):
        turn = feeds[round_ * CALLS :][:CALLS]
        for name, program in programs.items():
            time.sleep(REST_S)  # until the other program's threads have stopped spinning
            program(turn[0])
            started = time.perf_counter()
            for feed in turn:
                program(feed)
            seconds[name].append(time.perf_counter() - started)
    first = next(iter(seconds.values()))
    return {name: median(a / b for a, b in zip(first, own, strict=True)) for name, own in seconds.items()}


def drops(task: Texts | Photos, eager: Call, fast: Call, data: str) -> dict[int, float]:
    """Of the accuracy."""
    rows, labels = task.read(data)

    def classes(program: Call, size: int) -> torch.Tensor:
        batches = (arrays(task.batch(rows[start : start + size])) for start in range(0, len(rows), size))
        return torch.cat([torch.as_tensor(program(batch)).argmax(1) for batch in batches])

    exact = classes(eager, 8)
    return {
        n: int((exact == labels).sum() - (classes(fast, n) == labels).sum()) / len(rows) for n in UNSEEN_BATCH_SIZES
    }


@torch.no_grad()
def main(folder: str, name: str, *data: str) -> dict[str, Any]:
    os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    task = (Photos if Path(data[0]).is_dir() else Texts)(name).eval()
    manifest = json.loads(Path(folder, "manifest.json").read_text())
    loaded = runpy.run_path(f"{folder}/best.py")["load"](None if manifest["saved"] else task.model)

    def eager(feed: dict[str, Any]) -> Any:
        return task(**{key: torch.from_numpy(one) for key, one in feed.items()})

    def fast(feed: dict[str, Any]) -> Any:
        needs_tensors = "torch" in manifest["requires"]
        output = loaded(**{key: torch.from_numpy(one) for key, one in feed.items()} if needs_tensors else feed)
        return output["logits"] if isinstance(task, Texts) else output

    rows, _ = task.read(data[0])
    with tempfile.TemporaryDirectory() as scratch:
        programs = {"eager": eager, "best": fast, **dict(plain_programs(task, rows, manifest, Path(scratch)))}
        found = speedups(programs, [arrays(task.batch([row])) for row in rows[: ROUNDS * CALLS]])
    return {"speedups": found, "drops": [drops(task, eager, fast, one) for one in data]}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
