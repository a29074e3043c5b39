"""Commands that are collected on the host and submitted together, and the bytes that they bring back."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from massively_duck.devices.webgpu.context import Context, Memory
from massively_duck.devices.webgpu.native import Command, Copy, Dispatch
from massively_duck.machine import core_count

# The arguments of all submissions between two waits lie in one uniform buffer, so a repeat finds them there.
_ARGUMENT_BYTES = 2**16
# The buffer through which bytes come back grows from the one size to about the other, as it is found too small.
_FIRST_INBOX_BYTES, _FULL_INBOX_BYTES = 2**18, 2**26
# Copying so much into new pages takes one thread milliseconds, which repays starting another.
_BYTES_A_THREAD = 2**23
# So many different submissions are remembered, in case they come again.
_MOST_SPARES = 64


class CommandQueue:
    """One stream's share of the device's only queue."""

    def __init__(self, context: Context) -> None:
        self.rows = 0  # That the collected dispatches visit.
        self._context = context
        with context.calling():
            self.arguments = context.device.create_buffer(size=_ARGUMENT_BYTES, usage="UNIFORM|COPY_DST")
        self._commands: list[Command] = []
        self._spares: dict[tuple[Command, ...], Any] = {}  # The least recently used first.
        self._values, self._values_at = bytearray(), 0
        self._written = bytearray(_ARGUMENT_BYTES)  # What the uniform buffer holds.
        self._held: list[Memory] = []  # wgpu aborts the process if it is submitted a buffer that was freed.
        self._inbox: Any = None
        self._inbox_used = 0
        self._reads: list[tuple[int, NDArray[np.uint8]]] = []  # Each with its place in the inbox.
        self._is_busy = self._has_written = False

    def dispatch(self, pipeline: Any, bind_group: Any, values: bytes, blocks: int, used: list[Memory]) -> None:
        if self._values_at + len(self._values) + len(values) > _ARGUMENT_BYTES:
            self.submit()
            self._values_at = 0
        self._commands.append(Dispatch(pipeline, bind_group, self._values_at + len(self._values), blocks))
        self._values += values
        self._held += used

    def copy(self, target: Memory, to: int, source: Memory, start: int, nbytes: int) -> None:
        """Here and below, offsets and sizes are multiples of four unless they are of a read."""
        self._held.append(target)
        self._copy(target.buffer, to, source, start, nbytes)

    def _copy(self, target: Any, to: int, source: Memory, start: int, nbytes: int) -> None:
        self._held.append(source)
        self._commands.append(Copy(source.buffer, start, target, to, nbytes))

    def write(self, memory: Memory, start: int, data: NDArray[np.uint8]) -> None:
        if self._commands:
            self.submit()  # A write goes ahead of the next submission.
        with self._context.calling():
            self._context.device.queue.write_buffer(memory.buffer, start, data)
        self._held.append(memory)
        self._has_written = True

    def read(self, array: NDArray[np.uint8], memory: Memory, start: int) -> None:
        """The array has its bytes after `finish`, if not before."""
        skipped, room = start % 4, 0 if self._inbox is None else self._inbox.size
        nbytes = -(-(skipped + array.nbytes) // 4) * 4
        if (wanted := self._inbox_used + nbytes) > room:
            if self._reads:
                self.finish()
            if (size := max(min(2 * wanted, _FULL_INBOX_BYTES), nbytes, _FIRST_INBOX_BYTES)) > room:
                self._spares.clear()  # They would keep the old one.
                with self._context.calling():
                    self._inbox = self._context.device.create_buffer(size=size, usage="MAP_READ|COPY_DST")
        self._copy(self._inbox, self._inbox_used, memory, start - skipped, nbytes)
        self._reads.append((self._inbox_used + skipped, array))
        self._inbox_used += nbytes

    def submit(self) -> None:
        if not (self._commands or self._has_written):
            return
        device, values = self._context.device, self._values
        place = slice(self._values_at, self._values_at + len(values))
        try:
            with self._context.calling():
                if values != self._written[place]:
                    device.queue.write_buffer(self.arguments, place.start, values)
                    self._written[place] = values
                self._submit(tuple(self._commands))
            self._is_busy, self._values_at = True, place.stop
        finally:
            self._commands, self._values, self._held, self._has_written, self.rows = [], bytearray(), [], False, 0

    def _submit(self, commands: tuple[Command, ...]) -> None:
        """A command buffer serves once. For commands that recur, the next is encoded while the device runs this one."""
        native, recurs = self._context.native, commands in self._spares
        spare = self._spares.pop(commands, None)
        # Even an empty encoding raises if the device is known to be lost, where submitting would abort.
        encoded = native.encode(() if spare else commands)
        native.submit(spare or encoded)
        self._spares[commands] = native.encode(commands) if recurs else None
        if len(self._spares) > _MOST_SPARES:
            del self._spares[next(iter(self._spares))]

    def wait_for_submitted(self) -> None:
        if self._is_busy:
            with self._context.calling():
                self._context.native.wait_for_submitted()
            self._is_busy = False

    def finish(self) -> None:
        """Submits, waits, and fills the arrays that were read into."""
        self.submit()
        self._values_at = 0
        if not self._reads:
            self.wait_for_submitted()
            return
        inbox, used, reads = self._inbox, self._inbox_used, self._reads
        self._inbox, self._inbox_used, self._reads = None, 0, []  # After an interrupt it would stay mapped.
        with self._context.calling(), self._context.native.mapped(inbox, used) as mapped:
            for start, array in reads:
                _copy_out(array, mapped[start : start + len(array)])
        self._inbox, self._is_busy = inbox, False

    def discard(self) -> None:
        """Drops what has not been submitted."""
        self._commands, self._values, self._reads, self._inbox_used, self.rows = [], bytearray(), [], 0, 0


def _copy_out(array: NDArray[np.uint8], mapped: NDArray[np.uint8]) -> None:
    if len(array) < 2 * _BYTES_A_THREAD:
        array[:] = mapped
        return
    threads = min(len(array) // _BYTES_A_THREAD, core_count())
    with ThreadPoolExecutor(threads, "massively-duck-read") as pool:
        list(pool.map(np.copyto, np.array_split(array, threads), np.array_split(mapped, threads)))
