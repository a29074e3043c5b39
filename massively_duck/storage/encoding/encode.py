"""Arrow arrays as resident columns."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from massively_duck.devices.device import Device, Stream
from massively_duck.devices.memory import Buffer
from massively_duck.plan.arrays import validity
from massively_duck.plan.types import SqlType
from massively_duck.storage.column import CHARS_PADDING, Column, padded
from massively_duck.storage.encoding import strings
from massively_duck.storage.encoding.assemble import Assembly, data_bytes, valid_in
from massively_duck.storage.encoding.chunks import Chunk, Order, Runner, narrow
from massively_duck.storage.encoding.copy_streams import CopyStream, CopyStreams
from massively_duck.storage.encoding.on_device import DeviceEncoder
from massively_duck.storage.encoding.parcels import SentColumn
from massively_duck.storage.encoding.placement import Placement
from massively_duck.storage.encoding.unpack import contiguous, plain_strings
from massively_duck.storage.zones import ZONE_ROWS


def encode(
    array: pa.Array | pa.ChunkedArray,
    sql_type: SqlType,
    device: Device,
    stream: Stream,
    *,
    dictionary: bool | None = None,
) -> Column:
    """One array as a column that is ready to read. For strings, `dictionary` forces codes or text."""
    encoder = ColumnEncoder(
        sql_type, Placement(device), CopyStreams([CopyStream(device, stream)]), len(array), None, dictionary
    )
    encoder.add(0, array)
    return encoder.finish(map)


class ColumnEncoder:
    """Takes a column's rows in runs, from any thread and in any order, after those of `old` if that is given."""

    def __init__(
        self,
        sql_type: SqlType,
        placement: Placement,
        copy_streams: CopyStreams,
        expected_rows: int,
        old: Column | None = None,
        dictionary: bool | None = None,
    ) -> None:
        self.type, self._expected_rows = sql_type, expected_rows
        self._placement, self._copy_streams = placement, copy_streams
        self._old = old if old is not None and old.rows else None
        self._chunks: dict[int, Chunk[Buffer]] = {}
        self._spare_text: dict[int, Chunk[Buffer]] = {}  # The rows of some chunks of codes.
        self._vocabulary = strings.Vocabulary()
        self._forced = dictionary is not None
        self._coded = dictionary if self._old is None else self._old.dictionary is not None
        self._deciding = threading.Lock()
        self._survey: Callable[[Column], Column] | None = None  # Set once a chunk of codes lacks its zones.

    @property
    def bytes_a_row(self) -> float:
        chunks = list(self._chunks.values())
        nbytes = sum(chunk.rows * (chunk.dtype.itemsize + bool(chunk.nulls)) + chunk.chars_used for chunk in chunks)
        return nbytes / max(sum(chunk.rows for chunk in chunks), 1)

    def add(self, start: int, array: pa.Array | pa.ChunkedArray) -> None:
        """Encodes rows with NumPy."""
        if self.type.name == "VARCHAR":
            self._chunks[start] = self._strings(start, plain_strings(array))
        else:
            self._chunks[start] = self._uploaded(narrow(contiguous(array), self.type, start))

    def add_sent(self, start: int, sent: SentColumn, on_device: DeviceEncoder) -> None:
        """Encodes rows that are on the device already."""
        if self.type.name == "VARCHAR":
            self._chunks[start] = self._sent_strings(start, sent, on_device)
        else:
            self._chunks[start] = on_device.integers(sent, self.type, start)

    def _strings(self, start: int, array: pa.Array | pa.ChunkedArray) -> Chunk[Buffer]:
        # Joined before the lock is taken, and not at all for text.
        if self._coded is False or not self._takes_codes(start, values := contiguous(array)):
            return self._uploaded(*strings.text_chunk(array, start))
        chunk = self._uploaded(strings.coded_chunk(values, start, self._vocabulary))
        self._check_vocabulary()
        return chunk

    def _sent_strings(self, start: int, sent: SentColumn, on_device: DeviceEncoder) -> Chunk[Buffer]:
        """The kernel counts the distinct strings, so nothing is guessed from a sample."""
        rows, known = sent.rows, len(self._vocabulary)
        most = (
            strings.MAX_ENTRIES if start or self._coded else strings.most_entries(rows, max(self._expected_rows, rows))
        )
        chunk = None if self._coded is False else on_device.codes(sent, start, self._vocabulary, most)
        with self._deciding:
            self._coded = chunk is not None and self._coded is not False
        self._check_vocabulary()
        if chunk is None or not self._coded:
            return on_device.text(sent, start)
        self._survey = on_device.surveyed
        # Spelling codes out again is slow, so the text is kept while the rows to come may fill the dictionary.
        to_come = (len(self._vocabulary) - known) * (self._expected_rows - start - rows) // rows
        if len(self._vocabulary) + to_come > strings.MAX_ENTRIES:
            self._spare_text[start] = on_device.text(sent, start)
        else:
            self._spare_text.clear()
        return chunk

    def _check_vocabulary(self) -> None:
        if not self._forced and strings.is_oversized(self._vocabulary.strings):
            with self._deciding:
                self._coded = False

    def finish(self, run: Runner) -> Column:
        """The column, after which the chunks are gone."""
        if not self._chunks:
            if self._old is not None:
                return self._old
            self.add(0, pa.nulls(0))
        old, appending = self._old, self._old is not None
        chunks = {0: _as_chunk(old)} if old is not None else {}
        chunks |= sorted(self._chunks.items())
        spare_text, self._chunks, self._spare_text = self._spare_text, {}, {}

        def assembly(parts: list[Chunk[Buffer]], appending: bool) -> Assembly:
            return Assembly(self.type, parts, self._placement, self._copy_streams, run, appending)

        if self.type.name != "VARCHAR":
            return assembly(list(chunks.values()), appending).numbers()

        old_dictionary = old.dictionary if old is not None and old.dictionary is not None else strings.no_strings()
        if self._coded:
            new_dictionary, ranks = self._vocabulary.sorted(run)
            dictionary, old_codes, new_codes = strings.merge_dictionaries(old_dictionary, new_dictionary)
            if self._forced or not strings.is_oversized(dictionary):
                tables = old_codes, new_codes[ranks]
                return assembly(list(chunks.values()), appending).codes(dictionary, *tables, self._survey)

        # Some chunks may hold codes, from before the dictionary turned out too large.
        words = contiguous(self._vocabulary.strings)
        chunks |= spare_text

        def as_text(run_of_rows: tuple[int, int]) -> Chunk[Buffer]:
            at, start = run_of_rows
            if chunks[at].chars is not None:
                return chunks[at]
            return self._spelled_out(chunks[at], at, start, old_dictionary if appending and at == 0 else words)

        runs = [
            (at, start)
            for at, chunk in chunks.items()
            for start in ([0] if chunk.chars else range(0, chunk.rows, ZONE_ROWS))
        ]
        return assembly(list(run(as_text, runs)), old is not None and old.chars is not None).text()

    def _takes_codes(self, start: int, values: pa.Array) -> bool:
        with self._deciding:
            if self._coded is None:
                self._coded = strings.suits_dictionary(values, max(self._expected_rows, start + len(values)))
            return self._coded

    def _spelled_out(self, chunk: Chunk[Buffer], at: int, start: int, words: pa.Array) -> Chunk[Buffer]:
        """Up to a zone's worth of codes as text, from row `start` of the chunk that begins at row `at`."""
        count = min(ZONE_ROWS, chunk.rows - start)
        with self._copy_streams.borrow() as copy_stream:
            codes, valid = (
                copy_stream.read(chunk.data, chunk.dtype, start, count),
                valid_in(chunk, start, count, copy_stream),
            )
        buffers = [validity(None if valid is None else ~valid), pa.py_buffer(codes)]
        indices = pa.Array.from_buffers(pa.from_numpy_dtype(chunk.dtype), count, buffers)
        return self._uploaded(*strings.text_chunk(words.take(indices), at + start))

    def _uploaded(self, chunk: Chunk[NDArray[Any]], text: Sequence[NDArray[Any]] | None = None) -> Chunk[Buffer]:
        allocate = self._placement.for_chunk
        data = allocate(data_bytes(chunk.rows, chunk.dtype, text is not None))
        nulls = None if chunk.nulls is None else allocate(padded(chunk.rows))
        chars = None if text is None else allocate(chunk.chars_used + CHARS_PADDING)
        with self._copy_streams.borrow() as copy_stream:
            copy_stream.send(data, [chunk.data])
            if nulls is not None and chunk.nulls is not None:
                copy_stream.send(nulls, [chunk.nulls])
            if chars is not None and text is not None:
                copy_stream.send(chars, text)
        return Chunk(
            chunk.rows,
            chunk.dtype,
            data,
            nulls,
            chunk.zones,
            chunk.order,
            chunk.low,
            chunk.step,
            chars,
            chunk.chars_used,
        )


def _as_chunk(column: Column) -> Chunk[Buffer]:
    order = Order(None, column.last, column.unique) if column.ascending else None
    step = column.step if column.high > column.low else 0
    return Chunk(
        column.rows,
        np.dtype(column.dtype),
        column.data,
        column.nulls,
        column.zone_map,
        order,
        column.low,
        step,
        column.chars,
        column.chars_used,
    )
