"""Turns a result's columns, and above all its dictionary codes, into the Arrow types that their reader wants."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa

from massively_duck.storage.encoding.unpack import offsets_and_chars

# Fewer values than this are converted in the time that a thread takes to start.
_VALUES_A_THREAD = 2**16
# Whether all entries have one length is asked only if the rows are many, and not far fewer than the entries.
_ENTRIES_A_ROW = 4
_FEW_ROWS = 2**12

_Converter = Callable[[pa.Array], pa.Array]


def convert(
    columns: Sequence[pa.ChunkedArray], targets: Sequence[pa.DataType], batch_rows: int, threads: int
) -> list[pa.ChunkedArray]:
    """Those that have another type are converted a batch at a time, all on the same threads."""
    batches: list[tuple[int, _Converter, pa.Array]] = []
    parts: dict[int, list[pa.Array]] = {}
    for place, (column, target) in enumerate(zip(columns, targets, strict=True)):
        if column.type != target:
            parts[place] = []
            for chunk in column.chunks:
                apply, starts = _converter(chunk, target, batch_rows), range(0, len(chunk) or 1, batch_rows)
                batches += [(place, apply, chunk.slice(start, batch_rows)) for start in starts]
    threads = min(threads, len(batches), sum(len(batch) for _, _, batch in batches) // _VALUES_A_THREAD)
    if threads < 2:
        converted = [apply(batch) for _, apply, batch in batches]
    else:
        with ThreadPoolExecutor(threads, "massively-duck-decode") as pool:
            converted = list(pool.map(lambda each: each[1](each[2]), batches))
    for (place, _, _), part in zip(batches, converted, strict=True):
        parts[place].append(part)
    return [
        pa.chunked_array(parts[place], targets[place]) if place in parts else column
        for place, column in enumerate(columns)
    ]


def _converter(chunk: pa.Array, target: pa.DataType, batch_rows: int) -> _Converter:
    if not pa.types.is_dictionary(chunk.type):
        return lambda batch: batch.cast(target)
    entries, rows = chunk.dictionary, len(chunk)
    may_pay = rows >= _FEW_ROWS and len(entries) <= rows * _ENTRIES_A_ROW
    if may_pay and entries.type == target == pa.string() and not entries.null_count:
        offsets, chars = offsets_and_chars(entries)
        width, longest = len(chars) // max(len(entries), 1), min(rows, batch_rows)
        if 0 < width * longest < 2**31 and (np.diff(offsets) == width).all():
            fixed = pa.Array.from_buffers(pa.binary(width), len(entries), [None, pa.py_buffer(chars)])
            return partial(_of_one_length, fixed, pa.py_buffer(np.arange(longest + 1, dtype="i4") * width))
    return lambda batch: batch.dictionary_decode().cast(target)


def _of_one_length(entries: pa.Array, offsets: pa.Buffer, batch: pa.Array) -> pa.Array:
    """Identifiers and codes are copied as fixed-width values, and all their batches share one array of offsets."""
    taken = entries.take(batch.indices)
    valid, chars = taken.buffers()
    return pa.Array.from_buffers(pa.string(), len(taken), [valid, offsets, chars], taken.null_count)
