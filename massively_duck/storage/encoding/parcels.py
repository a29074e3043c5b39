"""Parcels: a few batches of an export, sent to a device as Arrow laid them out.

Arrow's IPC writer copies all of a parcel's buffers into staging memory in one call, without the GIL. A call for each
buffer would wait for the GIL longer than it copies.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from massively_duck.devices.memory import Buffer
from massively_duck.storage.encoding import copy_streams
from massively_duck.storage.encoding.copy_streams import CopyStream

# More than the IPC format adds for a batch, for each of its arrays, or for a column's type.
_FRAMING_BYTES = 512


class Piece(NamedTuple):
    """One column of one batch. `values` are a string's offsets, and an address is 0 where there is no such buffer."""

    rows: int
    validity: int
    values: int
    chars: int = 0
    chars_used: int = 0


class SentColumn(NamedTuple):
    """Consecutive rows of a column, in pieces that lie in `memory`."""

    arrow_type: pa.DataType
    pieces: Sequence[Piece]
    memory: Buffer

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    @property
    def chars_used(self) -> int:
        return sum(piece.chars_used for piece in self.pieces)


def parcels_of(table: pa.Table) -> Iterator[tuple[pa.Table, int]]:
    """A table's batches in parcels that fit a staging buffer, unless one batch does not, with their sizes as sent."""
    header = sum(_FRAMING_BYTES + len(name.encode()) for name in table.column_names) + 2 * _FRAMING_BYTES
    first = row = 0
    nbytes = header = header + -header % 8
    for arrays in zip(*(column.chunks for column in table.columns), strict=True):
        size = _FRAMING_BYTES + sum(_FRAMING_BYTES + array.get_total_buffer_size() for array in arrays)
        size += -size % 8
        if row > first and nbytes + size > copy_streams.STAGING_BYTES:
            yield table.slice(first, row - first), nbytes
            first, nbytes = row, header
        row, nbytes = row + len(arrays[0]), nbytes + size
    yield table.slice(first), nbytes


def send_parcel(parcel: pa.Table, target: Buffer, copy_stream: CopyStream) -> list[list[Piece]]:
    """Queues the copy, and returns where each column's pieces will lie."""
    with copy_stream.filling(target) as host_bytes:
        staged = pa.py_buffer(host_bytes)
        with pa.ipc.new_stream(pa.FixedSizeBufferWriter(staged), parcel.schema) as writer:
            writer.write_table(parcel)
        written = pa.ipc.open_stream(staged).read_all()  # In place.
        shift = target.address - staged.address
        return [[_piece(array, shift) for array in column.chunks] for column in written.columns]


def _piece(array: pa.Array, shift: int) -> Piece:
    rows, (bitmap, values, *chars) = len(array), array.buffers()
    piece = Piece(rows, bitmap.address + shift if array.null_count else 0, values.address + shift)
    if not chars:
        return piece
    offsets = memoryview(values)[: 4 * (rows + 1)].cast("i")
    used = offsets[rows] - offsets[0]
    return piece._replace(chars=chars[0].address + offsets[0] + shift, chars_used=used) if used else piece
