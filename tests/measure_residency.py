"""Measures what `bench` does not: memory with all of TPC-H resident, an append, a load's host memory, and growth.

python -m tests.measure_residency --scale 10 --data DIR [tpch] [append] [host] [growth]
"""

import argparse
import os
import statistics
import threading
import time
from pathlib import Path

import duckdb

import massively_duck
from massively_duck.cli.bench.compare import Answer, difference
from massively_duck.cli.bench.data import tpch_folder
from massively_duck.cli.bench.queries import suite_queries
from massively_duck.cli.bench.tables import TPCH_TABLES
from massively_duck.plan.names import quote_text

Q1_COLUMNS = "l_quantity l_extendedprice l_discount l_tax l_returnflag l_linestatus l_shipdate".split()  # noqa: SIM905


def with_views(connection, options, tables):
    folder = tpch_folder(options.data, options.scale, tables)
    for table in tables:
        connection.execute(f"create view {table} as from read_parquet({quote_text(f'{folder}/{table}.parquet')})")
    return connection


def connect(options, **more):
    return massively_duck.connect(device=options.device, route="kernel", strict=True, **more)


def milliseconds(work):
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1e3


def check(ours, plain, sql):
    mismatch = difference(Answer.of(plain.sql(sql)), Answer.of(ours.sql(sql)), sql)
    assert mismatch is None, mismatch


def tpch(options):
    queries = suite_queries("tpch", options.scale)
    with (
        with_views(duckdb.connect(), options, TPCH_TABLES) as plain,
        with_views(connect(options, memory_limit="8GB"), options, TPCH_TABLES) as ours,
    ):
        for query in queries:
            ours.sql(query.sql).to_arrow_table()
        reloads = 0
        for query in queries:
            check(ours, plain, query.sql)
            reloads += ours.last_decision.load_ms > 0
        held = ours.resident().aggregate("location, sum(bytes)").fetchall()
        print(f"TPC-H under 8 GB: columns {held}, peak {ours._router.device.budget.peak:,} bytes, {reloads} reloads")


def append(options):
    sql = next(query.sql for query in suite_queries("tpch", options.scale) if query.name == "q01")
    with with_views(connect(options), options, ["lineitem"]) as ours:
        ours.execute(f"create table rows as select {', '.join(Q1_COLUMNS)} from lineitem")
        ours.execute("drop view lineitem; alter table rows rename to lineitem")
        ours.execute(sql).fetchall()
        ours.unpin()
        load_ms = milliseconds(lambda: ours.pin("lineitem"))
        times = []
        for _ in range(3):
            ours.execute(f"insert into lineitem from lineitem limit {int(60_000 * options.scale)}").fetchall()
            times.append(milliseconds(lambda: ours.execute(sql).fetchall()))
        answer = Answer.of(ours.sql(sql))
        ours.configure(route="duckdb")
        assert difference(Answer.of(ours.sql(sql)), answer, sql) is None
        print(
            f"A full load takes {load_ms:.0f} ms; Q1 after each of three appends of 1%: {[round(t) for t in times]} ms"
        )


def host(options):
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    with with_views(connect(options), options, ["lineitem"]) as ours:
        ours.execute("set enable_external_file_cache = false")  # DuckDB's own memory is not counted.
        ours._router.device.warm_up()
        samples, done = [resident_bytes()], threading.Event()

        def sample():
            while not done.wait(0.02):
                samples.append(resident_bytes())

        sampler = threading.Thread(target=sample)
        sampler.start()
        load_ms = milliseconds(lambda: ours.pin("lineitem", Q1_COLUMNS))
        done.set()
        sampler.join()
        print(f"Loading Q1's columns takes {load_ms:.0f} ms; the process grows by {max(samples) - samples[0]:,} bytes")


def growth(options):
    """The lineitem suite and Q6 at a tenth of the scale and at all of it. DuckDB runs each query only once."""
    for scale in (options.scale / 10, options.scale):
        scaled = argparse.Namespace(**vars(options) | {"scale": scale})
        queries = suite_queries("lineitem", scale) + [q for q in suite_queries("tpch", scale) if q.name == "q06"]
        with (
            with_views(duckdb.connect(), scaled, ["lineitem"]) as plain,
            with_views(connect(scaled), scaled, ["lineitem"]) as ours,
        ):
            load_ms = 0.0
            for query in queries:
                ours.sql(query.sql).to_arrow_table()
                load_ms += ours.last_decision.load_ms
                times = [milliseconds(lambda sql=query.sql: ours.sql(sql).to_arrow_table()) for _ in range(7)]
                warm = ours.last_decision
                print(
                    f"Scale {scale:g}, {query.name}: {statistics.median(times):.2f} ms, "
                    f"{warm.kernel_ms:.2f} in kernels over {warm.bytes_scanned:,} bytes"
                )
                check(ours, plain, query.sql)
            [(held,)], peak = ours.resident().aggregate("sum(bytes)").fetchall(), ours._router.device.budget.peak
            print(f"Scale {scale:g}: loaded in {load_ms:.0f} ms, columns {held:,} bytes, peak {peak:,} bytes")


if __name__ == "__main__":
    measurements = {measure.__name__: measure for measure in (tpch, append, host, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="+", choices=measurements)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    for name in arguments.what:
        measurements[name](arguments)
