"""A table, file or data frame, as the layers above see it during one query."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from massively_duck.plan.names import TableName

if TYPE_CHECKING:
    import pyarrow as pa

    from massively_duck.plan.types import SqlType

TEMPORARY = "temp"  # DuckDB's name for the database that holds a connection's temporary objects.

FileFormat = Literal["parquet", "csv"]
Kind = Literal["table", "frame", FileFormat]


@dataclass(frozen=True, slots=True)
class Version:
    """Equal versions of a source hold the same rows in the same order. Within a lineage, rows were only appended."""

    lineage: int
    appends: int = 0

    def extends(self, older: Version) -> bool:
        return self.lineage == older.lineage and self.appends > older.appends


class Fingerprint(NamedTuple):
    """Equal fingerprints name the same rows in the same order, in any process. Both fields are plain values."""

    source: object  # Which rows are meant.
    state: object  # What changes when they do.


class ScannedFile(NamedTuple):
    path: str
    size: int
    written_ns: int


class FileScan(NamedTuple):
    """How another process reads one version of some files: `SELECT <items> FROM <from_item>`, under `settings`."""

    format: FileFormat
    files: tuple[ScannedFile, ...]  # In the order of the rows.
    from_item: str
    items: str
    settings: tuple[tuple[str, str], ...]


class SourceChanged(Exception):
    """A read did not see the version that it was asked for, or was stopped to make way for a write."""


class Reading(Protocol):
    """An open read of a source's rows."""

    def __iter__(self) -> Iterator[pa.RecordBatch]: ...

    def interrupt(self) -> None:
        """Stops the read from another thread; the iterator then raises `SourceChanged`."""


class Source(Protocol):
    """Proves which version of its rows a query must see, and reads them."""

    @property
    def name(self) -> TableName: ...

    @property
    def label(self) -> str:
        """What users call it."""

    @property
    def from_item(self) -> str:
        """SQL that reads the stored rows."""

    @property
    def kind(self) -> Kind: ...

    @property
    def columns(self) -> Mapping[str, SqlType]: ...

    @property
    def background(self) -> bool:
        """Whether it may be read after the query that asked for it has ended."""

    def estimated_rows(self) -> int:
        """Cheap, and never a scan."""

    def last_version(self) -> Version:
        """The newest version known without a scan. It may be out of date, so it serves estimates and never answers."""

    def proof_ms(self, columns: Collection[str]) -> float:
        """What `prove` is expected to cost."""

    def prove(self, columns: Collection[str]) -> Version:
        """The version of these columns that the caller's query must see. Raises `NotAccelerated` without a proof."""

    def fingerprint(self, version: Version) -> Fingerprint | None:
        """None unless the rows of `version` lie unencrypted in files whose stamps stand for them."""

    def file_scan(self, version: Version) -> FileScan | None:
        """None unless the rows of `version` still lie in files, which another process could read in parts."""

    def adopt(self, version: Version, rows: int) -> None:
        """Notes that columns of `version` are about to be held, which did not come from `read`."""

    def read(self, version: Version, columns: Collection[str], skip: int = 0) -> AbstractContextManager[Reading]:
        """The rows of `version` after the first `skip`, in table order, on a cursor of its own, from any thread.

        The batches count only if the context exits cleanly: it raises `SourceChanged` if they may be another version's.
        """

    def query(self, columns: Collection[str], select: str) -> AbstractContextManager[Reading]:
        """The result of `FROM <these columns, as read gives them> <select>`, on a cursor of its own, from any thread.

        It may see any version, so it serves predictions and never answers.
        """
