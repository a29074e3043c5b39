"""Times one query on each engine, from SQL text to a fetched Arrow table."""

import platform
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import duckdb
import pyarrow as pa

from massively_duck.cli.bench.compare import Answer, difference
from massively_duck.cli.bench.options import Options
from massively_duck.cli.bench.queries import Query
from massively_duck.cli.bench.ties import Verdict, judge
from massively_duck.cli.bench.user_queries import SUITE as USER_SUITE
from massively_duck.plan.decline import NotAccelerated

# A slow query stops repeating once it has had this many runs and this much time.
_FEWEST_RUNS = 3
_ENOUGH_MS = 400
_TIMED_ONCE_FROM_MS = 1000

# The router has settled when it takes one route this many times in a row.
_SETTLED_AFTER = 3
_MOST_SETTLING_RUNS = 20

# A plan cache takes a literal for a parameter only after it has seen it change, so the first variants are not timed.
_LEARNING_RUNS = 3

# One query seldom keeps all of DuckDB's threads busy, so answers that are only checked are computed side by side.
_CHECKING_THREADS = 4
# Each holds a query's working memory, and keeps a few compilers busy.
_PREPARING_THREADS = 6

T = TypeVar("T")


@dataclass
class Measurement:
    """One query's entry in the benchmark's JSON. What was not reached before an error stays None."""

    suite: str
    name: str
    sql: str
    sweep: Mapping[str, str | int] = field(default_factory=dict)
    route: str | None = None
    tier: str | None = None
    reason: str | None = None
    detail: str | None = None
    rows: int | None = None
    duckdb_ms: float | None = None
    first_ms: float | None = None
    first_compile_ms: float | None = None
    first_load_ms: float | None = None
    warm_ms: float | None = None
    new_literals_ms: float | None = None
    new_literals_runs_ms: Sequence[float] = ()  # every variant's time, in order
    new_literals_kernels_compiled: int | None = None
    speedup: float | None = None
    payback: float | None = None  # in queries; None where it never pays back
    kernel_ms: float | None = None
    kernel_gb_per_s: float | None = None
    resident_bytes: int | None = None
    peak_bytes: int | None = None
    match: bool | None = None
    varies: bool = False  # DuckDB's own answer changes from run to run
    error: str | None = None


class Baseline(NamedTuple):
    ms: float
    answers: Mapping[str, Answer]  # by text, for the query and its variants


class Run(NamedTuple):
    ms: float
    decision: Any  # None on plain DuckDB


def timed_run(connection: Any, sql: str, parameters: Sequence[object] | None = None) -> tuple[Run, Answer]:
    run, relation, table = fetch(connection, sql, parameters)
    return run, Answer.of(relation, table)


def fetch(connection: Any, sql: str, parameters: Sequence[object] | None = None) -> tuple[Run, Any, pa.Table]:
    started = time.perf_counter()
    relation = connection.sql(sql, params=parameters)
    table = relation.to_arrow_table()
    ms = (time.perf_counter() - started) * 1000
    return Run(ms, getattr(connection, "last_decision", None)), relation, table


def median_run(connection: Any, sql: str, most: int) -> tuple[Run, Answer]:
    """The run of median time, and the last run's answer."""
    runs: list[Run] = []
    while True:
        run, relation, table = fetch(connection, sql)
        runs.append(run)
        is_enough = len(runs) >= _FEWEST_RUNS and sum(run.ms for run in runs) >= _ENOUGH_MS
        if len(runs) >= most or is_enough or runs[0].ms >= _TIMED_ONCE_FROM_MS:
            return sorted(runs, key=lambda run: run.ms)[len(runs) // 2], Answer.of(relation, table)
        del relation, table  # Or a large result would be held twice.


def measure_duckdb(plain: Any, query: Query, runs: int) -> Baseline:
    def answer(sql: str) -> Answer:
        with plain.cursor() as cursor:
            return Answer.of(cursor.sql(sql))

    # These runs also warm DuckDB's caches.
    texts = (query.sql, *query.variants)
    with ThreadPoolExecutor(_CHECKING_THREADS) as pool:
        answers = dict(zip(texts, pool.map(answer, texts), strict=True))
    return Baseline(median_run(plain, query.sql, runs)[0].ms, answers)


def measure_ours(
    connection: Any,
    query: Query,
    baseline: Baseline,
    options: Options,
    result: Measurement,
    open_plain: Callable[[], Any],
) -> None:
    """Fills in `result` step by step, so that an error leaves what was measured before it."""

    def check(label: str, sql: str, answer: Answer) -> None:
        if query.suite == USER_SUITE:
            route = connection.last_decision.route
            verdict = judge(open_plain, sql, baseline.answers[sql], answer, route)
        else:
            verdict = Verdict(difference(baseline.answers[sql], answer, sql))  # These break their own ties.
        result.varies |= verdict.varies
        if verdict.difference:
            result.match, result.error = False, result.error or f"{label} differs from DuckDB in {verdict.difference}"

    budget = device_of(connection).budget
    if not options.resident:
        connection.unpin()
    budget.peak = budget.used

    first, answer = first_run(connection, query.sql, options.route)
    result.rows = answer.table.num_rows
    if not options.resident:
        result.first_ms = first.ms
        result.first_compile_ms, result.first_load_ms = first.decision.compile_ms, first.decision.load_ms
    check("The first run", query.sql, answer)

    if options.route == "auto":
        connection.configure(route="auto")
        settle(connection, query.sql)
    warm, answer = median_run(connection, query.sql, options.runs)
    _record_warm(result, warm, baseline.ms)
    check("A warm run", query.sql, answer)
    result.resident_bytes = sum(size for (size,) in connection.resident().project("bytes").fetchall())
    result.peak_bytes = budget.peak

    # Checked afterwards, so that these follow each other as closely as the warm runs do.
    variants = [timed_run(connection, sql) for sql in query.variants]
    for sql, (_, answer) in zip(query.variants, variants, strict=True):
        check("A run with new literals", sql, answer)
    if variants:
        result.new_literals_runs_ms = [run.ms for run, _ in variants]
        result.new_literals_ms = statistics.median(steady(result.new_literals_runs_ms))
        result.new_literals_kernels_compiled = sum(run.decision.kernels_compiled for run, _ in variants)
    result.match = result.error is None


def make_resident(connection: Any, queries: Sequence[Query]) -> None:
    """Loads and compiles for all the queries, side by side. What fails will fail again when it is measured."""

    def prepare(query: Query) -> None:
        with connection.cursor() as cursor, suppress(duckdb.Error):
            cursor.configure(route=eager_route(connection))
            for _ in range(_SETTLED_AFTER):
                fetch(cursor, query.sql)

    with ThreadPoolExecutor(_PREPARING_THREADS) as pool:
        list(pool.map(prepare, queries))


def steady(runs: Sequence[T]) -> Sequence[T]:
    """The runs with new constants that count: those after the first few, or else the last."""
    return runs[_LEARNING_RUNS:] or runs[-1:]


def device_of(connection: Any) -> Any:
    """The connection's device, which the public interface does not offer."""
    return connection._engine.device


def describe_machine(connection: Any, start_ms: float | None = None) -> dict[str, Any]:
    """The JSON's `machine`."""
    device = device_of(connection)
    [(threads,)] = connection.execute("select current_setting('threads')").fetchall()
    return {
        "device": device.name,
        "description": device.description,
        "start_ms": start_ms,
        "threads": threads,
        "duckdb": duckdb.__version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
    }


def settle(connection: Any, sql: str) -> None:
    if connection.last_decision.tier == "interpreted":
        connection.configure(route="kernel")  # Which compiles a plan's second run; `auto` would take many more.
        timed_run(connection, sql)
        connection.configure(route="auto")
    routes: list[str] = []
    while len(routes) < _MOST_SETTLING_RUNS:
        routes.append(timed_run(connection, sql)[0].decision.route)
        if routes[-_SETTLED_AFTER:] == [routes[-1]] * _SETTLED_AFTER:
            return


def eager_route(connection: Any) -> str:
    """The named route that loads a query's columns at once on this connection's device."""
    return "kernel" if device_of(connection).runs_kernels else "zonemap"


def first_run(connection: Any, sql: str, route: str) -> tuple[Run, Answer]:
    """Pays for loading and compiling in one run; `auto` would spread that over many, in the background."""
    connection.configure(route=eager_route(connection) if route == "auto" else route, strict=route != "auto")
    try:
        return timed_run(connection, sql)
    except NotAccelerated:
        connection.configure(strict=False)
        return timed_run(connection, sql)


def _record_warm(result: Measurement, warm: Run, duckdb_ms: float) -> None:
    decision = warm.decision
    result.route, result.reason, result.detail = decision.route, decision.reason, decision.detail
    result.tier = decision.tier
    result.warm_ms, result.speedup = warm.ms, duckdb_ms / warm.ms
    if decision.route != "duckdb" and warm.ms < duckdb_ms and result.first_ms is not None:
        result.payback = max(0.0, result.first_ms - warm.ms) / (duckdb_ms - warm.ms)
    if decision.route == "kernel" and decision.kernel_ms:
        result.kernel_ms = decision.kernel_ms
        result.kernel_gb_per_s = decision.bytes_scanned / decision.kernel_ms / 1e6
