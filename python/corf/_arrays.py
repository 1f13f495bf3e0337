"""Keys and values as the library takes them: unchanged when they fit, converted when not."""

import operator
import re
import sys
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import InvalidError
from ._library import lib, to_number

Keys: TypeAlias = NDArray[np.int64]
Values: TypeAlias = NDArray[np.float32]
Shape: TypeAlias = tuple[int, ...]

_INT64 = np.dtype(np.int64)
_FLOAT32 = np.dtype(np.float32)

# In a buffer's format. Before a float's letter, Z makes it complex.
_POINTER = re.compile("[OPXz&]|Z(?![efdg])")
_FIELD_NAME = re.compile(":[^:]*:")


def _is_tensor(data: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(data, torch.Tensor)


def _as_array(data: Any, what: str) -> NDArray[Any]:
    if type(data) is np.ndarray:
        return data
    if _is_tensor(data):
        if data.is_floating_point() and data.element_size() != 4:
            data = data.float()  # numpy has no bfloat16
        return data.numpy(force=True)  # type: ignore[no-any-return]
    try:
        return np.asarray(data)
    except ValueError as error:
        raise InvalidError(f"{what} do not form an array: {error}") from None


def _fits(array: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    flags = array.flags
    return array.dtype == dtype and flags.c_contiguous and flags.aligned


def _key_bits(key: Any) -> int:
    try:
        number = operator.index(key)
    except TypeError:
        raise _not_integers(type(key).__name__) from None
    if not -(2**63) <= number < 2**64:
        raise InvalidError(f"the key {number} does not fit in 64 bits")
    return number % 2**64


def _not_integers(found: object) -> InvalidError:
    return InvalidError(f"keys must be integers, not {found}; corf.keys() makes keys of strings")


def as_keys(data: ArrayLike) -> Keys:
    # A model makes this call for each of its tables, so the usual case makes no other.
    if type(data) is np.ndarray and data.dtype is _INT64 and data.flags.carray:
        return data
    array = _as_array(data, "keys")
    if _fits(array, _INT64):
        return array
    if array.dtype.kind in "iu":
        same_bits = array.view(_INT64) if array.dtype == np.uint64 else array
        return np.require(same_bits, _INT64, ["C", "A"])
    if array.size == 0:
        return np.empty(array.shape, _INT64)
    if array.dtype.kind == "O" or (array.dtype.kind == "f" and isinstance(data, list | tuple)):
        # numpy has no integer type for a list with both -1 and 2**63, and rounds it to floats.
        bits = [_key_bits(key) for key in np.asarray(data, dtype=object).flat]
        return np.array(bits, np.uint64).view(_INT64).reshape(array.shape)
    raise _not_integers(array.dtype)


def as_bytes(data: Any, what: str) -> memoryview:
    try:
        view = memoryview(data)
    except (TypeError, ValueError):
        raise InvalidError(f"{what} must be bytes, not {type(data).__name__}: encode it") from None
    if view.format != "B" and _POINTER.search(_FIELD_NAME.sub("", view.format)):
        raise InvalidError(f"{what} must be bytes, not Python objects or pointers: encode them")
    return view if view.c_contiguous else memoryview(view.tobytes())


def _check_shape(found: Shape, needed: Shape, what: str, table: str) -> None:
    if found != needed:
        raise InvalidError(f"table {table!r} needs {what} of shape {needed}, not {found}")


def as_values(data: ArrayLike, shape: Shape, what: str, table: str) -> Values:
    if (
        type(data) is np.ndarray
        and data.dtype is _FLOAT32
        and data.shape == shape
        and data.flags.carray
    ):
        return data
    array = _as_array(data, f"table {table!r}: {what}")
    if array.size == 0 and 0 in shape:
        return np.empty(shape, _FLOAT32)
    _check_shape(array.shape, shape, what, table)
    if _fits(array, _FLOAT32):
        return array
    if array.dtype.kind not in "fiub":
        raise InvalidError(f"table {table!r} needs {what} that are real numbers, not {array.dtype}")
    return np.require(array, _FLOAT32, ["C", "A"])


class Output:
    """Where the library writes a result: in the caller's array if that fits, else in a new one."""

    __slots__ = ("_given", "_is_copy", "array")

    def __init__(
        self, given: Any, shape: Shape, dtype: np.dtype[Any], what: str, table: str
    ) -> None:
        self._given = given
        self._is_copy = False
        if given is None:
            self.array: NDArray[Any] = np.empty(shape, dtype)
            return
        if isinstance(given, np.ndarray):
            if not given.flags.writeable:
                raise InvalidError(f"{what} is read-only")
            holds_result = given.dtype.kind == dtype.kind
        elif _is_tensor(given):
            holds_result = given.is_floating_point() == (dtype.kind == "f")
        else:
            raise InvalidError(f"{what} must be an array or a tensor, not {type(given).__name__}")
        if not holds_result:
            raise InvalidError(f"{what} must hold {dtype}, not {given.dtype}")
        _check_shape(tuple(given.shape), shape, what, table)
        memory = _memory_of(given)
        if memory is not None and _fits(memory, dtype):
            self.array = memory
        else:
            self.array = np.empty(shape, dtype)
            self._is_copy = True

    def finish(self) -> Any:
        """The filled array: the caller's own, if one was given."""
        if self._given is None:
            return self.array
        if self._is_copy and isinstance(self._given, np.ndarray):
            self._given[...] = self.array
        elif self._is_copy:
            self._given.detach().copy_(sys.modules["torch"].from_numpy(self.array))
        return self._given


def _memory_of(given: Any) -> NDArray[Any] | None:
    if isinstance(given, np.ndarray):
        return given
    try:
        return np.asarray(given.detach().numpy())
    except TypeError:  # on another device, or of a type that numpy lacks
        return None


def _text_bytes(text: object) -> bytes:
    if isinstance(text, bytes):
        return text
    if isinstance(text, str):
        return text.encode("utf-8", "surrogateescape")
    raise InvalidError(f"corf.keys() takes str or bytes, not {type(text).__name__}: {text!r}")


def keys(strings: Iterable[Any], seed: int = 0) -> Keys:
    """XXH3-64 of each `bytes` as it stands, or `str` as UTF-8, in an array of the same shape.

    A seed for each field keeps fields apart.
    """
    seed = to_number("uint64_t", seed, "seed")
    if not isinstance(strings, str | bytes | np.ndarray):
        strings = list(strings)
    texts = np.asarray(strings, dtype=object)
    key = lib.corf_key
    hashes = [key(text, len(text), seed) for text in map(_text_bytes, texts.flat)]
    return np.array(hashes, np.uint64).view(_INT64).reshape(texts.shape)
