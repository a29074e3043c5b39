"""Slabs: consecutive batches of an export, whose parts are encoded or sent by different threads."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import pyarrow as pa

T = TypeVar("T")


class Slab:
    """Lends each part of a table once, and frees the table when the last is done with.

    Freeing it takes a tenth of a millisecond a megabyte, and dropping a Python object would hold the GIL for that
    long. So the last reference is a reader's, which is closed without the GIL.
    """

    def __init__(self, table: pa.Table, parts: Sequence[pa.ChunkedArray | pa.Table]) -> None:
        self._parts, self._count = dict(enumerate(parts)), len(parts)
        self._table = table
        self._done = itertools.count(1)

    def lend(self, part: int, use: Callable[[Any], T]) -> T:
        result = use(self._parts.pop(part))
        if next(self._done) == self._count:
            owner = pa.RecordBatchReader.from_stream(self._table)
            del self._table
            owner.close()
        return result
