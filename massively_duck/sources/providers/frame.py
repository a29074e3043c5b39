"""Arrow tables and pandas and Polars frames.

Any of them can change in place, even an Arrow table, which may share its memory with a NumPy array. So a frame is a
temporary table that is not monitored: every query that uses its resident columns pays for a checksum, unless the frame
is frozen.
"""

from __future__ import annotations

import weakref
from collections.abc import Collection, Mapping

from massively_duck.plan.names import TableName
from massively_duck.plan.types import SqlType
from massively_duck.sources.connection import CountedConnection
from massively_duck.sources.freshness.poller import AttachedDatabase
from massively_duck.sources.providers.provider import Caller, ProviderContext
from massively_duck.sources.providers.table import Access, Table
from massively_duck.sources.source import TEMPORARY

# Those that can be read any number of times, unlike a stream, and cheaply, unlike a lazy frame or a dataset.
_READABLE = {("pyarrow", "Table"), ("pyarrow", "RecordBatch"), ("pandas", "DataFrame"), ("polars", "DataFrame")}


def is_frame(value: object) -> bool:
    return any((kind.__module__.partition(".")[0], kind.__name__) in _READABLE for kind in type(value).__mro__)


class Frame(Table):
    """A data frame. A database's connections share it, and each query sets `rows` and its connection's access."""

    kind = "frame"

    def __init__(
        self,
        context: ProviderContext,
        name: TableName,
        label: str,
        columns: Mapping[str, SqlType],
        value: weakref.ref[object],
    ) -> None:
        super().__init__(context, name, (TEMPORARY, label), AttachedDatabase(0, 0, read_only=True), columns)
        self.has_rowid = False
        self.rows = 0
        self.value = value
        self.accesses: weakref.WeakKeyDictionary[CountedConnection, Access] = weakref.WeakKeyDictionary()

    def access(self, connection: CountedConnection) -> Access:
        return self.accesses[connection]

    def exists(self, connection: CountedConnection) -> bool:
        return self.value() is not None

    @property
    def is_monitored(self) -> bool:
        return False

    def proof_ms(self, columns: Collection[str], caller: Caller) -> float:
        is_frozen = caller.connection is not None and self.access(caller.connection).kept_checksums is not None
        return 0.0 if is_frozen else super().proof_ms(columns, caller)

    def estimated_rows(self, caller: Caller) -> int:
        return self.rows
