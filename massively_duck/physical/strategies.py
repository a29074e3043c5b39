"""Chooses the hand-written loop that merges rows into their groups."""

from __future__ import annotations

from typing import NamedTuple

from massively_duck.devices.device import Shape

# Two blocks of this share fit in a multiprocessor, with some cache left for the scan.
_SHARED_SHARE = 0.44
_MAX_COPIES = 32
_ROWS_A_HASHED_SLOT = 100

# The cache of hot groups must not cost occupancy. A core's has only its own second-level cache to fit in.
_CACHE_BYTES, _CORE_CACHE_BYTES = 24 * 2**10, 256 * 2**10


class Strategy(NamedTuple):
    """`name` is a kind of sink. Its `size` is its copies of the table, or its cache's lines."""

    name: str
    shared_bytes: int = 0
    size: int = 0
    wide: bool = False


def _power_of_two_within(limit: int) -> int:
    return 1 << max(limit, 1).bit_length() - 1


def choose_strategy(shape: Shape, slots: int, words: int, rows: int, in_runs: bool, is_hashed: bool) -> Strategy:
    """`slots` is 0 where there are no keys."""
    if slots == 0:
        return Strategy("reduce", 8 * words * max(shape.threads // 32, 1))
    on_cores = shape.threads == 1
    # A hash table's size may change with what runs find, and another strategy for it is another kernel to compile.
    if not is_hashed or (not on_cores and not in_runs and rows >= _ROWS_A_HASHED_SLOT * slots):
        table = 8 * slots * words
        # A core's own table has to be cleared and merged, which only many rows a slot repay.
        repaid = slots <= 2**10 or (not in_runs and 4 * slots * shape.multiprocessors <= rows)
        if (
            repaid and table <= shape.shared_bytes
            if on_cores
            else table * shape.threads <= _SHARED_SHARE * shape.shared_bytes
        ):
            return Strategy("private_slots", table * shape.threads)
        if not on_cores and table <= shape.shared_bytes:
            copies = min(_power_of_two_within(int(_SHARED_SHARE * shape.shared_bytes) // table), _MAX_COPIES)
            return Strategy("shared_table", table * copies, copies, wide=True)
    if in_runs:
        return Strategy("segments", 8 * words if on_cores else 0)
    line = 8 * words + 4
    lines = max(_power_of_two_within((_CORE_CACHE_BYTES if on_cores else _CACHE_BYTES) // line), 2)
    return Strategy("global_table", line * lines, lines)
