"""A table's rows as the servers hold them: values, then the optimizer's state, then any counts.

The rows of a dense table are its blocks, under the keys 0, 1 and so on.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Keys, Values, as_keys, as_values
from ._library import check, ffi, lib
from ._tables import DenseTable, Table

# Larger writes are cut up, so that no second copy of a whole table is made on its way.
_BYTES_A_WRITE = 32 << 20


def row_floats(table: Table) -> int:
    return int(lib.corf_table_row_size(table._handle)) // 4


def value_floats(table: Table) -> int:
    """How many of a row's floats are values."""
    definition = table._definition
    return int(definition.dim)


def _pieces(table: Table) -> Iterator[tuple[Keys, Values]]:
    """The keys and rows of one snapshot. A piece's memory is valid until the next is asked for."""
    table._session.before_change()
    scan = ffi.new("corf_scan **")
    check(lib.corf_scan_open(table._handle, 0, scan))
    width = row_floats(table)
    keys, rows, count = ffi.new("uint64_t **"), ffi.new("void **"), ffi.new("size_t *")
    try:
        yield np.empty(0, np.int64), np.empty((0, width), np.float32)
        while (status := lib.corf_scan_next(scan[0], keys, rows, count)) != lib.CORF_DONE:
            check(status)
            floats = np.frombuffer(ffi.buffer(rows[0], 4 * width * count[0]), np.float32)
            yield (
                np.frombuffer(ffi.buffer(keys[0], 8 * count[0]), np.int64),
                floats.reshape(-1, width),
            )
    finally:
        lib.corf_scan_close(scan[0])


def stored_keys(table: Table) -> Keys:
    return np.concatenate([keys.copy() for keys, _ in _pieces(table)])


def read(table: Table) -> tuple[Keys, Values]:
    """All stored rows of one snapshot, by ascending key."""
    pieces = [(keys.copy(), rows.copy()) for keys, rows in _pieces(table)]
    keys, rows = (np.concatenate(each) for each in zip(*pieces, strict=True))
    order = np.argsort(keys)
    return keys[order], rows[order]


def write(table: Table, keys: ArrayLike, rows: Any, form: int, if_absent: bool = False) -> None:
    """`form` is a corf_row_form, and `rows` is an array or a tensor."""
    keys = as_keys(keys)
    width = row_floats(table) if form == lib.CORF_WHOLE_ROWS else value_floats(table)
    table._session.before_change()
    most = max(_BYTES_A_WRITE // (4 * width + 8), 1)
    for first in range(0, len(keys), most):
        some = keys[first : first + most]
        values = as_values(rows[first : first + most], (len(some), width), "rows", table.name)
        pointers = ffi.from_buffer("uint64_t[]", some), len(some), ffi.from_buffer(values)
        check(lib.corf_set_rows(table._handle, *pointers, form, if_absent))


def as_blocks(table: DenseTable, values: Any) -> Values:
    """An array of the table's shape, cut up and padded as the servers hold it."""
    flat = as_values(values, table.shape, "values", table.name).reshape(-1)
    width = value_floats(table)
    return np.pad(flat, (0, -flat.size % width)).reshape(-1, width)


def set_dense_values(table: DenseTable, values: Any) -> None:
    """As assign(), but the optimizer's state stays."""
    blocks = as_blocks(table, values)
    write(table, np.arange(len(blocks)), blocks, lib.CORF_VALUES_KEEPING_STATE)
