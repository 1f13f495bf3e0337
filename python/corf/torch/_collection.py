"""The embeddings of many fields, as one module."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, overload

import torch
from numpy.typing import ArrayLike

from .._arrays import as_keys
from .._communicator import Communicator
from .._errors import InvalidError, NotFoundError
from .._tables import SparseTable
from ._cuda import is_on_host
from ._embedding import Embedding, EmbeddingBag
from ._functional import look_up_fields
from ._lookups import Bags, Bindings
from ._weight import TableWeight

Field = Embedding | EmbeddingBag
Options = dict[str, Any]


def _list_names(names: Iterable[str]) -> list[str]:
    if isinstance(names, set | frozenset):
        raise InvalidError("a set orders its names differently in each process: use sorted(names)")
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else []
    if not listed or not all(isinstance(name, str) for name in listed):
        raise InvalidError(f"a collection needs a list of its tables' names, not {names!r}")
    return listed


def _attribute(name: str) -> str:
    """The name of a field's module, as in state_dict(). It may have no dot, and hide no method."""
    return "field_" + name.replace("%", "%25").replace(".", "%2E")


def _options_by_name(names: list[str], given: Any, common: Options) -> dict[str, Options]:
    """An option of the collection is a value, or a mapping of values by name."""
    by_name: dict[str, Options] = {name: {} for name in names}
    for option, value in common.items():
        values = value if isinstance(value, Mapping) else dict.fromkeys(names, value)
        if strangers := [name for name in values if name not in by_name]:
            raise InvalidError(f"{option}= names {strangers[0]!r}, which is not in the collection")
        for name, each in values.items():
            by_name[name][option] = each
    for name, own in given.items() if isinstance(given, Mapping) else ():
        by_name[name] |= own if isinstance(own, Mapping) else {"dim": own}
    return by_name


def _kind(options: Options) -> type[Field]:
    """Takes from the options what only bags have, if they are not for bags."""
    if options.get("mode") is not None:
        return EmbeddingBag
    options.pop("mode", None)
    options.pop("include_last_offset", None)
    return Embedding


class EmbeddingCollection(torch.nn.Module):
    """An Embedding for each name, or an EmbeddingBag for each that has a `mode`.

    `dim` and the other keywords are theirs. Each is one value for all, or a mapping by name.
    `names` may also map each name to its width, or to a mapping of its own keywords. Fields with
    the same name share a table. `collection[name]` is a field's module.
    """

    def __init__(
        self,
        comm: Communicator,
        names: Iterable[str] | Mapping[str, int | Mapping[str, Any]],
        dim: int | Mapping[str, int] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self.names = tuple(listed := _list_names(names))
        wait = options.pop("_wait", None)  # by open()
        common = options if dim is None else {"dim": dim, **options}
        by_name = _options_by_name(listed, names, common)
        if wait is None and (narrow := [name for name in listed if "dim" not in by_name[name]]):
            raise InvalidError(f"field {narrow[0]!r} has no width: give the collection a dim")
        self._attributes = {name: _attribute(name) for name in by_name}
        for name, own in by_name.items():
            kind = _kind(own)
            field = kind(comm, name, **own) if wait is None else kind.open(comm, name, wait, **own)
            self.add_module(self._attributes[name], field)

    @classmethod
    def open(
        cls, comm: Communicator, names: Iterable[str], wait: float = 0, **options: Any
    ) -> "EmbeddingCollection":
        """Over tables that the job has, as Embedding.open() is."""
        return cls(comm, names, _wait=wait, **options)

    def __getitem__(self, name: str) -> Field:
        if name not in self._attributes:
            raise NotFoundError(f"the collection has no field {name!r}, only {list(self)}")
        return self._modules[self._attributes[name]]  # type: ignore[return-value]

    def __iter__(self) -> Iterator[str]:
        return iter(self._attributes)

    @property
    def tables(self) -> dict[str, SparseTable]:
        return {name: self[name].table for name in self}

    @overload
    def forward(self, input: Mapping[str, Any]) -> dict[str, torch.Tensor]: ...
    @overload
    def forward(self, input: torch.Tensor | ArrayLike) -> torch.Tensor: ...
    def forward(self, input: Any) -> Any:
        """Keys [..., fields] give [..., fields, dim]. Bags take keys [batch, fields, length].

        A mapping by name gives one with the same names. It has each field's keys, or for bags a
        tuple of keys, offsets and perhaps weights. A field without a `mode` takes their mean.
        """
        if isinstance(input, Mapping):
            return {name: self._look_up_field(name, given) for name, given in input.items()}
        keys = input if isinstance(input, torch.Tensor) else torch.from_numpy(as_keys(input).copy())
        modules, attributes = self._modules, self._attributes
        fields: list[Any] = [modules[attributes[name]] for name in self.names]
        axis = self._axis_of_fields(fields, keys)
        if not torch.compiler.is_compiling() and (bindings := _plain_bindings(fields, keys)):
            return look_up_fields(bindings, keys, wait=not fields[0].defer)
        rows = [field(keys.select(axis, place)) for place, field in enumerate(fields)]
        return torch.stack(rows, axis)

    def _look_up_field(self, name: str, given: Any) -> torch.Tensor:
        field, arguments = self[name], given if isinstance(given, tuple) else (given,)
        if len(arguments) == 1 or isinstance(field, EmbeddingBag):
            return field(*arguments)  # type: ignore[no-any-return]
        return field._forward(arguments[0], Bags("mean", arguments[1], False, *arguments[2:]))

    def _axis_of_fields(self, fields: list[Field], keys: Any) -> int:
        kind, dim = type(fields[0]), fields[0]._extent.dim
        for field in fields:
            if type(field) is not kind or field._extent.dim != dim:
                raise InvalidError(
                    "the collection's fields differ in their widths or in having bags, so their "
                    "rows form no tensor: give it a mapping of keys by name"
                )
        has_bags = kind is EmbeddingBag
        axis = 1 if has_bags else keys.ndim - 1
        if axis < 0 or (has_bags and keys.ndim != 3) or keys.shape[axis] != len(fields):
            wanted = f"[batch, {len(fields)}{', length' if has_bags else ''}]"
            raise InvalidError(f"the collection takes keys {wanted}, not {list(keys.shape)}")
        return axis


def _has_hooks(field: Field) -> bool:
    forward = field._forward_pre_hooks or field._forward_hooks
    return bool(forward or field._backward_pre_hooks or field._backward_hooks)


def _plain_bindings(fields: list[Field], keys: torch.Tensor) -> Bindings | None:
    """None unless the library can put every field's rows in their place in one tensor."""
    weights = [field._parameters["stand_in"] for field in fields]
    if type(fields[0]) is not Embedding or not is_on_host(keys):
        return None
    for field, weight in zip(fields, weights, strict=True):
        if field.padding_key is not None or type(weight) is not TableWeight or _has_hooks(field):
            return None
    return tuple([weight.binding for weight in weights])  # type: ignore[union-attr]
