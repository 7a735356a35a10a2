"""A view of the whole file system in which every write goes to a layer that is thrown away.

The view starts read-only, and overlays then open it up. So whatever no overlay can cover is still safe.
"""

import contextlib
import os
import re
import shutil
import tempfile
from pathlib import Path

from runner.sandbox import linux

KERNEL_FOLDERS = (Path("/proc"), Path("/sys"), Path("/dev"))
SHARED_MEMORY = Path("/dev/shm")
LARGEST_COPIED_FILE = 2**20


class View:
    """Builds the view at `root`. The process must have a mount namespace of its own."""

    def __init__(self, folder: Path, is_root: bool, open_paths: list[Path]) -> None:
        """`folder` takes the layers. The folders on the way to `open_paths` become writable whoever owns them."""
        self.root, self._layers = folder / "root", folder / "layers"
        self._is_root, self._open_paths = is_root, open_paths
        self._mounts = _mount_points()
        self.written: dict[Path, Path] = {}  # for each covered folder, where its writes go

    def build(self, writable: list[Path]) -> None:
        """Cover everything but the folders in `writable`, in which writes are real."""
        self.root.mkdir()
        linux.mount(self.root, self.root, flags=linux.MS_BIND)
        linux.mount("none", self.root, flags=linux.MS_UNBINDABLE)  # so that the view does not hold itself
        self._choose_a_disk()
        self._show(Path("/"))
        for socket in _listening_sockets():  # nobody answers at a socket that is seen through an overlay
            with contextlib.suppress(OSError):
                linux.mount(socket, self._inside(socket), flags=linux.MS_BIND)
                linux.make_read_only(self._inside(socket))
        for folder in writable:
            linux.mount(folder, self._inside(folder), flags=linux.MS_BIND)

    def _inside(self, path: Path) -> Path:
        return self.root / path.relative_to("/")

    def _new_layer(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._layers))

    def _choose_a_disk(self) -> None:
        """Keep the layers on disk if that can hold them, or else in memory. Raise if there are no overlays at all."""
        self._layers.mkdir()
        try:
            self._try_an_overlay()
        except OSError:  # the disk is a network's, or a container's own overlay
            linux.mount("tmpfs", self._layers, "tmpfs", options="mode=700")
            self._try_an_overlay()

    def _try_an_overlay(self) -> None:
        lower, merged = self._new_layer(), self._new_layer()
        (lower / "folder").mkdir()
        self._mount_overlay(lower, merged)
        (merged / "folder").rmdir()
        (merged / "folder").mkdir()  # this needs extended attributes

    def _show(self, path: Path) -> None:
        """Put the path into the view, with all that is mounted below it."""
        linux.mount(path, self._inside(path), flags=linux.MS_BIND | linux.MS_REC)
        linux.make_read_only(self._inside(path))
        self._cover(path)

    def _cover(self, folder: Path) -> None:
        """Make a read-only folder of the view take writes, as far as the system allows."""
        if not (os.access(folder, os.R_OK | os.X_OK) and folder.is_dir()):
            self._cover_mounts_below(folder)
        elif folder in KERNEL_FOLDERS:
            linux.mount(folder, self._inside(folder), flags=linux.MS_BIND | linux.MS_REC)
            if folder == SHARED_MEMORY.parent and SHARED_MEMORY.is_dir():
                self._rebuild(SHARED_MEMORY.resolve(), self._new_shared_memory())
        elif self._mounts.get(folder) == "autofs" or os.statvfs(folder).f_flag & os.ST_RDONLY:
            self._cover_mounts_below(folder)
        elif self._overlay(folder):
            for inner in self._mounts_below(folder):  # an overlay hides them
                self._show(inner)
        elif not self._mounts_below(folder):
            return  # its kind of file system takes no overlay
        elif os.access(folder, os.W_OK) and folder != Path("/"):
            self._rebuild(folder, self._new_layer())
        else:
            for entry in folder.iterdir():
                if not os.path.islink(entry):  # noqa: PTH114  it never raises
                    self._cover(entry)

    def _cover_mounts_below(self, folder: Path) -> None:
        for inner in self._mounts_below(folder):
            self._cover(inner)

    def _mounts_below(self, folder: Path) -> list[Path]:
        """The outermost mount points below the folder that this user can reach."""
        below = {point for point in self._mounts if folder in point.parents}
        outermost = (point for point in below if below.isdisjoint(point.parents))
        return sorted(point for point in outermost if os.access(point, os.F_OK))

    def _overlay(self, folder: Path) -> bool:
        """Try to cover the folder. An ordinary user cannot if something is mounted below it."""
        try:
            self.written[folder] = self._mount_overlay(folder, self._inside(folder))
        except OSError:
            return False
        return True

    def _mount_overlay(self, lower: Path, target: Path) -> Path:
        layer = self._new_layer()
        (layer / "work").mkdir()
        self._imitate(lower, layer / "upper")
        # A user namespace cannot copy up a folder of another owner or group, so those are made beforehand.
        for path in self._open_paths:
            for step in reversed([path, *path.parents]):
                if lower in step.parents and os.path.isdir(step):  # noqa: PTH112  it never raises
                    self._imitate(step, layer / "upper" / step.relative_to(lower))
        # Renaming a folder needs redirect_dir, which only root may have. The paths are spelt to need no escaping.
        option = "redirect_dir=on" if self._is_root else "userxattr"
        descriptor = os.open(lower, os.O_PATH)
        os.chdir(layer)
        options = f"lowerdir=/proc/self/fd/{descriptor},upperdir=upper,workdir=work,index=off,{option}"
        try:
            linux.mount("overlay", target, "overlay", options=options)
        finally:
            os.close(descriptor)
        return layer / "upper"

    def _rebuild(self, folder: Path, layer: Path) -> None:
        """Put the empty `layer` in the folder's place, and fill it entry by entry. Large files stay read-only."""
        self._imitate(folder, layer)
        linux.mount(layer, self._inside(folder), flags=linux.MS_BIND)
        self.written[folder] = layer
        for entry in folder.iterdir():
            with contextlib.suppress(FileNotFoundError, PermissionError):  # it is gone, or not this user's to see
                if entry.is_symlink() or _is_small_and_writable(entry):
                    shutil.copy2(entry, layer / entry.name, follow_symlinks=False)
                    continue
                if entry.is_dir():
                    (layer / entry.name).mkdir()
                else:
                    (layer / entry.name).touch()
                self._show(entry)

    def _new_shared_memory(self) -> Path:
        """A real tmpfs as large as the system's, since loaders and NCCL map and pin its pages in every step."""
        layer = self._new_layer()
        linux.mount("tmpfs", layer, "tmpfs", options=f"size={shutil.disk_usage(SHARED_MEMORY).total}")
        return layer

    def _imitate(self, folder: Path, copy: Path) -> None:
        """Make a folder that allows this user what the original does."""
        copy.mkdir(exist_ok=True)
        original = folder.stat()
        mode = original.st_mode
        if os.geteuid() == 0:
            with contextlib.suppress(OSError):  # the owner may be unknown in this namespace
                os.chown(copy, original.st_uid, original.st_gid)
        elif original.st_uid != os.geteuid():
            rights = sum(right for right in (os.R_OK, os.W_OK, os.X_OK) if os.access(folder, right))
            mode = (mode & ~0o700) | (rights << 6)
        copy.chmod(mode)


def _is_small_and_writable(file: Path) -> bool:
    return file.is_file() and file.stat().st_size <= LARGEST_COPIED_FILE and os.access(file, os.R_OK | os.W_OK)


def _mount_points() -> dict[Path, str]:
    """The kind of file system at each mount point."""
    found = {}
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, escaped, kind, *_ = line.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), escaped)
        found[Path(os.fsdecode(point))] = kind.decode()
    return found


def _listening_sockets() -> set[Path]:
    names = re.findall(rb"(?m)^(?:\S+ +){7}(/.*)$", Path("/proc/net/unix").read_bytes())
    return {Path(os.path.realpath(os.fsdecode(name))) for name in set(names)}
