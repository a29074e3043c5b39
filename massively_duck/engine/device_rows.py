"""A result's way from the region that its last kernel wrote to arrays of the caller's, without leaving the device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from massively_duck.codegen.cpp import HEADERS
from massively_duck.devices.device import Compiled, Device
from massively_duck.devices.kernel import Array, Field, Kernel
from massively_duck.devices.memory import Buffer
from massively_duck.engine.launches import grid_blocks
from massively_duck.engine.results import spans_of, table_of
from massively_duck.engine.workspace import Workspace
from massively_duck.physical.plan import ResultColumn, ResultRegion
from massively_duck.plan.array_dtypes import ARRAY_DTYPES, EXACT_POWER, EXACT_WHOLE
from massively_duck.plan.arrays import INT128

_ARRAYS = {"values": "i128", "nulls": "u8", "integers": "i64", "doubles": "f64", "faults": "u8"}
_SCALARS = {"rows": "u64", "exact_below": "u64", "scale": "f64", "unit": "u128"}
# It has one form, so a machine compiles it once.
CONVERT = Kernel(
    "convert",
    tuple(HEADERS[header] for header in ("scan", "numbers", "convert")),
    tuple(Field(name, ctype, pointer=name in _ARRAYS) for name, ctype in (_ARRAYS | _SCALARS).items()),
    "KERNEL(convert, THREADS) { convert_rows(a); }\n",
)


class ArrayRequest(NamedTuple):
    """Which of a fragment's columns and rows are wanted as arrays."""

    picks: tuple[int, ...]
    offset: int
    limit: int | None
    keeps_exact: bool  # The caller may yet fetch the rows in another way.


class ColumnArray(NamedTuple):
    """`array` is of no use if either fault was found."""

    array: Any
    has_null: bool
    overflows: bool


@dataclass(slots=True)
class DeviceRows:
    """A fragment's rows as arrays that count against no budget, and if asked for a copy of what its kernel wrote."""

    columns: list[ColumnArray]
    _device: Device
    _result: ResultRegion
    _rows: int
    _exact: list[Buffer]

    def forget(self) -> None:
        """Lets go of all memory, and leaves no rows."""
        self.columns, self._exact, self._rows = [], [], 0

    def download(self) -> pa.Table:
        """The table that the run would have given without a request. Only after one that `keeps_exact`."""
        device = self._device
        parts = [device.staging(size) for _, size in spans_of(self._result, self._rows, 0)]
        if self._rows:
            stream = device.stream()
            for part, buffer in zip(parts, self._exact, strict=True):
                stream.read_into(part, buffer)
            stream.synchronize()
        return table_of(self._result, parts, self._rows)


def device_rows(
    result: ResultRegion,
    region: Buffer,
    rows: int,
    request: ArrayRequest,
    workspace: Workspace,
    convert: Compiled,
    cores: int,
) -> DeviceRows:
    """Returns once the arrays are written, so that any stream may read them. The result holds only numbers."""
    device, stream, first = workspace.device, workspace.stream, min(request.offset, rows)
    count = rows - first if request.limit is None else min(request.limit, rows - first)
    columns = [result.columns[pick] for pick in request.picks]
    # All is allocated before anything is queued, so that a failure frees nothing that a kernel is writing.
    spans = list(spans_of(result, rows, 0)) if request.keeps_exact else []
    exact, faults = [device.allocate(size) for _, size in spans], device.allocate(2 * len(columns))
    arrays = [device.new_array(count, ARRAY_DTYPES[column.type.name]) for column in columns]
    for copy, span in zip(exact, spans, strict=True):
        stream.copy(copy, region.slice(*span))
    stream.fill(faults, 0)
    for place, (column, (_, target)) in enumerate(zip(columns, arrays, strict=True) if count else ()):
        width, threads = column.dtype.itemsize, device.shape.threads
        values = region.slice(column.start + first * width, count * width)
        nulls = None if column.nulls_start is None else Array(region.slice(column.nulls_start + first, count), count)
        if column.dtype != INT128:
            stream.copy(target, values)
        if column.dtype == INT128 or nulls:
            source, *targets = _converted(column, Array(values, count), Array(target, count))
            flags, unit = Array(faults.slice(2 * place, 2), 2), 10**column.type.scale
            exact_below = EXACT_WHOLE if column.type.scale <= EXACT_POWER else 0
            arguments = (source, nulls, *targets, flags, count, exact_below, float(unit), unit)
            blocks = grid_blocks(device, convert, count, threads, 0, cores)
            stream.launch(device.prepare(convert, arguments, blocks, threads))
    found = device.staging(faults.nbytes)
    stream.read_into(found, faults)
    stream.synchronize()
    pairs = zip(arrays, found.view(np.bool_).reshape(-1, 2).tolist(), strict=True)
    return DeviceRows([ColumnArray(array, *flags) for (array, _), flags in pairs], device, result, rows, exact)


def _converted(column: ResultColumn, values: Array, target: Array) -> tuple[Array | None, ...]:
    """The kernel's `values`, `integers` and `doubles`."""
    if column.dtype != INT128:
        return None, None, None
    return (values, None, target) if column.type.name == "DECIMAL" else (values, target, None)
