"""zero_grad, forward, loss, backward, optimizer step."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch._dynamo  # the first optimizer would import it, on the clock

from runner.worker.modes.flattening import Unflattened
from runner.worker.workload.source import Batch
from runner.worker.workload.task import Mark, Observation, Task
from runner.worker.workload.tensors import floats, tensors

WEIGHT_CHANGE = 0.9

# For each of these, a state of zeros is its initial state.
OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "sgd": torch.optim.SGD,
    "momentum": functools.partial(torch.optim.SGD, momentum=0.9),
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "rmsprop": torch.optim.RMSprop,
}


class Train(Task):
    trains = True

    def set_requires_grad(self) -> None:
        if self.setup.requires_grad == "head":
            layers = [own for module in self.model.modules() if (own := set(module.parameters(recurse=False)))]
            for parameter in self.model.parameters():
                parameter.requires_grad_(parameter in layers[-1])

    def adopt(self, prepared: Callable[..., Any]) -> None:
        super().adopt(prepared)
        options = self.setup.task.options
        parameters = dict.fromkeys(self.state.parameters().values())
        if not parameters:
            raise ValueError("the model has no parameters to train")
        self.optimizer = OPTIMIZERS[options["optimizer"]](list(parameters), lr=options["lr"])
        self._graded_inputs = [tensor for tensor in floats(self.timed_batches) if tensor.requires_grad]
        self._flat_calls = {}
        if isinstance(prepared, Unflattened):  # the wrapper is ours, so its search for the tensors is not timed
            call = self.autocasting(lambda *flat: prepared.with_layout(prepared.flat(*flat)))
            self._flat_calls = {id(batch): functools.partial(call, *batch.tensors) for batch in self.timed_batches}

    def restore(self) -> None:
        super().restore()
        for tensor in tensors(list(self.optimizer.state.values())):
            tensor.zero_()

    def step(self, batch: Batch, mark: Mark) -> None:
        self.optimizer.zero_grad()
        for tensor in self._graded_inputs:
            tensor.grad = None
        mark("zero_grad")
        flat = self._flat_calls.get(id(batch))
        output = flat() if flat else self.call(*batch.args, **batch.kwargs)
        mark("forward")
        loss = self.loss(output, batch.targets)
        mark("loss")
        loss.backward()
        mark("backward")
        self.optimizer.step()
        self.result = loss.detach()
        mark("optimizer")

    @torch.no_grad()
    def update_weights(self) -> bool:
        """Scales the weights directly. The optimizer would amplify the rounding in the gradients."""
        for parameter in dict.fromkeys(self.state.parameters().values()):
            parameter.mul_(WEIGHT_CHANGE)
        return True

    def observe(self, batch: Batch) -> Observation:
        self.optimizer.zero_grad()
        output = self.call(*batch.args, **batch.kwargs)
        self.loss(output, batch.targets).backward()
        inputs = {f"input {i}": tensor for i, tensor in enumerate(floats(batch.inputs)) if tensor.requires_grad}
        gradients = {name: tensor.grad for name, tensor in (self.state.parameters() | inputs).items()}
        return {"outputs": output, "gradients": gradients, "buffers": self.state.buffers()}


TASK = Train
