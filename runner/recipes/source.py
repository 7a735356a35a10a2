"""Writing a cell's runtime and settings as code. A sweep may be untrusted, so its text only ever becomes a literal."""

import re
from collections.abc import Iterator
from typing import Any

from runner.recipes.assembly import assemble, files
from runner.records.errors import UserError
from runner.records.machine import Resolved
from runner.records.parts import Mode
from runner.records.samples import RecipeInputs
from runner.records.setup import AXES, Setup, as_list
from runner.records.text import printable
from runner.ways.sizes import EVERY_TENSOR

INTERFACE = '''
def load(model=None):
    """Load the fast model that was measured. Given `model`, calls that it was not built for fall back to `model`."""
    return Folder(recipe(), __file__).load(model)


def prepare(model, *example_args, **example_kwargs):
    """Build the fast model from `model`'s weights, for calls like the example. `model` is changed in place."""
    return recipe().prepare(model, example_args, example_kwargs)


def check(model=None):
    """Run the saved sample, and raise unless the output matches the original model's."""
    return Folder(recipe(), __file__).check(model)


def recipe():
    return {}
'''
CALIBRATE = '''

def calibrate(model, calls):
    """Like `prepare`, but calibrate the int8 ranges on `calls`: each a tensor, or a tuple or dict of tensors."""
    calls = calibrating_calls(calls)
    return recipe().prepare(model, *calls[0], calls)
'''
PIN = '''

INSTANCES = {}


def pin(number):
    """Give this process the cores of worker 0, 1, ... of INSTANCES. Call it first, before `load`."""
    pin_instance(number, INSTANCES, threads={})
'''
MAIN = """

if __name__ == "__main__":
    try:
        print(check())
    except (ImportError, RuntimeError, ValueError) as error:
        raise SystemExit(error) from None
"""


def source(setup: Setup, found: RecipeInputs) -> str:
    interface = INTERFACE.format(expression(setup, found).replace("\n", "\n    "))
    interface += PIN.format(int(setup.instances), int(found.resolved.threads)) * (setup.instances > 1)
    return assemble(interface + CALIBRATE * setup.is_calibrated) + MAIN


def runtime_class(mode: Mode) -> str:
    file = files().get(f"runtimes/{mode.code}")
    if not file or mode.code.capitalize() not in file.definitions:
        raise UserError(f"`{mode.code}` is none of the built-in modes. Name your own code as path/to/file.py:name.")
    return mode.code.capitalize()


def _sizes(setup: Setup, found: RecipeInputs) -> list[Any]:
    """List the sizes that may vary. Submodules and custom steps do not take the batch, so there only axes are named."""
    is_named = not setup.apply_to and setup.task.code != "custom"
    sizes = [
        (size.least, size.most, [(path if is_named else EVERY_TENSOR, axis) for path, axis in size.places])
        for size in found.sizes
    ]
    rows = [1, setup.task.options["samples"]] if setup.task.code == "input_grad" else []
    if len(rows := [*rows, *found.batch_sizes]) > 1:
        sizes.append((min(rows), max(rows), [(EVERY_TENSOR, 0)]))
    return sizes


def expression(setup: Setup, found: RecipeInputs) -> str:
    """Write the cell's `Recipe(...)`. Submodules and decode steps get a recipe inside that of the whole model."""
    for key, axis in AXES.items():
        if axis.choices and getattr(setup, key) not in axis.choices:
            raise UserError(f"This sweep is damaged: {key}={printable(getattr(setup, key))} does not exist.")
    task, method, resolved = setup.task.code, setup.model.options.get("method"), found.resolved
    runtime, lossy = _runtime(setup, resolved), list(_lossy_settings(setup, resolved))
    sizes = {"sizes": _sizes(setup, found) or None, "is_strict": None if setup.as_shipped else False}
    is_plain = setup.apply_to or not setup.mode.traits.own_kernels
    settings = list(_exact_settings(setup, found, runs_torch=bool(is_plain)))
    if setup.apply_to:
        runtime, lossy = (
            "Eager()",
            [_call("Parts", _literal(as_list(setup.apply_to)), _call("Recipe", runtime, *lossy, **sizes))],
        )
    if setup.keep_float:  # first, as it marks what the lossy settings leave alone
        rest = {
            "dtype": None if setup.dtype == "auto" else setup.dtype,
            "autocast": setup.precision != "float32" or None,
        }
        settings.append(_call("KeepFloat", _literal(as_list(setup.keep_float)), _literal(resolved.device), **rest))
    replaces = [method] * (task == "custom") if method else None
    if task == "generate":
        decoding = _call("Recipe", runtime, method=method)
        runtime = _call("Generation", _literal(setup.task.options["cache"]), decoding)
        method, replaces = None, ["generate"]
    gradients = not setup.is_inference if found.call_has_gradients is None else found.call_has_gradients
    trains = gradients and task not in ("inference", "generate")
    keywords = {"method": method, "replaces": replaces, "gradients": gradients or None, "trains": trains or None}
    placement = _call("Placement", _literal(resolved.device), _keyword("training", found.training))  # after a cast
    arguments = [runtime, *settings, *lossy, placement, *_keywords(keywords | sizes)]
    return "Recipe(\n" + "".join(f"    {argument},\n" for argument in arguments) + ")"


def _runtime(setup: Setup, resolved: Resolved) -> str:
    mode = setup.mode
    if not mode.built_in:
        return _call("Own", *map(_literal, [mode.name, mode.code, mode.options]))
    # What is handed over has been saved and loaded in any case.
    options = {key: value for key, value in mode.options.items() if not (key == "reload" and setup.as_shipped)}
    applied = {key: getattr(resolved if hasattr(resolved, key) else setup, key) for key in mode.traits.applies}
    return _call(runtime_class(mode), *(_keyword(key, value) for key, value in (options | applied).items()))


def _exact_settings(setup: Setup, found: RecipeInputs, runs_torch: bool) -> Iterator[str]:
    resolved = found.resolved
    if resolved.device == "cpu":
        yield from [_call("Threads", _literal(resolved.threads))] * runs_torch
        yield from ["SteadyAllocator()"] * (resolved.allocator == "steady")
    for flag in ("tf32", "cudnn_benchmark") if runs_torch else ():
        if getattr(setup, flag) != "auto":
            yield _call("CudaFlag", _literal(flag), _literal(getattr(setup, flag)))
    if isinstance(setup.bailout_depth, int):
        yield _call("BailoutDepth", _literal(setup.bailout_depth))
    yield from ["ChannelsLast()"] * (setup.memory_format == "channels_last")
    yield from ["Checkpointing()"] * (setup.checkpointing == "blocks")
    yield from ["Frozen()"] * (setup.requires_grad == "frozen" and setup.task.code == "inference")
    if setup.attention != "auto":
        yield _call("Attention", _literal(setup.attention))
        yield from [_call("AttentionKernel", _literal(setup.attention))] * (runs_torch and setup.attention != "eager")
    if setup.is_inference and setup.as_shipped:  # otherwise the loop holds the grad mode
        yield "NoGrad()" if setup.requires_grad == "no_grad" else "InferenceMode()"


def _lossy_settings(setup: Setup, resolved: Resolved) -> Iterator[str]:
    left = {key: _literal(getattr(setup, key)) for key in setup.lossy_axes if key not in setup.mode.traits.applies}
    yield from [_call("Cast", left["dtype"])] if "dtype" in left else ()
    yield from [_call("Quantize", left["quantize"])] if "quantize" in left else ()
    yield from [_call("Autocast", _literal(resolved.device), left["precision"])] if "precision" in left else ()


def _call(name: str, *arguments: str, **keywords: Any) -> str:
    return f"{name}({', '.join([*arguments, *_keywords(keywords)])})"


def _keywords(values: dict[str, Any]) -> list[str]:
    return [_keyword(key, value) for key, value in values.items() if value is not None]


def _keyword(key: str, value: Any) -> str:
    if not key.isidentifier():
        raise UserError(f"This sweep is damaged: {printable(key)} is not a name.")
    return f"{key}={_literal(value)}"


def _literal(value: object) -> str:
    return f'"{value}"' if isinstance(value, str) and re.fullmatch(r"[\w:./-]*", value, re.ASCII) else ascii(value)
