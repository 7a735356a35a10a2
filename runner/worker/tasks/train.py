"""zero_grad, forward, loss, backward, optimizer step."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch._dynamo  # or the first optimizer would import it while being timed

from runner.records.errors import UserError
from runner.records.samples import DATA
from runner.ways.structures import floats
from runner.worker.data.source import Batch, default_loss
from runner.worker.tasks.optimizers import MOST_OVERFLOWS, Optimizers, refuse_copied_weights
from runner.worker.tasks.task import Mark, Observation, Task, Updates, ignore_phase

WEIGHT_CHANGE = 0.9


class Training(Task):
    """What our training step and the user's own share."""

    trains = has_phases = True
    optimizers: Optimizers

    @property
    def own_bytes(self) -> int:
        return super().own_bytes + self.optimizers.bytes

    def has_optimizer(self) -> bool:
        return bool(self.optimizers.all)

    def loss_scale(self) -> float:
        return self.optimizers.scaler.get_scale()

    def inputs_need_gradients(self) -> bool:
        """Without parameters, backward has only the inputs to go to."""
        return super().inputs_need_gradients() or (not self._has_parameters and self.is_in_training_mode())

    def settle(self) -> None:
        with self.running():
            self.optimizers.settle(lambda: self.next_step()[1]())

    def restore(self) -> None:
        super().restore()
        self.optimizers.restore()

    def updates(self, batch: Batch) -> Updates | None:
        """Take one step from the initial weights and optimizer state, and return what it adds to each weight.

        The step is repeated until the loss scale is one at which no gradient overflows.
        """
        scaler = self.optimizers.scaler
        for _ in range(MOST_OVERFLOWS):
            self.state.rewind()
            self.optimizers.restore(as_made=True)
            for tensor in self.differentiated(batch).values():
                tensor.grad = None
            scale = scaler.get_scale()
            self.step(batch, ignore_phase)
            if scaler.get_scale() >= scale:
                break
        self.result, changes = None, self.state.weight_changes()
        self.state.rewind()
        return changes

    @torch.no_grad()
    def update_weights(self) -> bool:
        """Scales the weights directly. The optimizer would amplify the rounding in the gradients."""
        for parameter in dict.fromkeys(self.state.parameters().values()):
            parameter.mul_(WEIGHT_CHANGE)
        return True

    def differentiated(self, batch: Batch) -> dict[str, torch.Tensor]:
        inputs = {f"input {i}": tensor for i, tensor in enumerate(floats(batch.inputs)) if tensor.requires_grad}
        return self.state.parameters() | inputs

    @functools.cached_property
    def _has_parameters(self) -> bool:
        return next(self.written.parameters(), None) is not None


class Train(Training):
    def set_requires_grad(self) -> None:
        if self.setup.requires_grad == "head":
            layers = [own for module in self.model.modules() if (own := set(module.parameters(recurse=False)))]
            for parameter in self.model.parameters():
                parameter.requires_grad_(parameter in layers[-1])

    def adopt(self, fast: Callable[..., Any], made: Any = None, replaces_weights: bool = False) -> None:
        super().adopt(fast, made, replaces_weights)
        options = self.setup.task.options
        self.micro_batches, self._clip = options.get("accumulate", 1), options.get("clip")
        self.optimizers = Optimizers(self, is_wanted=self._has_parameters)
        if needy := next(filter(_needs_a_closure, self.optimizers.all), None):
            raise UserError(
                f"{type(needy).__name__} steps with a closure, which task=train does not make; "
                "write the step yourself, with task=custom task.function=path/to/file.py:name"
            )
        if self.optimizers.is_users or self.setup.as_shipped:
            refuse_copied_weights(self)
        # For a bare function, a loss of ours would take as long as the function does.
        self._has_loss = self._has_parameters or self.source.loss is not default_loss
        self._upstream: dict[tuple[Any, ...], torch.Tensor] = {}
        self._graded_inputs = [tensor for tensor in floats(self.timed_batches) if tensor.requires_grad]

    def step(self, batch: Batch, mark: Mark) -> None:
        self._train_on([batch] * self.micro_batches, mark)

    def fed_step(self, fetch: Callable[[], Batch], mark: Mark) -> None:
        def marked() -> Batch:
            batch = fetch()
            mark(DATA)
            return batch

        self._train_on((marked() for _ in range(self.micro_batches)), mark)

    def observe(self, batch: Batch) -> Observation:
        for parameter in self.state.parameters().values():
            parameter.grad = None
        output = self.call(*batch.args, **batch.kwargs)
        self._backward(output, batch.targets, lambda loss: loss, ignore_phase)
        gradients = {name: tensor.grad for name, tensor in self.differentiated(batch).items()}
        return {"outputs": output, "gradients": gradients, "buffers": self.state.buffers()}

    def _train_on(self, batches: Iterable[Batch], mark: Mark) -> None:
        optimizers, scaler = self.optimizers.all, self.optimizers.scaler
        for optimizer in optimizers:
            optimizer.zero_grad()
        for tensor in self._graded_inputs:
            tensor.grad = None
        mark("zero_grad")
        for batch in batches:
            output = self.call(*batch.args, **batch.kwargs)
            mark("forward")
            self.result = self._backward(output, batch.targets, self._scaled, mark)
        if not optimizers:
            return
        if self._clip:
            for optimizer in optimizers:
                scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(self.optimizers.parameters, self._clip)
            mark("clip")
        for optimizer in optimizers:
            scaler.step(optimizer)
        scaler.update()
        mark("optimizer")

    def _scaled(self, loss: torch.Tensor) -> torch.Tensor:
        return self.optimizers.scaler.scale(loss / self.micro_batches if self.micro_batches > 1 else loss)

    def _backward(self, output: Any, targets: Any, scaled: Callable[[Any], Any], mark: Mark) -> Any:
        """Run the loss, if any, and backward. Return what must be finite: the loss, or else the outputs."""
        if self._has_loss:
            loss = self.loss(output, targets)
            mark("loss")
            scaled(loss).backward()
            result: Any = loss.detach()
        else:
            result = [tensor for tensor in floats(output) if tensor.requires_grad]
            if not result:
                raise UserError("no output has a gradient, so there is no backward to time")
            torch.autograd.backward(result, [self._gradient_from_above(tensor) for tensor in result])
        mark("backward")
        return result

    def _gradient_from_above(self, output: torch.Tensor) -> torch.Tensor:
        """Return a random gradient for this output, the same in every cell and call."""
        key = output.shape, output.dtype
        if key not in self._upstream:
            values = torch.randn(output.shape, generator=torch.Generator().manual_seed(self.setup.seed))
            self._upstream[key] = torch.empty_like(output).copy_(values)
        return self._upstream[key]


def _needs_a_closure(optimizer: Any) -> bool:
    closure = inspect.signature(optimizer.step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty


TASK = Train
