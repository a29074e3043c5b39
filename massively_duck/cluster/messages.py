"""What the client and its workers send each other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from massively_duck.cluster.exchange import concatenated
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.evaluator import Settings
from massively_duck.plan.expressions import ParameterValues
from massively_duck.plan.names import TableName
from massively_duck.plan.statistics import ColumnStatistics
from massively_duck.plan.types import SqlType
from massively_duck.sources.source import FileScan
from massively_duck.storage.column import Layout


class FileSlice(NamedTuple):
    """Whole files from `first` to `last` by their places in a scan, or some row groups of one."""

    first: int
    last: int
    row_groups: tuple[int, int] | None = None


class Bucket(NamedTuple):
    """The rows whose value in `column` hashes to this `number` of `buckets`."""

    column: str
    number: int
    buckets: int


@dataclass(frozen=True, slots=True)
class Shard:
    """Some of the rows of one version of `table`, which never change. Without a `scan`, the client sends them."""

    name: TableName  # Among the worker's resident tables.
    table: TableName
    label: str
    columns: Mapping[str, SqlType]
    estimated_rows: int
    scan: FileScan | None = None
    slices: tuple[FileSlice, ...] = ()
    bucket: Bucket | None = None  # Of the slices' rows.


class Pins(NamedTuple):
    """The columns of a load that are to be kept. If they do not fit, only a pin that `is_new` fails."""

    columns: frozenset[str]
    is_new: bool


class ShardColumn(NamedTuple):
    """`layout` has the zone map, and is left out if its dictionary is large."""

    statistics: ColumnStatistics
    layout: Layout | None


class Loaded(NamedTuple):
    rows: int
    columns: Mapping[str, ShardColumn]


class StageTask(NamedTuple):
    """One stage on one partition. `stage` is pickled, so that only a worker that has not seen its `key` reads it."""

    key: str
    stage: bytes
    partition: int
    partitions: int
    shards: Mapping[TableName, TableName]  # The name of the shard that stands for each table.
    values: ParameterValues
    settings: Settings
    route: str


class Report(NamedTuple):
    """What one task did. The first fields are named as in a decision."""

    rows_scanned: int = 0
    bytes_scanned: int = 0
    kernels: int = 0
    kernels_compiled: int = 0
    kernel_ms: float = 0.0
    compile_ms: float = 0.0
    tier: str | None = None
    bytes_received: int = 0


@dataclass(slots=True)
class Rows:
    """A task's rows, with one table for each partition if they were hashed. The reports of earlier tasks ride along."""

    tables: list[pa.Table]
    reports: dict[tuple[str, int], Report] = field(default_factory=dict)

    def __sizeof__(self) -> int:
        """Dask goes by this when it decides what to spill."""
        return sum(table.get_total_buffer_size() for table in self.tables)


# A task returns its refusal instead of raising it, since Dask logs what is raised as a fault.
RowsOrRefusal = Rows | NotAccelerated


def joined(
    origins: Sequence[int], received: Sequence[RowsOrRefusal]
) -> tuple[dict[int, pa.Table], dict[tuple[str, int], Report]]:
    """The rows of each stage in `origins`, in the order of their partitions, and all reports. Raises any refusal."""
    parts: dict[int, list[pa.Table]] = {}
    reports: dict[tuple[str, int], Report] = {}
    for origin, rows in zip(origins, received, strict=True):
        if isinstance(rows, NotAccelerated):
            raise NotAccelerated(rows.reason, rows.detail)
        parts.setdefault(origin, []).extend(rows.tables)
        reports |= rows.reports
    return {origin: concatenated(tables) for origin, tables in parts.items()}, reports
