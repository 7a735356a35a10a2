"""A script that looks round, writes in every way that it knows in each folder that it is given, and then trains.

Each way has a folder of its own, with `old` (a file), `db` (SQLite's) and `tree` (a folder with a file).
"""

import contextlib
import ctypes
import dbm.dumb
import gzip
import json
import logging
import mmap
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

WAYS = {}


def way(function):
    WAYS[function.__name__] = function


def shell(command):
    return lambda at: subprocess.run(command, shell=True, cwd=at, check=True, capture_output=True)


def opened(mode):
    def write(at):
        with (at / "old").open(mode) as file:
            file.write(b"new")

    return write


def in_c(function, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) == -1:
        raise OSError(ctypes.get_errno(), function)


WAYS |= {
    "overwrite": opened("wb"),
    "append": opened("ab"),
    "update": opened("r+b"),
    "create": lambda at: (at / "new").write_text("new"),
    "touch_new": lambda at: (at / "new").touch() or (at / "new").stat(),
    "touch_old": lambda at: (at / "old").touch(),
    "truncate": lambda at: os.truncate(at / "old", 1),
    "truncate_by_opening": lambda at: os.close(os.open(at / "old", os.O_RDONLY | os.O_TRUNC)),
    "unlink": lambda at: (at / "old").unlink(),
    "rename": lambda at: (at / "old").rename(at / "new"),
    "replace": lambda at: (at / "db").replace(at / "old"),
    "rename_folder": lambda at: (at / "tree").rename(at / "moved"),
    "move_folder": lambda at: shutil.move(at / "tree", at / "moved"),
    "rmtree": lambda at: shutil.rmtree(at / "tree"),
    "remake_folder": lambda at: shutil.rmtree(at / "tree") or (at / "tree").mkdir(),
    "makedirs": lambda at: (at / "a/b").mkdir(parents=True),
    "copy": lambda at: shutil.copy2(at / "db", at / "old"),
    "copytree": lambda at: shutil.copytree(at / "tree", at / "copy"),
    "symlink": lambda at: (at / "link").symlink_to("old"),
    "fifo": lambda at: os.mkfifo(at / "pipe"),
    "chmod": lambda at: (at / "old").chmod(0o400),
    "chown": lambda at: os.chown(at / "old", os.getuid() or 1, os.getgid()),
    "utime": lambda at: os.utime(at / "old", (1, 1)),
    "xattr": lambda at: os.setxattr(at / "old", "user.note", b"new"),
    "gzip": lambda at: gzip.open(at / "old", "wb").close(),
    "zip": lambda at: zipfile.ZipFile(at / "old", "w").close(),
    "tar": lambda at: tarfile.open(at / "old", "w").close(),
    "dbm": lambda at: dbm.dumb.open(str(at / "store"), "c").close(),
    "logging": lambda at: logging.FileHandler(at / "old", "w").close(),
    "c_unlink": lambda at: in_c("unlink", bytes(at / "old")),
    "c_creat": lambda at: in_c("creat", bytes(at / "old"), 0o644),
    "cp": shell("cp db old"),
    "mv": shell("mv tree moved"),
    "rm": shell("rm -r tree/*"),
    "redirect": shell("echo new > old"),
    "sed": shell("sed -i s/o/x/ old"),
    "dd": shell("dd if=db of=old conv=notrunc count=1"),
    "chmod_program": shell("chmod -R go-rwx tree"),
    "torch_save": lambda at: torch.save({}, at / "old"),
    "jit_save": lambda at: TRACED.save(str(at / "old")),
    "safetensors": lambda at: safetensors.torch.save_file({"a": torch.ones(1)}, at / "old"),
    "numpy": lambda at: numpy.ones(2).tofile(at / "old"),
    "memmap": lambda at: numpy.memmap(at / "old", mode="r+").fill(1),
    "parquet": lambda at: pyarrow.parquet.write_table(pyarrow.table({"a": [1]}), at / "old"),
    "tokenizer": lambda at: tokenizers.Tokenizer(tokenizers.models.BPE()).save(str(at / "old")),
}


@way
def hard_link(at):
    (at / "link").hardlink_to(at / "old")
    (at / "link").write_text("new")


@way
def mapped(at):
    with (at / "old").open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[0] = 1


@way
def by_descriptor(at):
    folder = os.open(at, os.O_RDONLY)
    os.unlink("old", dir_fd=folder)
    os.close(folder)


@way
def from_the_temporary_folder(at):
    descriptor, name = tempfile.mkstemp()
    os.close(descriptor)
    Path(name).replace(at / "old")


@way
def sqlite_by_uri(at):
    with contextlib.closing(sqlite3.connect(f"file:{at / 'db'}?mode=rw", uri=True)) as database:
        database.executescript("pragma synchronous=off; create table new (a)")


@way
def in_python_child(at):
    subprocess.run([sys.executable, "-S", "-c", "open('old', 'w')"], cwd=at, check=True, capture_output=True)


def look():
    """All that must be as under plain `python`."""
    return {
        "walk": sorted(f"{folder}/{name}" for folder, _, files in os.walk("data") for name in files),
        "rglob": sorted(map(str, Path("data").rglob("*.txt"))),
        "links": sorted(str(path) for path in Path("data").rglob("*") if path.is_symlink()),
        "realpath": [os.path.realpath(name) for name in (".", "linked", "data/link.txt", "data/long/0.txt")],
        "own": [__file__, sys.argv[0], sys.path[0], str(Path.cwd()), os.getuid()],
    }


def write_everywhere(folders, rank):
    """Return the ways that failed, by folder."""
    failed = {}
    for folder in folders:
        for name, write in WAYS.items():
            try:
                write(Path(folder).expanduser() / rank / name)
            except Exception as error:
                failed.setdefault(folder, {})[name] = repr(error)
    return failed


if __name__ == "__main__":
    print("SEES", json.dumps(look()))
    if not sys.argv[1:]:
        sys.exit()
    import numpy
    import pyarrow.parquet
    import safetensors.torch
    import tokenizers
    import torch

    rank, model = os.environ.get("RANK", "0"), torch.nn.Linear(2, 2)
    TRACED = torch.jit.trace(torch.nn.ReLU(), torch.ones(1))
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    if "--insist" in sys.argv:  # as most scripts do, it lets an error end it
        sys.argv.remove("--insist")
        assert not Path(f"from-rank-{rank}").exists()
        Path(f"from-rank-{rank}").touch()
        if "RANK" in os.environ:
            torch.distributed.barrier()
            assert len(list(Path().glob("from-rank-*"))) == 2
    print("FAILED", json.dumps(write_everywhere(sys.argv[1:], rank)))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    while True:
        model(torch.ones(2)).sum().backward()
        optimizer.step()
