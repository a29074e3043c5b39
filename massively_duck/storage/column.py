"""Resident columns, as kernels read them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from massively_duck.devices.memory import Buffer
from massively_duck.plan.names import TableName
from massively_duck.plan.statistics import ColumnStatistics
from massively_duck.plan.types import SqlType
from massively_duck.storage.zones import ZONE_ROWS as ZONE_ROWS
from massively_duck.storage.zones import ZoneMap

# Kernels load whole tiles, so `data` and `nulls` have room for a multiple of this many rows, whatever lies there.
ROW_PADDING = 256

# String functions load up to sixteen bytes at a time, so `chars` has this many readable bytes past its last string.
CHARS_PADDING = 16

_serials = itertools.count()


def padded(rows: int) -> int:
    return max(-(-rows // ROW_PADDING), 1) * ROW_PADDING


@dataclass(frozen=True, eq=False)
class Layout:
    """All that planning may know of a column: a `Column` without its buffers. One that is not loaded has no zones."""

    type: SqlType
    rows: int
    dtype: np.dtype[Any]
    nullable: bool
    is_text: bool = False
    low: int = 0
    high: int = 0
    step: int = 1
    dictionary: pa.Array | None = None
    ascending: bool = False
    unique: bool = False
    zones: ZoneMap | None = None
    chars_used: int = 0
    bytes_a_row: float = 0.0
    streamed: bool = False

    @property
    def zone_map(self) -> ZoneMap:
        assert self.zones is not None
        return self.zones

    @cached_property
    def statistics(self) -> ColumnStatistics:
        nullable = self.nullable
        if self.type.is_float and self.zones is not None and self.zones.bounds is not None:
            low, high = self.zones.bounds
            if math.isfinite(low) and math.isfinite(high):
                return ColumnStatistics(low, high, nullable=nullable, unique=self.unique)
        if self.type.is_float or self.is_text:
            return ColumnStatistics(nullable=nullable, unique=self.unique)
        distinct = min(self.rows, (self.high - self.low) // self.step + 1)
        if self.dictionary is not None:
            return ColumnStatistics(distinct=distinct, nullable=nullable, unique=self.unique)
        return ColumnStatistics(self.low, self.high, distinct, nullable, self.unique)


class TableLayout(NamedTuple):
    rows: int
    columns: Mapping[str, Layout]


@dataclass(frozen=True, eq=False)
class Column:
    """One column's rows. Nothing in it changes; an append makes a new `Column`, which may share its buffers.

    | Encoding | `dtype` | A row's value |
    |---|---|---|
    | offsets | unsigned, 1 to 8 bytes | `low + data[row] * step`, at most `high` |
    | wide | `INT128` | `data[row]`, from `low` to `high` |
    | float | `f4`, `f8` | `data[row]` |
    | dictionary | unsigned, 1 to 4 bytes | `dictionary[data[row]]`; `low` is 0 and `high` the last code |
    | text | `u4`, `u8` | `chars[data[row]:data[row + 1]]` |

    A dictionary is sorted by bytes and holds no NULL and no duplicate. `nulls` has a byte a row, 1 for NULL, and is
    None if no row is NULL. The code under a NULL is 0 and its text is empty.
    """

    type: SqlType
    rows: int
    dtype: np.dtype[Any]
    data: Buffer
    nulls: Buffer | None = None
    low: int = 0
    high: int = 0
    step: int = 1
    dictionary: pa.Array | None = None
    chars: Buffer | None = None
    ascending: bool = False  # No NULLs, and no row is less than the one before.
    unique: bool = False  # Proven: no NULLs and no value twice.
    zones: ZoneMap | None = None  # Every column that was encoded from Arrow has one.
    chars_used: int = 0  # Bytes of `chars` that hold strings.
    last: int | float | str | None = None  # The last row's value, if `ascending`.
    serial: int = field(default_factory=lambda: next(_serials), init=False)

    @property
    def zone_map(self) -> ZoneMap:
        if self.zones is None:
            raise ValueError("this column was computed on the device and has no zone map")
        return self.zones

    @property
    def encoding(self) -> str:
        if self.chars is not None:
            return "text"
        if self.dictionary is not None:
            return "dictionary"
        return "float" if self.type.is_float else "wide" if self.dtype.itemsize == 16 else "offsets"

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return tuple(buffer for buffer in (self.data, self.nulls, self.chars) if buffer is not None)

    @property
    def nbytes(self) -> int:
        """What its rows take, and a scan reads. Its buffers also have padding, and may have room for appends."""
        return self.rows * (self.dtype.itemsize + (self.nulls is not None)) + self.chars_used

    @property
    def streamed(self) -> bool:
        return any(buffer.streamed for buffer in self.buffers)

    @cached_property
    def layout(self) -> Layout:
        shared = {each.name: getattr(self, each.name) for each in fields(Layout) if hasattr(self, each.name)}
        bytes_a_row = self.nbytes / max(self.rows, 1)
        return Layout(
            **shared, nullable=self.nulls is not None, is_text=self.chars is not None, bytes_a_row=bytes_a_row
        )


@dataclass(frozen=True, eq=False)
class ResidentTable:
    """Columns of one version of a table, lined up row for row. Their memory lives as long as this does."""

    name: TableName
    rows: int
    columns: Mapping[str, Column]

    @property
    def layout(self) -> TableLayout:
        return TableLayout(self.rows, {name: column.layout for name, column in self.columns.items()})
