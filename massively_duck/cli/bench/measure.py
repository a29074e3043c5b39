"""Times one query on each engine, from SQL text to a fetched Arrow table."""

import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from massively_duck.cli.bench.compare import Answer, difference
from massively_duck.cli.bench.options import Options
from massively_duck.cli.bench.queries import Query
from massively_duck.plan.decline import NotAccelerated

# A slow query stops repeating once it has had this many runs and this much time.
_FEWEST_RUNS = 3
_ENOUGH_MS = 400

# The router has settled when it takes one route this many times in a row.
_SETTLED_AFTER = 3
_MOST_SETTLING_RUNS = 20


@dataclass
class Measurement:
    """One query's entry in the benchmark's JSON. What was not reached before an error stays None."""

    suite: str
    name: str
    sql: str
    sweep: Mapping[str, str | int] = field(default_factory=dict)
    route: str | None = None
    reason: str | None = None
    detail: str | None = None
    rows: int | None = None
    duckdb_ms: float | None = None
    first_ms: float | None = None
    first_compile_ms: float | None = None
    first_load_ms: float | None = None
    warm_ms: float | None = None
    new_literals_ms: float | None = None
    new_literals_kernels_compiled: int | None = None
    speedup: float | None = None
    payback: float | None = None  # in queries; None where it never pays back
    kernel_ms: float | None = None
    kernel_gb_per_s: float | None = None
    resident_bytes: int | None = None
    peak_bytes: int | None = None
    match: bool | None = None
    error: str | None = None


class Baseline(NamedTuple):
    ms: float
    answers: Mapping[str, Answer]  # by text, for the query and its variants


class Run(NamedTuple):
    ms: float
    decision: Any  # None on plain DuckDB


def timed_run(connection: Any, sql: str) -> tuple[Run, Answer]:
    return median_run(connection, sql, 1)


def _fetch(connection: Any, sql: str) -> tuple[Run, Any, pa.Table]:
    started = time.perf_counter()
    relation = connection.sql(sql)
    table = relation.to_arrow_table()
    ms = (time.perf_counter() - started) * 1000
    return Run(ms, getattr(connection, "last_decision", None)), relation, table


def median_run(connection: Any, sql: str, most: int) -> tuple[Run, Answer]:
    """The run of median time, and the last run's answer."""
    runs: list[Run] = []
    while True:
        run, relation, table = _fetch(connection, sql)
        runs.append(run)
        if len(runs) >= most or (len(runs) >= _FEWEST_RUNS and sum(run.ms for run in runs) >= _ENOUGH_MS):
            return sorted(runs, key=lambda run: run.ms)[len(runs) // 2], Answer.of(relation, table)
        del relation, table  # Or a large result would be held twice.


def measure_duckdb(plain: Any, query: Query, runs: int) -> Baseline:
    # These runs also warm DuckDB's caches.
    answers = {sql: timed_run(plain, sql)[1] for sql in (*query.variants, query.sql)}
    return Baseline(median_run(plain, query.sql, runs)[0].ms, answers)


def measure_ours(connection: Any, query: Query, baseline: Baseline, options: Options, result: Measurement) -> None:
    """Fills in `result` step by step, so that an error leaves what was measured before it."""

    def check(label: str, sql: str, answer: Answer) -> None:
        if mismatch := difference(baseline.answers[sql], answer, sql):
            result.match, result.error = False, result.error or f"{label} differs from DuckDB in {mismatch}"

    budget = connection._router.device.budget
    connection.unpin()
    budget.peak = budget.used

    first, answer = _first_run(connection, query.sql, options.route)
    result.first_ms, result.rows = first.ms, answer.table.num_rows
    result.first_compile_ms, result.first_load_ms = first.decision.compile_ms, first.decision.load_ms
    check("The first run", query.sql, answer)

    if options.route == "auto":
        connection.configure(route="auto")
        settle(connection, query.sql)
    warm, answer = median_run(connection, query.sql, options.runs)
    _record_warm(result, warm, first.ms, baseline.ms)
    check("A warm run", query.sql, answer)
    result.resident_bytes = sum(size for (size,) in connection.resident().project("bytes").fetchall())
    result.peak_bytes = budget.peak

    variant_runs = []
    for sql in query.variants:
        run, answer = timed_run(connection, sql)
        variant_runs.append(run)
        check("A run with new literals", sql, answer)
    if variant_runs:
        result.new_literals_ms = statistics.median(run.ms for run in variant_runs)
        result.new_literals_kernels_compiled = sum(run.decision.kernels_compiled for run in variant_runs)
    result.match = result.error is None


def settle(connection: Any, sql: str) -> None:
    routes: list[str] = []
    while len(routes) < _MOST_SETTLING_RUNS:
        routes.append(timed_run(connection, sql)[0].decision.route)
        if routes[-_SETTLED_AFTER:] == [routes[-1]] * _SETTLED_AFTER:
            return


def eager_route(connection: Any) -> str:
    """The named route that loads a query's columns at once on this connection's device."""
    return "kernel" if connection._router.device.runs_kernels else "zonemap"


def _first_run(connection: Any, sql: str, route: str) -> tuple[Run, Answer]:
    """Pays for loading and compiling in one run; `auto` would spread that over many, in the background."""
    connection.configure(route=eager_route(connection) if route == "auto" else route, strict=route != "auto")
    try:
        return timed_run(connection, sql)
    except NotAccelerated:
        connection.configure(strict=False)
        return timed_run(connection, sql)


def _record_warm(result: Measurement, warm: Run, first_ms: float, duckdb_ms: float) -> None:
    decision = warm.decision
    result.route, result.reason, result.detail = decision.route, decision.reason, decision.detail
    result.warm_ms, result.speedup = warm.ms, duckdb_ms / warm.ms
    if decision.route != "duckdb" and warm.ms < duckdb_ms:
        result.payback = max(0.0, first_ms - warm.ms) / (duckdb_ms - warm.ms)
    if decision.route == "kernel" and decision.kernel_ms:
        result.kernel_ms = decision.kernel_ms
        result.kernel_gb_per_s = decision.bytes_scanned / decision.kernel_ms / 1e6
