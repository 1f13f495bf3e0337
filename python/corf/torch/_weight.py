"""The parameter that stands for a sparse table's rows.

Lookups in it pull only the rows that they name. Any other operation runs on the whole matrix, which
is fetched for it, so PyTorch's functions and autograd treat it as they would any parameter.
"""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from .._errors import InvalidError
from .._tables import SparseTable
from . import _functional, _operators
from ._callers import called_from
from ._deferred import refuse_direct_access

if TYPE_CHECKING:
    from ._sparse_binding import SparseBinding

aten = torch.ops.aten

_MODULES = "torch.nn.modules.module"

# How the names of functions begin that need the parameter itself, and not its values.
_NOT_TRACED = "__i", "__set", "__get__", "backward", "grad", "register"


def _on_matrix(name: str) -> Callable[..., Any]:
    def method(self: "TableWeight", *args: Any, **kwargs: Any) -> Any:
        return getattr(self.binding.matrix.values(), name)(*args, **kwargs)

    return method


def _operator(name: str) -> Callable[..., Any]:
    """The compiler does not pass a tensor's operators to __torch_function__()."""
    function, traced = getattr(torch.Tensor, name), getattr(operator, name)

    def method(self: "TableWeight", other: Any) -> Any:
        if not is_dynamo_compiling():
            return function(self, other)
        rows = _index(self, other) if name == "__getitem__" else NotImplemented
        return traced(*_as_matrices((self, other))) if rows is NotImplemented else rows

    return method


class TableWeight(torch.nn.Parameter):
    binding: "SparseBinding"

    def __new__(
        cls,
        shape: tuple[int, ...],
        dtype: torch.dtype,
        device: torch.device,
        requires_grad: bool = False,
    ) -> "TableWeight":
        with torch.inference_mode(False):
            self = torch.Tensor._make_wrapper_subclass(
                cls, shape, dtype=dtype, device=device, requires_grad=requires_grad
            )
        refuse_direct_access(self, "corf: a table's parameter has no memory: use .detach()")
        return self

    def __init__(self, *_: Any) -> None:
        super().__init__()

    @property
    def table(self) -> SparseTable:
        return self.binding.table

    def _alias(self, dtype: Any = None, device: Any = None) -> "TableWeight":
        """Another tensor for the same rows, without a gradient."""
        alias = TableWeight(self.shape, dtype or self.dtype, device or self.device)
        alias.binding = self.binding
        return alias

    @property
    def data(self) -> torch.Tensor:
        return self.binding.matrix.data() if self.binding.extent.fits else self._alias()

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        if values.shape != self.shape:
            raise InvalidError(
                f"the parameter of table {self.table.name!r} has the shape {tuple(self.shape)}, "
                f"and cannot take {tuple(values.shape)}: resize it before convert(), or make the "
                'embedding with device="meta", which gives every key a row'
            )
        if (values.dtype, values.device) != (self.dtype, self.device):
            self.binding.matrix.release()
            with torch._C.DisableTorchFunctionSubclass():
                torch.Tensor.data.__set__(self, self._alias(values.dtype, values.device))  # type: ignore[attr-defined]
            self.binding.note_move()
        if not (isinstance(values, TableWeight) and values.binding is self.binding):
            self.binding.matrix.replace(values)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not is_dynamo_compiling():
            return _call(function, args, kwargs)
        if (result := _trace(function, args, kwargs)) is not NotImplemented:
            return result
        # Not a decorator: that would import the compiler, which takes seconds, for everyone.
        return torch.compiler.disable(_call)(function, args, kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operation: Any, _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        shortcut = _WITHOUT_VALUES.get(operation.overloadpacket)
        if shortcut and isinstance(args[0], TableWeight) and "out" not in kwargs:
            result = shortcut(operation, *args, **kwargs)
            if result is not NotImplemented:
                return result
        args, kwargs = tree_map_only(TableWeight, _matrix_of, (args, kwargs))
        return operation(*args, **kwargs)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<the parameter of table {self.table.name!r}, shape {tuple(self.shape)}>"

    def _plain_copy(self) -> torch.nn.Parameter:
        return torch.nn.Parameter(self.binding.copy_matrix(), self.requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._plain_copy()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain_copy().__reduce_ex__(protocol)

    def share_memory_(self) -> "TableWeight":
        raise InvalidError(
            f"table {self.table.name!r} is shared through its job: let each process start a "
            "communicator and make the model"
        )

    __getitem__ = _operator("__getitem__")
    __add__ = _operator("__add__")
    __sub__ = _operator("__sub__")
    __mul__ = _operator("__mul__")
    __truediv__ = _operator("__truediv__")
    __pow__ = _operator("__pow__")
    __matmul__ = _operator("__matmul__")

    # What reaches a tensor's memory without being an operation.
    numpy = _on_matrix("numpy")
    tolist = _on_matrix("tolist")
    data_ptr = _on_matrix("data_ptr")


def _matrix_of(weight: TableWeight) -> torch.Tensor:
    return weight.binding.matrix.values()


# ---- Functions that need only some rows, or the parameter itself ----


def _call(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if override := _OVERRIDES.get(function):
        result = override(*args, **kwargs)
        if result is not NotImplemented:
            return result
    with torch._C.DisableTorchFunctionSubclass():
        return function(*args, **kwargs)


def _trace(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """_call() for torch.compile. What may change the parameter is not for a graph."""
    name = function.__name__
    if name in _TRACED:
        result = _TRACED[name](*args, **kwargs)
        if result is not NotImplemented:
            return result
    if name in ("size", "dim", "numel"):
        return function(
            torch.empty(args[0].binding.extent.shape, device="meta"), *args[1:], **kwargs
        )
    is_method_in_place = name.endswith("_") and not name.endswith("__")
    if is_method_in_place or name.startswith(_NOT_TRACED) or "out" in kwargs:
        return NotImplemented
    return function(*_as_matrices(args), **{key: _as_matrices(kwargs[key]) for key in kwargs})


def _as_matrices(arg: Any) -> Any:
    if isinstance(arg, TableWeight):
        return _operators.matrix(arg.binding)
    return [_as_matrices(each) for each in arg] if type(arg) in (list, tuple) else arg


def _is_parameter(weight: Any) -> bool:
    return isinstance(weight, TableWeight) and weight is weight.binding.parameter


def _lookup(over_table: Callable[..., torch.Tensor]) -> Callable[..., Any]:
    def look_up(input: torch.Tensor, weight: Any, *args: Any, **kwargs: Any) -> Any:
        if not _is_parameter(weight):
            return NotImplemented
        return over_table(weight.binding, input, *args, **kwargs)

    return look_up


def _is_keys(index: Any) -> bool:
    return isinstance(index, torch.Tensor) and index.dtype in (torch.int64, torch.int32)


def _index(weight: Any, index: Any) -> Any:
    if not (_is_parameter(weight) and _is_keys(index) and index.dim()):
        return NotImplemented
    extent, keys = weight.binding.extent, index.to(weight.binding.device)
    if extent.is_closed:
        keys = torch.where(keys < 0, keys + extent.vocabulary, keys)
    return _functional.look_up(weight.binding, keys, wait=True)


def _index_select(weight: Any = None, dim: Any = None, index: Any = None, **rest: Any) -> Any:
    if rest or not (_is_parameter(weight) and dim == 0 and _is_keys(index) and index.dim() == 1):
        return NotImplemented
    return _functional.look_up(weight.binding, index, wait=True)


def _as_edges(inputs: Any) -> list[Any] | None:
    """A backward pass over these still recognises the lookups that checkpointing repeats in it."""
    weights = [each for each in inputs if isinstance(each, TableWeight)]
    if not weights or not all(each.requires_grad for each in weights):
        return None
    return [_edge(each) if isinstance(each, TableWeight) else each for each in inputs]


def _edge(weight: TableWeight) -> Any:
    """PyTorch would find it through a view, which needs the whole matrix."""
    if not _is_parameter(weight):
        return torch.autograd.graph.get_gradient_edge(weight)
    token = weight.binding.token
    node: Any = (_operators.make_token(weight.binding) if token is None else token).grad_fn
    return torch.autograd.graph.GradientEdge(*node.next_functions[0])


def _backward(tensors: Any, *, inputs: Any = None, **options: Any) -> Any:
    if (edges := _as_edges(inputs or ())) is None:
        return NotImplemented
    return torch.autograd.backward(tensors, inputs=edges, **options)


def _grad(outputs: Any, inputs: Any, **options: Any) -> Any:
    if (edges := _as_edges(inputs)) is None:
        return NotImplemented
    materialise = options.pop("materialize_grads", False)
    gradients = torch.autograd.grad(outputs, edges, **options)
    return tuple(
        torch.zeros_like(each) if gradient is None and materialise else gradient
        for each, gradient in zip(inputs, gradients, strict=True)
    )


def _set_requires_grad(weight: Any, requires_grad: bool = True) -> Any:
    with torch._C.DisableTorchFunctionSubclass():
        weight.requires_grad_(requires_grad)
    weight.binding.note_form()
    return weight


_OVERRIDES: dict[Any, Callable[..., Any]] = {
    functional.embedding: _lookup(_functional.embedding),
    functional.embedding_bag: _lookup(_functional.embedding_bag),
    torch.Tensor.__getitem__: _index,
    torch.Tensor.index_select: _index_select,
    torch.index_select: _index_select,
    torch.autograd.backward: _backward,
    torch.autograd.grad: _grad,
    torch.Tensor.requires_grad_: _set_requires_grad,
    torch.Tensor.requires_grad.__set__: _set_requires_grad,  # type: ignore[attr-defined]
}
_TRACED = {
    "embedding": _OVERRIDES[functional.embedding],
    "embedding_bag": _OVERRIDES[functional.embedding_bag],
    "index_select": _index_select,
}


# ---- Operations that need no values ----


def _one_element(weight: TableWeight) -> torch.Tensor:
    return torch.empty((), dtype=weight.dtype, device=weight.device)


def _new(operation: Any, weight: TableWeight, *args: Any, **kwargs: Any) -> Any:
    return operation(_one_element(weight), *args, **kwargs)


def _like(operation: Any, weight: TableWeight, *args: Any, **kwargs: Any) -> Any:
    if called_from(_MODULES, "_apply"):
        return _move(operation, weight, **kwargs)
    if called_from("torch.optim.adagrad"):
        # Its constructor makes sums that the table keeps in its place.
        return _new(operation, weight, *args, **kwargs).expand(weight.shape)
    weight.binding.extent.check_fits(weight.numel(), 1)
    return operation(_one_element(weight).expand(weight.shape), *args, **kwargs)


def _move(_: Any, weight: TableWeight, **options: Any) -> Any:
    """Module.to() and its kin change what lookups give. The rows stay where they are."""
    if not called_from(_MODULES, "_apply"):
        return NotImplemented
    return weight._alias(options.get("dtype"), options.get("device"))


def _detach(_: Any, weight: TableWeight) -> Any:
    binding = weight.binding
    is_left_out = binding.is_omitted and called_from(_MODULES, "_save_to_state_dict")
    return weight._alias() if is_left_out or not binding.extent.fits else NotImplemented


def _copy(_: Any, weight: TableWeight, source: Any, *__: Any) -> Any:
    return weight if source is weight else NotImplemented


_WITHOUT_VALUES: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys([aten.empty_like, aten.full_like, aten.ones_like, aten.zeros_like], _like),
    **dict.fromkeys([aten.new_empty, aten.new_full, aten.new_ones, aten.new_zeros], _new),
    aten._to_copy: _move,
    aten.detach: _detach,
    aten.copy_: _copy,
}
