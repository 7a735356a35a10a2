"""The saved model as a server runs it: from its file, without torch."""

from typing import Any

from .guard import guarding, refuse_call
from .pieces import in_pieces
from .runtimes.graph import rebuilding
from .way import Call


def guarded_graph(made: Call, manifest: dict[str, Any], describe: Call) -> Call:
    takes = manifest["takes"]
    if any_rows := manifest["any_rows"]:
        made, takes = in_pieces(made, *any_rows["piece"]), any_rows["takes"]
    return guarding(rebuilding(made, manifest["layout"]), takes, describe, refuse_call)
