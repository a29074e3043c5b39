"""The last kernel of a fragment, which writes its rows in Arrow's own layouts, and their way back to the host."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from massively_duck.devices.device import Device, Stream
from massively_duck.devices.kernel import Array
from massively_duck.devices.memory import Buffer
from massively_duck.execute.appending import Branch, Cursor, append
from massively_duck.execute.run import Run
from massively_duck.execute.tape import Collect, Step
from massively_duck.execute.workspace import COUNTER_BYTES, SMALL_RESULT_BYTES
from massively_duck.kernels.arithmetic import within
from massively_duck.kernels.code import choice
from massively_duck.kernels.dictionaries import dictionary_of
from massively_duck.kernels.pipeline import Pipeline
from massively_duck.kernels.values import Integer, Real, Text, Value
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import Ref
from massively_duck.plan.physical import INT128, physical_dtype, to_arrow, validity
from massively_duck.plan.types import SqlType

_FIRST_HEAP_BYTES, _MAX_HEAP_BYTES = 2**14, 2**31 - 1
_DECIMAL_LIMITS = (1 - 10**38, 10**38 - 1)

# Bytes of the region on the host, by their start and number.
Fetch = Callable[[int, int], NDArray[np.uint8]]


@dataclass(slots=True)
class _Output:
    """One column's place in the region that the kernel writes."""

    type: SqlType
    dtype: np.dtype[Any]
    start: int
    nulls_start: int | None
    dictionary: pa.Array | None

    def to_arrow(self, fetch: Fetch, rows: int, heap: pa.Buffer) -> pa.Array:
        values = fetch(self.start, rows * self.dtype.itemsize)
        nulls = None if self.nulls_start is None else fetch(self.nulls_start, rows)
        if self.type.name != "VARCHAR":
            return to_arrow(values.view(self.dtype), nulls, self.type)
        if self.dictionary is None:
            return pa.Array.from_buffers(pa.string_view(), rows, [validity(nulls), pa.py_buffer(values), heap])
        codes = pa.Array.from_buffers(pa.int32(), rows, [validity(nulls), pa.py_buffer(values)])
        if rows < len(self.dictionary) * 4:
            return self.dictionary.take(codes)
        return pa.DictionaryArray.from_arrays(codes, self.dictionary, safe=False)


@dataclass(slots=True)
class _Layout:
    """The region holds the heap of long strings, and then each column."""

    heap_bytes: int
    heap_counter: Buffer
    room: int
    nbytes: int
    outputs: list[_Output] = field(default_factory=list)
    region: Buffer | None = None

    def reserve(self, nbytes: int) -> int:
        start, self.nbytes = self.nbytes, self.nbytes + -(-nbytes // 16) * 16
        return start


def deliver(run: Run, pipeline: Pipeline, columns: Sequence[Ref], expected: float) -> tuple[list[Step], Collect]:
    """The steps that start the read-back, and the function that gives the table once they are done."""
    heap_bytes = _FIRST_HEAP_BYTES

    def write(cursors: list[Cursor], room: int) -> _Layout:
        has_text = any(isinstance(value, Text) for value in cursors[0].values)
        return _write(run, cursors[0], columns, room, heap_bytes if has_text else 0)

    def fits(layout: _Layout) -> bool:
        nonlocal heap_bytes
        heap_used, carry = run.read(layout.heap_counter)
        if carry or heap_used > _MAX_HEAP_BYTES - 16:
            raise NotAccelerated("too_large", "The result's strings take more than 2 GB.")
        heap_bytes = max(heap_bytes, -(-heap_used // 16) * 16)
        return heap_used <= layout.heap_bytes

    layout, extent = append(run, [Branch(pipeline, columns)], expected, write, fits)
    assert layout.region is not None and extent.counted is not None
    reads, fetch = [], functools.partial(_fetch_large, run.device, run.stream, layout.region)
    if layout.nbytes <= SMALL_RESULT_BYTES:
        inbox = run.workspace.inbox[COUNTER_BYTES : COUNTER_BYTES + layout.nbytes]
        reads.append(Step("read", functools.partial(run.stream.read_into, inbox, layout.region)))
        fetch = functools.partial(_fetch_small, inbox)
    counts = (run.on_host(counter).view(np.uint64) for counter in (extent.counted, layout.heap_counter))
    return reads, functools.partial(_collect, layout, fetch, *counts)


def _write(run: Run, cursor: Cursor, columns: Sequence[Ref], room: int, heap_bytes: int) -> _Layout:
    code, layout = cursor.row.code, _Layout(heap_bytes, run.counters(2), room, heap_bytes)
    region = code.pointer("region", "u8", None)

    def element(ctype: str, start: int) -> str:
        return f"(({ctype}*)({region} + {code.scalar('start', 'u64', start)}))[{cursor.position}]"

    for ref, value in zip(columns, cursor.values, strict=True):
        dtype = _dtype(value)
        start = layout.reserve(room * dtype.itemsize)
        nulls_start = layout.reserve(room) if value.nullable else None
        layout.outputs.append(_Output(ref.type, dtype, start, nulls_start, dictionary_of(value)))
        if isinstance(value, Text):
            used = code.pointer("used", "u64", layout.heap_counter, 1)
            heap = f"{region}, {code.scalar('heap', 'u32', heap_bytes)}, {used}"
            code.line(f"write_view((u32*)&{element('u128', start)}, {value.text}, {heap});")
        else:
            if isinstance(value, Integer) and ref.type.name == "HUGEINT":
                value = within(code, value, _DECIMAL_LIMITS)
            ctype = value.ctype if isinstance(value, Real) else f"u{8 * dtype.itemsize}"
            code.line(f"{element(ctype, start)} = {choice(value.null, '0', value.text)};")
        if nulls_start is not None:
            code.line(f"{element('u8', nulls_start)} = {value.null};")
    layout.region = run.allocate(layout.nbytes)
    code.bind(region, Array(layout.region, layout.nbytes))
    return layout


def _dtype(value: Value) -> np.dtype[Any]:
    if value.type.name != "VARCHAR":
        return physical_dtype(value.type)
    return INT128 if isinstance(value, Text) else np.dtype("i4")


def _collect(
    layout: _Layout, fetch: Fetch, row_count: NDArray[np.uint64], heap_count: NDArray[np.uint64]
) -> pa.Table | None:
    rows, heap_used = row_count.item(), heap_count.item()
    if rows > layout.room or heap_used > layout.heap_bytes:
        return None
    heap = pa.py_buffer(fetch(0, heap_used)) if layout.heap_bytes else None
    arrays = [output.to_arrow(fetch, rows, heap) for output in layout.outputs]
    return pa.Table.from_arrays(
        arrays or [pa.nulls(rows, pa.bool_())], names=[f"c{i}" for i in range(len(arrays) or 1)]
    )


def _fetch_small(inbox: NDArray[np.uint8], start: int, nbytes: int) -> NDArray[np.uint8]:
    # Copied, because the next query overwrites the inbox.
    return inbox[start : start + nbytes].copy()


def _fetch_large(device: Device, stream: Stream, region: Buffer, start: int, nbytes: int) -> NDArray[np.uint8]:
    array = device.staging(nbytes)
    stream.read_into(array, region.slice(start, nbytes))
    stream.synchronize()
    return array
