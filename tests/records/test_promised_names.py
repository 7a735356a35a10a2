import json
from pathlib import Path

import pytest

from runner.tracking.names import cell_key
from tests.support.records import planned

RELEASED = json.loads((Path(__file__).parent.parent / "stored" / "cells-of-39fb0a6.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("arguments", RELEASED)
def test_ids_names_and_mlflow_keys_are_those_of_the_first_release(arguments):
    cells = planned(*arguments.split()).cells
    assert [f"{c.id} | {c.group} | {c.name} | {c.way} | {cell_key(c)}" for c in cells] == RELEASED[arguments]
