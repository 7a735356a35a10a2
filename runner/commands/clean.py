"""`torch-matrix clean [--yes]`"""

import argparse

from runner.engine import disk_usage
from runner.environments import cache
from runner.records import shell
from runner.render.formats import terminal
from runner.render.numbers import size
from runner.render.sweep.blocks import Block, Line, Table

OF_UV = "uv keeps its downloads in a cache of its own, whose files these may share: `uv cache clean` empties that."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--yes", action="store_true", help="remove them, except for those that are in use")


def run(arguments: argparse.Namespace) -> int:
    found = disk_usage.kept()
    if not found:
        terminal.show([[Line("answer", "No environments or builds are kept.")]])
        return 0
    free = [one for one in found if not one.is_in_use]
    total = size(sum(one.bytes for one in free))
    rows = [[f"{one.what} (in use)" if one.is_in_use else one.what, size(one.bytes)] for one in found]
    places = dict.fromkeys(one.path if one.sweep else cache.root() for one in found)
    blocks: list[Block] = [Table(["what", "size"], rows), [Line("path", f"In {shell.quoted(one)}") for one in places]]
    if arguments.yes:
        for one in free:
            one.remove()
        blocks.append(
            [Line("answer", f"Removed {total}. What is needed again will be built again."), Line("note", OF_UV)]
        )
    else:
        blocks.append([Line("answer", f"To remove {total}:"), Line("command", shell.command("clean", "--yes"))])
    terminal.show(blocks)
    return 0
