"""A model and its optimizer, held by every trainer and kept the same on all."""

import io
from collections.abc import Callable
from typing import Any

import torch

from .._communicator import Communicator
from .._errors import InvalidError, MembershipChangedError


class Replica:
    """Data-parallel training by allreduce, among trainers that come and go.

    Each step trains on `batches_per_step` batches, however many trainers share them. At the start,
    and after each change of trainers, all take rank 0's module, optimizer, `others` (anything with
    state_dict() and load_state_dict(), such as a scheduler) and count of `steps`.
    """

    def __init__(
        self,
        comm: Communicator,
        module: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        *others: Any,
        batches_per_step: int,
    ) -> None:
        if not isinstance(batches_per_step, int) or batches_per_step < 1:
            raise InvalidError(f"batches_per_step must be 1 or more, not {batches_per_step!r}")
        self.steps = 0
        self._comm = comm
        self._optimizer = optimizer
        self._parts: list[Any] = [module, optimizer, *others]
        self._batches_per_step = batches_per_step
        self._catch_up()

    def step(self, loss_of: Callable[[int], torch.Tensor]) -> float:
        """Takes one step on the mean of `loss_of(i)` over its batches, and returns that mean.

        Step s has the batches from s * batches_per_step on. Some may be computed more than once.
        """
        while True:
            try:
                loss = self._find_gradients(loss_of)
                break
            except MembershipChangedError:
                self._catch_up()
        self._optimizer.step()
        self.steps += 1
        self._comm.heartbeat()
        return loss

    def _find_gradients(self, loss_of: Callable[[int], torch.Tensor]) -> float:
        self._optimizer.zero_grad()
        total = 0.0
        for slot in range(self._rank, self._batches_per_step, self._world_size):
            loss = loss_of(self.steps * self._batches_per_step + slot) / self._batches_per_step
            loss.backward()
            total += loss.item()

        groups = self._optimizer.param_groups
        parameters = [each for group in groups for each in group["params"] if each.requires_grad]
        wide = any(each.dtype == torch.float64 for each in parameters)
        sizes = [each.numel() for each in parameters]
        flat = torch.zeros(sum(sizes) + len(sizes) + 1, dtype=torch.double if wide else torch.float)
        *gradients, used, mean = flat.split([*sizes, len(sizes), 1])
        mean.fill_(total)
        used.copy_(torch.tensor([each.grad is not None for each in parameters]))
        for parameter, gradient in zip(parameters, gradients, strict=True):
            if parameter.grad is not None:
                gradient.copy_(parameter.grad.to_dense().flatten())
        self._comm.allreduce(flat, "sum", out=flat)
        # A parameter that no batch has used must not be decayed, or moved by its momentum.
        for parameter, gradient, uses in zip(parameters, gradients, used.tolist(), strict=True):
            parameter.grad = gradient.view(parameter.shape).to(parameter) if uses else None
        return float(mean)

    def _catch_up(self) -> None:
        while True:
            try:
                return self._take_state()
            except MembershipChangedError:
                if not self._comm.elastic or not self._comm.is_running():
                    raise

    def _take_state(self) -> None:
        comm = self._comm
        # The ranks stand once a collective has passed: if they change, the next one fails.
        comm.broadcast(0)
        self._rank, self._world_size = comm.rank, comm.world_size
        if self._world_size == 1:
            return
        file = io.BytesIO()
        if self._rank == 0:
            torch.save((self.steps, [part.state_dict() for part in self._parts]), file)
        size = int(comm.broadcast(file.tell()))
        saved = comm.broadcast(file.getvalue() if self._rank == 0 else bytes(size))
        if self._rank != 0:
            self.steps, states = torch.load(io.BytesIO(saved), "cpu", weights_only=True)
            for part, state in zip(self._parts, states, strict=True):
                part.load_state_dict(state)
