"""How far one cell's outputs are from those of its counterpart in another sweep, by the samples that both kept."""

from statistics import median

from runner.records.results import Answers, Distance
from runner.records.samples import Fingerprint, OutputSample

ROUNDING = 1e-3  # of float32 through a deep model, whose random weights and inputs round differently too


def distance(original: Answers, new: Answers) -> Distance | None:
    """None if the two have neither outputs nor a metric in common."""
    has_metric = original.metric is not None and new.metric is not None and original.metric_name == new.metric_name
    name, metric, original_metric = (new.metric_name, new.metric, original.metric) if has_metric else (None, None, None)
    if not (original.sample and new.sample and original.sample.tensors):
        return Distance(None, None, "", False, name, metric, original_metric) if has_metric else None
    error, where = _largest_error(original.sample, new.sample)
    is_random = original.sample.is_random or new.sample.is_random
    if original.sample.tensors == new.sample.tensors:
        return Distance("same", 0, "", is_random, name, metric, original_metric)
    is_rounding = error is not None and error <= ROUNDING
    return Distance("rounding" if is_rounding else "different", error, where, is_random, name, metric, original_metric)


def _largest_error(original: OutputSample, new: OutputSample) -> tuple[float | None, str]:
    """The error, or None if the outputs have another form, and the place that has it."""
    errors = {}
    for place, ours in original.tensors.items():
        theirs = new.tensors.get(place)
        if theirs is None or len(ours.sample) != len(theirs.sample):
            return None, place
        errors[place] = _error(ours, theirs)
    worst = max(errors, key=errors.__getitem__)
    return errors[worst], worst


def _error(original: Fingerprint, new: Fingerprint) -> float:
    """A value is judged by its own size, and a small one by that of an ordinary one."""
    ordinary = median([abs(value) for value in original.sample if value] or [1])
    return max(abs(a - b) / max(abs(a), ordinary) for a, b in zip(original.sample, new.sample, strict=True))
