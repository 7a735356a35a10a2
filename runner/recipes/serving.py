"""The short `best.py` of a winner that runs without torch. It has what a server runs, and leaves the rest to `recipe.py`."""

from runner.recipes.assembly import assemble, definitions
from runner.recipes.source import MAIN, PIN, PIPELINE, call, literal
from runner.records.machine import Resolved
from runner.records.setup import Setup

RECIPE = "recipe.py"
USAGE = """How to use it, after `pip install -r requirements.txt`:

    import best
    output = best.load()(*args, **kwargs)  # NumPy arrays or tensors, as the model takes them{}

This file has all that `load()` runs. recipe.py is for whatever takes the torch model, and checks other machines.
"""
PIPELINE_USAGE = "\n    answers = best.pipeline()(inputs)  # texts or images, by processing.py"
INTERFACE = '''
def load(model=None):
    """Load the fast model that was measured. Given `model`, calls that it was not built for fall back to `model`."""
    folder = Folder(__file__)
    if model is not None:
        return from_recipe("load")(model)
    if folder.differences() or folder.lacks_cores:
        return pickled_as(from_recipe("load")(), load)
{allocator}    graph = guarded_graph({graph}, folder.manifest, {describe})
    return pickled_as(as_function(graph, {method}), load)
{pipeline}

def prepare(model, *example_args, **example_kwargs):
    """Build the fast model from `model`'s weights, for calls like the example. `model` is changed in place."""
    return from_recipe("prepare")(model, *example_args, **example_kwargs)


def check(model=None):
    """Run the saved sample, and raise unless the output matches the original model's."""
    return from_recipe("check")(model)


def from_recipe(name):
    return code_in(Path(__file__).resolve().with_name("recipe.py"))[name]
'''
CALIBRATE = '''

def calibrate(model, calls):
    """Like `prepare`, but calibrate the int8 ranges on `calls`: each a tensor, or a tuple or dict of tensors."""
    return from_recipe("calibrate")(model, calls)
'''


def can_serve(setup: Setup) -> bool:
    return setup.mode.built_in and f"serve_{setup.mode.code}" in definitions() and setup.task.code == "inference"


def source(setup: Setup, resolved: Resolved, comment: str, is_flat: bool, has_pipeline: bool) -> str:
    precision = setup.precision if "precision" in setup.mode.traits.applies else None
    interface = INTERFACE.format(
        allocator="    keep_freed_memory()\n" if resolved.allocator == "steady" else "",
        graph=call(
            f"serve_{setup.mode.code}", "folder.path / folder.saved", threads=resolved.threads, precision=precision
        ),
        describe="described_flat" if is_flat else "functools.partial(described, takes_arrays=True)",
        method=literal(setup.model.options.get("method")),
        pipeline=PIPELINE,
    )
    if setup.instances > 1:
        interface += PIN.format(int(setup.instances), int(resolved.threads))
    if setup.is_calibrated:
        interface += CALIBRATE
    usage = USAGE.format(PIPELINE_USAGE if has_pipeline else "")
    return f'"""{usage}"""\n\n# {comment}.\n\n{assemble(interface)}{MAIN}'
