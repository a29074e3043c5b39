"""Copy streams, which move bytes between the host and a device, and the pool that a load's threads share."""

from __future__ import annotations

import queue
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from massively_duck.devices.device import Device, Stream
from massively_duck.devices.memory import Buffer

# Pinning memory costs about 0.3 ms a megabyte, so staging buffers are small and are kept.
STAGING_BYTES = 16 << 20

# Copies smaller than this go straight from pageable memory, so that small tables never pay for a staging buffer.
STAGED_FROM_BYTES = 512 << 10


class CopyStream:
    """A device stream with a pinned staging buffer. Both are made at first use."""

    def __init__(self, device: Device, stream: Stream | None = None) -> None:
        self.device = device
        self._stream = stream
        self._staging: NDArray[np.uint8] | None = None
        self._staged = 0  # Bytes of it that queued copies may still read.

    @property
    def stream(self) -> Stream:
        if self._stream is None:
            self._stream = self.device.stream()
        return self._stream

    def upload(self, buffer: Buffer, values: NDArray[Any]) -> None:
        """Copies to the start of `buffer`, and waits."""
        self.send(buffer, [values])
        self.wait()

    def send(self, buffer: Buffer, parts: Sequence[NDArray[Any]]) -> None:
        """Queues a copy of the arrays, end to end, to the start of `buffer`. They are not needed afterwards."""
        sources = [np.ascontiguousarray(part).view("u1") for part in parts]
        nbytes = sum(map(len, sources))
        if nbytes == 0:
            return
        if (view := self.device.view(buffer)) is not None:
            np.concatenate(sources, out=view[:nbytes])
        elif nbytes < STAGED_FROM_BYTES and self._staging is None:
            pageable = np.concatenate(sources)
            self.stream.upload(buffer.slice(0, nbytes), pageable)
            self.wait()
        else:
            self._send_staged(buffer, sources)

    @contextmanager
    def filling(self, buffer: Buffer) -> Iterator[NDArray[np.uint8]]:
        """Host bytes for the block to write, whose copy to `buffer` is then queued. If they fit, they are staging's."""
        if not STAGED_FROM_BYTES <= buffer.nbytes <= STAGING_BYTES - self._staged:
            pageable = np.empty(buffer.nbytes, np.uint8)
            yield pageable
            self.send(buffer, [pageable])
        else:
            staged = self._pinned()[self._staged : self._staged + buffer.nbytes]
            self._staged += buffer.nbytes
            yield staged
            self.stream.upload(buffer, staged)

    def _pinned(self) -> NDArray[np.uint8]:
        if self._staging is None:
            self._staging = self.device.staging(STAGING_BYTES)
        return self._staging

    def _send_staged(self, buffer: Buffer, sources: Sequence[NDArray[np.uint8]]) -> None:
        staging, sent, start = self._pinned(), 0, self._staged
        for source in sources:
            while len(source) > (room := len(staging) - self._staged):
                staging[self._staged :], source = source[:room], source[room:]
                self.stream.upload(buffer.slice(sent, len(staging) - start), staging[start:])
                sent, start = sent + len(staging) - start, 0
                self.wait()
            staging[self._staged : self._staged + len(source)] = source
            self._staged += len(source)
        self.stream.upload(buffer.slice(sent, self._staged - start), staging[start : self._staged])

    def read(self, buffer: Buffer, dtype: np.dtype[Any], start: int, count: int) -> NDArray[Any]:
        """Elements of a buffer, in place if the host can address it."""
        if count == 0:
            return np.zeros(0, dtype)
        part = buffer.slice(start * dtype.itemsize, count * dtype.itemsize)
        if (view := self.device.view(part)) is not None:
            self.wait()
            return view.view(dtype)
        if self._staging is None or part.nbytes > len(self._staging):
            return self.stream.download(part).view(dtype)
        # The stream has read what was staged by the time that it writes here.
        self.stream.read_into(self._staging, part)
        self.wait()
        return self._staging[: part.nbytes].copy().view(dtype)

    def wait(self) -> None:
        if self._stream is not None:
            self._stream.synchronize()
        self._staged = 0


class CopyStreams:
    """A pool that lends each copy stream to one thread at a time."""

    def __init__(self, copy_streams: Sequence[CopyStream]) -> None:
        # Last in, first out, so that one more stream and staging buffer are made only if the others are all busy.
        self._idle = list(copy_streams)
        # A ticket for each. A queue that locks in Python would keep the streams waiting to be given back.
        self._tickets: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in copy_streams:
            self._tickets.put(None)
        self._is_open = False

    def open(self) -> None:
        """Starts the device."""
        if not self._is_open:
            with self.borrow() as copy_stream:
                copy_stream.stream.synchronize()
            self._is_open = True

    @contextmanager
    def borrow(self) -> Iterator[CopyStream]:
        """Lends a copy stream. Its work has finished when the block ends."""
        self._tickets.get()
        copy_stream = self._idle.pop()
        try:
            yield copy_stream
        finally:
            try:
                copy_stream.wait()
            finally:
                self._idle.append(copy_stream)
                self._tickets.put(None)
