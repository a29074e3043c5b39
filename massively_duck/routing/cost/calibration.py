"""Measures this machine's rates, once, and keeps them on disk."""

from __future__ import annotations

import json
import math
import os
import platform
import statistics
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

import duckdb

from massively_duck import original
from massively_duck.codegen.wgsl.probe import fp64_probe
from massively_duck.devices.cache import calibration_path, write_atomically
from massively_duck.devices.device import Device
from massively_duck.devices.kernel import Array, Field, Kernel
from massively_duck.devices.webgpu import adapters, preference
from massively_duck.engine.apart import run_apart
from massively_duck.engine.engine import Engine
from massively_duck.routing.cost.rates import (
    DUCKDB_NS,
    GPU_NS,
    REFERENCE_GPU_BYTES_PER_NS,
    REFERENCE_STATEMENT_MS,
    Rates,
)
from massively_duck.routing.cost.work import miss_share
from massively_duck.storage.encoding.copy_streams import STAGING_BYTES

# Calibrating takes one core for a fraction of a second, so it waits until planned queries have taken this long.
CALIBRATE_AFTER_MS = 1000.0

FORMAT = 3
ROWS = 240_000
MANY_KEYS = 60_000
COPY_BYTES = 32 << 20, 128 << 20  # The least and the most. A copy must be larger than the GPU's cache.
FP64_ROUNDS = 1024
INTEGER_FP64_SLOWDOWN = 32  # Roughly, where doubles are computed in integers. It only keeps the probe short.

# A clock of CPU time that steps by more seconds than this cannot time a statement. Windows' steps by 0.0156.
COARSEST_TICK = 2e-5

# The probe joins on sparse keys, which took DuckDB about this many of TPC-H's dense probes.
SPARSE_PROBE = 4.0

# A measurement further than this factor from the reference is taken for a fault of the measuring.
PLAUSIBLE = 30.0
PLAUSIBLE_OF_GPU = 1e5  # A laptop's GPU that computes doubles in integers may take thousands of times as long.

# Each round is eight operations, in four chains that do not wait for each other.
_FP64 = Kernel(
    "fp64_probe",
    (),
    (Field("out", "f64", pointer=True), Field("factor", "f64"), Field("rounds", "u32")),
    """KERNEL(fp64_probe, THREADS) {
  f64 f = a.factor, w = threadIdx.x, x = w + 1, y = w + 2, z = w + 3;
  for (u32 i = 0; i < a.rounds; i++) w = w * f + f, x = x * f + f, y = y * f + f, z = z * f + f;
  if (w + x + y + z < 0) a.out[0] = w;
}
""",
)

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


class Calibrator:
    """Holds the `rates` in force: the defaults, until the engine's background threads have measured this machine."""

    def __init__(self, engine: Engine) -> None:
        self.rates = Rates()
        self._device, self._prefetcher = engine.device, engine.prefetcher
        self._is_auto = engine.asked_device == "auto"
        self._has_asked_host = self._has_asked_device = False
        self._lock = threading.Lock()

    def measure_if_due(self, query_ms: float) -> None:
        """`query_ms` is the time of all planned queries so far. A GPU is measured once something has started it."""
        if not self._has_asked_device and self._prefetcher.has_started_device:
            self._has_asked_device = True
            if self._device.is_gpu:
                self._prefetcher.background.submit(self._measure_gpu)
        if not self._has_asked_host and query_ms > CALIBRATE_AFTER_MS:
            self._has_asked_host = True
            self._prefetcher.background.submit(self._measure_host)

    def _measure_gpu(self) -> None:
        self._device.warm_up()
        if self._device.is_gpu:  # `auto` may just have found that the GPU does not work.
            with self._lock:
                self.rates = gpu_rates(self.rates, self._device)

    def _measure_host(self) -> None:
        with self._lock:
            self.rates = host_rates(self.rates, self._prefetcher.background.check_interrupt)
        if self._is_auto and not self._device.is_gpu and adapters.is_installed() and not preference.is_decided():
            run_apart("adapters", "massively_duck.routing.cost.adapter_choice")


def measure_host(check_interrupt: Callable[[], None]) -> dict[str, float]:
    """Each probe's time over the reference machine's.

    The database is private and has one thread, this one, so its CPU time is the probe's however busy the machine is.
    """
    clock = _fine_clock()
    with original.connect(config={"threads": 1}) as connection:

        def best_ms(sql: str, runs: int) -> float:
            times = []
            for _ in range(runs):
                check_interrupt()
                start = clock()
                connection.execute(sql).fetchall()
                times.append(clock() - start)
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


def _fine_clock() -> Callable[[], float]:
    """The thread's CPU time, or the wall clock where that is coarse. The resolution that Windows states is not true."""
    steps = []
    for _ in range(3):
        start = time.thread_time()
        while (now := time.thread_time()) == start:
            pass
        steps.append(now - start)
    return time.thread_time if min(steps) <= COARSEST_TICK else time.perf_counter


def measure_gpu(device: Device) -> dict[str, float]:
    """The times of a copy on the device, a copy over the bus and arithmetic on doubles, over the reference card's.

    Empty if measuring would crowd out a column.
    """
    shape = device.shape
    nbytes = min(max(4 * shape.cache_bytes, COPY_BYTES[0]), COPY_BYTES[1]) if shape.cache_bytes else COPY_BYTES[1]
    if device.budget.limit - device.budget.used < 8 * nbytes:
        return {}
    source, target, stream = device.allocate(nbytes), device.allocate(nbytes), device.stream()
    staged, blocks = device.staging(STAGING_BYTES), 8 * shape.multiprocessors
    capabilities = device.capabilities
    probe = _FP64 if capabilities.language == "cpp" else fp64_probe(_FP64, capabilities, shape.threads)
    rounds = FP64_ROUNDS if capabilities.doubles else FP64_ROUNDS // INTEGER_FP64_SLOWDOWN
    launch = device.prepare(device.compile(probe).result(), (Array(target, 1), 0.5, rounds), blocks, shape.threads)

    def best_ns(step: Callable[[], None], repeats: int) -> float:
        def work() -> None:
            for _ in range(repeats):
                step()

        return min(stream.run_timed(work) for _ in range(3)) * 1e6 / repeats

    operations = 8 * rounds * blocks * shape.threads
    return {
        "copy": best_ns(lambda: stream.copy(target, source), 8) / (2 * nbytes / REFERENCE_GPU_BYTES_PER_NS),
        "bus": best_ns(lambda: stream.upload(target, staged), 8) / (staged.nbytes * GPU_NS["streamed_byte"]),
        "fp64": best_ns(lambda: stream.launch(launch), 4) / (operations * GPU_NS["fp64"]),
    }


def host_rates(rates: Rates, check_interrupt: Callable[[], None]) -> Rates:
    machine = f"{platform.node()} {platform.machine()} {os.cpu_count()} {duckdb.__version__}"
    slowdowns = _kept(machine, {"statement", *_PROBES}, PLAUSIBLE, lambda: measure_host(check_interrupt))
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
    card = f"{platform.node()} {device.name} {device.description}"
    slowdowns = _kept(card, {"copy", "bus", "fp64"}, PLAUSIBLE_OF_GPU, lambda: measure_gpu(device))
    if not slowdowns:
        return rates
    return replace(
        rates, gpu_slowdown=slowdowns["copy"], bus_slowdown=slowdowns["bus"], fp64_slowdown=slowdowns["fp64"]
    )


def _kept(
    subject: str, names: set[str], plausible: float, measure: Callable[[], dict[str, float]]
) -> Mapping[str, float]:
    """The slowdowns on disk if they are sound, else new ones, else none."""

    def is_sound(slowdowns: Mapping[str, float]) -> bool:
        return set(slowdowns) == names and all(abs(math.log(x)) < math.log(plausible) for x in slowdowns.values())

    path = calibration_path(f"{FORMAT} {subject}")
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
