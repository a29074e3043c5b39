"""A WebGPU stream: copies, launches and sorts that run in order, in dispatches of bounded length."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from massively_duck.devices.device import Device, Launch, Stream
from massively_duck.devices.kernel import Argument, Array
from massively_duck.devices.memory import Buffer, OutOfDeviceMemory
from massively_duck.devices.webgpu import stream_shaders
from massively_duck.devices.webgpu.adapters import THREADS, Pace
from massively_duck.devices.webgpu.context import ALIGNMENT, Context
from massively_duck.devices.webgpu.launch import ShaderLaunch
from massively_duck.devices.webgpu.queue import CommandQueue
from massively_duck.devices.webgpu.shader import Shader
from massively_duck.devices.webgpu.stream_shaders import DIGITS, OWN_KEYS, SPAN_BATCHES

_BYTE = np.dtype("u1")
# The most that one upload or read moves through the host's memory.
_PIECE_BYTES = 2**26
# A smaller fill does not repay a second dispatch for its ends.
_FILLED_BY_LINES_BYTES = 2**20
# In the pace of submissions, filling this many words counts as visiting one row.
_LINE_WORDS = 16
# Nothing stops what has been submitted, so a long run waits after this many submissions and looks for an interrupt.
_SUBMISSIONS_AHEAD = 4
# Of its own fills and sorts, a stream keeps so many launches with their bind groups.
_KEPT_LAUNCHES = 512


class WebGpuStream(Stream):
    def __init__(self, device: Device, context: Context, pace: Pace) -> None:
        self._device, self._context, self._pace = device, context, pace
        self._capabilities = device.capabilities
        self._queue = CommandQueue(context)
        self._ahead, self._started = 0, 0.0
        self._launches = functools.lru_cache(_KEPT_LAUNCHES)(functools.partial(_prepare, device, pace))

    def upload(self, buffer: Buffer, array: NDArray[Any]) -> None:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        memory, start = self._context.find(buffer.slice(0, data.nbytes).address)
        head = min(-start % 4, len(data))
        tail = len(data) - (len(data) - head) % 4
        for at in range(head, tail, _PIECE_BYTES):
            if at > head:
                self.synchronize()
            self._queue.write(memory, start + at, data[at : min(at + _PIECE_BYTES, tail)])
        for at, end in ((0, head), (tail, len(data))):
            pattern = int.from_bytes(data[at:end].tobytes(), "little") << (start + at) % 4 * 8
            self._fill(buffer.slice(at, end - at), pattern)

    def read_into(self, array: NDArray[np.uint8], buffer: Buffer) -> None:
        if array.nbytes < buffer.nbytes:
            raise ValueError(f"{array.nbytes} bytes cannot hold {buffer.nbytes}")
        for at in range(0, buffer.nbytes, _PIECE_BYTES):
            self._queue.read(
                array[at : min(at + _PIECE_BYTES, buffer.nbytes)], *self._context.find(buffer.address + at)
            )

    def copy(self, target: Buffer, source: Buffer) -> None:
        target = target.slice(0, source.nbytes)
        (into, to), (out_of, start) = self._context.find(target.address), self._context.find(source.address)
        whole = 0 if into is out_of or (to | start) % 4 else source.nbytes // 4 * 4
        if whole:
            self._queue.copy(into, to, out_of, start, whole)
        rest = source.nbytes - whole
        self.recode(target.slice(whole, rest), _BYTE, source.slice(whole, rest), _BYTE, rest)

    def fill(self, buffer: Buffer, byte: int) -> None:
        """By shaders. WebGPU's own clearing would split a run's one pass, and may use a slow copy engine."""
        pattern, line_bytes, step = byte * 0x01010101, 4 * _LINE_WORDS, self._capabilities.binding_bytes
        end = buffer.nbytes // line_bytes * line_bytes
        if buffer.address % ALIGNMENT or end < _FILLED_BY_LINES_BYTES:
            end = 0
        for at in range(0, end, step):
            part = buffer.slice(at, min(step, end - at))
            scalars = part.nbytes // line_bytes, _LINE_WORDS, pattern
            self.launch(self._prepared(stream_shaders.fill_lines(self._capabilities), [part], *scalars))
        self._fill(buffer.slice(end, buffer.nbytes - end), pattern)

    def _fill(self, buffer: Buffer, pattern: int) -> None:
        step = self._capabilities.binding_bytes // 2
        for at in range(0, buffer.nbytes, step):
            part = buffer.slice(at, min(step, buffer.nbytes - at))
            scalars = -(-_words(part) // _LINE_WORDS), _LINE_WORDS, _words(part), part.nbytes, pattern
            self.launch(self._prepared(stream_shaders.fill(self._capabilities), [part], *scalars))

    def recode(
        self,
        target: Buffer,
        target_dtype: np.dtype[Any],
        source: Buffer,
        source_dtype: np.dtype[Any],
        rows: int,
        *,
        multiply: int = 1,
        add: int = 0,
        table: Buffer | None = None,
        nulls: Buffer | None = None,
    ) -> None:
        shader, step = stream_shaders.recode(self._capabilities), self._capabilities.binding_bytes // 16
        widths, table_rows = (np.dtype(target_dtype).itemsize, np.dtype(source_dtype).itemsize), 0
        if table is not None:
            table_rows = table.nbytes // 4
            if table.nbytes > self._capabilities.binding_bytes:
                raise OutOfDeviceMemory(f"A dictionary of {table_rows:,} strings is more than the adapter can bind.")
        for at in range(0, rows, step):
            count = min(step, rows - at)
            written, read = (
                target.slice(at * widths[0], count * widths[0]),
                source.slice(at * widths[1], count * widths[1]),
            )
            arrays = [written, read, nulls.slice(at, count) if nulls else read, table if table and table_rows else read]
            scalars = _words(written), count, *widths, int(nulls is not None), table_rows
            self.launch(self._prepared(shader, arrays, *scalars, int(multiply) % 2**64, int(add) % 2**64))

    def sort(self, keys: Buffer, dtype: np.dtype[Any], rows: int, order: Buffer | None = None, cores: int = 1) -> None:
        if rows == 0:
            return
        device, page_bytes = self._device, self._capabilities.binding_bytes
        moved = [keys.slice(0, rows * dtype.itemsize), *([] if order is None else [order.slice(0, 8 * rows)])]
        key_pages, order_pages, *_ = *(-(-each.nbytes // page_bytes) for each in moved), 0
        spans = -(-rows // (THREADS * OWN_KEYS * SPAN_BATCHES))
        count_bytes = 4 * DIGITS * (spans + 1 + spans * SPAN_BATCHES)
        if 2 * (key_pages + order_pages) >= self._capabilities.bindings or count_bytes > page_bytes:
            raise OutOfDeviceMemory(f"A sort of {rows:,} rows needs more buffers than the adapter can bind.")
        counts = device.allocate(count_bytes)
        pairs = [[each, device.allocate(each.nbytes)] for each in moved]
        shaders = stream_shaders.sort_pass(self._capabilities, dtype.itemsize, key_pages, order_pages)
        ways = [[*pairs[0][::way], counts, *(pairs[1][::way] if order_pages else ())] for way in (1, -1)]
        # The passes are even in number, so the keys end where they began.
        for digit in range(dtype.itemsize):
            for shader in shaders:
                self.launch(self._prepared(shader, ways[digit % 2], rows, spans, 8 * digit))

    def _prepared(self, shader: Shader, arrays: list[Buffer], *scalars: int) -> Launch:
        return self._launches(shader, tuple([(each.address, each.nbytes) for each in arrays]), scalars)

    def launch(self, launch: Launch) -> None:
        assert isinstance(launch, ShaderLaunch)
        queue, pace = self._queue, self._pace
        group, memories, parts = launch.resolve(self._context, queue.arguments, self._capabilities.binding_bytes, pace)
        for values, blocks, rows in parts:
            if queue.rows + rows > pace.rows:
                self._submit_part()
            queue.dispatch(launch.pipeline.handle, group, values, blocks, memories)
            queue.rows += rows

    def _submit_part(self) -> None:
        self._queue.submit()
        self._ahead += 1
        if self._ahead >= _SUBMISSIONS_AHEAD:
            self._ahead = 0
            self._queue.wait_for_submitted()
            if self._check_interrupt is not None:
                self._check_interrupt()

    def synchronize(self) -> None:
        self._ahead = 0
        self._queue.finish()

    def start_timed(self, work: Callable[[], None]) -> None:
        self._started = time.perf_counter()
        work()
        self._queue.submit()

    def wait_timed(self) -> float:
        """By the host's clock, so it includes the submission."""
        self.synchronize()
        return (time.perf_counter() - self._started) * 1e3

    def stop(self) -> None:
        self._queue.discard()
        self.synchronize()


def _prepare(
    device: Device, pace: Pace, shader: Shader, arrays: tuple[tuple[int, int], ...], scalars: tuple[int, ...]
) -> Launch:
    """Each array is its address and its size."""
    arguments = list[Argument]([*(Array(Buffer(*each, device.name, None), 0) for each in arrays), *scalars])
    blocks = pace.blocks if shader.extent is not None else min(pace.blocks, DIGITS)
    return device.prepare(device.compile(shader).result(), arguments, blocks, THREADS)


def _words(buffer: Buffer) -> int:
    """How many words its bytes lie in."""
    return -(-(buffer.address % 4 + buffer.nbytes) // 4)
