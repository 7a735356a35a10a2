"""Each copy of a project shows the user's files as they are, whatever was done to the copies before it."""

import itertools

from runner.sandbox import changes
from runner.sandbox.project_copy import CROWDED_FOLDER, ProjectCopy
from runner.sandbox.spare_folders import SpareFolders


def test_a_folder_of_links_is_used_again_only_if_it_and_its_original_are_unchanged(project, tmp_path_factory):
    for name, number in itertools.product(("kept", "emptied", "grown"), range(CROWDED_FOLDER + 1)):
        project.write(f"data/{name}/{number}", "")
    scratch, data = tmp_path_factory.mktemp("scratch"), project.path / "data"
    first = ProjectCopy(scratch / "first", project.path, spares := SpareFolders(scratch))
    before, inode = first.listing(), first.own_place(data / "kept").stat().st_ino

    first.own_place(data / "emptied/0").unlink()
    assert changes.changed(before, first.listing()) == [str(data / "emptied")]
    first.give_back_spares()
    project.write("data/grown/new", "")
    second = ProjectCopy(scratch / "second", project.path, spares).own_place(data)

    assert (second / "kept").stat().st_ino == inode
    assert {path.relative_to(second) for path in second.rglob("*")} == {p.relative_to(data) for p in data.rglob("*")}
