"""`arrays()`: a result as one array for each column, from the device or from Arrow, and what it refuses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from massively_duck.plan.array_dtypes import ARRAY_DTYPES, EXACT_POWER, EXACT_WHOLE
from massively_duck.plan.arrays import INT128
from massively_duck.plan.names import quote_name

if TYPE_CHECKING:
    from massively_duck.engine.device_rows import DeviceRows

# As DuckDB gives it: each column's name and type come first.
Description = Sequence[Sequence[Any]]

# By the first word of a type's name. Kernels compute each of these.
_MENDS = {
    "date": "{0} - DATE '1970-01-01', for days",
    **dict.fromkeys(("timestamp", "timestamp_s", "timestamp_ms", "time"), "epoch_us({0}), for microseconds"),
    "timestamp_ns": "epoch_ns({0}), for nanoseconds",
    "null": "coalesce({0}, 0)",
}
_ANY_MEND = "{0}::DOUBLE if it holds numbers, or dense_rank() OVER (ORDER BY {0}) for codes"


class DeviceResult:
    """Stands in for DuckDB's result while the rows are on the device. `as_arrow` downloads them."""

    def __init__(self, rows: DeviceRows, description: Description, as_arrow: Callable[[], Any] | None) -> None:
        self.description = description
        self._rows = rows
        self._as_arrow = as_arrow

    def arrays(self) -> dict[str, Any]:
        """Hands the arrays over. After an error the rows can still be fetched in another way."""
        columns = dict(zip(_names(self.description), self._rows.columns, strict=True))
        for name, (_, has_null, overflows) in columns.items():
            if has_null or overflows:
                raise _null_error(name, columns[name].array.dtype) if has_null else _overflow_error(name)
        self.close()
        return {name: column.array for name, column in columns.items()}

    def arrow_table(self) -> pa.Table:
        assert self._as_arrow is not None
        return self._as_arrow().arrow_table()

    def close(self) -> None:
        self._rows.forget()


def require_numbers(description: Description) -> None:
    for name, (_, kind, *_) in zip(_names(description), description, strict=True):
        if kind.id.upper() not in ARRAY_DTYPES:
            mend = _MENDS.get(kind.id.partition(" ")[0], _ANY_MEND).format(quote_name(name))
            raise _error(name, f"is {kind}, and arrays() gives only numbers and booleans", mend)


def host_arrays(table: pa.Table, description: Description) -> dict[str, NDArray[Any]]:
    """The NumPy arrays of a result that DuckDB has exported, under any of its settings. They share no memory."""
    require_numbers(description)
    arrays = {}
    for name, (_, kind, *_), column in zip(_names(description), description, table.columns, strict=True):
        dtype = ARRAY_DTYPES[kind.id.upper()]
        if column.null_count:
            raise _null_error(name, dtype)
        array, start = np.empty(len(column), dtype), 0
        for chunk in filter(len, column.chunks):
            array[start : start + len(chunk)] = _values(name, chunk, kind.id, dtype)
            start += len(chunk)
        arrays[name] = array
    return arrays


def _values(name: str, chunk: pa.Array, kind: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    chunk = getattr(chunk, "storage", chunk)
    data, start, end = chunk.buffers()[1], chunk.offset, chunk.offset + len(chunk)
    if chunk.type == pa.bool_():
        return np.unpackbits(np.frombuffer(data, "u1"), count=end, bitorder="little")[start:]
    if kind == "decimal":
        width = chunk.type.byte_width
        return _doubles(np.frombuffer(data, INT128 if width == 16 else f"i{width}", end)[start:], chunk.type.scale)
    if not kind.endswith("hugeint"):
        return np.frombuffer(data, dtype, end)[start:]
    wide = np.frombuffer(data, INT128, end)[start:]
    low = wide["low"].view(dtype)
    if np.any(wide["high"] != (low >> 63 if dtype.kind == "i" else 0)):
        raise _overflow_error(name)
    return low


def _doubles(whole: NDArray[Any], scale: int) -> NDArray[np.float64]:
    """The nearest to each decimal, as in DuckDB's cast."""
    low = whole["low"].view("i8") if whole.dtype == INT128 else whole.astype("i8")
    high = whole["high"] if whole.dtype == INT128 else low >> 63
    doubles: NDArray[np.float64] = low / float(10**scale)
    long = np.flatnonzero((high != low >> 63) | (low > EXACT_WHOLE) | (low < -EXACT_WHOLE) | (scale > EXACT_POWER))
    if len(long):  # Python's division of integers rounds only once.
        doubles[long] = (high[long].astype(object) << 64 | low[long].view("u8").astype(object)) / 10**scale
    return doubles


def _names(description: Description) -> list[str]:
    """As `fetchnumpy` has them: a name that is taken, in any letter case, gets a number."""
    names, numbers = [], dict[str, int]()
    for given, *_ in description:
        name, key = given, given.lower()
        while name.lower() in numbers:
            name, numbers[key] = f"{given}_{numbers[key]}", numbers[key] + 1
        numbers[name.lower()] = 1
        names.append(name)
    return names


def _null_error(name: str, dtype: np.dtype[Any]) -> duckdb.Error:
    mend = f"coalesce({quote_name(name)}, {'false' if dtype.kind == 'b' else 0})"
    return _error(name, "holds a NULL, which an array cannot", mend)


def _overflow_error(name: str) -> duckdb.Error:
    return _error(name, "holds an integer that overflows 64 bits", f"{quote_name(name)}::DOUBLE")


def _error(name: str, cause: str, mend: str) -> duckdb.Error:
    return duckdb.ConversionException(f"Conversion Error: Column {quote_name(name)} {cause}. Select {mend}.")
