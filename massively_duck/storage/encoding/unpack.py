"""Arrow arrays as NumPy arrays of physical values, in whichever form DuckDB exported them.

These work on Arrow's buffers, since `to_numpy` copies around NULLs and `pyarrow.array` imports pandas.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from massively_duck.plan.arrays import INT128, physical_dtype, text_array
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.types import SqlType
from massively_duck.sources.batches import INTERVAL_HOURS_LIMIT

_NANOSECONDS_LIMIT = INTERVAL_HOURS_LIMIT * 3_600 * 10**9

_UUID_CHARS = 36
_UUID_DIGITS = [place for place in range(_UUID_CHARS) if place not in (8, 13, 18, 23)]


def scratch(count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """An uninitialised array from Arrow's pool, which reuses large blocks where `malloc` would map new pages."""
    return np.frombuffer(pa.allocate_buffer(count * dtype.itemsize), dtype, count)


def contiguous(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array, without its extension type."""
    if isinstance(array, pa.ChunkedArray):
        chunks = array.chunks or [pa.nulls(0, array.type)]
        array = chunks[0] if len(chunks) == 1 else array.combine_chunks()
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def as_arrow(values: NDArray[Any]) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def as_numpy(array: pa.Array, dtype: np.dtype[Any] | str) -> NDArray[Any]:
    """The values buffer, without a copy. What lies under a NULL is arbitrary."""
    dtype = np.dtype(dtype)
    if array.null_count == len(array):
        return np.zeros(len(array), dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def bits(array: pa.Array, buffer: int = 1) -> NDArray[np.bool_]:
    """One of an array's bitmaps as a byte a row."""
    if array.null_count == len(array):
        return np.zeros(len(array), bool)
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], "u1", offset=first)
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:].view(bool)


def valid_rows(array: pa.Array) -> NDArray[np.bool_] | None:
    return bits(array, 0) if array.null_count else None


def plain_strings(array: pa.Array) -> pa.Array:
    return array if array.type == pa.string() else array.cast(pa.string())


def offsets_and_chars(strings: pa.Array) -> tuple[NDArray[np.uint32], NDArray[np.uint8]]:
    """Offsets from 0, and the bytes that they cover."""
    if len(strings) == 0:
        return np.zeros(1, "u4"), np.zeros(0, "u1")
    _, offset_buffer, char_buffer = strings.buffers()
    offsets = np.frombuffer(offset_buffer, "u4", len(strings) + 1, strings.offset * 4)
    chars = np.frombuffer(char_buffer or b"", "u1")[offsets[0] : offsets[-1]]
    return (offsets - offsets[0] if offsets[0] else offsets), chars


def joined_offsets(strings: pa.Array | pa.ChunkedArray) -> tuple[NDArray[np.uint32], list[NDArray[np.uint8]]]:
    """Offsets from 0 across all of an array's chunks, and the bytes of each."""
    arrays = strings.chunks if isinstance(strings, pa.ChunkedArray) else [strings]
    parts = [offsets_and_chars(array) for array in arrays]
    if len(parts) == 1:
        return parts[0][0], [parts[0][1]]
    joined, row, used = scratch(len(strings) + 1, np.dtype("u4")), 0, 0
    joined[0] = 0
    for offsets, chars in parts:
        np.add(offsets, np.uint32(used), out=joined[row : row + len(offsets)])
        row, used = row + len(offsets) - 1, used + len(chars)
    return joined, [chars for _, chars in parts]


def physical_values(array: pa.Array, sql_type: SqlType) -> NDArray[Any]:
    """The physical values of any type but VARCHAR, in a dtype that holds them all."""
    if pa.types.is_null(array.type):
        return np.zeros(len(array), physical_dtype(sql_type))
    if pa.types.is_boolean(array.type):
        return bits(array).view("u1")
    if sql_type.name == "UUID":
        return _uuids(array)
    if sql_type.name == "ENUM" and not pa.types.is_integer(array.type):
        return _positions(array, sql_type.labels)
    size = array.type.byte_width
    if size == INT128.itemsize:
        values = as_numpy(array, INT128)
        return _checked_intervals(values, array) if sql_type.name == "INTERVAL" else values
    kind = "f" if sql_type.is_float else "u" if pa.types.is_unsigned_integer(array.type) else "i"
    return as_numpy(array, f"{kind}{size}")


def _uuids(array: pa.Array) -> NDArray[Any]:
    if pa.types.is_fixed_size_binary(array.type):
        octets = as_numpy(array, "V16").view("u1").reshape(-1, 16)
    else:
        _, chars = offsets_and_chars(plain_strings(array).fill_null("0" * _UUID_CHARS))
        digits = chars.reshape(-1, _UUID_CHARS)[:, _UUID_DIGITS]
        nibbles = (digits & 15) + 9 * (digits >> 6)
        octets = nibbles[:, 0::2] << 4 | nibbles[:, 1::2]
    halves = np.ascontiguousarray(octets).view(">u8")
    values = np.empty(len(array), INT128)
    values["low"] = halves[:, 1]
    values["high"] = (halves[:, 0] ^ np.uint64(1 << 63)).view("i8")
    return values


def _positions(array: pa.Array, labels: tuple[str, ...]) -> NDArray[Any]:
    import pyarrow.compute as pc

    return as_numpy(pc.index_in(plain_strings(array), value_set=text_array(labels)), "i4")


def _checked_intervals(values: NDArray[Any], array: pa.Array) -> NDArray[Any]:
    too_long = np.abs(values["high"]) >= _NANOSECONDS_LIMIT
    valid = valid_rows(array)
    if (too_long if valid is None else too_long & valid).any():
        raise NotAccelerated(
            "unsupported_value", f"An INTERVAL holds {INTERVAL_HOURS_LIMIT:,} hours or more, which Arrow cannot carry."
        )
    return values
