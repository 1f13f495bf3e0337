"""A model and its optimizer, held by every trainer and kept the same on all."""

import io
from collections.abc import Callable
from typing import Any

import torch

from .._communicator import Communicator
from .._errors import ConflictError, InvalidError, MembershipChangedError
from ._binding import binding_of
from ._model_state import without_rows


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
        self._saved = b""
        self._fall_behind()
        self._catch_up()

    def step(self, loss_of: Callable[[int], torch.Tensor]) -> float:
        """Takes one step on the mean of `loss_of(i)` over its batches, and returns that mean.

        Step s has the batches from s * batches_per_step on. Some may be computed more than once.
        """
        while True:
            self._catch_up()
            try:
                loss = self._find_gradients(loss_of)
                break
            except MembershipChangedError:
                self._fall_behind()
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
        parameters = [each for each in parameters if not binding_of(each)]  # the servers sum those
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

    def _fall_behind(self) -> None:
        # One collective each, so that a step can go on where a time-out has left the last.
        self._chores = [self._take_ranks, self._take_size, self._take_state]

    def _catch_up(self) -> None:
        while self._chores:
            try:
                self._chores[0]()
                self._chores = self._chores[1:] if self._world_size > 1 else []
            except MembershipChangedError:
                if not self._comm.elastic or not self._comm.is_running():
                    raise
                self._fall_behind()

    def _take_ranks(self) -> None:
        # The ranks stand once a collective has passed: if they change, the next one fails.
        self._comm.broadcast(0)
        self._rank, self._world_size = self._comm.rank, self._comm.world_size

    def _take_size(self) -> None:
        file = io.BytesIO()
        if self._rank == 0:
            with without_rows(self._parts[0]):
                states = [part.state_dict() for part in self._parts]
            torch.save((self._batches_per_step, self.steps, states), file)
        size = int(self._comm.broadcast(file.tell()))
        self._saved = file.getvalue() if self._rank == 0 else bytes(size)

    def _take_state(self) -> None:
        saved, self._saved = self._comm.broadcast(self._saved), b""
        if self._rank == 0:
            return
        batches, self.steps, states = torch.load(io.BytesIO(saved), "cpu", weights_only=True)
        if batches != self._batches_per_step:
            raise ConflictError(
                f"batches_per_step is {batches} on rank 0, but {self._batches_per_step} here"
            )
        with without_rows(self._parts[0]):
            for part, state in zip(self._parts, states, strict=True):
                part.load_state_dict(state)
