"""The short `best.py` of a winner that needs no torch: what a server runs. `recipe.py` has the rest."""

from typing import Any

from runner.recipes.assembly import assemble, definitions
from runner.recipes.source import PIN, PIPELINE, call, literal
from runner.records.machine import Resolved
from runner.records.setup import Setup
from runner.records.text import printable

RECIPE = "recipe.py"
USAGE = """All that a server runs; the rest is in recipe.py. Install requirements.txt, `import best`, and:

    {}  # NumPy arrays or tensors, as the model takes them{}
"""
CALL, GENERATING_CALL = "output = best.load()(*args, **kwargs)", "ids = best.load().generate(**prompt)"
PIPELINE_USAGE = "\n    answers = best.pipeline()(inputs)  # from raw inputs, by processing.py"
INTERFACE = '''
def load(model=None):
    """Load the fast model that was measured. Given `model`, calls that it was not built for fall back to `model`."""
    if model is not None:
        return code_in(__file__, "recipe.py")["load"](model)
    folder = Folder(__file__)
    may_lack = set(folder.manifest["cpu_features"]) - set(listed_features()) or (os.cpu_count() or 1) < {threads}
    if folder.differences() or may_lack:  # recipe.py then warns, and tries the sample
        return pickled_as(code_in(__file__, "recipe.py")["load"](), folder, load)
{allocator}{loading}
    return pickled_as(as_function(call, {method}), folder, load)
{pipeline}

def prepare(model, *example_args, **example_kwargs):
    """Build the fast model from `model`'s weights, for calls like the example. `model` is changed in place."""
    return code_in(__file__, "recipe.py")["prepare"](model, *example_args, **example_kwargs)


def check(model=None):
    """Run the saved sample, and raise unless the output matches the original model's."""
    return code_in(__file__, "recipe.py")["check"](model)
'''
GUARDED = """    graph = {graph}
    run, takes = {run}, {takes}
    call = guarding(run, takes, {describe}, refuse_call)"""
ONE_OUTPUT = "(lambda inputs, args, kwargs: graph(*inputs)[0])"
MAIN = """

if __name__ == "__main__":  # it checks the folder
    runpy.run_path(str(Path(__file__).with_name("recipe.py")), run_name="__main__")
"""
CALIBRATE = '''

def calibrate(model, calls):
    """Like `prepare`, but calibrate the int8 ranges on `calls`: each a tensor, or a tuple or dict of tensors."""
    return code_in(__file__, "recipe.py")["calibrate"](model, calls)
'''


def can_serve(setup: Setup) -> bool:
    is_one_call = setup.task.code == "inference" or setup.mode.traits.own_loop
    return setup.mode.built_in and f"serve_{setup.mode.code}" in definitions() and is_one_call


def source(setup: Setup, resolved: Resolved, manifest: dict[str, Any]) -> str:
    precision = setup.precision if "precision" in setup.mode.traits.applies else None
    served = call(
        f"serve_{setup.mode.code}", "folder.path / folder.saved", threads=resolved.threads, precision=precision
    )
    generates = setup.mode.traits.own_loop
    interface = INTERFACE.format(
        threads=int(resolved.threads),
        allocator="    keep_freed_memory()\n" if resolved.allocator == "steady" else "",
        loading=f"    call = {served}" if generates else _guarded(served, manifest),
        method=literal("generate" if generates else setup.model.options.get("method")),
        pipeline=PIPELINE,
    )
    if setup.instances > 1:
        interface += PIN.format(int(setup.instances), int(resolved.threads))
    if setup.is_calibrated:
        interface += CALIBRATE
    usage = USAGE.format(GENERATING_CALL if generates else CALL, PIPELINE_USAGE if manifest["pipeline"] else "")
    code = assemble(interface, ["os"], has_titles=False)
    return f'"""{usage}"""\n\n# {printable(manifest["summary"])}.\n{code}{MAIN}'


def _guarded(graph: str, manifest: dict[str, Any]) -> str:
    takes = 'folder.manifest["takes"]'
    if any_rows := manifest["any_rows"]:
        graph, takes = (
            call("in_pieces", graph, *map(literal, any_rows["piece"])),
            'folder.manifest["any_rows"]["takes"]',
        )
    return GUARDED.format(
        graph=graph,
        run=ONE_OUTPUT if manifest["layout"] == "tensor" else 'rebuilding(graph, folder.manifest["layout"])',
        takes=takes,
        describe="described_flat" if _is_flat(manifest["takes"]) else "functools.partial(described, takes_arrays=True)",
    )


def _is_flat(takes: dict[str, Any]) -> bool:
    kinds = (kind for path, kind in takes["arguments"].items() if path != "**kwargs")
    return all(isinstance(kind, dict) or kind in ("True", "False", "None") for kind in kinds)
