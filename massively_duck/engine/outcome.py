"""What running a fragment gives back."""

from __future__ import annotations

from dataclasses import dataclass

import pyarrow as pa

from massively_duck.engine.device_rows import DeviceRows
from massively_duck.physical.plan import PhysicalPlan

INTERPRETED, COMPILED = "interpreted", "compiled"


@dataclass(slots=True)
class Outcome:
    """`table` has the columns c0, c1, ... in the order of the fragment's output, unless arrays were asked for."""

    table: pa.Table | DeviceRows
    rows_scanned: int = 0
    bytes_scanned: int = 0
    kernel_ms: float = 0.0
    compile_ms: float = 0.0
    kernels: int = 0
    kernels_compiled: int = 0
    plan: PhysicalPlan | None = None  # Of kernels.
    tier: str | None = None  # Likewise.
