"""SQL types, and how their values are held.

Every type but the floats and VARCHAR is held as one integer, its *physical value*:

| Type | Physical value |
|---|---|
| BOOLEAN, integers | itself |
| DECIMAL | the value times 10^scale |
| DATE, TIME, timestamps | days or ticks, as DuckDB holds them, infinities included |
| ENUM | the label's position |
| UUID | the 128 bits, most significant first, less 2^127, so that integer order is UUID order |
| INTERVAL | Arrow's 16 bytes (months, days, nanoseconds) read as one signed little-endian integer |
"""

from __future__ import annotations

from dataclasses import dataclass

import pyarrow as pa


def _signed(bits: int) -> tuple[int, int]:
    return -(1 << bits - 1), (1 << bits - 1) - 1


_INTEGER_LIMITS = {
    "TINYINT": _signed(8),
    "SMALLINT": _signed(16),
    "INTEGER": _signed(32),
    "BIGINT": _signed(64),
    "HUGEINT": _signed(128),
    "UTINYINT": (0, 2**8 - 1),
    "USMALLINT": (0, 2**16 - 1),
    "UINTEGER": (0, 2**32 - 1),
    "UBIGINT": (0, 2**64 - 1),
}

TICKS_PER_SECOND = {
    "TIMESTAMP_S": 1,
    "TIMESTAMP_MS": 10**3,
    "TIMESTAMP": 10**6,
    "TIMESTAMPTZ": 10**6,
    "TIMESTAMP_NS": 10**9,
}

_LIMITS = {
    **_INTEGER_LIMITS,
    **dict.fromkeys(TICKS_PER_SECOND, _signed(64)),
    "BOOLEAN": (0, 1),
    "DATE": _signed(32),
    "TIME": (0, 86_400_000_000),
    "UUID": _signed(128),
    "INTERVAL": _signed(128),
}

_ARROW = {
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "HUGEINT": pa.decimal128(38, 0),
    "UTINYINT": pa.uint8(),
    "USMALLINT": pa.uint16(),
    "UINTEGER": pa.uint32(),
    "UBIGINT": pa.uint64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "TIMESTAMP_S": pa.timestamp("s"),
    "TIMESTAMP_MS": pa.timestamp("ms"),
    "TIMESTAMP": pa.timestamp("us"),
    "TIMESTAMPTZ": pa.timestamp("us", "UTC"),
    "TIMESTAMP_NS": pa.timestamp("ns"),
    "INTERVAL": pa.month_day_nano_interval(),
    "UUID": pa.uuid(),
    "VARCHAR": pa.string(),
    "ENUM": pa.string(),
}


@dataclass(frozen=True, slots=True)
class SqlType:
    """A DuckDB type. One that cannot be resident, such as a list, has its whole SQL spelling as its name."""

    name: str
    width: int = 0
    scale: int = 0
    labels: tuple[str, ...] = ()

    def __eq__(self, other: object) -> bool:
        return self is other or (
            type(other) is SqlType
            and self.name == other.name
            and (self.width, self.scale, self.labels) == (other.width, other.scale, other.labels)
        )

    def __hash__(self) -> int:
        return hash(self.name) + self.scale

    @property
    def is_integer(self) -> bool:
        return self.name in _INTEGER_LIMITS

    @property
    def is_exact_number(self) -> bool:
        return self.is_integer or self.name == "DECIMAL"

    @property
    def is_float(self) -> bool:
        return self.name in ("FLOAT", "DOUBLE")

    @property
    def is_timestamp(self) -> bool:
        return self.name in TICKS_PER_SECOND

    @property
    def can_be_resident(self) -> bool:
        return self.name in _ARROW or self.name == "DECIMAL"

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest physical value."""
        if self.name == "DECIMAL":
            return 1 - 10**self.width, 10**self.width - 1
        if self.name == "ENUM":
            return 0, max(len(self.labels) - 1, 0)
        return _LIMITS[self.name]

    @property
    def arrow(self) -> pa.DataType:
        """The Arrow type in which results travel. Strings may also travel as dictionaries or views."""
        return pa.decimal128(self.width, self.scale) if self.name == "DECIMAL" else _ARROW[self.name]

    @property
    def sql(self) -> str:
        if self.name == "DECIMAL":
            return f"DECIMAL({self.width},{self.scale})"
        if self.name == "ENUM":
            return "ENUM(" + ", ".join("'" + label.replace("'", "''") + "'" for label in self.labels) + ")"
        return self.name


BOOLEAN = SqlType("BOOLEAN")
INTEGER = SqlType("INTEGER")
BIGINT = SqlType("BIGINT")
HUGEINT = SqlType("HUGEINT")
DOUBLE = SqlType("DOUBLE")
DATE = SqlType("DATE")
TIMESTAMP = SqlType("TIMESTAMP")
TIMESTAMPTZ = SqlType("TIMESTAMPTZ")
VARCHAR = SqlType("VARCHAR")
INTERVAL = SqlType("INTERVAL")
NULL = SqlType('"NULL"')


def exact_sum_type(term: SqlType) -> SqlType:
    """What `sum` gives for an integer or a decimal."""
    return SqlType("DECIMAL", 38, term.scale) if term.name == "DECIMAL" else HUGEINT
