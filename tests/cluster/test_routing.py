"""When a query goes to the cluster, and how its rows move there."""

import math

import pytest

from massively_duck.cluster import cluster
from massively_duck.cluster.planning import distribute, selection
from massively_duck.routing import cluster_keys, feedback
from massively_duck.routing.cost import rates
from massively_duck.session import cluster_execution, obstacles
from tests.cluster import on_workers
from tests.cluster.conftest import WORKERS, eventually


@pytest.fixture
def tables(pair, monkeypatch):
    monkeypatch.setattr(distribute, "GATHERED_BYTES", 1 << 20)
    pair.run("create table large as select i, i // 4 as run, hash(i) % 50000 as k, i % 3 as g from range(240000) r(i)")
    pair.run("create table other as select hash(i) % 50000 as k, i as v, i + 1 as w from range(200000) r(i)")
    pair.run("create table small as select i as g, i * 2 as w from range(3) r(i)")


def stages(pair, sql):
    """The first line of each stage, as `explain` gives it once the columns are resident."""
    pair.check(sql)
    decision = pair.ours.explain(sql)
    assert decision.workers == WORKERS and "Stage 1" in str(decision)
    lines = [line for line in decision.steps[0].splitlines() if line.startswith("Stage")]
    return [f"{line.split(';')[0].split(' on ')[1]}: {line.split(' are ', 1)[1]}" for line in lines]


def test_rows_move_only_where_they_must(pair, tables):
    merged = ["3 partitions: returned", "the client: returned"]
    assert stages(pair, "select w, count(*) from large join small using (g) group by w") == merged
    assert stages(pair, "select run, sum(k) from large group by run having sum(k) > 190000") == merged[:1]
    assert stages(pair, "select count(*) from large a join large b using (run) where a.k > b.k") == merged
    assert stages(pair, "select g, count(distinct run) from large group by g") == merged
    sql = "select sum(i + run + v + w) from large join other using (k)"
    assert stages(pair, sql) == ["3 partitions: repartitioned by key"] * 2 + merged
    assert stages(pair, f"{sql} where v < 100") == ["3 partitions: broadcast", *merged]


def test_a_quantile_of_few_groups_moves_few_rows(pair, tables, as_if_large, monkeypatch):
    for module in (distribute, selection):
        monkeypatch.setattr(module, "BUCKETS", 256)
    decision = pair.check("select g, median((k * 0.01)::double) from large group by g")
    assert 0 < decision.bytes_exchanged < 240_000


def test_dense_distinct_integers_move_as_bitmaps(pair, tables, as_if_large):
    decision = pair.check("select g, count(distinct k) from large group by g")
    assert 0 < decision.bytes_exchanged < 120_000  # Of 185,000 pairs in the shards.


def test_groups_that_were_expected_to_be_few_are_repartitioned_from_then_on(pair, tables, monkeypatch):
    monkeypatch.setattr(cluster, "MOST_GATHERED_BYTES", 1000)
    sql = "select k % 500, count(*) from large group by 1"
    assert pair.check(sql).bytes_exchanged == 0
    assert pair.check(sql).bytes_exchanged > 0


@pytest.fixture
def keyed(as_if_large, monkeypatch, tmp_path):
    """Writes a file of a folder. `k` has many values, and so has `hot`, though most rows share one."""
    monkeypatch.setattr(cluster_keys, "FEWEST_MOVED_BYTES", 0)

    def write(pair, number):
        rows = f"select i, nullif(hash(i, {number}) % 5000, 7) as k, if(i % 10 = 0, k, 0) as hot from range(30000) r(i)"
        pair.plain.execute(f"copy ({rows}) to '{tmp_path}/{number}.parquet' (row_group_size 2048)").fetchall()
        return f"'{tmp_path}/*.parquet'"

    return write


def test_a_file_that_is_repartitioned_again_is_sharded_by_that_key_until_it_changes(pair, keyed):
    for number in range(2):
        files = keyed(pair, number)
        sql = f"select k, sum(i), count(distinct hot) from {files} group by k"
        assert [pair.check(sql).bytes_exchanged > 0 for _ in range(3)] == [True, False, False]
        assert pair.ours.resident().filter("\"table\" like '% by k'").count("*").fetchall() == [(3 * WORKERS,)]
    # Another query finds those shards, but not one that can tell the order of the rows, nor one whose key is skewed.
    assert [pair.check(f"select k, max(i) from {files} group by k").bytes_exchanged for _ in range(2)][1] == 0
    for sql in (
        f"select i, k, row_number() over (partition by k order by hot, i) from {files}",
        f"select hot, count(*), sum(i) from {files} group by hot",
    ):
        assert all(pair.check(sql).bytes_exchanged for _ in range(3))
    assert not pair.ours.resident().filter("\"table\" like '% by hot'").fetchall()


def test_under_auto_shards_by_key_load_in_the_background(open_pair, keyed, monkeypatch):
    pair = open_pair("auto")
    monkeypatch.setattr(cluster_keys, "FEWEST_THREADS", 1)
    sql = slow_query(pair, None, monkeypatch, f"select k, sum(i) from {keyed(pair, 0)} group by k")
    assert on_the_cluster(pair, sql).bytes_exchanged
    assert eventually(lambda: not (decision := on_the_cluster(pair, sql)).bytes_exchanged and decision).load_ms == 0


@pytest.mark.parametrize("route", ["kernel", "auto"])
def test_nothing_is_loaded_for_a_query_that_would_be_declined(open_pair, keyed, monkeypatch, route):
    pair = open_pair(route)
    files = keyed(pair, 0)
    sql = slow_query(
        pair,
        None,
        monkeypatch,
        f"select count(*), max(n) from (select count(*) n from {files} group by exp(i / 9e3 + k / 9e3))",
    )
    eventually(lambda: pair.check(sql, "duckdb").reason == "inexact_function", seconds=10)
    assert pair.ours.resident().fetchall() == []


def test_a_window_that_keeps_the_order_of_the_table_stays_local(pair):
    pair.run("create table t as select hash(i) % 100 as v from range(3000) r(i)")
    assert pair.check("select v, sum(v) over () from t").workers is None


def test_a_small_query_stays_local(open_pair):
    pair = open_pair("auto")
    pair.run("create table t as select i % 7 as k from range(200000) r(i)")
    sql = "select k, count(*) from t group by k"
    assert pair.ours.explain(sql).workers is None
    assert {pair.check(sql, None).workers for _ in range(10)} == {None}
    assert pair.ours.resident().filter("worker is not null").fetchall() == []


def slow_query(pair, tmp_path, monkeypatch, sql=None):
    """Its local routes are taken to need five seconds, and its load ten."""
    if sql is None:
        pair.plain.execute(f"copy (select i % 7 as k from range(30000) r(i)) to '{tmp_path}/t.parquet'").fetchall()
        sql = f"select k, count(*) from '{tmp_path}/t.parquet' group by k"
    router = pair.ours._session.database.router
    estimate = router.estimate

    def with_slow_local_routes(query):
        found = estimate(query)
        found.run_ms = dict.fromkeys(found.run_ms, 5000.0)
        query.prepared.feedback.factors["duckdb"] = 1.0
        return found

    monkeypatch.setattr(router, "estimate", with_slow_local_routes)
    monkeypatch.setattr(rates, "LOAD_MS", 10_000.0 / router.learner.calibrator.rates.fixed_slowdown)
    monkeypatch.setattr(obstacles, "MOST_OVERHEAD_MS", math.inf)  # Or a stall would have it timed as it really is.
    pair.ours.explain(sql)  # It is too quick to be planned otherwise.
    return sql


def on_the_cluster(pair, sql):
    return eventually(lambda: (decision := pair.check(sql, None)).workers and decision)


def test_a_slow_query_loads_its_shards_in_the_background_and_then_uses_them(open_pair, tmp_path, monkeypatch):
    pair = open_pair("auto")
    sql = slow_query(pair, tmp_path, monkeypatch)
    expected = pair.ours.explain(sql)
    assert (expected.route, expected.reason, expected.workers) == ("duckdb", "loading", None)
    assert pair.check(sql, "duckdb").reason == "loading"
    decision = on_the_cluster(pair, sql)
    assert (decision.route, decision.reason, decision.load_ms) == ("kernel", "cheapest", 0)
    assert pair.ours.resident().filter("worker is null").fetchall() == []


def test_duckdb_answers_while_the_workers_compile(client, open_pair, tmp_path, monkeypatch):
    pair = open_pair("auto", tier="compiled")
    sql = slow_query(pair, tmp_path, monkeypatch)
    client.run(on_workers.hold_the_compiler)
    eventually(lambda: pair.check(sql, "duckdb").reason == "compiling")
    client.run(on_workers.reset, "compiled")
    assert on_the_cluster(pair, sql).tier == "compiled"


def test_duckdb_answers_if_the_workers_take_far_too_long(client, open_pair, tmp_path, monkeypatch):
    pair = open_pair("auto")
    sql = slow_query(pair, tmp_path, monkeypatch)
    on_the_cluster(pair, sql)
    client.run(on_workers.stall_until_cancelled)
    monkeypatch.setattr(cluster_execution, "PATIENCE", 0.0)
    monkeypatch.setattr(cluster_execution, "LEAST_PATIENCE_MS", 100.0)
    assert pair.check(sql, "duckdb").reason == "cluster_too_slow"


def test_a_cluster_that_was_slow_is_compared_with_duckdb_and_later_tried_again(open_pair, tmp_path, monkeypatch):
    pair = open_pair("auto")
    sql = slow_query(pair, tmp_path, monkeypatch)
    on_the_cluster(pair, sql)
    ((prepared, priced),) = pair.ours._session.database.paths.start.args[0]._priced.items()
    prepared.feedback.samples.pop("duckdb", None)
    prepared.feedback.factors["cluster"] = 4000 / priced.ms
    assert pair.check(sql, "duckdb").reason == "retry"
    prepared.feedback.factors["cluster"] = 6000 / priced.ms
    monkeypatch.setattr(feedback, "RETRY_AFTER", 3.0)
    assert [pair.check(sql, None).workers is None for _ in range(3)] == [True, True, False]
