"""A dense table that is larger than a GPU's cache is filled a window of slots at a time.

Each window costs a scan of the input, but an atomic that misses the cache costs as much as scanning fifteen rows.
"""

from __future__ import annotations

from massively_duck.codegen.dependencies import underlying_ref
from massively_duck.codegen.ir import U32, Term
from massively_duck.codegen.row_program import RowProgram
from massively_duck.physical.slots import Demand, Slots

_SCANNED_ROWS_A_MISS = 15
# The rest of the cache holds the input as it streams by.
_WINDOW_SHARE = 0.5


class SlotWindows:
    def __init__(self, program: RowProgram, slots: Slots, demand: Demand, cache_bytes: int) -> None:
        self._ir, source = program.ir, program.pipeline
        self._slots, self._cache_bytes = slots.count, cache_bytes
        # A filter leaves fewer misses to spare, and makes each scan dearer.
        self._most_windows = _SCANNED_ROWS_A_MISS * demand.rows / max(source.extent.rows, 1) / (1 + len(source.steps))
        self._bounds: tuple[Term, Term] | None = None
        misses = slots.are_computed and all(underlying_ref(key) in source.scattered for key in slots.keys)
        may_split = any(self._count(words) > 1 for words in range(1, demand.words + 1))
        self._is_wanted = misses and may_split and not source.expands and not program.has_heavy_filter

    def restrict(self, slot: Term) -> None:
        """What the program writes next runs only for rows whose slot lies in the current window."""
        if self._is_wanted:
            first, size = self._bounds = self._ir.blank("window", U32), self._ir.blank("window", U32)
            self._ir.open_if(slot - first < size)

    def arguments(self, words: int) -> list[dict[Term, int]]:
        """Those that differ, for each launch."""
        if self._bounds is None:
            return [{}]
        (first, size), slots = self._bounds, -(-self._slots // self._count(words))
        return [{first: start, size: slots} for start in range(0, self._slots, slots)]

    def _count(self, words: int) -> int:
        table_bytes = 8 * self._slots * words
        if not 0 < self._cache_bytes < table_bytes:
            return 1
        count = -(-table_bytes // int(self._cache_bytes * _WINDOW_SHARE))
        return count if count <= self._most_windows else 1
