"""A dense table that is larger than a GPU's cache is filled a window of slots at a time.

Each window costs a scan of the input, but an atomic that misses the cache costs as much as scanning fifteen rows.
"""

from __future__ import annotations

from massively_duck.kernels.dependencies import underlying_ref
from massively_duck.kernels.row_program import RowProgram
from massively_duck.kernels.slots import Demand, Slots

_SCANNED_ROWS_A_MISS = 15

# The rest of the cache holds the input as it streams by.
_WINDOW_SHARE = 0.5


class Windows:
    def __init__(self, program: RowProgram, slots: Slots, demand: Demand) -> None:
        self._code, source = program.code, program.pipeline
        self._slots, self._cache_bytes = slots.count, self._code.supplies.shape.cache_bytes
        # A filter leaves fewer misses to spare, and makes each scan dearer.
        self._most_windows = _SCANNED_ROWS_A_MISS * demand.rows / max(source.extent.rows, 1) / (1 + len(source.steps))
        self._names: tuple[str, str] | None = None
        misses = slots.are_computed and all(underlying_ref(key) in source.scattered for key in slots.keys)
        may_split = any(self._count(words) > 1 for words in range(1, demand.words + 1))
        self._is_wanted = misses and may_split and not source.expands

    def guard(self, slot: str) -> None:
        """What the program writes next runs only for rows whose slot lies in the current window."""
        if self._is_wanted:
            first, size = self._names = self._code.scalar("window", "u32", 0), self._code.scalar("window", "u32", 0)
            self._code.open(f"if ({slot} - {first} < {size})")

    def arguments(self, words: int) -> list[dict[str, int]]:
        """Those that differ, for each launch."""
        if self._names is None:
            return [{}]
        (first, size), slots = self._names, -(-self._slots // self._count(words))
        return [{first: start, size: slots} for start in range(0, self._slots, slots)]

    def _count(self, words: int) -> int:
        table_bytes = 8 * self._slots * words
        if not 0 < self._cache_bytes < table_bytes:
            return 1
        count = -(-table_bytes // int(self._cache_bytes * _WINDOW_SHARE))
        return count if count <= self._most_windows else 1
