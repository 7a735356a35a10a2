"""What a comparison left out, and what makes it weak evidence."""

from runner.worker.check.error import as_real, in_pieces, largest_errors
from runner.worker.check.recording import Key, Recording
from runner.worker.check.references import References

MOST_NAMED = 3
CONSTANT_WITHIN = 1e-4


def caveats(references: References, expected: Recording) -> list[str]:
    found = []
    if unreached := list(dict.fromkeys(expected.unreached + references.cell.unreached)):
        found.append(f"{_named(unreached)} cannot be inspected, and was not compared")
    for kind in (kind for kind in expected.kinds if kind != "buffers"):
        keys = [key for key in expected.keys if key[0] == kind and expected.series(key)[0].is_floating_point()]
        flaws = {key: _flaw(expected, key, references.sequence.is_unseen) for key in keys}
        for flaw in "empty", "all zeros", "constant":
            flawed = [key for key in keys if flaws[key] == flaw]
            # Some of a model's gradients are always constant, such as that of its last bias under a mean.
            if flawed and (kind == "outputs" or flawed == keys):
                what = f"the {kind} are" if flawed == keys else f"{_named([''.join(key) for key in flawed])} is"
                found.append(f"{what} {flaw}, so agreement there is weak evidence")
    if not references.task.setup.mode.built_in and references.shares_one_model:
        found.append("model.factory returns the same object each time, so what the mode did to it, it did to eager too")
    return found


def frozen_counters(references: References) -> list[str]:
    """Warn of counters that eager updates and the mode does not: a trace skips whatever they trigger later."""
    eager, cell = references.eager, references.cell
    if not eager.changed_attributes:
        return []
    frozen = references.eager_task.state.counters() & set(eager.changed_attributes) - set(cell.changed_attributes)
    if not frozen:
        return []
    return [
        f"eager updates {_named([f'`{name}`' for name in sorted(frozen)])} and this mode does not, so any work that "
        "depends on it is missing from its time, and is not checked beyond these calls"
    ]


def _flaw(recording: Recording, key: Key, inputs_vary: bool) -> str | None:
    first, *later = series = recording.series(key)
    if not any(tensor.numel() for tensor in series):
        return "empty"
    if not any(piece.any() for tensor in series for (piece,) in in_pieces(tensor)):
        return "all zeros"
    if not inputs_vary:
        return "constant" if first.numel() > 1 and as_real(first).min() == as_real(first).max() else None
    if not later or any(tensor.shape != first.shape for tensor in later):
        return None
    errors = (error for tensor in later for error in largest_errors(tensor, first, recording.size(key)))
    is_constant = all(error <= CONSTANT_WITHIN for error in errors)
    return "constant" if is_constant else None


def _named(names: list[str]) -> str:
    more = f" (and {len(names) - MOST_NAMED} more)" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more
