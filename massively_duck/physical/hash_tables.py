"""Hash tables, sized from an estimate of their keys until a run has counted them."""

from __future__ import annotations

from collections.abc import Hashable

from massively_duck.codegen.arguments import Counter, Scratch
from massively_duck.codegen.builder import Builder
from massively_duck.codegen.intrinsics import intrinsic
from massively_duck.codegen.ir import U32, U64, Term, load
from massively_duck.codegen.pipeline import MAX_ROWS
from massively_duck.codegen.row_program import RowProgram
from massively_duck.physical.builder import PlanBuilder

# A warp waits for its longest probe, so tables are kept well under half full, and small ones nearly empty.
_SLOTS_A_KEY = 2.5
_SMALL_SLOTS, _SMALL_SLOTS_A_KEY = 6144, 8
_MIN_SLOTS = 2**10
_MOST_LOAD = 0.6
# An estimate may be far too high, so a first table is no larger than the device clears in a fraction of a millisecond
# on a GPU, or a few milliseconds on cores. It fails fast if it is too small.
_FIRST_SLOTS_ON_A_GPU, _FIRST_SLOTS_ON_CORES, _GUESSED_BYTES_A_SLOT = 2**24, 2**20, 32
# Up to that size, one that has filled grows this much further, since each try costs a lowering and a run.
_LEAP = 16
# A table is planned again if it has this many times the slots that it needs, and is large enough for that to matter.
_SLACK, _WORTH_SHRINKING = 4, 2**17


def slots_for(keys: float) -> int:
    slots = max(keys * _SLOTS_A_KEY, min(keys * _SMALL_SLOTS_A_KEY, _SMALL_SLOTS), _MIN_SLOTS)
    return min(int(slots), MAX_ROWS)


class HashTable:
    """Entries of `stride` words, of which the first is the key. The others belong to whoever made the table."""

    def __init__(self, plan: PlanBuilder, site: Hashable, estimate: float, most: int) -> None:
        """It will hold about `estimate` keys, and at most `most`."""
        keys, target = plan.feedback.count(site), plan.target
        largest = _FIRST_SLOTS_ON_A_GPU if target.is_gpu else _FIRST_SLOTS_ON_CORES
        largest = max(min(largest, target.largest_table_bytes // _GUESSED_BYTES_A_SLOT), _MIN_SLOTS)
        if keys is None:
            self.slots = min(slots_for(min(2 * estimate, most)), largest)
        elif site in plan.feedback.filled:
            # Twice the slots at the least, since keys that collide can fill a table that has room for them all.
            needed = max(slots_for(min(max(keys, estimate), most)), min(keys * 2 // 3, MAX_ROWS))
            self.slots = max(needed, min(slots_for(min(keys * _LEAP, most)), largest))
        else:
            self.slots = slots_for(min(keys * plan.headroom, most))
        fewest = self.slots / _SLOTS_A_KEY / _SLACK if self.slots > _WORTH_SHRINKING else 0
        self._tally: Counter | None = plan.guard(site, "keys", self.slots, (fewest, _MOST_LOAD * self.slots))
        self._blank_stride: tuple[Builder, Term] | None = None
        self.stride, self.entries = 0, Scratch(0, fill=0)

    def inserter(self, program: RowProgram) -> Term:
        """The first kernel's inserter counts the keys. It may be made before `allocate`."""
        ir, (tally, self._tally) = program.ir, (self._tally or Counter(), None)
        stride = ir.scalar("stride", U32, self.stride) if self.stride else ir.blank("stride", U32)
        self._blank_stride = None if self.stride else (ir, stride)
        slots = ir.scalar("slots", U32, self.slots)
        return program.sink("inserter", "keys", self._words(ir), slots, stride, ir.array("tally", U32, tally, 2))

    def allocate(self, stride: int) -> Scratch:
        assert self._blank_stride is not None
        ir, blank = self._blank_stride
        ir.arguments[blank] = self.stride = stride
        self.entries.nbytes = 8 * self.slots * stride
        return self.entries

    def _words(self, ir: Builder) -> Term:
        return ir.array("entries", U64, self.entries, self.slots * self.stride)

    def _stride(self, ir: Builder) -> Term:
        return ir.scalar("stride", U32, self.stride, of=self)

    def find(self, ir: Builder, key: Term) -> Term:
        """The key's slot, or NONE."""
        slots = ir.scalar("slots", U32, self.slots, of=self)
        return intrinsic("find_key", self._words(ir), slots, self._stride(ir), key)

    def key_at(self, ir: Builder, slot: Term) -> Term:
        """A packed key."""
        return intrinsic("key_of_entry", self._entry(ir, slot))

    def row_at(self, ir: Builder, slot: Term) -> Term:
        """The first row that had keys which do not pack."""
        return self._entry(ir, slot).to(U32) - 1

    def _entry(self, ir: Builder, slot: Term) -> Term:
        return load(self._words(ir), slot.to(U64) * self._stride(ir))

    def cell(self, ir: Builder, slot: Term) -> tuple[Term, Term]:
        """An array of 32-bit words, and the position in it of the lower half of the slot's second word."""
        return ir.array("cells", U32, self.entries, 2 * self.slots * self.stride), slot.to(U64) * (2 * self.stride) + 2
