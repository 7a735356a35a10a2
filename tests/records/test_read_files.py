"""What `resume` knows of the files that a model has read."""

import os

from runner.masking.digests import folder_digest
from runner.records.samples import Facts
from runner.records.sources import Read, Sources
from runner.storage import read_files
from runner.storage.folder import SweepFolder
from tests.support.records import setup_of


def test_a_shard_that_keeps_its_size_is_known_to_have_been_written(project):
    shard, folder = project.write("shards/0.npz", "old"), SweepFolder(project.write("out/results.json", "").parent)
    sources = Sources(read=[Read(f"{shard.parent}/", *folder_digest(shard.parent))])
    assert not read_files.rewritten(sources, folder)

    shard.write_text("new")
    os.utime(folder.results, (0, 0))

    assert not read_files.changes(sources)
    assert read_files.rewritten(sources, folder) == [f"{shard} has been written since"]


def test_the_builds_of_an_earlier_search_are_not_the_users_files(project):
    built = project.write("out/jobs/builds/a/model.onnx.data", "weights")
    found = [(setup_of(), Facts(1, files={str(built): "digest"}))]

    assert not read_files.with_reads(
        Sources(started_in=str(project.path)), found, SweepFolder(project.path / "out-2")
    ).read
