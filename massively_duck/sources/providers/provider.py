"""What all queries on one table, set of files or frame share."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from massively_duck.plan.names import TableName
from massively_duck.sources.connection import CountedConnection
from massively_duck.sources.freshness.database import Freshness
from massively_duck.sources.source import FileScan, Fingerprint, Kind, Reading, Version

if TYPE_CHECKING:
    from massively_duck.plan.types import SqlType
    from massively_duck.sources.selection import Selection


@dataclass(frozen=True, slots=True)
class ProviderContext:
    """What providers need of the database that they belong to."""

    freshness: Freshness
    # Whether loads may outlast their queries. Not where the owner of a plain connection may checkpoint or close it at
    # any moment, which an open read would make fail.
    background: bool
    # The providers that may have columns or pins, in the order of their first loads. Any other is free to be collected.
    loaded: dict[TableName, TableProvider] = field(default_factory=dict)


class Caller:
    """A user's connection, which others may use only while its own thread waits for them."""

    def __init__(self, connection: CountedConnection) -> None:
        self.connection: CountedConnection | None = connection
        self.lock = threading.RLock()

    def leave(self) -> None:
        with self.lock:
            self.connection = None


class TableProvider(ABC):
    """Knows the versions of one source and reads its rows. A query sees it through a `Source`."""

    kind: Kind
    from_item: str  # SQL that reads the rows.

    def __init__(self, context: ProviderContext, name: TableName, label: str, columns: Mapping[str, SqlType]) -> None:
        self.context = context
        self.name = name
        self.label = label
        self.columns = columns
        self.background = context.background
        self.owner: int | None = None  # The number of the only session that can see it.

    @abstractmethod
    def estimated_rows(self, caller: Caller) -> int:
        """See `Source`, for this and the methods below."""

    @abstractmethod
    def exists(self, connection: CountedConnection) -> bool:
        """False once it has been dropped or deleted. `connection` is the owner's, if there is one."""

    @abstractmethod
    def last_version(self) -> Version: ...

    @abstractmethod
    def proof_ms(self, columns: Collection[str], caller: Caller) -> float: ...

    @abstractmethod
    def read(
        self, version: Version, selection: Selection, skip: int, caller: Caller
    ) -> AbstractContextManager[Reading]: ...

    @abstractmethod
    def query(self, selection: Selection, select: str, caller: Caller) -> AbstractContextManager[Reading]: ...

    @abstractmethod
    def fingerprint(self, version: Version) -> Fingerprint | None: ...

    def file_scan(self, version: Version) -> FileScan | None:
        return None

    def path_columns(self) -> frozenset[str]:
        """The lower-case names of the columns whose values may come from its files' paths."""
        return frozenset()

    def adopt(self, version: Version, rows: int | None) -> None:
        """`rows` is None if the columns are of an unnested table."""
        self.context.loaded[self.name] = self

    def typed(self, columns: Collection[str]) -> dict[str, SqlType]:
        return {column: self.columns[column] for column in columns}

    @contextmanager
    def loading_cursor(self) -> Iterator[CountedConnection]:
        from massively_duck.sources.export import set_up_for_export  # It imports PyArrow.

        with closing(self.context.freshness.open_cursor()) as connection:
            set_up_for_export(connection)
            yield connection
