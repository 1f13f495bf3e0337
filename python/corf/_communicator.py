"""A member of a job."""

import contextlib
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import TracebackType
from typing import Any, SupportsFloat, TypeVar

from numpy.typing import ArrayLike

from _corf_programs import PROGRAMS, missing_libraries

from ._arrays import Shape, Values, as_values
from ._batches import Batches
from ._definitions import Admit, Evict, Init, Optimizer, Schedule, choose_dtype, table_options
from ._endings import is_voluntary
from ._errors import AbortedError, Error, InterruptedError, InvalidError, LimitError
from ._files import FilePath, path_text, transfer
from ._library import (
    CData,
    Options,
    check,
    choose,
    ffi,
    fill,
    from_text,
    giving_up,
    lib,
    to_number,
    to_text,
)
from ._peers import PeerCalls
from ._session import Session
from ._state import State
from ._tables import (
    WIRE_TYPES,
    DenseTable,
    SparseTable,
    Table,
    prefetch_together,
    pull_mapping,
    push_together,
)
from ._untold import tell_beside

AnyTable = TypeVar("AnyTable", bound=Table)

_ROLES = {"trainer": lib.CORF_TRAINER, "client": lib.CORF_CLIENT}
_REDUCTIONS = {"mean": lib.CORF_REDUCE_MEAN, "sum": lib.CORF_REDUCE_SUM}


class Communicator(PeerCalls):
    """Joins a job, opens its tables and takes part in its steps. Any thread may call it.

    `coordinator` is "HOST:PORT", "file:PATH" for a file that holds that, "local" for a private
    cluster, or None for $CORF_COORDINATOR or else where the launcher says that the job meets.
    `mode` is "sync", "async", "half_async" or "geo". The rest are the fields of corf_options, and
    times are in seconds. It joins at start(), or on entering a `with` block.
    """

    def __init__(
        self,
        coordinator: str | None = None,
        mode: str = "async",
        *,
        role: str = "trainer",
        name: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        elastic: bool = True,
        timeout: float = 300,
        max_merge: int = 16,
        threads: int = 1,
        staleness: int | None = None,
        geo_steps: int = 10,
        batches_per_step: int | None = None,
        max_attempts: int = 3,
        first_progress_timeout: float | None = None,
        progress_timeout: float | None = None,
        queue_bytes: int | None = None,
        geo_bytes: int | None = None,
        mirror_bytes: int | None = None,
        wire_type: str = "float32",
        listen: str | None = None,
        advertise: str | None = None,
        secret_file: FilePath | None = None,
        no_encrypt: bool = False,
        insecure: bool = False,
        checkpoint_dir: FilePath | None = None,
        memory: int | str | None = None,
        run_name: str | None = None,
    ) -> None:
        self._started: Session | None = None
        self._abort_message: str | None = None
        self._is_local = coordinator == "local"
        parsed_mode = ffi.new("corf_mode *")
        check(lib.corf_parse_mode(to_text(mode, "mode"), parsed_mode))
        self._options = Options(
            coordinator=coordinator,
            mode=parsed_mode[0],
            role=choose("role", role, _ROLES),
            name=name,
            rank=rank,
            world_size=world_size,
            elastic=elastic,
            timeout=timeout,
            max_merge=max_merge,
            threads=threads,
            staleness=staleness,
            geo_steps=geo_steps,
            batches_per_step=batches_per_step,
            max_attempts=max_attempts,
            first_progress_timeout=first_progress_timeout,
            progress_timeout=progress_timeout,
            queue_bytes=queue_bytes,
            geo_bytes=geo_bytes,
            mirror_bytes=mirror_bytes,
            wire_type=choose("wire_type", wire_type, WIRE_TYPES),
            listen=listen,
            advertise=advertise,
            secret_file=None if secret_file is None else path_text(secret_file, "secret_file"),
            no_encrypt=no_encrypt,
            insecure=insecure,
            checkpoint_dir=(
                None if checkpoint_dir is None else path_text(checkpoint_dir, "checkpoint_dir")
            ),
            memory=None if memory is None else str(memory),
            run_name=run_name,
        )

    # Starting and stopping

    def start(self) -> None:
        """Joins the job, or after a stop or a failure joins anew; tables must then be reopened."""
        if self.is_running():
            raise InvalidError("the communicator is running already")
        if self._started is not None and not self._started.is_inherited():
            loss = self._started.abandon(hurry=False)
            if loss is not None:
                raise loss
        self._started = self._abort_message = None
        if self._is_local and (problem := missing_libraries(*PROGRAMS)):
            raise ImportError(f"cannot start a local cluster: {problem}")
        handle = ffi.new("corf_comm **")
        try:
            with giving_up(lambda: self._abort_message is not None):
                status = lib.corf_start(self._options.struct, handle)
                if status == lib.CORF_OK:
                    self._started = Session(handle[0], self._options.struct)
                check(status)
        except InterruptedError:
            raise AbortedError(self._abort_message) from None
        if self._abort_message is not None:
            self.abort(self._abort_message)

    def stop(self) -> None:
        """Flushes and leaves. Raises InvalidError for SYNC pushes that no step committed."""
        if self._started is not None:
            self._started.stop()

    def is_running(self) -> bool:
        return self._started is not None and bool(lib.corf_is_running(self._started.handle))

    def __enter__(self) -> "Communicator":
        if not self.is_running():
            self.start()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._started is None or self._started.is_inherited():
            return
        if error is None:
            self.stop()
            return
        ends_well = is_voluntary(error)
        if not ends_well:
            lib.corf_interrupt_run(self._started.handle)
        hurry = isinstance(error, KeyboardInterrupt)
        try:
            self._started.hand_back(hurry=hurry)
        finally:
            loss = self._started.abandon(hurry=hurry, ends_well=ends_well)
        if loss is not None and not hurry:
            tell_beside(error, loss)

    def __reduce__(self) -> str:
        raise InvalidError("a Communicator cannot be copied or pickled: start one in each process")

    @property
    def _session(self) -> Session:
        if self._started is not None:
            return self._started
        if self._abort_message is not None:
            raise AbortedError(self._abort_message)
        raise InvalidError("the communicator has not started: use `with`, or call start()")

    # The job as this member sees it

    @property
    def mode(self) -> str:
        return from_text(lib.corf_mode_name(self._options.struct.mode)).lower()

    @property
    def role(self) -> str:
        return "client" if self._options.struct.role == lib.CORF_CLIENT else "trainer"

    @property
    def elastic(self) -> bool:
        return bool(self._options.struct.elastic)

    @property
    def threads(self) -> int:
        return int(self._options.struct.threads)

    @property
    def coordinator(self) -> str:
        """The coordinator's address, also of a "local" one."""
        return from_text(lib.corf_coordinator(self._session.handle))

    @property
    def rank(self) -> int:
        """Ranks run from 0 without gaps; a client's is -1."""
        return int(lib.corf_rank(self._session.handle))

    @property
    def world_size(self) -> int:
        return int(lib.corf_world_size(self._session.handle))

    @property
    def generation(self) -> int:
        """Rises whenever a trainer joins or leaves."""
        return int(lib.corf_generation(self._session.handle))

    @property
    def global_step(self) -> int:
        """Commits in SYNC, all trainers' finished steps otherwise. At most 100 ms old."""
        return int(lib.corf_global_step(self._session.handle))

    @property
    def rollbacks(self) -> int:
        """How often the job has gone back to a checkpoint."""
        return int(lib.corf_rollbacks(self._session.handle))

    @property
    def bytes_sent(self) -> int:
        """What has gone to the servers, repeats included, without messages' headers."""
        return int(lib.corf_bytes_sent(self._session.handle))

    @property
    def bytes_received(self) -> int:
        """Likewise, what has come from them."""
        return int(lib.corf_bytes_received(self._session.handle))

    @property
    def state(self) -> State:
        """A small job-wide mapping of names to bytes."""
        return State(self._session)

    # Tables

    def sparse_table(
        self,
        name: str,
        dim: int,
        *,
        optimizer: Optimizer | None = None,
        init: Init | None = None,
        seed: int | None = None,
        reduce: str = "mean",
        schedule: Schedule | None = None,
        admit: Admit | None = None,
        evict: Evict | None = None,
        clicks: bool = False,
        dtype: Any = "float32",
    ) -> SparseTable:
        """Creates a table, or opens it if it has this definition. The default is SGD(0.01).

        `dtype` is how the servers store its values: "float32", or "float16" with stochastic
        rounding. Its pulls and pushes are float32 either way.
        """
        options = table_options(
            optimizer=optimizer, init=init, schedule=schedule, admit=admit, evict=evict
        )
        reduction = choose("reduce", reduce, _REDUCTIONS)
        fill(options, dim=dim, seed=seed, reduce=reduction, clicks=clicks)
        options.dtype = choose_dtype(dtype)
        return SparseTable(self._session, self._open(lib.corf_sparse_table, name, options))

    def dense_table(
        self,
        name: str,
        shape: int | Sequence[int],
        *,
        optimizer: Optimizer | None = None,
        init: Init | ArrayLike | None = None,
        seed: int | None = None,
        reduce: str = "mean",
        schedule: Schedule | None = None,
    ) -> DenseTable:
        """As sparse_table(). Of arrays given as `init`, a new table takes the lowest rank's."""
        rule = init if isinstance(init, Init) else None
        options = table_options(optimizer=optimizer, init=rule, schedule=schedule)
        shape = _as_shape(shape, len(options.shape))
        reduction = choose("reduce", reduce, _REDUCTIONS)
        fill(options, axes=len(shape), shape=shape, seed=seed, reduce=reduction)
        if init is not None and not isinstance(init, Init):
            values = ffi.from_buffer("float[]", as_values(init, shape, "initial values", name))
            options.init = lib.corf_values(values)
        return DenseTable(self._session, self._open(lib.corf_dense_table, name, options))

    def table(self, name: str, wait: float = 0) -> Any:
        """Opens a SparseTable or a DenseTable, waiting up to `wait` seconds for its creation."""
        self._session.flush()
        return self._open_by_name(name, wait)

    def has_table(self, name: str) -> bool:
        exists, text = ffi.new("bool *"), to_text(name, "a table's name")
        check(lib.corf_has_table(self._session.handle, text, exists))
        return bool(exists[0])

    def _open_by_name(self, name: str, wait: float = 0) -> Any:
        handle = self._open(lib.corf_open_table, name, to_number("double", wait, "wait"))
        kind = DenseTable if lib.corf_table_is_dense(handle) else SparseTable
        return kind(self._session, handle)

    def restore(self, name: str, path: FilePath, *, dense: bool = False, **options: Any) -> Any:
        """Loads a file into a table, which is created if need be, and opens that.

        A new table has the definition in a .corf file, or else the file's shape and the defaults.
        With `dense`, a matrix without keys makes a dense table. The rest is as for Table.load().
        """
        session = self._session
        session.flush()
        subject = session.handle, to_text(name, "a table's name"), ffi.NULL
        transfer("corf_restore", subject, path, dense=bool(dense), **options)
        return self.table(name)

    def _open(self, function: Any, name: str, argument: Any) -> CData:
        handle = ffi.new("corf_table **")
        check(function(self._session.handle, to_text(name, "a table's name"), argument, handle))
        return handle[0]

    def pull(self, tables: Mapping[AnyTable, ArrayLike | None]) -> dict[AnyTable, Values]:
        """Many tables in one round trip; in SYNC all from one step. Dense tables take None."""
        return pull_mapping(self._session, tables)

    def prefetch(self, tables: Mapping[AnyTable, ArrayLike | None]) -> None:
        """A hint that pull() will soon be given these tables and keys. It does not wait."""
        prefetch_together(self._session, tables)

    def push(
        self, tables: Mapping[AnyTable, tuple[ArrayLike | None, ArrayLike] | ArrayLike]
    ) -> None:
        """Many tables at once, each with (keys, grads). A dense table takes its gradient alone, or
        with None for keys. If any has bad input, nothing is pushed."""
        push_together(self._session, tables)

    # Steps

    def step(self) -> None:
        """Ends this trainer's step. After a time-out or Ctrl-C, a second call goes on waiting.

        Straight after the step of a torch.optim optimizer, which has ended it, this does nothing.
        Raises RolledBackError once when the job has gone back to a checkpoint.
        """
        self._session.step()

    def withdraw(self) -> None:
        """One of the `threads` stops coming to step(). When all have, all count again."""
        self._session.before_change()
        check(lib.corf_withdraw(self._session.handle))

    def drop_step(self) -> None:
        """Discards modules' gradients, and in SYNC and HALF_ASYNC the unfinished step's pushes."""
        check(lib.corf_drop_step(self._session.handle))
        self._session.drop()

    def flush(self) -> None:
        """Returns when all earlier pushes are acknowledged."""
        session = self._session
        session.flush()
        check(lib.corf_flush(session.handle))

    def barrier(self) -> None:
        """Flushes, then waits until every trainer has called it or left."""
        session = self._session
        session.flush()
        check(lib.corf_barrier(session.handle))
        session.pull()

    def checkpoint(self) -> int:
        """Flushes, and returns the number of a checkpoint that has all that was acknowledged."""
        session, number = self._session, ffi.new("uint64_t *")
        session.flush()
        check(lib.corf_checkpoint(session.handle, number))
        return int(number[0])

    def batches(self, n: int | None, epoch: int | None = None) -> Batches:
        """Shares the numbers 0 to n - 1 among the trainers; with None, there is no last.

        A communicator's k-th loop is epoch k, unless `epoch` says otherwise.
        """
        return Batches(self._session, n, epoch)

    def report_scalar(self, name: str, value: SupportsFloat) -> None:
        """Adds a value, such as a batch's loss, to the job's status, metrics and plots."""
        detach = getattr(value, "detach", None)  # or PyTorch warns of a tensor with a gradient
        number = to_number("double", detach() if detach else value, "a scalar")
        text = to_text(name, "a scalar's name")
        check(lib.corf_report_scalar(self._session.handle, text, number))

    # Health

    def heartbeat(self) -> None:
        """Tells the job that the training loop is getting on. Steps do so too."""
        check(lib.corf_heartbeat(self._session.handle))

    @contextlib.contextmanager
    def section(self, name: str, timeout: float | None = None) -> Iterator[None]:
        """A `with` block that has its own time-out: the one given, or else the calibrated one."""
        session, text = self._session, to_text(name, "a section's name")
        seconds = to_number("double", timeout or 0, "timeout")
        check(lib.corf_section_begin(session.handle, text, seconds))
        try:
            yield
        except BaseException:
            with contextlib.suppress(Error):
                check(lib.corf_section_end(session.handle, text))
            raise
        check(lib.corf_section_end(session.handle, text))

    def calibrate_timeouts(self, floor: float = 10) -> None:
        """Sets every trainer's time-outs to 5 times the longest seen, at least `floor` seconds."""
        seconds = to_number("double", floor, "floor")
        check(lib.corf_calibrate_timeouts(self._session.handle, seconds))

    def check_peer(self, name: str, timeout: float = 5) -> None:
        """Returns if the trainer or server is healthy.

        Raises UnavailableError if it is down, TimeoutError if it is silent, RestartedError if it
        was restarted since this communicator last knew it, or NotFoundError.
        """
        seconds = to_number("double", timeout, "timeout")
        check(lib.corf_check_peer(self._session.handle, to_text(name, "a peer's name"), seconds))

    def abort(self, message: str, job: bool = False) -> None:
        """Makes blocked and later calls raise AbortedError: here, or with `job`, everywhere."""
        text = to_text(message, "the message")
        self._abort_message = message  # for a start() that has no handle yet
        if self._started is not None or job:
            check(lib.corf_abort(self._session.handle, text, bool(job)))


def _as_shape(shape: Any, max_axes: int) -> Shape:
    try:
        lengths = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        raise InvalidError(f"shape must be a tuple of integers, not {shape!r}") from None
    if len(lengths) > max_axes:
        raise LimitError(f"a dense table has at most {max_axes} axes, not {len(lengths)}")
    return lengths
