"""Encodes chunks with a kernel, from Arrow's bytes on the device. The host only reads a few numbers a zone.

The chunks are the same as NumPy makes in `chunks.py` and `strings.py`.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from massively_duck.devices.device import Compiled
from massively_duck.devices.kernel import Array
from massively_duck.devices.load_kernels import ENCODE
from massively_duck.devices.memory import Buffer
from massively_duck.plan.types import VARCHAR, SqlType
from massively_duck.storage.column import CHARS_PADDING, Column, padded
from massively_duck.storage.encoding import strings
from massively_duck.storage.encoding.assemble import BYTE, data_bytes
from massively_duck.storage.encoding.chunks import Chunk, Order, code_dtype
from massively_duck.storage.encoding.copy_streams import CopyStream, CopyStreams
from massively_duck.storage.encoding.parcels import SentColumn
from massively_duck.storage.encoding.placement import Placement
from massively_duck.storage.zones import ZONE_ROWS, ZoneMap, bound_dtype, has_sums, zone_edges

# `Summary` in devices/encode.cuh.
_SUMMARY = np.dtype(
    [(name, "u8") for name in ("valid", "low", "high", "lower_sum", "upper_sum", "step", "descents", "repeats")]
)

# `Piece` there, in words.
_PIECE_WORDS = 6

_U32 = np.dtype("u4")
_ALIGNMENT = 256
_BLOCKS_A_MULTIPROCESSOR = 8

_NO_ZONES = np.zeros(0, "i8")


def is_encoded_on_device(sql_type: SqlType, arrow_type: pa.DataType) -> bool:
    """Strings, and integers of up to 64 bits. Not floats, whose sums depend on the order of their terms."""
    if sql_type.name == "VARCHAR":
        return bool(arrow_type == pa.string())
    stored = _stored(arrow_type)
    is_exact = pa.types.is_integer(stored) or pa.types.is_decimal(stored) or pa.types.is_temporal(stored)
    return bool(is_exact and stored.byte_width <= 8)


def _stored(arrow_type: pa.DataType) -> pa.DataType:
    return arrow_type.storage_type if isinstance(arrow_type, pa.BaseExtensionType) else arrow_type


class _Job(IntEnum):
    GATHER, SURVEY, NARROW, INTERN = range(4)


class _Survey(NamedTuple):
    zones: ZoneMap
    step: int  # The greatest common divisor of the values' differences.
    strict: bool | None  # None unless the rows ascend.


class _Work:
    """The kernel's arguments for `rows` rows from row `start` of a column, and the buffers that they name."""

    def __init__(self, compiled: Compiled, placement: Placement, start: int, rows: int) -> None:
        self._compiled, self._placement = compiled, placement
        self._first_zone, self.rows = start // ZONE_ROWS, rows
        self._counts = np.diff(zone_edges(start, rows))
        self.summary_bytes = len(self._counts) * _SUMMARY.itemsize
        self.scalars = {"rows": rows, "zone_rows": ZONE_ROWS, "zone_skip": start % ZONE_ROWS, "bias": 0}
        self.buffers: dict[str, Buffer] = {}
        shape = placement.device.shape
        self._threads, self._most_blocks = shape.threads, _BLOCKS_A_MULTIPROCESSOR * shape.multiprocessors

    @property
    def most_threads(self) -> int:
        return self._threads * self._most_blocks

    def reserve(self, **sizes: int) -> None:
        """Cuts working arrays of these sizes in bytes from one buffer."""
        *starts, total = itertools.accumulate((size + -size % _ALIGNMENT for size in sizes.values()), initial=0)
        scratch = self._placement.for_scratch(total)
        for (name, size), start in zip(sizes.items(), starts, strict=True):
            self.buffers[name] = scratch.slice(start, size)

    def keep(self, name: str, nbytes: int) -> Buffer:
        """An array that the chunk will hold."""
        buffer = self.buffers[name] = self._placement.for_whole_chunk(nbytes)
        return buffer

    def launch(self, copy_stream: CopyStream, job: _Job) -> None:
        arrays = {name: Array(buffer, 0) for name, buffer in self.buffers.items()}
        scalars, threads = {**self.scalars, "job": int(job)}, self._threads
        arguments = [arrays.get(name) if pointer else scalars.get(name, 0) for name, _, pointer in ENCODE.fields]
        surveys = job == _Job.SURVEY
        blocks = min(len(self._counts) if surveys else -(-self.rows // threads), self._most_blocks)
        shared_bytes = threads * _SUMMARY.itemsize * surveys
        prepared = self._placement.device.prepare(self._compiled, arguments, blocks, threads, shared_bytes)
        copy_stream.stream.launch(prepared)

    def gather(self, copy_stream: CopyStream, sent: SentColumn) -> None:
        pieces, row, char = [], 0, 0
        for piece in sent.pieces:
            pieces.append((row, piece.rows, char, piece.validity, piece.values, piece.chars))
            row, char = row + piece.rows, char + piece.chars_used
        copy_stream.send(self.buffers["pieces"], [np.array(pieces, "u8").ravel()])
        self.launch(copy_stream, _Job.GATHER)

    def survey(self, copy_stream: CopyStream, sql_type: SqlType) -> _Survey:
        bias = self.scalars["bias"]
        self.launch(copy_stream, _Job.SURVEY)
        summaries = copy_stream.read(self.buffers["summaries"], _SUMMARY, 0, len(self._counts))
        valid = summaries["valid"].astype("i8")

        def bounds(keys: NDArray[Any]) -> NDArray[Any]:
            values = (keys ^ np.uint64(bias)).view("i8" if bias else "u8")
            return np.asarray((values * (valid > 0)).astype(bound_dtype(sql_type)))

        sums = None
        if has_sums(sql_type):
            upper, lower = summaries["upper_sum"].astype(object), summaries["lower_sum"].astype(object)
            sums = (upper << 32) + lower - valid.astype(object) * bias
        zones = ZoneMap(
            self._first_zone, self._counts, valid, bounds(summaries["low"]), bounds(summaries["high"]), sums
        )
        keys = summaries["low"][valid > 0].tolist()
        step = math.gcd(*summaries["step"].tolist(), *(key - keys[0] for key in keys))
        ascends = zones.valid_rows == self.rows and not summaries["descents"].any()
        return _Survey(zones, step, not summaries["repeats"].any() if ascends else None)

    def string(self, copy_stream: CopyStream, row: int) -> str:
        start, end = copy_stream.read(self.buffers["offsets"], _U32, row, 2).tolist()
        return copy_stream.read(self.buffers["chars"], BYTE, start, end - start).tobytes().decode()


class DeviceEncoder:
    """Its methods allocate only between two borrowings of a copy stream, since making room may borrow one."""

    def __init__(self, compiled: Compiled, placement: Placement, copy_streams: CopyStreams) -> None:
        self._compiled, self._placement, self._copy_streams = compiled, placement, copy_streams

    def integers(self, sent: SentColumn, sql_type: SqlType, start: int) -> Chunk[Buffer]:
        stored = _stored(sent.arrow_type)
        width, bias = stored.byte_width, 0 if pa.types.is_unsigned_integer(stored) else 1 << 63
        work = self._work(sent, start, values=sent.rows * width)
        work.scalars.update(width=width, bias=bias)
        with self._copy_streams.borrow() as copy_stream:
            work.gather(copy_stream, sent)
            zones, step, strict = work.survey(copy_stream, sql_type)
        low, high = map(int, zones.bounds or (0, 0))
        work.scalars.update(low=low + bias, step=step)
        chunk = self._narrowed(work, code_dtype((high - low) // (step or 1)), zones)
        return replace(chunk, order=None if strict is None else Order(low, high, strict), low=low, step=step)

    def codes(self, sent: SentColumn, start: int, vocabulary: strings.Vocabulary, most: int) -> Chunk[Buffer] | None:
        """The strings' numbers in `vocabulary`, or None if they are too many: over `most` that differ, or too long.

        Their zone map and order are left to `surveyed`.
        """
        rows, used = sent.rows, sent.chars_used
        most, heap_bytes = min(most, rows), min(used, strings.MAX_DICTIONARY_BYTES)
        work = self._work(sent, start, offsets=4 * rows + 4, chars=used + 1, values=4 * rows)
        slots = 1 << (min(rows, most + work.most_threads) * 3 // 2).bit_length()
        work.reserve(found=8, slots=4 * slots, places=4 * slots, ends=4 * most + 4, heap=heap_bytes + 1)
        work.scalars.update(width=4, slot_mask=slots - 1, most_found=most, heap_bytes=heap_bytes)
        buffers = work.buffers
        with self._copy_streams.borrow() as copy_stream:
            for cleared in (buffers["slots"], buffers["found"], buffers["ends"].slice(0, 4)):
                copy_stream.stream.fill(cleared, 0)
            work.gather(copy_stream, sent)
            work.launch(copy_stream, _Job.INTERN)
            nbytes, count = copy_stream.read(buffers["found"], _U32, 0, 2).tolist()
            if count > most or nbytes > heap_bytes:
                return None
            ends = copy_stream.read(buffers["ends"], _U32, 0, count + 1).copy()
            heap = copy_stream.read(buffers["heap"], BYTE, 0, nbytes).copy()
        numbers = vocabulary.numbers(
            pa.Array.from_buffers(pa.string(), count, [None, *map(pa.py_buffer, (ends, heap))])
        )
        buffers["table"] = buffers["slots"]  # They have served.
        zones = ZoneMap(start // ZONE_ROWS, _NO_ZONES, _NO_ZONES)
        return self._narrowed(work, code_dtype(int(numbers.max(initial=0))), zones, numbers)

    def text(self, sent: SentColumn, start: int) -> Chunk[Buffer]:
        rows, used = sent.rows, sent.chars_used
        work = self._work(sent, start)
        offsets, chars = work.keep("offsets", data_bytes(rows, _U32, True)), work.keep("chars", used + CHARS_PADDING)
        with self._copy_streams.borrow() as copy_stream:
            work.gather(copy_stream, sent)
            zones, _, strict = work.survey(copy_stream, VARCHAR)
            order = None
            if strict is not None:
                order = Order(work.string(copy_stream, 0), work.string(copy_stream, rows - 1), strict)
        zones = replace(zones, low=None, high=None)
        return Chunk(rows, _U32, offsets, work.buffers.get("nulls"), zones, order, chars=chars, chars_used=used)

    def surveyed(self, column: Column) -> Column:
        """A column of dictionary codes with its zone map and order."""
        assert column.dictionary is not None
        work = _Work(self._compiled, self._placement, 0, column.rows)
        work.scalars["width"] = column.dtype.itemsize
        work.reserve(summaries=work.summary_bytes)
        work.buffers["values"] = column.data
        if column.nulls is not None:
            work.buffers["nulls"] = column.nulls
        with self._copy_streams.borrow() as copy_stream:
            zones, _, strict = work.survey(copy_stream, column.type)
        last = None if strict is None else column.dictionary[-1].as_py()
        return replace(column, zones=zones, ascending=strict is not None, last=last)

    def _work(self, sent: SentColumn, start: int, **scratch_bytes: int) -> _Work:
        """With room to gather the pieces, and the chunk's NULL flags if it needs them."""
        work = _Work(self._compiled, self._placement, start, sent.rows)
        work.scalars["piece_count"] = len(sent.pieces)
        work.reserve(pieces=8 * _PIECE_WORDS * len(sent.pieces), summaries=work.summary_bytes, **scratch_bytes)
        if any(piece.validity for piece in sent.pieces):
            work.keep("nulls", padded(work.rows))
        return work

    def _narrowed(
        self, work: _Work, dtype: np.dtype[Any], zones: ZoneMap, table: NDArray[np.uint32] | None = None
    ) -> Chunk[Buffer]:
        data = work.keep("target", padded(work.rows) * dtype.itemsize)
        work.scalars["target_width"] = dtype.itemsize
        with self._copy_streams.borrow() as copy_stream:
            if table is not None:
                copy_stream.send(work.buffers["table"], [table])
            work.launch(copy_stream, _Job.NARROW)
        return Chunk(work.rows, dtype, data, work.buffers.get("nulls"), zones)
