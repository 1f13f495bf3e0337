"""The job-wide mapping of names to bytes."""

from collections.abc import Iterator, MutableMapping

from ._arrays import as_bytes
from ._errors import InvalidError, NotFoundError
from ._library import check, ffi, lib, take_bytes, to_text
from ._session import Session


class MissingEntryError(NotFoundError, KeyError):
    """The mapping's own methods, get() and `in` among them, look for a KeyError."""


class State(MutableMapping[str, bytes]):
    """Small values that every member sees and checkpoints keep. Each access is a round trip."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def __getitem__(self, name: str) -> bytes:
        value, size = ffi.new("void **"), ffi.new("size_t *")
        try:
            check(lib.corf_state_get(self._session.handle, to_text(name, "a name"), value, size))
        except NotFoundError:
            raise MissingEntryError(name) from None
        return take_bytes(value[0], size[0])

    def __setitem__(self, name: str, value: bytes) -> None:
        if not isinstance(value, bytes | bytearray | memoryview):
            raise InvalidError(f"state holds bytes, not {type(value).__name__}: encode {name!r}")
        data = bytes(as_bytes(value, f"the state {name!r}"))
        check(lib.corf_state_set(self._session.handle, to_text(name, "a name"), data, len(data)))

    def __delitem__(self, name: str) -> None:
        try:
            check(lib.corf_state_remove(self._session.handle, to_text(name, "a name")))
        except NotFoundError:
            raise MissingEntryError(name) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def _names(self) -> list[str]:
        names, size = ffi.new("char **"), ffi.new("size_t *")
        check(lib.corf_state_names(self._session.handle, names, size))
        return take_bytes(names[0], size[0]).decode("utf-8", "surrogateescape").split("\0")[:-1]
