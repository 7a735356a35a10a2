"""What a maintainer adds, tried on a copy of the package."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.records import planned

ROOT = Path(__file__).parents[2]
NEW_WAY = """    packing: str = _axis("how to pack the weights", "none", choices=("none", "int4"), is_lossy=True)\n"""
SCRIPT = """
import json
from runner.matrix import help
from runner.records.errors import UserError
from runner.render.sweep.wording import title
from runner.tracking.names import cell_key
from tests.support.records import planned

results = planned("mode=compile", "packing=none,int4", "mode.tiling=false,true")
try:
    planned("packing=int5")
except UserError as error:
    refusal = str(error)
cells = [[cell.id, cell.name, cell.setup.is_lossy, cell_key(cell)] for cell in results.cells]
print(json.dumps([cells, len(results.groups), title(results.cells[2:], results.swept), help.axes("way"), refusal]))
"""


def test_a_new_way_is_an_entry_and_a_row_and_a_new_option_one_line_and_neither_changes_an_id(tmp_path):
    for folder in "runner", "conf", "sweeps", "tests/support":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    table = tmp_path / "runner/records/setup.py"
    table.write_text(table.read_text().replace("    seed: int = 0\n", f"{NEW_WAY}    seed: int = 0\n"))
    with (tmp_path / "conf/mode/compile.yaml").open("a") as file:
        file.write("tiling: false\n")
    unlisted = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert "packing is no key that can be set" in unlisted.stderr
    rows = tmp_path / "runner/records/applicability.py"
    rows.write_text(rows.read_text().replace("TABLE = (\n", 'TABLE = (\n    Row(("packing",)),\n'))
    printed = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    cells, groups, title, help_text, refusal = json.loads(printed.stdout)

    ids, names, lossy, keys = zip(*cells, strict=True)
    assert (ids[0], len({id_[:12] for id_ in ids}), groups) == (planned("mode=compile").cells[0].id, 4, 1)
    assert (names[2], lossy) == ("packing=int4 tiling=false", (False, False, True, True))
    assert ("packing" in keys[0], "packing_int4" in keys[2], "packing=int4" in title) == (False, True, True)
    assert "how to pack the weights (none, int4)" in help_text
    assert "Did you mean int4" in refusal
