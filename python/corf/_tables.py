"""Handles on sparse and dense tables."""

from collections.abc import ItemsView, Mapping, Sequence
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Keys, Output, Shape, Values, as_keys, as_values
from ._definitions import DTYPES, Optimizer, table_options
from ._errors import InvalidError
from ._files import FilePath, FileReport, Progress, transfer
from ._library import CData, check, choose, ffi, from_text, lib, to_number
from ._session import Session

Out = TypeVar("Out")

WIRE_TYPES = {
    "float32": lib.CORF_FLOAT32,
    "bfloat16": lib.CORF_BFLOAT16,
    "float16": lib.CORF_FLOAT16,
}

_KEYS = ffi.typeof("uint64_t[]")
_FLOATS = ffi.typeof("float[]")
_PULL_REQUESTS = ffi.typeof("corf_pull_request[]")
_LOOKUPS = ffi.typeof("corf_lookup[]")
_FLOAT32 = np.dtype(np.float32)
_BOOL = np.dtype(np.bool_)
_pointer = ffi.from_buffer


def _as_offsets(offsets: ArrayLike, table: str) -> Keys:
    try:
        return as_keys(offsets)
    except InvalidError:
        raise InvalidError(f"table {table!r}: offsets must be an array of integers") from None


class Table:
    """What sparse and dense tables have in common. A Communicator makes them."""

    def __init__(self, session: Session, handle: CData) -> None:
        self._session = session
        self._handle = handle
        self._name = from_text(lib.corf_table_name(handle))

    @property
    def name(self) -> str:
        return self._name

    @property
    def _definition(self) -> CData:
        """As of the handle's last call to the job: the optimizer may be changed by anyone."""
        options = table_options()
        check(lib.corf_table_definition(self._handle, options))
        return options

    @property
    def lr(self) -> float:
        """Belongs to this handle and travels, times the schedule, with its later pushes."""
        return float(lib.corf_table_lr(self._handle))

    @lr.setter
    def lr(self, lr: float) -> None:
        self._session.before_change()  # pushes that are still on a GPU keep the old rate
        check(lib.corf_table_set_lr(self._handle, to_number("double", lr, "lr")))

    @property
    def wire_type(self) -> str:
        """What this communicator's pulls and pushes of the table are rounded to on their way."""
        kind = lib.corf_table_wire_type(self._handle)
        return next(name for name, each in WIRE_TYPES.items() if each == kind)

    @wire_type.setter
    def wire_type(self, name: str) -> None:
        self._session.before_change()
        check(lib.corf_table_set_wire_type(self._handle, choose("wire_type", name, WIRE_TYPES)))

    def size(self) -> int:
        """Rows stored in a sparse table; values in a dense one."""
        size = ffi.new("uint64_t *")
        check(lib.corf_table_size(self._handle, size))
        return int(size[0])

    def set_optimizer(self, optimizer: Optimizer) -> None:
        """Gives the table another optimizer, and this handle its rate. The values stay.

        So does the state, if it has the same form. The rows are copied through this process, and
        meanwhile the table refuses writes. Every trainer may make the same call.
        """
        if optimizer is None:
            raise InvalidError("set_optimizer() needs an optimizer, such as corf.Adagrad(lr=0.05)")
        options = table_options(optimizer=optimizer)
        self._session.before_change()
        check(lib.corf_table_set_optimizer(self._handle, ffi.addressof(options, "optimizer")))

    def clear(self) -> None:
        """Removes every row at once. A dense table has its initial values again, or zeros."""
        self._session.flush()
        check(lib.corf_table_clear(self._handle))
        self._session.pull()

    def drop(self) -> None:
        """Removes the table from the job, and frees its name."""
        self._session.flush()
        check(lib.corf_table_drop(self._handle))
        for follower in self._session.followers:
            follower._forget(self._name)

    def save(
        self,
        path: FilePath,
        *,
        format: str | None = None,
        since_step: int = 0,
        vocab: FilePath | None = None,
        key_seed: int = 0,
        progress: Progress | None = None,
    ) -> FileReport:
        """Writes a snapshot, as `corf dump` does. The file appears whole or not at all.

        The keywords are the fields of corf_io_options. `progress(stage, done, total)` is called
        often, and ends the call by raising an exception.
        """
        self._session.flush()
        return transfer(
            "corf_save",
            [self._handle],
            path,
            format=format,
            since_step=since_step,
            vocab=vocab,
            key_seed=key_seed,
            progress=progress,
        )

    def load(
        self,
        path: FilePath,
        if_absent: bool = False,
        *,
        replace: bool = False,
        format: str | None = None,
        values_only: bool = False,
        keys: str = "auto",
        key_seed: int = 0,
        decimal: str | None = None,
        tensor: str | None = None,
        key_tensor: str | None = None,
        paddle_rule: str | None = None,
        paddle_dim: int | None = None,
        progress: Progress | None = None,
    ) -> FileReport:
        """Sets the rows that the file has, as `corf restore` does. A bad file changes nothing.

        With `if_absent`, rows that the table has already stay. With `replace`, those that the
        file lacks go. The other keywords are as for save().
        """
        self._session.flush()
        return transfer(
            "corf_load",
            [self._handle],
            path,
            if_absent=bool(if_absent),
            replace=bool(replace),
            format=format,
            values_only=bool(values_only),
            keys=keys,
            key_seed=key_seed,
            decimal=decimal,
            tensor=tensor,
            key_tensor=key_tensor,
            paddle_rule=paddle_rule,
            paddle_dim=paddle_dim,
            progress=progress,
        )

    def __deepcopy__(self, memo: object) -> "Table":
        return self

    def __reduce__(self) -> str:
        raise InvalidError(f"table {self._name!r} cannot be pickled: open it with comm.table()")

    def _request(self, keys: ArrayLike | None, out: Any = None) -> "Request":
        raise NotImplementedError

    def _gradients(self, given: Any) -> tuple[Keys | None, Values]:
        """The arrays of this table's share of a push."""
        raise NotImplementedError


class Request:
    """One table's part of a pull."""

    __slots__ = ("count", "found", "keys", "offsets", "table", "values", "weights")

    def __init__(self, table: Table, keys: Keys | None, values: Output) -> None:
        self.table = table
        self.keys = keys
        self.values = values
        self.count = values.array.size if keys is None else keys.size
        self.found: Output | None = None
        self.offsets: Keys | None = None  # of its bags, and of the last one's end
        self.weights: Values | None = None


def _bags_of(requests: Sequence[Request]) -> CData:
    structs = ffi.new("corf_bags[]", len(requests))
    for struct, request in zip(structs, requests, strict=True):
        if request.offsets is not None:
            struct.count = request.offsets.size - 1
            struct.offsets = _pointer(_KEYS, request.offsets)
        if request.weights is not None:
            struct.weights = _pointer(_FLOATS, request.weights)
    return structs


def _items(tables: Mapping[Any, Any], call: str) -> ItemsView[Any, Any]:
    try:
        return tables.items()
    except AttributeError:
        kind = type(tables).__name__
        raise InvalidError(f"{call}() takes a mapping whose keys are tables, not {kind}") from None


def _refuse_table(table: object, call: str) -> InvalidError:
    if isinstance(table, Table):
        return InvalidError(f"table {table.name!r} belongs to another communicator")
    return InvalidError(f"{call}() takes tables, not {table!r}: see comm.table()")


def pull_together(session: Session, requests: Sequence[Request]) -> list[Any]:
    """The values for each request, from one round trip."""
    structs = ffi.new(_PULL_REQUESTS, len(requests))
    for struct, request in zip(structs, requests, strict=True):
        if request.table._session is not session:
            raise InvalidError(f"table {request.table.name!r} belongs to another communicator")
        struct.table = request.table._handle
        struct.count = request.count
        struct.values = _pointer(_FLOATS, request.values.array)
        if request.keys is not None:
            struct.keys = _pointer(_KEYS, request.keys)
        if request.found is not None:
            struct.found = _pointer("bool[]", request.found.array)
    if any(request.offsets is not None for request in requests):
        check(lib.corf_pull_bags(session.handle, structs, _bags_of(requests), len(requests)))
    else:
        check(lib.corf_pull(session.handle, structs, len(requests)))
    for request in requests:
        if request.found is not None:
            request.found.finish()
    return [request.values.finish() for request in requests]


def prefetch_together(session: Session, tables: Mapping[Any, Any]) -> None:
    """As Communicator.prefetch()."""
    items = _items(tables, "prefetch")
    structs = ffi.new(_LOOKUPS, len(items))
    arrays = []  # the structs do not keep them alive
    for struct, (table, given) in zip(structs, items, strict=True):
        if not isinstance(table, Table) or table._session is not session:
            raise _refuse_table(table, "prefetch")
        struct.table = table._handle
        if isinstance(table, SparseTable):
            if given is None:
                raise InvalidError(f"table {table.name!r} is sparse, so a prefetch needs keys")
            arrays.append(keys := table._keys(given))
            struct.count = keys.size
            struct.keys = _pointer(_KEYS, keys)
        elif given is not None:
            raise InvalidError(f"table {table.name!r} is dense: give None in place of keys")
    check(lib.corf_prefetch_many(session.handle, structs, len(tables)))


def pull_mapping(session: Session, tables: Mapping[Any, Any]) -> dict[Any, Values]:
    """As Communicator.pull(). It makes no Request, which would cost as much as a small table."""
    pulled = {}
    fields = []  # these keep the arrays alive, which the structs do not
    for table, given in _items(tables, "pull"):
        if not isinstance(table, Table) or table._session is not session:
            raise _refuse_table(table, "pull")
        if isinstance(table, SparseTable) and given is not None:
            keys = table._keys(given)
            values = np.empty((*keys.shape, table._dim), _FLOAT32)
            pointer, count = _pointer(_KEYS, keys), keys.size
        else:
            values = table._request(given).values.array
            pointer, count = ffi.NULL, values.size
        pulled[table] = values
        fields.append((table._handle, pointer, count, _pointer(_FLOATS, values)))
    check(lib.corf_pull(session.handle, ffi.new(_PULL_REQUESTS, fields), len(fields)))
    return pulled


def push_together(session: Session, tables: Mapping[Any, Any]) -> None:
    """As Communicator.push()."""
    fields = []  # these keep the arrays alive, which the structs do not
    null = ffi.NULL
    for table, given in _items(tables, "push"):
        if not isinstance(table, Table) or table._session is not session:
            raise _refuse_table(table, "push")
        keys, gradients = table._gradients(given)
        if keys is None:
            pointer, count = null, gradients.size
        else:
            pointer, count = _pointer(_KEYS, keys), keys.size
        fields.append((table._handle, pointer, count, null, _pointer(_FLOATS, gradients)))
    if fields:
        session.before_write()
    check(lib.corf_push_many(session.handle, ffi.new(_LOOKUPS, fields), len(fields)))


class SparseTable(Table):
    """Rows of `dim` floats under 64-bit keys.

    Keys are integers in an array of any shape and order, and may repeat. Values have the shape
    `keys.shape + (dim,)`.
    """

    def __init__(self, session: Session, handle: CData) -> None:
        super().__init__(session, handle)
        definition = self._definition
        self._dim = int(definition.dim)

    @property
    def dim(self) -> int:
        return self._dim

    @property
    def dtype(self) -> str:
        """How the servers store the values: "float32" or "float16"."""
        definition = self._definition
        return next(name for name, each in DTYPES.items() if each == definition.dtype)

    def __repr__(self) -> str:
        return f"<corf.SparseTable {self._name!r}, dim {self._dim}>"

    @overload
    def pull(self, keys: ArrayLike, out: None = None, found: Any = None) -> Values: ...
    @overload
    def pull(self, keys: ArrayLike, out: Out, found: Any = None) -> Out: ...
    def pull(self, keys: ArrayLike, out: Any = None, found: Any = None) -> Any:
        """The rows. A key with no row gives its initial value, and no row is created.

        `found`, a bool array of the keys' shape, is set to whether each key has a row.
        """
        if out is None and found is None and keys is not None:
            # The usual call goes straight through: a request costs a few percent of a step.
            keys = as_keys(keys)
            rows = np.empty((*keys.shape, self._dim), _FLOAT32)
            pointers = _pointer(_KEYS, keys), keys.size, _pointer(_FLOATS, rows)
            check(lib.corf_pull_sparse(self._handle, *pointers))
            return rows
        request = self._request(keys, out)
        if found is not None:
            shape = request.values.array.shape[:-1]
            request.found = Output(found, shape, _BOOL, "`found`", self._name)
        return pull_together(self._session, [request])[0]

    def pull_bags(
        self,
        keys: ArrayLike,
        offsets: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        out: Any = None,
    ) -> Any:
        """A row for each bag of keys: the sum of their rows, each times its weight if any.

        Each row of 2-D `keys` is a bag. Of 1-D ones, bag b is keys[offsets[b]:offsets[b + 1]].
        """
        return pull_together(self._session, [self._bags_request(keys, offsets, weights, out)])[0]

    def prefetch(self, keys: ArrayLike) -> None:
        """A hint that these keys, in this order, will be pulled soon."""
        keys = as_keys(keys)
        check(lib.corf_prefetch(self._handle, _pointer(_KEYS, keys), keys.size))

    def push(self, keys: ArrayLike, grads: ArrayLike) -> None:
        """Copies the gradients and returns. Those of a repeated key are summed in order."""
        check(lib.corf_push_sparse(*self._write(keys, grads, self._dim, "gradients")))

    def assign(self, keys: ArrayLike, values: ArrayLike, if_absent: bool = False) -> None:
        """Overwrites rows at once and resets their optimizer state; or only adds missing ones."""
        rows = self._write(keys, values, self._dim, "values")
        check(lib.corf_assign_sparse(*rows, bool(if_absent)))

    def remove(self, keys: ArrayLike) -> None:
        """Deletes rows at once."""
        keys = as_keys(keys)
        self._session.before_change()
        check(lib.corf_remove(self._handle, _pointer(_KEYS, keys), keys.size))

    def push_clicks(self, keys: ArrayLike, counts: ArrayLike) -> None:
        """Adds a pair (shows, clicks) to each stored row of a table made with `clicks=True`."""
        check(lib.corf_push_clicks(*self._write(keys, counts, 2, "counts")))

    def pull_clicks(self, keys: ArrayLike) -> Values:
        """The pair (shows, clicks) for each key."""
        keys = as_keys(keys)
        counts = np.empty((*keys.shape, 2), _FLOAT32)
        pointers = _pointer(_KEYS, keys), keys.size, _pointer(_FLOATS, counts)
        check(lib.corf_pull_clicks(self._handle, *pointers))
        return counts

    def shrink(self, decay: float = 0.98, min_score: float = 0.8) -> None:
        """Multiplies all counts by `decay`, then removes the rows that score under `min_score`.

        A row's score is 0.1 (shows - clicks) + clicks.
        """
        decay = to_number("double", decay, "decay")
        min_score = to_number("double", min_score, "min_score")
        self._session.before_change()
        check(lib.corf_shrink(self._handle, decay, min_score))

    def _request(self, keys: ArrayLike | None, out: Any = None) -> Request:
        if keys is None:
            raise InvalidError(f"table {self._name!r} is sparse, so a pull needs keys")
        keys = as_keys(keys)
        shape = (*keys.shape, self._dim)
        return Request(self, keys, Output(out, shape, _FLOAT32, "`out`", self._name))

    def _keys(self, given: Any) -> Keys:
        """For a call with many tables, whose error must say which one's keys are bad."""
        try:
            return as_keys(given)
        except InvalidError as error:
            raise InvalidError(f"table {self._name!r}: {error}") from None

    def _gradients(self, given: Any) -> tuple[Keys | None, Values]:
        if not isinstance(given, tuple) or len(given) != 2 or given[0] is None:
            raise InvalidError(f"table {self._name!r} is sparse, so a push needs (keys, grads)")
        keys = self._keys(given[0])
        return keys, as_values(given[1], (*keys.shape, self._dim), "gradients", self._name)

    def _bags_request(
        self, keys: ArrayLike, offsets: ArrayLike | None, weights: ArrayLike | None, out: Any
    ) -> Request:
        keys = as_keys(keys)
        if offsets is None and keys.ndim == 2:
            edges = as_keys(np.arange(len(keys) + 1) * keys.shape[1])
        elif offsets is None or keys.ndim != 1:
            raise InvalidError(
                f"table {self._name!r}: bags are 2-D keys, or 1-D keys with offsets, not keys of "
                f"shape {keys.shape} {'without' if offsets is None else 'with'} offsets"
            )
        elif (edges := _as_offsets(offsets, self._name)).ndim != 1 or not edges.size:
            raise InvalidError(f"table {self._name!r}: offsets must be 1-D, and begin with 0")
        sums = Output(out, (edges.size - 1, self._dim), _FLOAT32, "`out`", self._name)
        request = Request(self, keys, sums)
        request.offsets = edges
        if weights is not None:
            request.weights = as_values(weights, keys.shape, "weights", self._name)
        return request

    def _write(self, keys: ArrayLike, data: ArrayLike, width: int, what: str) -> tuple[Any, ...]:
        """The arguments with which each of the library's writes begins."""
        keys = as_keys(keys)
        values = as_values(data, (*keys.shape, width), what, self._name)
        self._session.before_write()
        return self._handle, _pointer(_KEYS, keys), keys.size, _pointer(_FLOATS, values)


class DenseTable(Table):
    """One array of floats, spread over the servers."""

    def __init__(self, session: Session, handle: CData) -> None:
        super().__init__(session, handle)
        definition = self._definition
        self._shape: Shape = tuple(definition.shape)[: definition.axes]

    @property
    def shape(self) -> Shape:
        return self._shape

    def __repr__(self) -> str:
        return f"<corf.DenseTable {self._name!r}, shape {self._shape}>"

    @overload
    def pull(self, out: None = None) -> Values: ...
    @overload
    def pull(self, out: Out) -> Out: ...
    def pull(self, out: Any = None) -> Any:
        """The values."""
        return pull_together(self._session, [self._request(None, out)])[0]

    def push(self, grad: ArrayLike) -> None:
        """Copies the gradient and returns."""
        check(lib.corf_push_dense(*self._write(grad, "gradients")))

    def assign(self, values: ArrayLike) -> None:
        """Overwrites the values at once and resets their optimizer state."""
        check(lib.corf_assign_dense(*self._write(values, "values")))

    def _request(self, keys: ArrayLike | None, out: Any = None) -> Request:
        if keys is not None:
            raise InvalidError(f"table {self._name!r} is dense: give None in place of keys")
        return Request(self, None, Output(out, self._shape, _FLOAT32, "`out`", self._name))

    def _gradients(self, given: Any) -> tuple[Keys | None, Values]:
        if isinstance(given, tuple) and len(given) == 2 and given[0] is None:
            given = given[1]
        return None, as_values(given, self._shape, "gradients", self._name)

    def _write(self, data: ArrayLike, what: str) -> tuple[Any, ...]:
        values = as_values(data, self._shape, what, self._name)
        self._session.before_write()
        return self._handle, _pointer(_FLOATS, values), values.size
