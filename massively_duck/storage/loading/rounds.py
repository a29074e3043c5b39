"""Rounds: as many rows of an export as a device holds unencoded at once. Its kernel encodes a round at a time."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Future

import pyarrow as pa

from massively_duck.devices.memory import Buffer
from massively_duck.storage.encoding.parcels import Piece, SentColumn

# Less than 4 GiB, so that a round's rows and string offsets fit in 32 bits.
ROUND_BYTES = 1 << 30


class Round:
    """Consecutive parcels from row `start` on, each of which some thread sends into its part of `memory`."""

    def __init__(self, start: int, memory: Buffer, types: Mapping[str, pa.DataType]) -> None:
        self.start, self._memory, self.types = start, memory, types
        self._used = 0
        self.parcels: list[Future[list[list[Piece]]]] = []

    def has_room(self, nbytes: int) -> bool:
        return self._used + nbytes <= self._memory.nbytes

    def take(self, nbytes: int) -> Buffer:
        self._used += nbytes
        return self._memory.slice(self._used - nbytes, nbytes)

    def column(self, name: str) -> SentColumn:
        """Waits until the parcels have arrived."""
        at = list(self.types).index(name)
        pieces = [piece for parcel in self.parcels for piece in parcel.result()[at]]
        return SentColumn(self.types[name], pieces, self._memory)
