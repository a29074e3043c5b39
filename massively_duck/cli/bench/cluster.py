"""`bench --cluster`: four workers on this machine, beside DuckDB, beside one worker and beside no cluster."""

import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache
from statistics import geometric_mean
from typing import Any, NamedTuple

import duckdb

import massively_duck
from massively_duck.cli.bench.compare import Answer, difference
from massively_duck.cli.bench.data import create_tables, published_in
from massively_duck.cli.bench.measure import Run, median_run, timed_run
from massively_duck.cli.bench.options import Options
from massively_duck.cli.bench.queries import suite_queries
from massively_duck.cli.units import format_bytes, format_duration, format_ratio
from massively_duck.machine import core_count
from massively_duck.plan.names import quote_text
from massively_duck.sources.providers.listing import literal_pattern

WORKERS = 4
NARROW_ROWS_A_SCALE = 50_000_000  # Five billion at scale 100.
_NARROW_FILES, _NARROW_KINDS = 125, 5  # The others are copies of the first few, which take long enough to write.
_MOST_WARMING_RUNS = 5  # They load, perhaps load again by key, compile, and perhaps compile a refitted plan.

# From this scale on, the suite's columns have as many bytes a row as they have up to scale 700.
_SIZED_AT_SCALE = 10

Entry = dict[str, Any]


class _Timed(NamedTuple):
    run: Run
    answer: Answer


class Bench:
    """Each measure gives a `sentence` and `match`. They share one cluster, and DuckDB's times."""

    def __init__(self, options: Options, client: Any) -> None:
        self._options, self._client = replace(options, source="parquet"), client
        self._texts = {query.name: query.sql for query in suite_queries("lineitem", options.scale, 0)}
        self._baseline = cache(self._on_duckdb)

    def limited(self) -> Entry:
        """No worker has room for more than half of the suite's columns."""
        columns_bytes = self._columns_bytes()
        with self._connection(self._client, memory_limit=columns_bytes // 2) as ours:
            timed = {name: self._warm(ours, sql) for name, sql in self._texts.items()}
            streamed = len(ours.resident().filter("location = 'streamed'").fetchall())
        queries = [self._entry(name, each) for name, each in timed.items()]
        mean = geometric_mean(query["duckdb_ms"] / query["warm_ms"] for query in queries)
        sentence = (
            f"with {format_bytes(columns_bytes // 2)} each for {format_bytes(columns_bytes)} of columns, the workers "
            f"run the lineitem suite at {format_ratio(mean)} DuckDB's speed; {streamed} columns are streamed"
        )
        figures = {"geometric_mean": mean, "columns_bytes": columns_bytes, "streamed": streamed, "queries": queries}
        return {**figures, "sentence": sentence, "match": all(query["match"] for query in queries)}

    def scaling(self) -> Entry:
        """On the CPU device, with the same cores for each worker."""
        with massively_duck.local_cluster(1, worker_threads()) as alone:
            one, all_four = (self._suite_on_cpus(client) for client in (alone, self._client))
        mean = geometric_mean(slow["warm_ms"] / quick["warm_ms"] for slow, quick in zip(one, all_four, strict=True))
        sentence = f"on {worker_threads()} cores each, {WORKERS} workers have {format_ratio(mean)} the speed of one"
        is_right = all(query["match"] for query in (*one, *all_four))
        return {"geometric_mean": mean, "one": one, "all": all_four, "sentence": sentence, "match": is_right}

    def overhead(self) -> Entry:
        entries = []
        for client in (None, self._client):
            with self._connection(client) as ours:
                entries.append(self._entry("filter_sum", self._warm(ours, self._texts["filter_sum"])))
        local_ms, cluster_ms = (entry["warm_ms"] for entry in entries)
        sentence = f"a warm scan takes {format_duration(cluster_ms)}, and {format_duration(local_ms)} with no cluster"
        is_right = all(entry["match"] for entry in entries)
        return {"local_ms": local_ms, "cluster_ms": cluster_ms, "sentence": sentence, "match": is_right}

    def rows(self) -> Entry:
        rows = _NARROW_FILES * max(round(NARROW_ROWS_A_SCALE * self._options.scale / _NARROW_FILES), 1)
        sql = f"select k, count(*), sum(v), max(v) from {self._narrow_files(rows)} where v <> 7 group by k order by k"
        with duckdb.connect() as plain:
            baseline, expected = timed_run(plain, sql)
        with self._connection(self._client, views=()) as ours:
            run, answer = self._warm(ours, sql)
        sentence = f"{rows:,} rows take {format_duration(run.ms)}, against DuckDB's {format_duration(baseline.ms)}"
        figures = {"rows": rows, "duckdb_ms": baseline.ms, "warm_ms": run.ms}
        return {**figures, "sentence": sentence, "match": difference(expected, answer, sql) is None}

    def _columns_bytes(self) -> int:
        """Of the suite's columns in their shards. A larger table's are no narrower, so it need not be loaded."""
        sample = replace(self._options, scale=min(self._options.scale, _SIZED_AT_SCALE))
        with self._connection(self._client, views=()) as ours:
            create_tables(ours, ["lineitem"], sample)
            words = set(re.findall(r"\w+", " ".join(self._texts.values())))
            ours.pin("lineitem", [name for name in ours.sql("from lineitem").columns if name in words])
            [(nbytes,)] = ours.resident().sum("bytes").fetchall()
        return round(int(nbytes) * self._options.scale / sample.scale)

    @contextmanager
    def _connection(self, client: Any, views: Sequence[str] = ("lineitem",), **options: Any) -> Iterator[Any]:
        with closing(massively_duck.connect(cluster=client, **{"device": self._options.device, **options})) as ours:
            create_tables(ours, views, self._options)
            yield ours.configure(route="kernel", strict=True)

    def _suite_on_cpus(self, client: Any) -> list[Entry]:
        def prepare(sql: str) -> None:
            with closing(ours.cursor()) as cursor:
                self._prepare(cursor, sql)

        with self._connection(client, device="cpu") as ours, ThreadPoolExecutor(worker_threads()) as pool:
            list(pool.map(prepare, self._texts.values()))  # Side by side, since a compiler uses one core.
            return [self._entry(name, self._timed(ours, sql)) for name, sql in self._texts.items()]

    def _warm(self, connection: Any, sql: str) -> _Timed:
        self._prepare(connection, sql)
        return self._timed(connection, sql)

    def _prepare(self, connection: Any, sql: str) -> None:
        for number in range(_MOST_WARMING_RUNS):
            decision = timed_run(connection, sql)[0].decision
            if number and not (decision.load_ms or decision.compile_ms):
                break

    def _timed(self, connection: Any, sql: str) -> _Timed:
        return _Timed(*median_run(connection, sql, self._options.runs))

    def _on_duckdb(self, name: str) -> _Timed:
        with duckdb.connect() as plain:
            create_tables(plain, ["lineitem"], self._options)
            return self._timed(plain, self._texts[name])

    def _entry(self, name: str, timed: _Timed) -> Entry:
        baseline, decision = self._baseline(name), timed.run.decision
        return {
            "name": name,
            "duckdb_ms": baseline.run.ms,
            "warm_ms": timed.run.ms,
            **{
                field: getattr(decision, field)
                for field in ("workers", "kernel_ms", "bytes_scanned", "bytes_exchanged")
            },
            "match": difference(baseline.answer, timed.answer, self._texts[name]) is None,
        }

    def _narrow_files(self, rows: int) -> str:
        folder = self._options.data.absolute() / f"narrow{rows}"
        folder.mkdir(parents=True, exist_ok=True)

        def write(number: int) -> None:
            numbers = f"range({rows * number // _NARROW_FILES}, {rows * (number + 1) // _NARROW_FILES}) r(i)"
            query = f"select (i // 1000 % 13)::utinyint as k, (i % 251)::utinyint as v from {numbers}"
            if not (folder / f"{number}.parquet").exists():
                with published_in(folder) as scratch, plain.cursor() as cursor:
                    cursor.execute(f"copy ({query}) to {quote_text(str(scratch / f'{number}.parquet'))}").fetchall()

        with duckdb.connect() as plain, ThreadPoolExecutor(_NARROW_KINDS) as pool:
            list(pool.map(write, range(_NARROW_KINDS)))
        with published_in(folder) as scratch:
            for number in range(_NARROW_KINDS, _NARROW_FILES):
                shutil.copyfile(folder / f"{number % _NARROW_KINDS}.parquet", scratch / f"{number}.parquet")
        return f"read_parquet({quote_text(literal_pattern(str(folder)) + '/*.parquet')})"


MEASURES: dict[str, Callable[[Bench], Entry]] = {
    "cluster_limited": Bench.limited,
    "cluster_scaling": Bench.scaling,
    "cluster_overhead": Bench.overhead,
    "cluster_rows": Bench.rows,
}


def worker_threads() -> int:
    return max(core_count() // WORKERS, 1)


def run(names: Sequence[str], options: Options) -> Iterator[Entry]:
    """The entries of the JSON's `cluster`."""
    with massively_duck.local_cluster(WORKERS, worker_threads()) as client:
        bench = Bench(options, client)
        for name in names:
            try:
                yield {"name": name, **MEASURES[name](bench)}
            except duckdb.Error as error:  # One measure's failure must not cost the others' results.
                yield {"name": name, "sentence": f"{type(error).__name__}: {error}", "match": None}
