"""A stream and its working memory. Each query has one to itself while it runs, and addresses in it stay valid."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakValueDictionary, ref

from massively_duck.devices.device import Device
from massively_duck.devices.memory import Buffer, OutOfDeviceMemory
from massively_duck.store.column import ResidentTable

if TYPE_CHECKING:
    from massively_duck.execute.executor import Program
    from massively_duck.execute.tape import Tape
    from massively_duck.plan.operators import Node

_ALIGNMENT = 256
_CHUNK_BYTES = 32 * 2**20

# Chunks that a query has passed over are kept for other queries up to this size.
_MAX_IDLE_BYTES = 2**30

# One page is cleared before each query: the counters, which come back to the host, and then small tables.
COUNTER_BYTES, PAGE_BYTES = 4096, 32 * 2**10

# A result up to this size comes back with the counters, in the same wait.
SMALL_RESULT_BYTES = 128 * 2**10


@dataclass(slots=True)
class _Chunk:
    buffer: Buffer
    used: int = 0


def aligned(nbytes: int) -> int:
    return -(-max(nbytes, 1) // _ALIGNMENT) * _ALIGNMENT


class Workspace:
    def __init__(self, device: Device) -> None:
        self.device, self.stream = device, device.stream()
        self.page = device.allocate(PAGE_BYTES)
        self.inbox = device.staging(COUNTER_BYTES + SMALL_RESULT_BYTES)
        self.tapes: WeakKeyDictionary[Program, Tape] = WeakKeyDictionary()
        # By a pattern's blank, the latest program whose tape takes other constants.
        self.precedents: WeakValueDictionary[Node, Program] = WeakValueDictionary()
        self._chunks: list[_Chunk] = []

    @property
    def nbytes(self) -> int:
        return PAGE_BYTES + sum(chunk.buffer.nbytes for chunk in self._chunks)

    @property
    def used_bytes(self) -> int:
        return sum(chunk.used for chunk in self._chunks)

    def file(self, program: Program, tape: Tape, tables: Iterable[ResidentTable]) -> None:
        """The tape goes when its program does, or any of its columns, whose dictionaries it may hold."""
        weak_tapes, weak_program = ref(self.tapes), ref(program)

        def drop(_: object) -> None:
            if (tapes := weak_tapes()) is not None and (owner := weak_program()) is not None:
                tapes.pop(owner, None)

        tape.kept += (ref(column, drop) for table in tables for column in table.columns.values())
        self.tapes[program] = tape

    def allocate(self, nbytes: int) -> Buffer:
        room = aligned(nbytes)
        fitting = [chunk for chunk in self._chunks if chunk.buffer.nbytes - chunk.used >= room]
        chunk = min(fitting, key=lambda chunk: chunk.buffer.nbytes - chunk.used) if fitting else self._grow(room)
        chunk.used += room
        return chunk.buffer.slice(chunk.used - room, nbytes)

    def _grow(self, room: int) -> _Chunk:
        budget = self.device.budget
        size = max(room, min(_CHUNK_BYTES, aligned(budget.limit // 64)))
        idle = sum(chunk.buffer.nbytes for chunk in self._chunks if not chunk.used)
        if idle > _MAX_IDLE_BYTES or (idle and budget.used + size > budget.limit):
            self.tapes.clear()
            self._chunks = [chunk for chunk in self._chunks if chunk.used]
        try:
            buffer = self.device.allocate(size)
        except OutOfDeviceMemory:
            buffer = self.device.allocate(room)
        self._chunks.append(_Chunk(buffer))
        return self._chunks[-1]

    def mark(self) -> list[tuple[_Chunk, int]]:
        return [(chunk, chunk.used) for chunk in self._chunks if chunk.used]

    def rewind(self, mark: list[tuple[_Chunk, int]] | None = None) -> None:
        """Frees what was allocated since `mark`, or everything."""
        for chunk in self._chunks:
            chunk.used = 0
        for chunk, used in mark or ():
            chunk.used = used
