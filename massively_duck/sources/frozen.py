"""The data frames that a database's user has promised not to change in place.

DuckDB reads a frame as it was when it was registered or captured. So what is learnt of a frozen frame is kept for
each *capture*: all that were made since the promise are alike, and each earlier one stands alone.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from massively_duck import native
from massively_duck.sources.variables import callers_frame

if TYPE_CHECKING:
    from massively_duck.plan.types import SqlType

T = TypeVar("T")


@dataclass(frozen=True, slots=True, eq=False)
class NamedFrame:
    """One view of a frame, or one handle by which a relation has captured it."""

    frame: weakref.ref[Any]
    view_sql: str | None = None  # If it is known.


class FrameSchema(NamedTuple):
    columns: Mapping[str, SqlType]
    types: list[Any]  # DuckDB's.
    spelt: tuple[str, ...]  # Those as text.


@dataclass(slots=True, eq=False)
class Capture:
    """What is known of rows that cannot change."""

    schema: FrameSchema | None = None
    checksums: dict[str, str] = field(default_factory=dict)


class FrozenFrame:
    """It does not keep the frame alive."""

    def __init__(self, frame: Any, known: Iterable[NamedFrame], when_gone: Callable[[object], object]) -> None:
        self.frame = weakref.ref(frame, when_gone)
        self.shape = frame.shape
        self._earlier: dict[NamedFrame | None, Capture] = {each: Capture() for each in known if each.frame() is frame}
        self._since = Capture()
        self._stand_in: Any = None
        self._handles: weakref.WeakKeyDictionary[object, Any] = weakref.WeakKeyDictionary()

    def capture(self, named: NamedFrame | None) -> Capture:
        """The one that this view or handle reads, or else a variable."""
        return self._earlier.get(named, self._since)

    def stand_in(self) -> Any:
        """Another object with the same rows, which DuckDB binds without converting any."""
        if self._stand_in is None:
            frame: Any = self.frame()
            self._stand_in = as_duckdb_reads(frame)[:]
        return self._stand_in

    def handle(self, connection: object, raw: object) -> Any:
        """One for each connection, for as long as that lives."""
        if (handle := self._handles.get(connection)) is None:
            handle = self._handles[connection] = native.register_source(raw, self.stand_in())
        return handle


class FrozenFrames(dict[int, FrozenFrame]):
    """By the frame's `id`. An entry goes when its frame does, and so before another object can have that id."""

    def freeze(self, frame: object, known: Iterable[NamedFrame]) -> None:
        """Forgets what an earlier promise let it keep, since the frame may have changed in between."""
        owner, key = weakref.ref(self), id(frame)

        def when_gone(_: object) -> None:
            if (frames := owner()) is not None:
                frames.pop(key, None)

        self[key] = FrozenFrame(frame, known, when_gone)

    def thaw(self, frame: object) -> None:
        self.pop(id(frame), None)

    def find(self, frame: Any) -> FrozenFrame | None:
        """A frame that has gained or lost rows or columns has plainly changed, and is thawed."""
        frozen = self.get(id(frame))
        if frozen is None or frozen.shape == frame.shape:
            return frozen
        self.thaw(frame)
        return None

    def with_stand_ins(self, sql: str, function: Callable[[], T]) -> T:
        """Calls a function that binds `sql`, in which DuckDB then finds the stand-in of each frozen variable."""
        caller = callers_frame()
        variables = {**caller.f_globals, **caller.f_locals} if caller else {}
        for name, value in variables.items():
            if id(value) in self and name in sql and (frozen := self.find(value)):
                variables[name] = frozen.stand_in()
        return FunctionType(_call.__code__, variables)(function)  # type: ignore[no-any-return]


def _call(__function: Callable[[], T]) -> T:
    return __function()


def as_duckdb_reads(frame: Any) -> Any:
    """DuckDB converts a Polars frame to Arrow each time that it meets it, unless it is to refuse a column."""
    is_polars = any(kind.__module__.startswith("polars.") for kind in type(frame).__mro__)
    return frame.to_arrow() if is_polars and "Object" not in map(str, frame.dtypes) else frame
