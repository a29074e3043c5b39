"""Where the buffers of a load go."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from massively_duck.devices.device import Device
from massively_duck.devices.memory import HOST_SHARE, Buffer, OutOfDeviceMemory
from massively_duck.storage.column import Column
from massively_duck.storage.encoding.copy_streams import CopyStreams

# A GPU's driver allocates for one thread at a time, so a long load cuts its many chunks from blocks of this size.
BLOCK_BYTES = 64 << 20
_ALIGNMENT = 256

# Of the device's free memory, for a round. Two or three may be there at once, each with twice its size in scratch.
ROUND_SHARE = 1 / 24

# Of the host's memory, for streamed columns and, where the host is the device, its resident ones with them.
STREAMED_SHARE = 0.5


def streamed_ceiling(device: Device) -> int:
    """The most bytes of columns that may lie in host memory outside the device's budget."""
    budget = device.budget
    share = STREAMED_SHARE if device.is_gpu else STREAMED_SHARE - HOST_SHARE
    return min(int(budget.host.memory * share), budget.pinnable)


class Placement:
    """Puts every buffer on the device, or fails."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def for_chunk(self, nbytes: int) -> Buffer:
        return self.device.allocate(nbytes)

    def for_column(self, nbytes: int, spare: int = 0) -> Buffer:
        """At least `nbytes`, and `spare` more for appends if they cost nothing that is needed."""
        return self.device.allocate(nbytes)

    def for_whole_chunk(self, nbytes: int) -> Buffer:
        """For a chunk that may be the column's only one, and so become the column."""
        return self.device.allocate(nbytes)

    def for_scratch(self, nbytes: int) -> Buffer:
        """Working memory for a moment."""
        return self.device.allocate(nbytes)

    def adopt(self, buffer: Buffer) -> None:
        """Notes that a chunk's buffer has become a column's."""


class SpillingPlacement(Placement):
    """Puts buffers on the device while `make_room` agrees, and the rest in host memory, from which they stream.

    Chunks and columns are counted apart, since the columns take the chunks' place.
    """

    def __init__(
        self, device: Device, make_room: Callable[[int, bool], bool], may_stream: Callable[[int], bool]
    ) -> None:
        super().__init__(device)
        self._make_room = make_room
        self._may_stream = may_stream
        self._taken = dict.fromkeys([(role, streamed) for role in ("chunk", "column") for streamed in (False, True)], 0)
        self._lock = threading.Lock()
        self._cutting = threading.Lock()
        self._uses_blocks = False
        self._block: Buffer | None = None  # What is left of it.
        self.round_bytes = 0  # Of the largest.

    @property
    def chunk_bytes(self) -> int:
        return self._taken["chunk", False] + self._taken["chunk", True]

    def expect_many_chunks(self) -> None:
        self._uses_blocks = True

    def drop_block(self) -> None:
        self._block = None

    def for_chunk(self, nbytes: int) -> Buffer:
        return self._from_block(nbytes) or self.for_whole_chunk(nbytes)

    def for_whole_chunk(self, nbytes: int) -> Buffer:
        return self._on_device("chunk", nbytes, True) or self._on_host("chunk", nbytes)

    def for_column(self, nbytes: int, spare: int = 0) -> Buffer:
        budget = self.device.budget
        roomy = spare > 0 and budget.used + nbytes + spare <= budget.limit // 2
        return (
            (self._on_device("column", nbytes + spare, False) if roomy else None)
            or self._on_device("column", nbytes, True)
            or self._on_host("column", nbytes)
        )

    def for_scratch(self, nbytes: int) -> Buffer:
        with suppress(OutOfDeviceMemory):
            return self.device.allocate(nbytes)
        return self.for_whole_chunk(nbytes)

    def for_round(self, least: int, wanted: int) -> Buffer | None:
        """As much of `wanted` bytes as leaves plenty of room, if that is at least `least`."""
        budget = self.device.budget
        nbytes = min(wanted, int((budget.limit - budget.used) * ROUND_SHARE))
        with suppress(OutOfDeviceMemory):
            if nbytes >= least:
                self.round_bytes = max(self.round_bytes, nbytes)
                return self.device.allocate(nbytes)
        return None

    def adopt(self, buffer: Buffer) -> None:
        with self._lock:
            self._taken["column", buffer.streamed] += buffer.nbytes

    def _from_block(self, nbytes: int) -> Buffer | None:
        aligned, budget = nbytes + -nbytes % _ALIGNMENT, self.device.budget
        if not self._uses_blocks or aligned > BLOCK_BYTES // 4:
            return None
        with self._cutting:
            block = self._block
            if block is None or block.nbytes < aligned:
                # A block outlives most of its chunks, so there must be room for the columns beside it.
                roomy = budget.used + BLOCK_BYTES <= budget.limit // 3
                if not roomy or (block := self._on_device("chunk", BLOCK_BYTES, False)) is None:
                    return None
            self._block = block.slice(aligned, block.nbytes - aligned)
            return block.slice(0, nbytes)

    def _on_device(self, role: str, nbytes: int, evict: bool) -> Buffer | None:
        with self._lock:
            if not self._make_room(self._taken[role, False] + nbytes, evict):
                return None
            self._taken[role, False] += nbytes
        with suppress(OutOfDeviceMemory):
            return self.device.allocate(nbytes)
        with self._lock:
            self._taken[role, False] -= nbytes
        return None

    def _on_host(self, role: str, nbytes: int) -> Buffer:
        with self._lock:
            self._taken[role, True] += nbytes
            if not self._may_stream(self._taken[role, True]):
                raise OutOfDeviceMemory(
                    f"The columns fit neither in the {self.device.budget.limit:,} bytes of memory_limit nor in the "
                    "host memory from which they could stream."
                )
        return self.device.allocate(nbytes, streamed=True)


def moved_to_device(column: Column, device: Device, copy_streams: CopyStreams) -> Column:
    """The column with none of its buffers streamed. Raises `OutOfDeviceMemory` if there is no room."""

    def moved(buffer: Buffer) -> Buffer:
        if not buffer.streamed:
            return buffer
        target = device.allocate(buffer.nbytes)
        with copy_streams.borrow() as copy_stream:
            copy_stream.stream.copy(target.slice(0, buffer.nbytes), buffer)
        return target

    return replace(
        column,
        data=moved(column.data),
        nulls=column.nulls and moved(column.nulls),
        chars=column.chars and moved(column.chars),
    )
