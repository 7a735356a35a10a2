"""What `resume` knows of the files that a model has read."""

import os

from runner.records.samples import Facts
from runner.records.sources import Sources
from runner.storage import read_files
from runner.storage.folder import SweepFolder
from tests.support.records import setup_of


def test_a_shard_that_keeps_its_size_is_known_to_have_been_replaced(project, tmp_path_factory):
    shard = tmp_path_factory.mktemp("shards") / "0.npz"
    shard.write_text("old")
    found = [(setup_of(), Facts(1, files={str(shard): "digest"}, folders=[str(shard.parent)]))]
    begun = Sources(started_in=str(project.path), project=str(project.path))
    sources = read_files.with_reads(begun, found, SweepFolder(project.path / "out"))
    assert not read_files.rewritten(sources)

    shard.write_text("new")
    os.utime(shard, (0, 0))

    assert not read_files.changes(sources) and "written or replaced" in read_files.rewritten(sources)[0]


def test_the_builds_of_an_earlier_search_are_not_the_users_files(project):
    built = project.write("out/jobs/builds/a/model.onnx.data", "weights")
    found = [(setup_of(), Facts(1, files={str(built): "digest"}))]

    assert not read_files.with_reads(
        Sources(started_in=str(project.path)), found, SweepFolder(project.path / "out-2")
    ).read
