"""Encodes chunks with a kernel. The host only copies Arrow's bytes, and reads a few numbers a zone.

The chunks are the same as NumPy makes in `chunks.py` and `strings.py`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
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
from massively_duck.plan.types import SqlType
from massively_duck.storage.column import Column, padded
from massively_duck.storage.encoding import strings
from massively_duck.storage.encoding.chunks import Chunk, Order, code_dtype
from massively_duck.storage.encoding.copy_streams import CopyStream, CopyStreams
from massively_duck.storage.encoding.placement import Placement
from massively_duck.storage.encoding.unpack import (
    as_arrow,
    has_narrow_integers,
    offsets_and_chars,
    physical_values,
)
from massively_duck.storage.zones import ZONE_ROWS, ZoneMap, bound_dtype, has_sums, zone_edges

# `Summary` in devices/encode.cuh.
_SUMMARY = np.dtype(
    [(name, "u8") for name in ("valid", "low", "high", "lower_sum", "upper_sum", "step", "descents", "repeats")]
)

_U32 = np.dtype("u4")
_ALIGNMENT = 256

# So many of a chunk's distinct strings are read back with their count, which spares most columns a second wait.
_FOUND_AT_ONCE = 4095

_NO_ZONES = np.zeros(0, "i8")


class _Job(IntEnum):
    SURVEY, NARROW, INTERN = range(3)


class _Survey(NamedTuple):
    zones: ZoneMap
    step: int  # The greatest common divisor of the values' differences.
    strict: bool | None  # None unless the rows ascend.


class _Work:
    """The kernel's arguments for `rows` rows from row `start` of a column, and the buffers that they name."""

    def __init__(self, compiled: Compiled, placement: Placement, start: int, rows: int) -> None:
        self._compiled, self._placement = compiled, placement
        self._first_zone, self._rows = start // ZONE_ROWS, rows
        self._counts = np.diff(zone_edges(start, rows))
        self.summary_bytes = len(self._counts) * _SUMMARY.itemsize
        self.scalars = {"rows": rows, "zone_rows": ZONE_ROWS, "zone_skip": start % ZONE_ROWS, "bias": 0}
        self.buffers: dict[str, Buffer | None] = {}

    def reserve(self, **sizes: int) -> dict[str, Buffer]:
        """Cuts working arrays of these sizes in bytes from one buffer. There are none if room is short."""
        *starts, total = itertools.accumulate((size + -size % _ALIGNMENT for size in sizes.values()), initial=0)
        scratch = self._placement.for_scratch(total)
        if scratch is None:
            return {}
        arrays = {name: scratch.slice(start, size) for (name, size), start in zip(sizes.items(), starts, strict=True)}
        self.buffers.update(arrays)
        return arrays

    def launch(self, copy_stream: CopyStream, job: _Job) -> None:
        device = self._placement.device
        arrays = {name: Array(buffer, 0) for name, buffer in self.buffers.items() if buffer is not None}
        scalars, threads = {**self.scalars, "job": int(job)}, device.shape.threads
        arguments = [arrays.get(name) if pointer else scalars.get(name, 0) for name, _, pointer in ENCODE.fields]
        surveys = job == _Job.SURVEY
        blocks = min(len(self._counts) if surveys else -(-self._rows // threads), 8 * device.shape.multiprocessors)
        shared_bytes = threads * _SUMMARY.itemsize * surveys
        copy_stream.stream.launch(device.prepare(self._compiled, arguments, blocks, threads, shared_bytes))

    def survey(self, copy_stream: CopyStream, sql_type: SqlType) -> _Survey:
        buffer, bias = self.buffers["summaries"], self.scalars["bias"]
        assert buffer is not None
        self.launch(copy_stream, _Job.SURVEY)
        summaries = copy_stream.read(buffer, _SUMMARY, 0, len(self._counts))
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
        ascends = zones.valid_rows == self._rows and not summaries["descents"].any()
        return _Survey(zones, step, not summaries["repeats"].any() if ascends else None)


class DeviceEncoder:
    """Its methods give None for what they leave to the host.

    They allocate only between two borrowings of a copy stream, since making room may borrow one.
    """

    def __init__(self, compiled: Compiled, placement: Placement, copy_streams: CopyStreams) -> None:
        self._compiled, self._placement, self._copy_streams = compiled, placement, copy_streams

    def integers(self, array: pa.Array, sql_type: SqlType, start: int) -> Chunk[Buffer] | None:
        """Not floats, whose sums depend on the order of their terms, nor values of 128 bits."""
        rows = len(array)
        if array.null_count == rows or sql_type.is_float or not has_narrow_integers(array.type):
            return None
        values = physical_values(array, sql_type)
        work, validity = self._work(array, start, rows)
        width, bias = values.itemsize, 1 << 63 if values.dtype.kind == "i" else 0
        work.scalars.update(width=width, bias=bias)
        scratch = work.reserve(values=rows * width, summaries=work.summary_bytes, **_sizes(validity))
        if not scratch:
            return None
        with self._copy_streams.borrow() as copy_stream:
            _send(copy_stream, scratch, {"values": values, **validity})
            zones, step, strict = work.survey(copy_stream, sql_type)
        low, high = map(int, zones.bounds or ())
        dtype = code_dtype((high - low) // (step or 1))
        data, nulls = self._targets(work, rows, dtype, bool(validity))
        work.scalars.update(low=low + bias, step=step)
        with self._copy_streams.borrow() as copy_stream:
            work.launch(copy_stream, _Job.NARROW)
        return Chunk(rows, dtype, data, nulls, zones, None if strict is None else Order(low, high, strict), low, step)

    def codes(self, array: pa.Array, start: int, vocabulary: strings.Vocabulary) -> Chunk[Buffer] | None:
        """The strings' numbers in `vocabulary`. Their zone map and order are left to `surveyed`."""
        rows = len(array)
        if array.null_count == rows:
            return None
        work, validity = self._work(array, start, rows)
        offsets, chars = offsets_and_chars(array)
        sent: dict[str, NDArray[Any]] = {"offsets": offsets, "chars": chars, **validity}
        slots = 1 << (rows + rows // 2).bit_length()
        work.scalars.update(width=4, slot_mask=slots - 1)
        scratch = work.reserve(values=4 * rows, places=4 * rows, found=4 + 4 * rows, slots=4 * slots, **_sizes(sent))
        if not scratch:
            return None
        with self._copy_streams.borrow() as copy_stream:
            _send(copy_stream, scratch, sent)
            copy_stream.stream.fill(scratch["slots"], 0)
            copy_stream.stream.fill(scratch["found"].slice(0, 4), 0)
            work.launch(copy_stream, _Job.INTERN)
            found = copy_stream.read(scratch["found"], _U32, 0, 1 + min(rows, _FOUND_AT_ONCE))
            if found[0] >= len(found):
                found = copy_stream.read(scratch["found"], _U32, 0, 1 + int(found[0]))
        numbers = vocabulary.numbers(array.take(as_arrow(found[1 : 1 + found[0]])))
        dtype = code_dtype(int(numbers.max()))
        data, nulls = self._targets(work, rows, dtype, bool(validity))
        work.buffers["table"] = scratch["slots"]  # They have served.
        with self._copy_streams.borrow() as copy_stream:
            copy_stream.send(scratch["slots"], [numbers])
            work.launch(copy_stream, _Job.NARROW)
        return Chunk(rows, dtype, data, nulls, ZoneMap(start // ZONE_ROWS, _NO_ZONES, _NO_ZONES))

    def surveyed(self, column: Column) -> Column:
        """A column of dictionary codes with its zone map and order."""
        assert column.dictionary is not None
        work = _Work(self._compiled, self._placement, 0, column.rows)
        work.scalars["width"] = column.dtype.itemsize
        summaries = self._placement.for_chunk(work.summary_bytes)
        work.buffers.update(values=column.data, null_flags=column.nulls, summaries=summaries)
        with self._copy_streams.borrow() as copy_stream:
            zones, _, strict = work.survey(copy_stream, column.type)
        last = None if strict is None else column.dictionary[-1].as_py()
        return replace(column, zones=zones, ascending=strict is not None, last=last)

    def _work(self, array: pa.Array, start: int, rows: int) -> tuple[_Work, dict[str, NDArray[Any]]]:
        """Also the array's bitmap, under the kernel's name for it, if it has NULLs."""
        work = _Work(self._compiled, self._placement, start, rows)
        if not array.null_count:
            return work, {}
        first, skipped = divmod(array.offset, 8)
        work.scalars["first_bit"] = skipped
        return work, {"validity": np.frombuffer(array.buffers()[0], "u1", -(-(skipped + rows) // 8), first)}

    def _targets(self, work: _Work, rows: int, dtype: np.dtype[Any], nullable: bool) -> tuple[Buffer, Buffer | None]:
        data = self._placement.for_chunk(padded(rows) * dtype.itemsize)
        nulls = self._placement.for_chunk(padded(rows)) if nullable else None
        work.scalars["target_width"] = dtype.itemsize
        work.buffers.update(target=data, nulls=nulls)
        return data, nulls


def _sizes(arrays: Mapping[str, NDArray[Any]]) -> dict[str, int]:
    return {name: array.nbytes for name, array in arrays.items()}


def _send(copy_stream: CopyStream, buffers: Mapping[str, Buffer], arrays: Mapping[str, NDArray[Any]]) -> None:
    for name, array in arrays.items():
        copy_stream.send(buffers[name], [array])
