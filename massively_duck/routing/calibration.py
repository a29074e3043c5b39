"""Measures this machine's rates, once, and keeps them on disk."""

from __future__ import annotations

import hashlib
import json
import math
import os
import platform
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import duckdb

from massively_duck.devices.cache import cache_folder, write_atomically
from massively_duck.devices.device import Device
from massively_duck.routing.rates import DUCKDB_NS, REFERENCE_GPU_BYTES_PER_NS, REFERENCE_STATEMENT_MS, Rates
from massively_duck.routing.work import miss_share

FORMAT = 2
ROWS = 240_000
MANY_KEYS = 60_000
COPY_BYTES = 128 << 20  # More than a GPU's cache holds.

# The probe joins on sparse keys, which took DuckDB about this many of TPC-H's dense probes.
SPARSE_PROBE = 4.0

# A measurement further than this factor from the reference is taken for a fault of the measuring.
PLAUSIBLE = 30.0

# Each probe's work for a row, and the units whose rates it scales.
_PROBES: dict[str, tuple[str, dict[str, float], tuple[str, ...]]] = {
    "scan": (
        "select sum(a * b) from t where few < 5 and many > 20000000000",
        {"value": 4, "operation": 2.5, "update": 0.5},
        ("value", "operation", "update"),
    ),
    "group": (
        "select label, sum(a), count(*) from t group by 1",
        {"value": 3, "key": 2, "grouped_update": 2},
        ("key", "grouped_update"),
    ),
    "many_groups": (
        "select max(s) from (select sum(a) s from t group by many)",
        {"value": 2, "key": 1, "grouped_update": 1, "missed_row": miss_share(MANY_KEYS), "group_cell": 0.5},
        ("missed_row", "group_cell", "distinct_row"),
    ),
    "join": (
        "select sum(a) from t join k using (many)",
        {"value": 2, "update": 1, "built_row": MANY_KEYS / ROWS, "probed_row": 2 * SPARSE_PROBE},
        ("built_row", "probed_row"),
    ),
}


def measure_host(check_interrupt: Callable[[], None]) -> dict[str, float]:
    """Each probe's time over the reference machine's.

    The database is private and has one thread, this one, so its CPU time is the probe's however busy the machine is.
    """
    with duckdb.connect(config={"threads": 1}) as connection:

        def best_ms(sql: str, runs: int) -> float:
            times = []
            for _ in range(runs):
                check_interrupt()
                start = time.thread_time()
                connection.execute(sql).fetchall()
                times.append(time.thread_time() - start)
            return min(times) * 1e3

        connection.execute(f"""
            create table t as select (hash(range) % 100000)::decimal(15, 2) a, (range % 11)::decimal(15, 2) b,
                (hash(range) % 7)::int few, ['air', 'rail', 'ship', 'truck'][few % 4 + 1] as label,
                (hash(range) % {MANY_KEYS} * 1000003)::bigint many from range({ROWS});
            create table k as select range * 1000003 many from range({MANY_KEYS});
            create table tiny as from t limit 10""")
        statement_ms = best_ms("select sum(a) from tiny where b < 5", 20)
        slowdowns = {"statement": statement_ms / REFERENCE_STATEMENT_MS}
        for name, (sql, units, _) in _PROBES.items():
            expected_ms = ROWS * sum(amount * DUCKDB_NS[unit] for unit, amount in units.items()) / 1e6
            slowdowns[name] = (best_ms(sql, 3) - statement_ms) / expected_ms
    return slowdowns


def measure_gpu(device: Device) -> dict[str, float]:
    """The time of a copy on the device over the reference card's. Empty if it would crowd out a column."""
    if device.budget.limit - device.budget.used < 8 * COPY_BYTES:
        return {}
    source, target, stream = device.allocate(COPY_BYTES), device.allocate(COPY_BYTES), device.stream()
    copies, times = 8, []
    for _ in range(3):
        start = time.perf_counter_ns()
        for _ in range(copies):
            stream.copy(target, source)
        stream.synchronize()
        times.append(time.perf_counter_ns() - start)
    return {"copy": REFERENCE_GPU_BYTES_PER_NS / (2 * copies * COPY_BYTES / min(times))}


def host_rates(rates: Rates, check_interrupt: Callable[[], None]) -> Rates:
    machine = f"{platform.node()} {platform.machine()} {os.cpu_count()} {duckdb.__version__}"
    slowdowns = _kept(machine, {"statement", *_PROBES}, lambda: measure_host(check_interrupt))
    if not slowdowns:
        return rates
    core = statistics.geometric_mean(slowdowns[name] for name in _PROBES)
    probed = {unit: slowdowns[name] for name, (_, _, units) in _PROBES.items() for unit in units}
    return replace(
        rates,
        duckdb_ns={unit: ns * probed.get(unit, core) for unit, ns in DUCKDB_NS.items()},
        core_slowdown=core,
        statement_ms=slowdowns["statement"] * REFERENCE_STATEMENT_MS,
    )


def gpu_rates(rates: Rates, device: Device) -> Rates:
    slowdowns = _kept(f"{platform.node()} {device.description}", {"copy"}, lambda: measure_gpu(device))
    return replace(rates, gpu_slowdown=slowdowns["copy"]) if slowdowns else rates


def _kept(subject: str, names: set[str], measure: Callable[[], dict[str, float]]) -> Mapping[str, float]:
    """The slowdowns on disk if they are sound, else new ones, else none."""

    def is_sound(slowdowns: Mapping[str, float]) -> bool:
        return set(slowdowns) == names and all(abs(math.log(x)) < math.log(PLAUSIBLE) for x in slowdowns.values())

    path = _path(subject)
    if path is not None:
        with suppress(OSError, ValueError, TypeError, AttributeError):
            stored: dict[str, float] = json.loads(path.read_bytes())
            if is_sound(stored):
                return stored
    measured = measure()
    if min(measured.values(), default=0.0) <= 0 or not is_sound(measured):
        return {}
    if path is not None:
        with suppress(OSError):
            write_atomically(path, json.dumps(measured).encode())
    return measured


def _path(subject: str) -> Path | None:
    folder = cache_folder()
    digest = hashlib.sha256(f"{FORMAT} {subject}".encode()).hexdigest()[:16]
    return None if folder is None else folder / f"calibration-{digest}.json"
