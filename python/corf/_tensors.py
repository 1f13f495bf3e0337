"""Arrays and tensors of any type that trainers can send one another."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._arrays import _as_array, _is_tensor
from ._errors import InvalidError
from ._library import lib

TYPES = {
    np.dtype(name): getattr(lib, f"CORF_{name.upper()}")
    for name in ("float32", "float64", "int64", "int32", "float16", "uint8", "bool")
}


def as_typed(data: Any, what: str) -> tuple[NDArray[Any], int | None]:
    """A contiguous array with its corf_type, if it has one. bfloat16 is held as int16."""
    if _is_tensor(data):
        torch = sys.modules["torch"]
        if data.dtype == torch.bfloat16:
            bits = data.detach().view(torch.int16).numpy(force=True)
            return np.require(bits, None, ["C", "A"]), lib.CORF_BFLOAT16
        data = data.numpy(force=True)
    array = _as_array(data, what)
    if array.dtype.hasobject:
        raise InvalidError(f"{what} must be numbers, not Python objects")
    if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return array, TYPES.get(array.dtype)


def like(given: Any, result: NDArray[Any]) -> Any:
    """The result as a tensor if a tensor was given, of its type and on its device."""
    if _is_tensor(given):
        return sys.modules["torch"].from_numpy(result).view(given.dtype).to(given.device)
    return result
