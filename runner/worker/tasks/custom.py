"""The user's own function is the step. A mode applies to the model that it calls."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch

from runner.records.errors import CellError
from runner.ways.aliases import calling
from runner.ways.structures import floats, map_tensors
from runner.ways.way import Example
from runner.worker.data.source import Batch
from runner.worker.tasks.interception import Call, first_call
from runner.worker.tasks.optimizers import Optimizers, refuse_copied_weights
from runner.worker.tasks.task import Mark, Observation, ignore_phase
from runner.worker.tasks.train import Training
from runner.worker.user_code.references import arguments_named

UNMARKED = "rest"  # the phase after the function's last mark


class Custom(Training):
    """Runs `task.function`. Weights are restored even if the function takes no optimizer, as it may have its own."""

    has_layer_times = False
    needs_model = writes_frozen = True
    _has_had_gradients = False

    def is_in_training_mode(self) -> bool:
        asked = self.setup.task.options["train"]
        return "optimizer" in self._names if asked is None else asked

    def to_batch(self, item: Any) -> Batch:
        return Batch.from_loader(item) if "targets" in self._names else Batch((item,))

    def grad_mode(self) -> contextlib.AbstractContextManager[Any]:
        modes = {"no_grad": torch.no_grad, "inference_mode": torch.inference_mode}
        return modes.get(self.setup.requires_grad, torch.enable_grad)()

    def converted(self, tensor: torch.Tensor) -> torch.Tensor:
        """Apply the recipe's conversion to the batch, since the step may compute with it or call a submodule.

        A candidate of `best` does without, because `best.py` could not do this for the user.
        """
        is_helped = self.recipe.convert and not self.setup.as_shipped
        return self.recipe.convert(tensor) if is_helped else super().converted(tensor)

    def model_call(self) -> Example:
        if self._is_as_written:
            return super().model_call()
        call = self._first_call
        self.call_has_gradients = call.has_gradients
        return Example(call.args, call.kwargs, call.has_gradients, self.recipe.sizes)

    @contextlib.contextmanager
    def preparing(self) -> Iterator[None]:
        with self.running(), contextlib.nullcontext() if self._is_as_written else self._first_call.surroundings():
            yield

    def update_weights(self) -> bool:
        return self._has_had_gradients and super().update_weights()

    def adopt(self, fast: Callable[..., Any], made: Any = None, replaces_weights: bool = False) -> None:
        self.use(fast)
        super().adopt(fast, made)
        if self.is_in_training_mode():
            refuse_copied_weights(self)
        self._graded_inputs = [tensor for tensor in floats(self.timed_batches) if tensor.requires_grad]

    def use(self, model: Callable[..., Any]) -> None:
        """Give the user's function this model, and a new optimizer."""
        options, self.optimizers = self.setup.task.options, Optimizers(self, is_wanted="optimizer" in self._names)
        offered = {"model": model, "optimizer": self.optimizers.made, "scaler": self.optimizers.scaler}
        offered |= {"device": self.device, **dict.fromkeys(("batch", "targets", "mark")), **options["kwargs"]}
        fixed = arguments_named(self._function, offered, "task.function") | options["kwargs"]
        self._step = functools.partial(self._function, **fixed)

    def call_through(self, call: Callable[..., Any]) -> None:
        self.adopt(call)

    def bind(self, batch: Batch) -> Callable[[], Any]:
        step = functools.partial(self._step, **self._arguments(batch, ignore_phase))

        def run() -> None:
            self.result = None  # free the last step's graph before making the next
            self.result = step()

        return run

    def put_state_back(self) -> None:
        super().put_state_back()
        for tensor in self._graded_inputs:
            tensor.grad = None

    def step(self, batch: Batch, mark: Mark) -> None:
        self.result = None
        self.result = self._step(**self._arguments(batch, mark))
        mark(UNMARKED)

    def forward(self, batch: Batch) -> Any:
        return self._step(**self._arguments(batch, ignore_phase))

    def observe(self, batch: Batch) -> Observation:
        """Run one step and undo its update. Gradients are recorded as they arrive, since the step may clear them."""
        tensors, gradients = self.differentiated(batch), {}
        weights = {tensor: tensor.detach().clone() for tensor in self.state.parameters().values()}
        self.optimizers.restore(as_made=True)
        scale = self.optimizers.scaler.get_scale()

        def keep(name: str, tensor: torch.Tensor) -> None:
            assert tensor.grad is not None
            gradients[name] = tensor.grad.detach() / scale

        with contextlib.ExitStack() as hooks:
            for name, tensor in tensors.items():
                tensor.grad = None
                hooks.enter_context(tensor.register_post_accumulate_grad_hook(functools.partial(keep, name)))
            output = map_tensors(lambda tensor: tensor.detach().clone(), self.forward(batch))
        for tensor, before in weights.items():
            tensor.data.copy_(before)
        self.state.restore_frozen()
        self._has_had_gradients = bool(gradients)
        in_order = {name: gradients[name] for name in tensors if name in gradients}
        return {"outputs": output, "gradients": in_order, "buffers": self.state.buffers()}

    def _arguments(self, batch: Batch, mark: Mark) -> dict[str, Any]:
        inputs = batch.kwargs or (batch.args[0] if len(batch.args) == 1 else batch.args)
        offered = {"batch": inputs, "targets": batch.targets, "mark": mark}
        return {name: value for name, value in offered.items() if name in self._names}

    @property
    def _is_as_written(self) -> bool:
        """Whether no mode or autocast wraps the whole model, so that the step need not call its forward."""
        return bool(self.setup.apply_to) or (self.setup.mode.is_eager and self.setup.precision == "float32")

    @functools.cached_property
    def _function(self) -> Callable[..., Any]:
        function = self.function("function")
        assert function
        return function

    @functools.cached_property
    def _names(self) -> set[str]:
        return set(inspect.signature(self._function).parameters)

    @functools.cached_property
    def _first_call(self) -> Call:
        def run(intercept: Callable[..., Any]) -> None:
            self.use(calling(self.written, self.recipe.replaces, intercept))
            with self.running():
                self.forward(self.example())

        if call := first_call(run, self.device):
            return call
        raise CellError(
            "unsupported",
            f"your step never calls the model's {self.method or 'forward'}, so it would run as in eager and float32; "
            "model.method names the method that it does call, and apply_to the submodules",
        )


TASK = Custom
