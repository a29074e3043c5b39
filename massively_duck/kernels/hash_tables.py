"""Hash tables whose size is found by trying: one that fills is built again larger, and a near-empty one smaller."""

from __future__ import annotations

from dataclasses import dataclass, field

from massively_duck.devices.kernel import Array
from massively_duck.devices.memory import Buffer
from massively_duck.kernels.code import Code, Weight
from massively_duck.kernels.pipeline import MAX_ROWS
from massively_duck.kernels.row_program import RowProgram
from massively_duck.kernels.supplies import Supplies
from massively_duck.plan.decline import NotAccelerated

# A warp waits for its longest probe, so tables are kept well under half full, and small ones nearly empty.
_SLOTS_A_KEY = 2.5
_SMALL_SLOTS, _SMALL_SLOTS_A_KEY = 6144, 8
_MIN_SLOTS = 2**10

# A first try this large costs microseconds to clear, and fails fast if it is too small.
_FIRST_TRY_SLOTS = 2**20
_GROWTH = 8

# A table is built again if it has this many times the slots that it needs, and is large enough for that to matter.
_SLACK, _WORTH_SHRINKING = 4, 2**17


@dataclass(slots=True)
class _Size:
    slots: int
    expected: float
    most: int
    tally: Buffer
    fitted: bool = False


@dataclass(slots=True)
class Sizing:
    """The sizes of one kernel's hash tables, from one attempt to the next."""

    supplies: Supplies
    _sizes: list[_Size] = field(default_factory=list)
    _asked: int = 0

    def next_table(self, expected: float, most: int) -> tuple[int, Buffer]:
        """The slots and the tally of the next table, which will hold about `expected` keys and at most `most`."""
        tally = self.supplies.counters(2)
        if self._asked == len(self._sizes):
            first_try = min(slots_for(min(2 * expected, most)), _FIRST_TRY_SLOTS)
            self._sizes.append(_Size(first_try, expected, most, tally))
        size = self._sizes[self._asked]
        size.tally = tally
        self._asked += 1
        return size.slots, tally

    def settled(self) -> bool:
        """Whether the kernel that was just launched stands. If not, the sizes have changed for another attempt."""
        before, self._asked = [size.slots for size in self._sizes], 0
        tallies = [self.supplies.read(size.tally) for size in self._sizes]
        any_full = any(full for _, full in tallies)
        for size, (keys, full) in zip(self._sizes, tallies, strict=True):
            needed = slots_for(keys)
            if full:
                if size.slots == MAX_ROWS:
                    raise NotAccelerated("too_large", "A hash table would pass 2^32 slots.")
                hoped = min(slots_for(size.most), max(slots_for(size.expected), size.slots * _GROWTH))
                size.slots = min(max(hoped, 2 * size.slots), MAX_ROWS)
            elif not any_full and not size.fitted and (keys > 0.6 * size.slots or _is_slack(size.slots, needed)):
                size.slots, size.fitted = needed, True
        return before == [size.slots for size in self._sizes]


def slots_for(keys: float) -> int:
    slots = max(keys * _SLOTS_A_KEY, min(keys * _SMALL_SLOTS_A_KEY, _SMALL_SLOTS), _MIN_SLOTS)
    return min(int(slots), MAX_ROWS)


def _is_slack(slots: int, needed: int) -> bool:
    return slots > _WORTH_SHRINKING and slots > _SLACK * needed


class HashTable:
    """Entries of `stride` words, of which the first is the key. The others belong to whoever made the table."""

    def __init__(self, sizing: Sizing, expected: float, most: int) -> None:
        self.slots, self._tally = sizing.next_table(expected, most)
        self._unbound: tuple[Code, str, str] | None = None
        self.stride = 0
        self.entries: Buffer | None = None

    def inserter(self, program: RowProgram) -> str:
        """The first kernel's inserter counts the keys. It may be made before `allocate`."""
        code = program.code
        code.include("hash")
        code.weigh(Weight.HEAVY)
        entries = code.pointer("entries", "u64", self.entries, self.slots * self.stride)
        stride, tally = code.scalar("stride", "u32", self.stride), self._tally
        if self.entries is None:
            self._unbound = (code, entries, stride)
        else:
            tally = code.supplies.counters(2)
        slots = code.scalar("slots", "u32", self.slots)
        return program.writer("Inserter", "keys", entries, slots, stride, code.pointer("tally", "u32", tally, 2))

    def allocate(self, stride: int) -> Buffer:
        assert self._unbound is not None
        (code, entries, stride_name), self._unbound = self._unbound, None
        self.stride, self.entries = stride, code.supplies.allocate(8 * self.slots * stride, fill=0)
        code.bind(entries, Array(self.entries, self.slots * stride))
        code.bind(stride_name, stride)
        return self.entries

    def reader(self, code: Code) -> str:
        code.include("hash")
        entries = code.pointer("entries", "u64", self.entries, self.slots * self.stride)
        slots, stride = (
            code.scalar("slots", "u32", self.slots, of=entries),
            code.scalar("stride", "u32", self.stride, entries),
        )
        return f"HashTable{{{entries}, {slots}, {stride}}}"
