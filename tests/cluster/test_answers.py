"""Queries that are spread over three workers give DuckDB's answers, in strict mode, also if a worker dies."""

from pathlib import Path
from random import Random

import duckdb
import pytest

from massively_duck.cli.bench.data import create_tables, tables_read
from massively_duck.cli.bench.options import Options
from massively_duck.cli.bench.queries import suite_queries
from massively_duck.plan.names import quote_text
from tests.cluster import on_workers
from tests.cluster.conftest import WORKERS, restore
from tests.generated.forms import FAMILIES
from tests.generated.tables import MEDIUM_SIZES
from tests.generated.trial import Tally, run_trial, steps
from tests.test_sql_cases import read_script

SCALE = 0.01
STATEMENTS = read_script(Path(__file__).parent / "stages.sql")


def kill_in_a_stage(client, after=0):
    """Returns the address of the worker that will die."""
    address = min(client.nthreads())
    client.run(on_workers.die_in_a_stage, after, workers=[address])
    return address


def check_spread(pair, sql):
    decision = pair.check(sql)
    assert decision.workers == WORKERS and decision.kernels, f"{sql}\n{decision}"
    return decision


@pytest.mark.parametrize("is_large", [False, True], ids=["as_estimated", "as_if_large"])
def test_each_kind_of_stage(pair, request, subtests, is_large):
    if is_large:
        request.getfixturevalue("as_if_large")
    for statement in STATEMENTS:
        if not statement.is_query:
            pair.run(statement.sql)
            continue
        with subtests.test(line=statement.line):
            check_spread(pair, statement.sql)


def views_over_row_groups(pair, queries, data, folder):
    """The benchmark's files have one row group at this scale."""
    tables = tables_read(queries, SCALE)
    with duckdb.connect() as writer:
        create_tables(writer, tables, Options(data, scale=SCALE, source="parquet"))
        for table in tables:
            path = quote_text(str(folder / f"{table}.parquet"))
            writer.execute(f"copy {table} to {path} (row_group_size 2048)").fetchall()
            pair.run(f"create view {table} as from {path}")


@pytest.mark.parametrize("suite", ["lineitem", "groupby", "tpch"])
def test_a_suite_and_then_a_worker_that_is_killed(client, pair, suite, bench_data, tmp_path, as_if_large):
    queries = suite_queries(suite, SCALE, variants=1)
    views_over_row_groups(pair, queries, bench_data, tmp_path)
    decisions = [pair.check(query.sql) for query in queries]
    assert all(decision.workers for decision in decisions)
    # Zone maps leave a worker out of a range, and the smallest tables have a single row group.
    assert sum(decision.workers == WORKERS for decision in decisions) >= len(queries) - 3
    assert sum(decision.bytes_exchanged > 0 for decision in decisions) >= len(queries) // 3

    victim = kill_in_a_stage(client, after=1)
    for query in queries[-3:]:
        assert pair.check((*query.variants, query.sql)[0]).workers
    assert victim not in client.nthreads()


def test_compiled_kernels_serve_new_constants_from_one_plan(open_pair):
    pair = open_pair(tier="compiled", strict=True)
    pair.run("create table t as select i % 10 as k, i % 100 as v from range(3000) r(i)")
    decisions = [check_spread(pair, f"select k, sum(v) from t where v > {low} group by k") for low in range(10, 16)]
    assert [(decision.kernels_compiled, decision.load_ms) for decision in decisions[3:]] == [(0, 0)] * 3
    assert "$1" in decisions[-1].steps[0]


@pytest.mark.parametrize(("name", "value"), [("sum", "[1e30, 1, -1e30][i // 1000 + 1]"), ("stddev", "1e12 + i / 7")])
def test_floats_that_would_lose_digits_between_workers_are_left_to_duckdb(open_pair, name, value):
    pair = open_pair()
    pair.run(f"create table t as select ({value})::double as x from range(3000) r(i)")
    decision = pair.check(f"select {name}(x) from t", "duckdb")
    assert (decision.reason, decision.workers) == ("check_failed", None)


def test_an_error_in_a_row_is_duckdbs_own(open_pair):
    pair = open_pair()
    pair.run("create table t as select i::int as n from range(3000) r(i)")
    pair.check_fails("select sum(n * 1000000) from t", in_kernel=True)


@pytest.mark.parametrize("family", FAMILIES)
def test_generated_queries(client, device, family, monkeypatch, as_if_large):
    monkeypatch.setenv("MASSIVELY_DUCK_TIER", "interpreted")
    monkeypatch.setenv("MASSIVELY_DUCK_CLUSTER", client.scheduler.address)
    draw, total, victims = Random(f"cluster {family}"), Tally(), []
    for number in range(8 if device == "cuda" else 2):
        restore(client)
        drawn = steps(draw.choice(FAMILIES[family]), draw, [draw.choice(MEDIUM_SIZES)], runs=1)
        if (family, number) == (next(iter(FAMILIES)), 0):
            victims.append(kill_in_a_stage(client, after=1))
        total.add(run_trial(drawn, device, "kernel", False))
    assert not total.failures, "\n".join(total.failures)
    assert total.on_workers >= 0.5 * (total.endings.total() - total.endings["raised"]), total
    assert not set(victims) & set(client.nthreads())
