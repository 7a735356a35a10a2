"""What `best` says of the winner's folder."""

from collections.abc import Iterator

from runner.records.results import Cell
from runner.records.samples import HandedOver, PipelineTrial
from runner.render.numbers import counted, figure, listed

REAL_WEIGHTS = {"weights": "DEFAULT", "pretrained": "true", "checkpoint": "FILE"}  # by the keys that a model has
MOST_ARGUMENTS = 8
TAKES = {"text": "texts", "pair": "pairs", "image": "files", "prompt": "prompts", "chat": "chats", "sound": "files"}
GIVES = {"label": "labels and scores", "vector": "vectors", "text": "text"}


def instructions(folder: HandedOver) -> list[tuple[str, str]]:
    """The two lines that use the folder, as (kind, text)."""
    if folder.pipeline:
        call = f"answers = best.pipeline()({TAKES[folder.pipeline.takes]})"
    elif folder.needs_example:
        call = "fast = best.prepare(model, *example)"
    else:
        call = "fast = best.load()" if folder.saved else "fast = best.load(model)"
    return [
        ("note", "To use it, put the folder best/ beside your program:"),
        ("command", "import best"),
        ("command", call),
    ]


def sentences(folder: HandedOver, cell: Cell) -> Iterator[str]:
    if folder.command:
        return
    if folder.pipeline:
        yield _pipeline(folder.pipeline)
    elif folder.no_pipeline:
        yield f"There is no pipeline(): {folder.no_pipeline}."
    if folder.accepts and not folder.pipeline:
        rows = ", in any number of rows" if folder.piece_rows else ""
        yield f"It takes inputs like those that were measured{rows}; the report has their shapes."
    if folder.random_weights and any(map(cell.setup.model.options.get, REAL_WEIGHTS)):
        yield "Some weights are random, such as a new head's. Give them all with model.checkpoint=FILE."
    elif folder.random_weights:
        keys = [f"model.{key}={value}" for key, value in REAL_WEIGHTS.items() if key in cell.setup.model.options]
        fix = f"{' or '.join(keys or ['model.checkpoint=FILE'])}, or call prepare(your_model, example)"
        yield f"The weights are random{f', in {folder.saved} too. For real ones, add {fix}' if folder.saved else ''}."


def details(folder: HandedOver, cell: Cell) -> Iterator[str]:
    """What the pipeline's trial has found, and which calls `load()` takes."""
    if folder.pipeline:
        yield _trial(folder.pipeline)
    if not folder.command:
        yield from _loading(folder, cell)


def _pipeline(trial: PipelineTrial) -> str:
    text = (
        f"The pipeline gives {GIVES[trial.gives]} for any number of {trial.takes}s. In a short trial it had "
        f"about {trial.library_ms / trial.ms:.1f} times the speed of {trial.library}."
    )
    if trial.takes in ("text", "pair") and trial.batch_size == 1:
        text += " It takes one at a time, as was evaluated; for work in bulk, search with batch_size=16."
    return f"{text} A text of over {trial.most_tokens:,} tokens raises." if trial.most_tokens else text


def _trial(trial: PipelineTrial) -> str:
    likeness = f"{trial.likeness:.0%} got the same label, and no score moved by more than {trial.largest_gap:.2g}"
    if trial.gives == "vector":
        likeness = f"the two had a mean cosine of {trial.likeness:.4f}"
    if trial.gives == "text":
        likeness = f"{round(trial.likeness * trial.inputs)} got the same greedy text"
    return (
        f"pipeline() took {figure(trial.ms)} ms for each {trial.takes}, of which the model took "
        f"{figure(trial.model_ms)}, and {trial.library} took {figure(trial.library_ms)} ms. "
        f"That is a short trial on {counted(trial.inputs, trial.takes)}, where {likeness}."
    )


def _loading(folder: HandedOver, cell: Cell) -> Iterator[str]:
    why = f", since it cannot be saved ({folder.unsaved})" if folder.unsaved else ""
    how = f"load() gives it from {folder.saved}." if folder.saved else f"load(model) builds it from your model{why}."
    if folder.needs_example:
        how = "Its inputs cannot be stored, so build it with prepare(model, *example)."
    if method := cell.setup.model.options.get("method"):
        how += f" It runs the model's {method}."
    otherwise = "raises, or goes to the model under load(model)" if folder.saved else "goes to the model itself"
    if accepts := "; ".join(folder.accepts[:MOST_ARGUMENTS]):
        if len(folder.accepts) > MOST_ARGUMENTS:
            accepts += " and more (see manifest.json)"
        yield f"{how} It accepts {accepts}, with other arguments at their defaults. Any other call {otherwise}."
        has_fixed_rows = cell.facts and not any(axis == 0 for size in cell.facts.sizes for _, axis in size.places)
        if folder.piece_rows:
            pieces = f"load() also takes any other number of rows, in pieces of {folder.piece_rows}."
            yield f"{pieces} To run more at once, search with 'model.sizes.batch=[1,64]'." if has_fixed_rows else pieces
        elif has_fixed_rows and cell.setup.task.code == "inference" and cell.setup.shapes == "fixed":
            yield "For other numbers of rows, search with 'model.sizes.batch=[1,64]'."
        if cell.checked_shapes:
            shapes = listed([str(shape) for shape in cell.checked_shapes], 6)
            yield f"Besides the data's own sizes, it was checked at {shapes}."
    elif cell.setup.mode.traits.own_loop:
        yield f"load().generate takes and gives token ids as the model's does. A setting that it lacks {otherwise}."
    elif cell.setup.apply_to and not cell.setup.mode.is_eager and not cell.setup.mode.uses_inductor:
        yield f"{how} Each part is built when it is called, for up to four kinds of call; any more run in eager."
    else:
        yield f"{how} It accepts whatever the model does."
