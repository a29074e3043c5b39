"""Prefix scans and segment trees over arrays that a row program has written, as steps of a plan."""

from __future__ import annotations

from massively_duck.codegen.arguments import Array, Memory, Scratch
from massively_duck.codegen.folds import COUNT_FLAGS, FANOUT, Job, Monoid
from massively_duck.codegen.pipeline import Extent
from massively_duck.devices.kernel import Kernel
from massively_duck.physical.builder import PlanBuilder
from massively_duck.physical.plan import FixedStep
from massively_duck.storage.column import padded

# A warp scans a span, and one warp then scans the spans' totals. So many fill a large GPU.
_MOST_SPANS = 2**12
_ROWS_A_WARP, _ROWS_A_CORE = 2**10, 2**15


def count_flags(plan: PlanBuilder, extent: Extent, flags: Scratch, counts: Scratch, positions: Scratch | None) -> None:
    """Counts the flags up to and at each row, and lists the flagged rows and then the number of rows.

    Each array is padded for one row more than the extent's.
    """
    _scan(plan, COUNT_FLAGS, extent, 8, "count flags", flags=flags, counts=counts, positions=positions)


def scan(plan: PlanBuilder, extent: Extent, monoid: Monoid, states: Scratch, heads: Scratch | None) -> None:
    """Replaces each state with the merge of those from the last head up to it."""
    _scan(plan, monoid.kernel, extent, monoid.size, "segmented scan", states=states, heads=heads)


def tree_nodes(rows: int) -> int:
    """The room for so many leaves and the levels above them."""
    return padded(rows + rows // (FANOUT - 1))


def fold_ranges(
    plan: PlanBuilder, extent: Extent, monoid: Monoid, states: Scratch, widest: int, **arrays: Scratch
) -> None:
    """Merges, into `results`, the states from each row's `begins` to its `ends`, which are at most `widest` apart."""
    level = 0
    while min(widest, extent.rows) // FANOUT**level > 2 * FANOUT:
        level += 1
        rows, label = extent.rows // FANOUT ** (level - 1), f"segment tree, level {level}"
        _launch(plan, monoid.kernel, extent, rows, label, job=Job.BUILD_LEVEL, level=level, states=states)
    rows = extent.rows * plan.target.shape.tile
    _launch(plan, monoid.kernel, extent, rows, "fold frames", job=Job.FOLD_RANGES, level=level, states=states, **arrays)


def _scan(plan: PlanBuilder, kernel: Kernel, extent: Extent, size: int, label: str, **arrays: Scratch | None) -> None:
    shape = plan.target.shape
    on_cores = shape.threads == 1
    spans = min(extent.rows // (_ROWS_A_CORE if on_cores else _ROWS_A_WARP) + 1, _MOST_SPANS)
    rows = extent.rows if on_cores else spans * 32 * shape.tile
    jobs = [(Job.SCAN_SPANS, rows, label)]
    if spans > 1:
        arrays |= {"totals": Scratch(size * padded(spans)), "total_heads": Scratch(padded(spans))}
        jobs[:0] = (Job.REDUCE_SPANS, rows, f"{label}: totals of spans"), (Job.SCAN_TOTALS, 1, f"{label}: carries")
    for job, visited, name in jobs:
        _launch(plan, kernel, extent, visited, name, job=job, spans=spans, **arrays)


def _launch(
    plan: PlanBuilder, kernel: Kernel, extent: Extent, rows: int, label: str, **given: Memory | int | None
) -> None:
    """Arguments that are not given are null or zero."""
    given |= {"room": extent.rows, "counted": extent.counted}
    values = (given.get(field.name, None if field.pointer else 0) for field in kernel.fields)
    arguments = tuple(each if each is None or isinstance(each, int) else Array(each, 0) for each in values)
    plan.steps.append(FixedStep(kernel, arguments, rows, label))
