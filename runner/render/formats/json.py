"""results.json: a line for each group and each cell, so that it is both quick to write and fit for `diff`."""

from runner.records import codec
from runner.records.results import Results


def render(results: Results) -> str:
    fields = []
    for name, value in codec.plain(results).items():
        if name in ("groups", "cells"):
            text = "[\n" + ",\n".join(f"    {codec.dumps(item)}" for item in value) + "\n  ]"
        else:
            text = codec.dumps(value)
        fields.append(f'  "{name}": {text}')
    return "{\n" + ",\n".join(fields) + "\n}\n"
