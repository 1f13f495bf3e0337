"""PyTorch's data loader, over a batch loop."""

import contextlib
import hashlib
import random
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.utils.data

from .._batches import Batches
from .._communicator import Communicator
from .._errors import ConflictError, Error, InvalidError
from ._prefetch import prefetch

_HOW_TO_VALIDATE = (
    "each batch of a corf.torch.DataLoader is a training step, which moves schedules and ages rows "
    "towards eviction: validate with torch.utils.data.DataLoader under no_grad"
)
_ORDERS = "corf.loader."  # in the job's state

# With prefetch=, rows have this many steps in which to come from a disk.
_BATCHES_AHEAD = 3


def _mix(*parts: object) -> int:
    """A 32-bit seed that depends on nothing but its parts."""
    digest = hashlib.blake2s(" ".join(map(str, parts)).encode(), digest_size=4).digest()
    return int.from_bytes(digest, "little")


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seeds the global generators that datasets use, and then puts them back as they were."""
    generator = torch.default_generator
    states = random.getstate(), np.random.get_state(), generator.get_state()
    random.seed(seed)
    np.random.seed(seed)
    generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        generator.set_state(states[2])


def _agree_on_order(comm: Communicator, epoch: int, order: str) -> None:
    """Trainers that cut an epoch differently would see some samples twice, and others never."""
    state, prefix = comm.state, f"{_ORDERS}{epoch}: "
    ours = prefix + order

    def others() -> list[str]:
        return [name for name in state if name.startswith(prefix) and name != ours]

    if not (rivals := others()) and ours not in state:
        # Each writes before it looks again, so of two that begin together at least one notices.
        state[ours] = b""
        rivals = others()
        for name in list(state):
            if name.startswith(_ORDERS) and not name.startswith(prefix):
                with contextlib.suppress(KeyError):
                    del state[name]
        if rivals:
            with contextlib.suppress(KeyError):
                del state[ours]  # or it would refuse the program once that is put right
    if rivals:
        raise ConflictError(
            f"epoch {epoch} has {rivals[0].removeprefix(prefix)}, but this trainer's loader has "
            f"{order}: give every trainer the same dataset, batch_size, shuffle and seed"
        )


class _Task(NamedTuple):
    batch: int
    samples: list[int]
    seed: int


class _Reader:
    """The dataset as PyTorch's loader sees it: a task gives a whole batch, and None nothing.

    Other attributes are the real dataset's, which is what a worker_init_fn expects to find.
    """

    def __init__(self, dataset: Any, collate: Callable[[Any], Any], batched: bool) -> None:
        vars(self)["_corf_parts"] = dataset, collate, batched

    def __getitem__(self, task: _Task | None) -> tuple[int, Any] | None:
        if task is None:
            return None
        dataset, collate, batched = self._corf_parts
        with _seeded(task.seed):
            if not batched:
                samples = dataset[task.samples[0]]
            elif getattr(dataset, "__getitems__", None):
                samples = dataset.__getitems__(task.samples)
            else:
                samples = [dataset[sample] for sample in task.samples]
            return task.batch, collate(samples)

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_corf_")):
            raise AttributeError(name)
        return getattr(self._corf_parts[0], name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._corf_parts[0], name, value)


def _unchanged(loaded: Any) -> Any:
    return loaded


class _Loaded(NamedTuple):
    turn: int  # at which it arrived
    samples: Any
    error: Exception | None = None  # for when the batch is needed, so that no other is blamed


class _ReadAhead:
    """One epoch's traffic with PyTorch's loader, which always keeps `depth` tasks under way.

    It is fed the batch that is needed now, else a reserved one, else an empty task. So it never
    runs dry, though the loop may have nothing to reserve, or give a batch that it did not name.
    """

    def __init__(
        self,
        loop: Batches,
        depth: int,
        make_task: Callable[[int], _Task],
        on_arrival: Callable[[Any], None] | None,
    ) -> None:
        """With `on_arrival`, some batches are kept loaded ahead, and it is shown each at once."""
        self._loop = loop
        self._ahead = 0 if on_arrival is None else _BATCHES_AHEAD
        self._depth = max(depth, self._ahead)
        self._make_task = make_task
        self._on_arrival = on_arrival
        self._needed: int | None = None
        self._under_way: list[int] = []  # oldest first
        self._ready: dict[int, _Loaded] = {}
        self._turn = 0

    def _is_known(self, batch: int) -> bool:
        return batch in self._under_way or batch in self._ready

    def next_task(self) -> _Task | None:
        batch = self._needed
        if batch is None or self._is_known(batch):
            batch = self._loop.reserve() if len(self._ready) < self._depth else None
        if batch is None or self._is_known(batch):
            return None
        self._under_way.append(batch)
        return self._make_task(batch)

    def need(self, batch: int) -> None:
        self._needed = batch
        self._turn += 1
        # What has waited this long went to another trainer. If not, it is just read again.
        oldest = self._turn - 4 * self._depth
        self._ready = {each: entry for each, entry in self._ready.items() if entry.turn >= oldest}

    def take(self, batch: int, results: Iterator[Any]) -> Any:
        while batch not in self._ready:
            self._receive(next(results))
        loaded, self._needed = self._ready.pop(batch), None
        if loaded.error is not None:
            raise loaded.error
        while len(self._ready) < self._ahead and self._load_ahead(results):
            pass
        return loaded.samples

    def _load_ahead(self, results: Iterator[Any]) -> bool:
        """Whether there may be more."""
        try:
            result = next(results)
        except Exception as error:
            if isinstance(error, Error) or not self._under_way:
                raise
            self._ready[self._under_way.pop(0)] = _Loaded(self._turn, None, error)
            return False
        self._receive(result)
        return result is not None or bool(self._under_way)

    def _receive(self, result: tuple[int, Any] | None) -> None:
        if result is None:
            return
        batch, samples = result
        self._under_way.remove(batch)
        self._ready[batch] = _Loaded(self._turn, samples)
        if self._on_arrival is not None:
            try:
                self._on_arrival(samples)
            except Exception as error:
                if isinstance(error, Error) and not isinstance(error, InvalidError):
                    raise  # the job's, and not this batch's
                self._ready[batch] = _Loaded(self._turn, None, error)


class _Feed:
    """The sampler of PyTorch's loader, which outlives an epoch when its workers do."""

    source: _ReadAhead | None = None

    def __iter__(self) -> Iterator[_Task | None]:
        while True:
            yield None if self.source is None else self.source.next_task()


class _Sampler:
    """Lightning tells it each epoch's number, as it would a DistributedSampler."""

    def __init__(self, loader: "DataLoader") -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        # They count from 0 again in each fit(), and a job's epochs only rise.
        self._loader.set_epoch(max(epoch, self._loader._comm._session.next_epoch))


class DataLoader:
    """torch.utils.data.DataLoader over comm.batches(): each pass is an epoch that trainers share.

    What a batch holds depends only on `seed`, the epoch and its number, and so do the global random
    generators while it is read. Other keywords, such as num_workers, go to PyTorch's loader.
    With `batch_size=None`, each item of the dataset is a batch. `prefetch(batch)` gives the keys
    that a coming batch will look up, as {module or table: keys}, and their rows are fetched early.
    """

    def __init__(
        self,
        comm: Communicator,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool = False,
        *,
        seed: int = 0,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        prefetch: Callable[[Any], Mapping[Any, Any]] | None = None,
        **options: Any,
    ) -> None:
        if isinstance(dataset, torch.utils.data.IterableDataset):
            raise InvalidError("trainers share batches by number, so the dataset needs indexing")
        for name in ("sampler", "batch_sampler", "generator"):
            if options.pop(name, None) is not None:
                raise InvalidError(f"Corf orders the samples: use shuffle= and seed=, not {name}=")
        if batch_size is not None and (not isinstance(batch_size, int) or batch_size < 1):
            raise InvalidError(f"batch_size must be a positive integer, not {batch_size!r}")
        if prefetch is not None and not callable(prefetch):
            raise InvalidError(
                f"prefetch must be a function that gives a batch's keys, not {prefetch!r}. The "
                "number of batches that a worker reads ahead is prefetch_factor"
            )
        if collate_fn is None:
            data = torch.utils.data
            collate_fn = data.default_convert if batch_size is None else data.default_collate
        self.dataset = dataset
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.seed = seed
        self.drop_last = drop_last
        self.epoch: int | None = None
        self.batch: int | None = None
        self._comm = comm
        self._keys_of = prefetch
        self._next_epoch: int | None = None
        self._loop: Batches | None = None
        self._feed = _Feed()
        self._loader: Any = torch.utils.data.DataLoader(
            _Reader(dataset, collate_fn, batch_size is not None),  # type: ignore[arg-type]
            batch_size=None,
            sampler=self._feed,
            collate_fn=_unchanged,
            generator=torch.Generator(),  # or it would draw from the model's
            **options,
        )

    def __len__(self) -> int:
        """The batches of an epoch, over all trainers."""
        whole, rest = divmod(len(self.dataset), self.batch_size or 1)
        return whole + bool(rest and not self.drop_last)

    @property
    def sampler(self) -> _Sampler:
        return _Sampler(self)

    @property
    def batch_seed(self) -> int:
        """A seed of the batch in hand alone. Give it to torch.manual_seed() for exact dropout."""
        return _mix("model", self.seed, self.epoch, self.batch)

    def set_epoch(self, epoch: int) -> None:
        """Names the next pass's epoch, as comm.batches(n, epoch) does. Shuffling needs no call."""
        self._next_epoch = epoch

    def stop(self) -> None:
        """Ends this epoch for every trainer."""
        if self._loop is None:
            raise InvalidError("no loop over this loader has begun")
        self._loop.stop()

    def __iter__(self) -> Iterator[Any]:
        if not torch.is_grad_enabled():
            raise InvalidError(f"gradients are off, but {_HOW_TO_VALIDATE}")
        if self._loop is not None:
            self._loop.close()  # the program may still hold the last pass's iterator
        epoch, self._next_epoch = self._next_epoch, None
        self._loop = loop = self._comm.batches(len(self), epoch)
        self.epoch = loop.epoch
        session = self._comm._session
        session.has_written = False
        depth = self._loader.num_workers * (self._loader.prefetch_factor or 0)
        source = results = None
        needs_reservation = False
        try:
            for given, batch in enumerate(loop, 1):
                # Nothing is shuffled or started for an epoch that turns out to be finished.
                if source is None:
                    _agree_on_order(self._comm, loop.epoch, self._describe_order())
                    on_arrival = None if self._keys_of is None else self._prefetch
                    source = _ReadAhead(loop, depth, self._tasks(loop.epoch), on_arrival)
                    self._feed.source = source
                source.need(batch)
                if results is None:
                    results = iter(self._loader)
                self.batch = batch
                samples = source.take(batch, results)
                loop._is_last = given == len(self)
                if needs_reservation:
                    loop.reserve()
                yield samples
                # An optimizer's step brings the next batch along only if that is reserved.
                needs_reservation = loop._is_spent() and not depth and self._keys_of is None
        finally:
            if self._feed.source is source:
                self._feed.source = None
        # Embeddings and shared modules are followers: without any, there is no model to train.
        if results is not None and session.followers and not session.has_written:
            message = f"corf: this pass trained nothing, but {_HOW_TO_VALIDATE}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _prefetch(self, samples: Any) -> None:
        assert self._keys_of is not None
        prefetch(self._comm, self._keys_of(samples))

    def _describe_order(self) -> str:
        order = f"shuffled with seed {self.seed}" if self.shuffle else "in order"
        return f"{len(self.dataset)} samples in batches of {self.batch_size or 1}, {order}"

    def _tasks(self, epoch: int) -> Callable[[int], _Task]:
        count, size = len(self.dataset), self.batch_size or 1
        # RandomState's stream is frozen, so trainers with different numpys agree on the order.
        random_state = np.random.RandomState(_mix("order", self.seed, epoch))
        order = random_state.permutation(count) if self.shuffle else range(count)

        def task(batch: int) -> _Task:
            samples = list(map(int, order[batch * size : (batch + 1) * size]))
            return _Task(batch, samples, _mix("data", self.seed, epoch, batch))

        return task
