"""What all tasks share: the model under its recipe, and the state that is put back between steps."""

import contextlib
import copy
import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterator
from typing import Any, ClassVar

import torch
from torch import nn

from runner.records.errors import UserError, suggest
from runner.records.machine import Resolved
from runner.records.samples import DATA, RecipeInputs, Size
from runner.records.setup import Setup
from runner.ways.aliases import with_forward
from runner.ways.arguments import takes_of, tensor_paths
from runner.ways.settings.precision import Autocast
from runner.ways.structures import floats
from runner.ways.watching import count_own_hooks
from runner.ways.way import Example, converting
from runner.worker import recipe
from runner.worker.data import placement
from runner.worker.data.source import Batch, Source
from runner.worker.describe.fingerprints import sample_weights
from runner.worker.state.model_state import State, named_state
from runner.worker.state.snapshot import Snapshot
from runner.worker.tasks.batches import Batches
from runner.worker.user_code.references import find

Mark = Callable[[str], None]  # told the name of each phase as it ends
Observation = dict[str, Any]  # what is compared with eager, by kind: outputs, gradients, ...
Updates = dict[str, torch.Tensor | None]  # what a step adds to each weight, on the host; None if nothing

STEPS_BETWEEN_RESTORES = 8


class NonFiniteError(Exception):
    def __init__(self, trains: bool) -> None:
        super().__init__("the loss" if trains else "the output")
        self.remedy = "try a lower task.lr" if trains else "if that is meant, add measure.allow_nonfinite=true"


def ignore_phase(phase: str) -> None:
    pass


class Task(Batches):
    trains: ClassVar[bool] = False
    reference_strategy: ClassVar[str | None] = None  # the `requires_grad` that the others must agree with
    has_phases: ClassVar[bool] = False
    has_layer_times: ClassVar[bool] = True  # its phases are those that `LayerTimer` knows
    writes_frozen: ClassVar[bool] = False  # a step may change weights that need no gradient
    needs_model = False  # a step uses more of the model than its call
    updates_per_step = 1
    micro_batches = 1  # per step
    new_tokens: int | None = None
    call_has_gradients: bool | None = None  # set only where the user's step decides it

    def __init__(self, setup: Setup, source: Source, device: torch.device, dtype: torch.dtype | None = None) -> None:
        """`dtype` converts the model and its inputs, for a reference in higher precision."""
        # Sampled before any cast, to tell whether another build of the model has the same weights.
        self.initial_weights = sample_weights(source.module)
        super().__init__(setup, source, device, dtype)
        self.written = source.module  # as the user's own code knows it
        self.stepped = self.written  # or its quantized copy
        self.method = _method_of(self.written, setup.model.options.get("method"))
        self.model = with_forward(self.written, self.method)
        self.sizes = self._named_sizes()
        self.recipe_inputs = self._recipe_inputs()
        self.ways = recipe.imported(self._as_timed(dtype), self.recipe_inputs)
        self.recipe = self.ways.recipe()
        self._place(dtype)
        loss = placement.beside_the_model(source.loss, device, self.output_dtype)
        metric = placement.beside_the_model(source.metric, device, self.output_dtype)
        self.source = dataclasses.replace(source, loss=loss, metric=metric)
        self.batches = [self.draw(index) for index in range(len(self.batch_sizes))]
        # No step gets the tensors of the step before, so nothing can win by recognizing them.
        self.timed_batches = self.batches if len(self.batches) > 1 else [*self.batches, self.copy_of(self.batches[0])]
        self._inputs = Snapshot(tuple(self.timed_batches))
        self.mutates_inputs = False
        self.put_back: list[str] = []  # attributes of the model to restore before every step
        self.overflowing: list[str] = []  # the counters among them, which indexed out of bounds
        self.result: Any = None  # the latest loss or output that has not been looked at
        self.set_requires_grad()
        self.state = State(self.model, self.trains, self.writes_frozen)

    def has_optimizer(self) -> bool:
        return False

    def loss_scale(self) -> float:
        return 1

    def call_through(self, call: Callable[..., Any]) -> None:
        """Use `call` in the model's place from now on."""
        self.call = call

    def is_in_training_mode(self) -> bool:
        return self.trains

    def function(self, option: str) -> Callable[..., Any] | None:
        """The user's own function behind an option of the task."""
        reference = self.setup.task.functions.get(option)
        return find(reference) if reference else self.source.given.get(option)

    def set_requires_grad(self) -> None:
        """Apply the strategy to the model's parameters."""

    def step(self, batch: Batch, mark: Mark) -> None:
        raise NotImplementedError

    def in_phases(self, marked_ms: dict[str, float]) -> dict[str, float]:
        """A step's phases, from the times between its marks."""
        return marked_ms

    def observe(self, batch: Batch) -> Observation:
        raise NotImplementedError

    def updates(self, batch: Batch) -> Updates | None:
        """Take one whole step, and return what it adds to each weight. None for a task whose step changes no weight."""
        return None

    def settle(self) -> None:
        """Reach a steady state. Called once, after the first step and before any is timed."""

    def update_weights(self) -> bool:
        """Change the trainable weights, if any, so that a mode's stale copy of one shows in the next call."""
        return False

    def inputs_of(self, batch: Batch) -> tuple[Any, dict[str, Any]]:
        """The arguments and keywords of the model's call."""
        return batch.inputs

    def forward(self, batch: Batch) -> Any:
        return self.call(*batch.args, **batch.kwargs)

    def forward_in_eager(self) -> None:
        call = self.model_call()
        self.recipe.around(converting(self.model, self.recipe.convert))(*call.args, **call.kwargs)

    def grad_mode(self) -> contextlib.AbstractContextManager[Any]:
        return torch.enable_grad()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Enter the grad mode and backend flags that the model is always called under."""
        with self.grad_mode(), contextlib.ExitStack() as undo:
            for setting in self.recipe.settings:
                setting.set_flags(undo)
            yield

    def preparing(self) -> contextlib.AbstractContextManager[Any]:
        """Return the context that a mode traces or exports under."""
        return self.running()

    def for_mode(self) -> nn.Module:
        """Return the model to give the mode: a copy if torchao will quantize it, so the original stays exact."""
        if self.setup.quantizes_by_torchao:
            self.stepped = copy.deepcopy(self.written, {id(tensor): tensor for _, tensor in named_state(self.written)})
        return self.stepped

    def model_call(self) -> Example:
        """Return the example call that a mode is prepared with."""
        batch = self.example()
        example = Example(batch.args, batch.kwargs, self.trains, self.recipe.sizes)
        example.calibration = self._calibrating_tensors
        example.targets = batch.targets
        return example

    def sample_call(self) -> Example:
        """Return the call by which a folder is tried."""
        return self.model_call()

    def rows(self) -> float:
        return self.micro_batches * sum(self.batch_sizes) / len(self.batch_sizes)

    def adopt(self, fast: Callable[..., Any], made: Any = None, replaces_weights: bool = False) -> None:
        """Step with `fast` in the model's place from now on. It runs what the runtime has `made`."""
        self.call, self.loss, self._replaces_weights = fast, self.source.loss, replaces_weights
        if self.setup.precision != "float32" and not self.setup.apply_to:
            self.loss = Autocast(self.device.type, self.setup.precision).around(self.loss)
        self.state.restore(counters=True)
        if not self.setup.mode.is_eager:
            self.state.follow(made if isinstance(made, nn.Module) else self.model)
        self._upcoming = itertools.cycle([(batch, self.bind(batch)) for batch in self.timed_batches])

    def next_step(self) -> tuple[Batch, Callable[[], Any]]:
        """The next batch and its step. Restores what the last step changed, so call it outside the timed region."""
        self.put_state_back()
        if self.data and self.feed.loader and not self.data.survey.varies:  # otherwise the example stands for all
            batch = self.fetch()
            return batch, self.bind(batch)
        return next(self._upcoming)

    def put_state_back(self) -> None:
        if self.mutates_inputs:
            self._inputs.restore()
        if self.put_back:
            self._steady_state.restore(self.put_back)

    def fed_step(self, fetch: Callable[[], Batch], mark: Mark) -> None:
        """Fetch a batch of the user's data and take a step, with the wait as a phase of its own."""
        batch = fetch()
        mark(DATA)
        self.step(batch, mark)

    def hold_steady(self, attributes: Collection[str]) -> None:
        """Keep these attributes of the model as they are now."""
        self.put_back = sorted(attributes)
        if attributes:
            self._steady_state = self.state.snapshot(only_counters=True)

    def stop_counters(self) -> bool:
        """After an index out of bounds: rewind, and from now on restore the counters before every step."""
        counters = sorted(self.state.counters() & self.state.changed_attributes() - set(self.put_back))
        if counters:
            with self.running():
                self.state.rewind()
                self.next_step()[1]()
            self.hold_steady([*self.put_back, *counters])
            self.overflowing += counters
        return bool(counters)

    @property
    def own_bytes(self) -> int:
        """The memory of our copies of the state and inputs, which the user's program would not hold."""
        in_use = set() if self._replaces_weights else set(self.stepped.parameters())
        replaced = sum(weight.nbytes for weight in self.written.parameters() if weight not in in_use)
        return replaced + self.state.bytes + self._inputs.bytes * (3 if len(self.batches) == 1 else 2) // 2

    def take_weights_of(self, other: "Task") -> None:
        self.model.load_state_dict(other.model.state_dict())
        self.state = State(self.model, self.trains, self.writes_frozen)

    def bind(self, batch: Batch) -> Callable[[], Any]:
        return functools.partial(self.step, batch, ignore_phase)

    def restore(self) -> None:
        self.refuse_nonfinite()
        self.state.restore()
        self.mutates_inputs = self.mutates_inputs or bool(self._inputs.changed())

    def refuse_nonfinite(self) -> None:
        result, self.result = self.result, None
        if not self.setup.measure.allow_nonfinite and not all(map(_is_finite, floats(result))):
            raise NonFiniteError(self.trains)

    def _as_timed(self, dtype: torch.dtype | None) -> Setup:
        """Return the setup to write the recipe from.

        Plain eager is timed as the user runs it today, with no_grad round the loop and no wrapper round the model.
        """
        setup = self.setup.changed(dtype="auto") if dtype else self.setup
        is_as_today = setup.mode.is_eager and setup.requires_grad == "no_grad" and not setup.apply_to
        return setup.changed(as_shipped=False) if is_as_today else setup

    def _recipe_inputs(self) -> RecipeInputs:
        # The allocator is set before the model is built, for the references too.
        resolved = Resolved(str(self.device), torch.get_num_threads(), "system")
        hooks = count_own_hooks(self.written)
        return RecipeInputs(resolved, self.batch_sizes, self.is_in_training_mode(), sizes=self.sizes, hooks=hooks)

    def _named_sizes(self) -> list[Size]:
        if not self.ranges:
            return []
        batch = self.sample(0)
        paths = tensor_paths(takes_of(self.model, Example(batch.args, batch.kwargs, self.trains), is_strict=False))
        return [Size(one.least, one.most, [[paths[index], axis] for index, axis in one.places]) for one in self.ranges]

    def _calibrating_tensors(self) -> list[list[torch.Tensor]]:
        batches = [self.copy_of(batch) for batch in self.calibration()]
        self.ways.FACTS["calibration_rows"] = sum(map(self.rows_of, batches))
        return [batch.tensors for batch in batches]

    def _place(self, dtype: torch.dtype | None) -> None:
        model = self.model.to(dtype) if dtype else self.model
        self.recipe.place(self.written)

        def call(lengths: set[int]) -> None:
            self.lengths = lengths
            batch = self.example()
            converting(model, self.recipe.convert)(*batch.args, **batch.kwargs)

        if self.device.type != "cpu":
            self.lengths = placement.find_lengths(model, lambda: self.sample(0), call)
        if any(nn.parameter.is_lazy(tensor) for _, tensor in named_state(model)):
            with torch.no_grad():
                call(self.lengths)
            self.recipe.place(self.written)  # its weights exist only now


def _is_finite(tensor: torch.Tensor) -> bool:
    """A finite sum shows it without a copy, which takes seconds for a language model's output."""
    return bool((tensor.itemsize > 1 and tensor.detach().sum().isfinite()) or tensor.isfinite().all())


def _method_of(model: nn.Module, name: str | None) -> str | None:
    if name and not callable(getattr(model, name, None)):
        own = [key for key in dir(model) if not hasattr(nn.Module, key) and callable(getattr(model, key, None))]
        raise UserError(f"{type(model).__name__} has no method `{name}`. {suggest(name, own)}".strip())
    return name
