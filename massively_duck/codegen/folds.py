"""The kernels of `cuda/folds.cuh`. Each has one form, so a machine compiles it once and both tiers launch it."""

from __future__ import annotations

import enum
from typing import NamedTuple

from massively_duck.codegen.cpp import HEADERS
from massively_duck.codegen.ir import F64, U64, U128, Type
from massively_duck.devices.kernel import Field, Kernel

FANOUT = 8


class Job(enum.IntEnum):
    REDUCE_SPANS = 0
    SCAN_TOTALS = 1
    SCAN_SPANS = 2
    BUILD_LEVEL = 3
    FOLD_RANGES = 4


def _kernel(name: str, call: str, **arrays: str) -> Kernel:
    """`call` must not be `name`: on a GPU the kernel would call itself."""
    arrays |= {"totals": "u8", "total_heads": "u8", "counted": "u32"}
    fields = (
        *(Field(array, ctype, pointer=True) for array, ctype in arrays.items()),
        *(Field(scalar, "u32") for scalar in ("room", "job", "spans", "level")),
    )
    headers = tuple(HEADERS[header] for header in ("scan", "numbers", "folds"))
    return Kernel(name, headers, fields, f"KERNEL({name}, THREADS) {{ {call}(a, stop); }}\n")


class Monoid(NamedTuple):
    """A state of `fields` numbers of one kind, and the kernel that merges it. The state of no rows is all zeros."""

    kind: Type
    fields: int
    kernel: Kernel

    @property
    def size(self) -> int:
        return self.kind.size * self.fields


def _monoid(name: str, state: str, kind: Type, fields: int = 1) -> Monoid:
    kernel = _kernel(f"fold_{name}", f"fold<{state}>", states="u8", heads="u8", begins="u32", ends="u32", results="u8")
    return Monoid(kind, fields, kernel)


COUNT_FLAGS = _kernel("count_flags", "scan_flags", flags="u8", counts="u32", positions="u32")
SUMS = {kind: _monoid(f"sum_{kind.label}", f"Sum<{kind.label}>", kind) for kind in (U64, U128, F64)}
GREATEST = {kind: _monoid(f"greatest_{kind.label}", f"Greatest<{kind.label}>", kind) for kind in (U64, U128)}
# By the number of variables.
MOMENTS = {count: _monoid(f"moments_{count}", f"Moments<{count}>", F64, 3 * count) for count in (1, 2)}
MONOIDS = (*SUMS.values(), *GREATEST.values(), *MOMENTS.values())
KERNELS = (COUNT_FLAGS, *(monoid.kernel for monoid in MONOIDS))
