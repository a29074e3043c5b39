"""What each unit of work costs on each engine."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

# Nanoseconds a unit, until `calibration` has measured this machine. The columns are one core in DuckDB, one core in
# our kernels, and a whole GPU. They are rough fits to TPC-H: at scale 10 on 16 Xeon cores and an H100, and at
# scale 1 for the CPU's kernels.
_RATES = {
    #                  DuckDB  CPU    GPU
    "table_row":      (0.01,   0.0,   0.0),     # Row groups and zones are listed even where none is read.
    "value":          (1.2,    0.0,   0.0),
    "parquet_value":  (9.0,    0.0,   0.0),
    "csv_field":      (30.0,   0.0,   0.0),
    "byte":           (0.0,    0.15,  0.00035),
    "streamed_byte":  (0.0,    0.15,  0.022),
    "operation":      (0.8,    0.2,   0.0001),
    "function":       (15.0,   0.7,   0.003),
    "fp64":           (0.0,    0.0,   0.00007), # On top of the others: most cards have few units for it.
    "library_call":   (0.0,    15.0,  0.0),     # On top of the others: a core calls the C library, as DuckDB does.
    "error_bound":    (0.0,    12.0,  0.0),     # For each step from such a call to a comparison or a rounding.
    "update":         (0.8,    0.15,  0.0002),
    "grouped_update": (2.0,    0.3,   0.0005),
    "key":            (6.0,    0.2,   0.0005),
    "missed_row":     (60.0,   5.0,   0.03),
    "hashed_row":     (0.0,    20.0,  0.0),     # On top of the others: a core overlaps only so many misses.
    "group_cell":     (10.0,   2.0,   0.02),
    "distinct_row":   (60.0,   8.0,   0.05),
    "sorted_row":     (80.0,   20.0,  0.15),
    "windowed_row":   (150.0,  25.0,  0.03),    # Beside any sort: rows are copied into partitions, and read back.
    "selected_row":   (25.0,   6.0,   0.15),    # For a quantile, which DuckDB selects and kernels sort for.
    "two_word_row":   (0.0,    45.0,  0.0),     # On top of that: a group and a double do not fit in one sort key.
    "built_row":      (30.0,   8.0,   0.03),
    "probed_row":     (3.0,    1.5,   0.003),
    "loaded_value":   (13.0,   0.0,   0.0),     # Exported and narrowed, beyond being read.
    "loaded_string":  (50.0,   0.0,   0.0),
}  # fmt: skip
DUCKDB_NS, CPU_NS, GPU_NS = ({unit: row[engine] for unit, row in _RATES.items()} for engine in range(3))

REFERENCE_GPU_BYTES_PER_NS = 2500.0  # What `GPU_NS` assumes of a copy on the device, counting reads and writes.
REFERENCE_STATEMENT_MS = 0.45  # DuckDB's time for an aggregate over a tiny table, where the times below hold.

# Fixed costs, in milliseconds.
PLANNING_MS = 3.0  # Binding a statement twice, for its plan and its names, and importing the plan.
RETURN_MS = 0.3  # A small result's way back through DuckDB.
ZONE_MS = 0.04
PROGRAM_MS = 0.04
PIPELINE_MS = 0.01
SETUP_MS = 1.5  # For each pipeline, in a statement's first run: lowering, and assembling or rendering.
DUCKDB_PIPELINE_MS = 0.25
LOAD_MS = 3.0
CACHED_COLUMN_MS = 0.5
GPU_COMPILE_MS, CPU_COMPILE_MS = 80.0, 300.0  # For each pipeline.

RESULT_CELL_NS = 3.0  # Read back and scanned by DuckDB, on one core.
DIRECT_CELL_NS = 12.0  # Read back and decoded as Arrow, which the cores share.
ZONE_VALUE_NS = 2.0  # NumPy over a zone that straddles a filter, on one core.
ZONE_READ_MS = 0.05  # Fetching one column of such a zone.
GPU_INTERPRETER_SLOWDOWN, CPU_INTERPRETER_SLOWDOWN = 6.0, 4.0  # Over compiled kernels.
CACHED_BYTE_NS = 0.4  # Read from the page cache and verified, on one core.
EMULATOR_SLOWDOWN = 100.0  # It runs about 10M rows a second.

ROW_GROUP_ROWS = 122_880  # DuckDB gives a thread no less.


@dataclass(frozen=True, slots=True)
class Rates:
    """This machine's prices."""

    duckdb_ns: Mapping[str, float] = field(default_factory=lambda: DUCKDB_NS)
    core_slowdown: float = 1.0  # One core's time for a mix of work, over the reference machine's.
    statement_ms: float = REFERENCE_STATEMENT_MS
    # Over the reference card's. They vary apart: a card with a tenth of its bandwidth may have a hundredth of its FP64.
    gpu_slowdown: float = 1.0
    bus_slowdown: float = 1.0
    fp64_slowdown: float = 1.0

    @property
    def fixed_slowdown(self) -> float:
        return self.statement_ms / REFERENCE_STATEMENT_MS

    def duckdb_ms(self, units: Mapping[str, float], rows: float, threads: int) -> float:
        return _price(units, self.duckdb_ns) / busy_cores(rows, threads)

    def kernel_ms(self, units: Mapping[str, float], rows: float, threads: int, device: str) -> float:
        if device.startswith(("cuda", "webgpu")):
            apart = {"streamed_byte": self.bus_slowdown, "fp64": self.fp64_slowdown}
            return _price({unit: n * apart.get(unit, self.gpu_slowdown) for unit, n in units.items()}, GPU_NS)
        ms = _price(units, CPU_NS) * self.core_slowdown
        return ms * EMULATOR_SLOWDOWN if device == "emulator" else ms / busy_cores(rows, threads)


def busy_cores(rows: float, threads: int) -> int:
    return max(min(threads, math.ceil(rows / ROW_GROUP_ROWS)), 1)


def _price(units: Mapping[str, float], nanoseconds: Mapping[str, float]) -> float:
    return sum(amount * nanoseconds[unit] for unit, amount in units.items()) / 1e6
