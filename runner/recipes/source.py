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
    folder = Loader(recipe(), __file__)
    return pickled_as(folder.load(None), folder, load) if model is None else folder.load(model)
{pipeline}

def prepare(model, *example_args, **example_kwargs):
    """Build the fast model from `model`'s weights, for calls like the example. `model` is changed in place."""
    return recipe().prepare(model, example_args, example_kwargs)


def check(model=None):
    """Run the saved sample, and raise unless the output matches the original model's."""
    return Loader(recipe(), __file__).check(model)


def recipe():
    return {recipe}
'''
PIPELINE = '''

def pipeline(batch_size=None):
    """Load a function from any number of raw inputs to their answers. It runs `batch_size` of them at once."""
    folder = Folder(__file__)
    if not folder.manifest["pipeline"]:
        raise ValueError(f"This folder has no pipeline: {folder.manifest['no_pipeline']}.")
    made = code_in(__file__, "processing.py")["pipeline"](folder, load, batch_size)
    return pickled_as(made, folder, pipeline, batch_size)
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


def source(setup: Setup, inputs: RecipeInputs) -> str:
    interface = INTERFACE.format(pipeline=PIPELINE, recipe=expression(setup, inputs).replace("\n", "\n    "))
    if setup.instances > 1:
        interface += PIN.format(int(setup.instances), int(inputs.resolved.threads))
    if setup.is_calibrated:
        interface += CALIBRATE
    return assemble(interface) + MAIN


def exported_names(setup: Setup) -> list[str]:
    names = ["check", "load", "pipeline", "prepare"]
    if setup.is_calibrated:
        names.append("calibrate")
    if setup.instances > 1:
        names += ["INSTANCES", "pin"]
    return sorted(names)


def runtime_class(mode: Mode) -> str:
    file = files().get(f"runtimes/{mode.code}")
    if not file or mode.code.capitalize() not in file.definitions:
        raise UserError(f"`{mode.code}` is none of the built-in modes. Name your own code as path/to/file.py:name.")
    return mode.code.capitalize()


def expression(setup: Setup, inputs: RecipeInputs) -> str:
    """Write the cell's `Recipe(...)`. Submodules and decode steps get a recipe inside that of the whole model."""
    task, method, resolved = setup.task.code, setup.model.options.get("method"), inputs.resolved
    runs_torch = bool(setup.apply_to) or not setup.mode.traits.own_kernels
    settings = list(exact_settings(setup, resolved, sets_threads=runs_torch, runs_torch=runs_torch))
    outermost, lossy = runtime(setup, resolved), list(lossy_settings(setup, resolved))
    sizes = {"sizes": _sizes(setup, inputs) or None, "is_strict": None if setup.as_shipped else False}
    if setup.apply_to:
        of_each_part = call("Recipe", outermost, *lossy, **sizes)
        outermost, lossy = "Eager()", [call("Parts", literal(as_list(setup.apply_to)), of_each_part)]
    if setup.keep_float:  # before the lossy settings, as it marks what they leave alone
        settings.append(keep_float(setup, resolved))

    replaces = None  # the methods of the model that the fast one stands in for, if not just its call
    if setup.mode.traits.own_loop:
        method, replaces = "generate", ["generate"]
    elif task == "generate":
        outermost = call("Generation", literal(setup.task.options["cache"]), call("Recipe", outermost, method=method))
        method, replaces = None, ["generate"]
    elif method:
        replaces = [method] if task == "custom" else []
    gradients = not setup.is_inference if inputs.call_has_gradients is None else inputs.call_has_gradients
    trains = gradients and task not in ("inference", "generate")
    named = {"method": method, "replaces": replaces, "gradients": gradients or None, "trains": trains or None}
    placement = call("Placement", literal(resolved.device), _keyword("training", inputs.training))  # after a cast
    arguments = [outermost, *settings, *lossy, placement, *keywords(named | sizes | {"hooks": inputs.hooks or None})]
    return "Recipe(\n" + "".join(f"    {argument},\n" for argument in arguments) + ")"


def runtime(setup: Setup, resolved: Resolved) -> str:
    mode = setup.mode
    if not mode.built_in:
        return call("Own", *map(literal, [mode.name, mode.code, mode.options]))
    # What is handed over has been saved and loaded in any case.
    options = {key: value for key, value in mode.options.items() if not (key == "reload" and setup.as_shipped)}
    applied = {key: getattr(resolved if hasattr(resolved, key) else setup, key) for key in mode.traits.applies}
    return call(runtime_class(mode), *(_keyword(key, value) for key, value in (options | applied).items()))


def exact_settings(setup: Setup, resolved: Resolved, sets_threads: bool, runs_torch: bool = True) -> Iterator[str]:
    for key, axis in AXES.items():
        if axis.choices and getattr(setup, key) not in axis.choices:
            raise UserError(f"This sweep is damaged: {key}={printable(getattr(setup, key))} does not exist.")
    if sets_threads and (resolved.device == "cpu" or setup.threads != "auto"):
        yield call("Threads", literal(resolved.threads))
    if resolved.device == "cpu" and resolved.allocator == "steady":
        yield call("SteadyAllocator")
    for flag in "tf32", "cudnn_benchmark":
        if runs_torch and getattr(setup, flag) != "auto":
            yield call("CudaFlag", literal(flag), literal(getattr(setup, flag)))
    if isinstance(setup.bailout_depth, int):
        yield call("BailoutDepth", literal(setup.bailout_depth))
    yield from (call(axis.setting) for axis in setup.non_default_axes.values() if axis.setting)
    if setup.requires_grad == "frozen" and setup.task.code == "inference":
        yield call("Frozen")
    if setup.attention != "auto":
        yield call("Attention", literal(setup.attention))
    if runs_torch and setup.attention not in ("auto", "eager"):
        yield call("AttentionKernel", literal(setup.attention))
    if setup.is_inference and setup.as_shipped:  # otherwise the loop holds the grad mode
        yield call("NoGrad" if setup.requires_grad == "no_grad" else "InferenceMode")


def lossy_settings(setup: Setup, resolved: Resolved) -> Iterator[str]:
    """Yield the lossy settings that the mode does not apply by itself."""
    left = setup.lossy_axes.keys() - setup.mode.traits.applies
    if "dtype" in left:
        yield call("Cast", literal(setup.dtype))
    if "quantize" in left:
        yield call("Quantize", literal(setup.quantize))
    if "precision" in left:
        yield call("Autocast", literal(resolved.device), literal(setup.precision))


def keep_float(setup: Setup, resolved: Resolved) -> str:
    dtype = None if setup.dtype == "auto" else setup.dtype
    autocast = setup.precision != "float32" or None
    patterns = literal(as_list(setup.keep_float))
    return call("KeepFloat", patterns, literal(resolved.device), dtype=dtype, autocast=autocast)


def call(name: str, *arguments: str, **named: Any) -> str:
    return f"{name}({', '.join([*arguments, *keywords(named)])})"


def keywords(values: dict[str, Any]) -> list[str]:
    """Write the values that are not None as keyword arguments."""
    return [_keyword(key, value) for key, value in values.items() if value is not None]


def literal(value: object) -> str:
    return f'"{value}"' if isinstance(value, str) and re.fullmatch(r"[\w:./-]*", value, re.ASCII) else ascii(value)


def _keyword(key: str, value: Any) -> str:
    if not key.isidentifier():
        raise UserError(f"This sweep is damaged: {printable(key)} is not a name.")
    return f"{key}={literal(value)}"


def _sizes(setup: Setup, inputs: RecipeInputs) -> list[Any]:
    """List the sizes that may vary. Submodules and custom steps do not take the batch, so there only axes are named."""
    is_named = not setup.apply_to and setup.task.code != "custom"
    sizes = [
        (size.least, size.most, [(path if is_named else EVERY_TENSOR, axis) for path, axis in size.places])
        for size in inputs.sizes
    ]
    rows = list(inputs.batch_sizes)
    if setup.task.code == "input_grad":
        rows += [1, setup.task.options["samples"]]
    if len(rows) > 1:
        sizes.append((min(rows), max(rows), [(EVERY_TENSOR, 0)]))
    return sizes
