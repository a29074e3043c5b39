"""A stream and its working memory. Each query has one to itself while it runs, and addresses in it stay valid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from massively_duck.devices.device import Device, Stream
from massively_duck.devices.memory import Buffer, OutOfDeviceMemory
from massively_duck.storage.column import CHARS_PADDING

_ALIGNMENT = 256
_CHUNK_BYTES = 32 * 2**20
# Chunks that a query has passed over are kept for other queries up to this size.
_MAX_IDLE_BYTES = 2**30
# A run's counters come back to the host in one copy, and with them a result up to this size.
COUNTER_BYTES, SMALL_RESULT_BYTES = 4096, 128 * 2**10
_FIRST_INPUT_BYTES = 2**14


@dataclass(slots=True)
class _Chunk:
    buffer: Buffer
    holes: dict[int, int]  # The end of each free stretch, by its start.
    is_used: bool = False  # By the plan that is being laid out.


def aligned(nbytes: int) -> int:
    return -(-max(nbytes, 1) // _ALIGNMENT) * _ALIGNMENT


class Outbox:
    """Carries a run's own arrays to the device, in one copy."""

    def __init__(self, device: Device, stream: Stream) -> None:
        self._device, self._stream = device, stream
        self._memory: tuple[NDArray[np.uint8], Buffer] | None = None

    def upload(self, arrays: Sequence[NDArray[Any]]) -> list[int]:
        """The addresses of copies that last until the next call."""
        starts, end = [], 0
        for array in arrays:
            starts.append(end)
            end += -(-(array.nbytes + CHARS_PADDING) // 16) * 16
        if self._memory is None or len(self._memory[0]) < end:
            self._memory, size = None, max(2 * end, _FIRST_INPUT_BYTES)
            self._memory = self._device.staging(size), self._device.allocate(size)
        staged, buffer = self._memory
        for start, array in zip(starts, arrays, strict=True):
            staged[start : start + array.nbytes] = array.view(np.uint8)
        self._stream.upload(buffer, staged[:end])
        return [buffer.address + start for start in starts]


class Workspace:
    """Every plan's memory starts at the beginning again, so plans share it. `generation` moves when some is freed."""

    def __init__(self, device: Device) -> None:
        self.device, self.stream = device, device.stream()
        self.inbox = device.staging(COUNTER_BYTES + SMALL_RESULT_BYTES)
        self.arrays, self.programs = Outbox(device, self.stream), Outbox(device, self.stream)
        self.generation = 0
        self._chunks: list[_Chunk] = []

    def rewind(self) -> None:
        for chunk in self._chunks:
            chunk.holes, chunk.is_used = {0: chunk.buffer.nbytes}, False

    def allocate(self, nbytes: int) -> Buffer:
        """From the smallest hole that fits."""
        room = aligned(nbytes)
        holes = ((end - start, chunk, start) for chunk in self._chunks for start, end in chunk.holes.items())
        best = min((hole for hole in holes if hole[0] >= room), key=itemgetter(0), default=None)
        chunk, start = best[1:] if best else (self._grow(room), 0)
        chunk.is_used, end = True, chunk.holes.pop(start)
        if start + room < end:
            chunk.holes[start + room] = end
        return chunk.buffer.slice(start, nbytes)

    def release(self, buffer: Buffer) -> None:
        """Lets the plan's later steps have these bytes."""
        chunk = next(chunk for chunk in self._chunks if chunk.buffer.owner is buffer.owner)
        start = buffer.address - chunk.buffer.address
        end = start + aligned(buffer.nbytes)
        start = next((first for first, last in chunk.holes.items() if last == start), start)
        chunk.holes[start] = chunk.holes.pop(end, end)

    def _grow(self, room: int) -> _Chunk:
        budget = self.device.budget
        size = max(room, min(_CHUNK_BYTES, aligned(budget.limit // 64)))
        idle = sum(chunk.buffer.nbytes for chunk in self._chunks if not chunk.is_used)
        if idle > _MAX_IDLE_BYTES or (idle and budget.used + size > budget.limit):
            self.generation += 1
            self._chunks = [chunk for chunk in self._chunks if chunk.is_used]
        try:
            buffer = self.device.allocate(size)
        except OutOfDeviceMemory:
            buffer = self.device.allocate(room)
        self._chunks.append(_Chunk(buffer, {0: buffer.nbytes}))
        return self._chunks[-1]
