"""A model's results over a sequence of calls, on the host, where they can be compared and stored."""

import dataclasses
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from runner.records.samples import OutputSample
from runner.ways.arguments import nodes
from runner.ways.structures import is_array, is_opaque, leaves
from runner.worker.check.error import is_inexact, ordinary_size, sizes_by_column
from runner.worker.describe.fingerprints import output_sample
from runner.worker.tasks.task import Observation, Updates

Key = tuple[str, str]  # a kind, such as `gradients`, and a path within it
OUTPUTS = "outputs"
SAME_CLASSES = {"OrderedDict": "dict", "Parameter": "Tensor"}

# A tensor that is zero in theory, such as the gradient of a bias before BatchNorm, holds only rounding error, so its
# own size is no scale for errors. In these kinds, the scale has a lower bound that comes from the other tensors.
FLOORED_KINDS = ("gradients", "buffers")
FLOOR_SHARE = 0.01
SAMPLED_CALLS = 3


@dataclass
class Recording:
    calls: list[dict[str, dict[str, torch.Tensor]]] = field(default_factory=list)  # each by kind, then by path
    unreached: list[str] = field(default_factory=list)
    structure: dict[str, str] = field(default_factory=dict)  # the class of each value in the first output
    written: list[str] = field(default_factory=list)  # the parts of its arguments that the first call changed
    changed_attributes: list[str] = field(default_factory=list)
    inputs: list[float] = field(default_factory=list)  # of the first call: its shapes and a few values
    weights: list[float] = field(default_factory=list)  # a few values
    length: int = 0  # the number of inputs; the first may get two calls
    ends_with_update: bool = False  # its last call came after a change of the weights that train
    updates: list[Updates] = field(default_factory=list)  # from a step on each of the first inputs, if requested
    name: str = ""
    call_ms: float = 0  # roughly, of the last call
    is_random: bool = False  # a call has drawn random numbers
    # Of a pure eager baseline, whose results follow from the inputs alone: what another cell needs to make its calls.
    shared_calls: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self._sizes: dict[Key, float] = {}
        self._scales: dict[Key, torch.Tensor | float] = {}

    def add(self, observation: Observation) -> None:
        """Record one call. Tensors are copied, as the next call may overwrite gradients, buffers and even outputs."""
        call: dict[str, dict[str, torch.Tensor]] = {kind: {} for kind in observation}
        if not self.calls:
            found = nodes(observation.get(OUTPUTS), "the output", set())
            class_names = {path: type(one).__name__ for path, one in found}
            self.structure = {path: SAME_CLASSES.get(name, name) for path, name in class_names.items()}
        for kind, values in observation.items():
            for path, leaf in leaves(values):
                if (tensor := _as_tensor(leaf)) is not None:
                    call[kind][path] = tensor
                elif is_opaque(leaf):
                    name = f"{kind}{path} ({type(leaf).__name__})"
                    if name not in self.unreached:
                        self.unreached.append(name)
        self.calls.append(call)

    @property
    def keys(self) -> list[Key]:
        return list(dict.fromkeys((kind, path) for call in self.calls for kind in call for path in call[kind]))

    @property
    def kinds(self) -> list[str]:
        return list(dict.fromkeys(kind for kind, _ in self.keys))

    @property
    def bytes(self) -> int:
        return sum(tensor.nbytes for call in self.calls for found in call.values() for tensor in found.values())

    @property
    def output_dtypes(self) -> set[torch.dtype]:
        return {tensor.dtype for tensor in self.calls[0].get(OUTPUTS, {}).values()}

    def before_update(self) -> "Recording":
        """The calls that do not depend on which weights train."""
        return (
            dataclasses.replace(self, calls=self.calls[:-1], ends_with_update=False) if self.ends_with_update else self
        )

    def series(self, key: Key) -> list[torch.Tensor]:
        kind, path = key
        return [call[kind][path] for call in self.calls if path in call.get(kind, {})]

    def size(self, key: Key) -> float:
        """The magnitude against which errors in a tensor's small elements are judged, over all calls."""
        if key not in self._sizes and key[0] in FLOORED_KINDS:
            floats = [other for other in self.keys if other[0] == key[0] and is_inexact(self.series(other)[0])]
            sizes = {other: ordinary_size(self.series(other)) for other in (*floats, key)}
            floor = FLOOR_SHARE * sorted(sizes.values())[len(sizes) * 3 // 4]
            self._sizes |= {other: max(size, floor) for other, size in sizes.items()}
        elif key not in self._sizes:
            self._sizes[key] = ordinary_size(self.series(key))
        return self._sizes[key] or 1.0

    def scale(self, key: Key) -> torch.Tensor | float:
        """The same for each element, since an output may hold columns in different units."""
        if key not in self._scales:
            size = self.size(key)
            self._scales[key] = sizes_by_column(self.series(key), size) if key[0] == OUTPUTS else size
        return self._scales[key]

    def output_sample(self) -> OutputSample:
        """Sample the first calls, which every cell makes. A task without outputs uses the first kind it records."""
        first = dataclasses.replace(self, calls=self.calls[:SAMPLED_CALLS])
        keys = [key for key in first.keys if key[0] == first.kinds[0]]
        return output_sample({"".join(key): first.series(key) for key in keys}, self.is_random)

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".partial").open("wb") as file:  # the process may be ended at any time
            torch.save({entry.name: getattr(self, entry.name) for entry in dataclasses.fields(self)}, file)
        path.with_suffix(".partial").replace(path)

    @classmethod
    def load(cls, path: Path) -> "Recording":
        return cls(**torch.load(path, weights_only=True, mmap=True))


def _as_tensor(leaf: Any) -> torch.Tensor | None:
    if isinstance(leaf, torch.Tensor):
        tensor = leaf.detach()
        tensor = tensor.dequantize() if tensor.is_quantized else tensor
        tensor = torch.cat([part.flatten() for part in tensor.unbind()]) if tensor.is_nested else tensor.to_dense()
        tensor = tensor.as_subclass(torch.Tensor).to("cpu", copy=True)
        return tensor.float() if tensor.is_floating_point() and tensor.itemsize == 1 else tensor
    if is_array(leaf):
        return torch.tensor(leaf.copy())
    if isinstance(leaf, float | complex):
        return torch.tensor(leaf)
    if isinstance(leaf, int):
        return torch.tensor(leaf % 2**63)
    if isinstance(leaf, str | bytes):
        return torch.tensor(zlib.crc32(ascii(leaf).encode()))
    return None
