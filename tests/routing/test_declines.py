"""A query that kernels cannot serve loads nothing, is not told to pin, and is explained as it runs."""

import threading

import pytest

from massively_duck.routing.payback import Funds
from massively_duck.storage.predicted_layouts import LayoutPredictor
from tests.oracle import Pair

COLUMNS = """date '2024-01-01' + (i % 300)::int a, date '2024-01-01' + (i % 7)::int b, 1 + hash(i) % 1000000 / 7 v,
    'u' || i || '=a' url, 'W' || i % 9 word"""
# No column can be derived from the columns of two tables.
OF_A_JOIN = "select count(distinct {}) from t x join t y using (url)"
DECLINED = {
    OF_A_JOIN.format("sha256(x.url || y.word)"): "unsupported_function",
    "select log10(v), count(*) from t group by 1": "inexact_function",
    OF_A_JOIN.format("regexp_extract(x.url || y.word, '=(.*)', 1)"): "unsupported_function",
    "select count(*) from t x join t y using (url) where regexp_matches(x.url || y.word, 'a')": "unsupported_function",
}
SERVED = "select lower(word), count(*) from t group by 1"
PATIENCE = 400

pytestmark = pytest.mark.usefixtures("funded")


def rows(count):
    return f"select {COLUMNS} from range({count}) r(i)"


def resident(pair):
    pair.ours._engine.settle()
    return {row[1] for row in pair.ours.resident().fetchall()}


def decisions_until(pair, sql, is_last):
    decisions = []
    while not (decisions and is_last(decisions[-1])):
        assert len(decisions) < PATIENCE, decisions[-1]
        pair.ours.execute(sql).fetchall()
        decisions.append(pair.ours.last_decision)
        pair.ours._engine.settle()
    return decisions


@pytest.mark.parametrize("kind", ["table", "pinned", "temp table", "parquet", "csv", "frame"])
def test_explain_and_a_run_agree(kind, tmp_path):
    with Pair("cpu", "kernel") as pair:
        if kind in ("parquet", "csv"):
            pair.plain.execute(f"copy ({rows(20_000)}) to '{tmp_path}/t.{kind}'")
            pair.run(f"create view t as from '{tmp_path}/t.{kind}'")
        elif kind == "frame":
            frame = pair.plain.sql(rows(20_000)).to_arrow_table()
            pair.ours.register("t", frame)
            pair.plain.register("t", frame)
        else:
            pair.run(f"create {kind.replace('pinned', 'table')} t as {rows(20_000)}")
        if kind == "pinned":
            pair.ours.pin("t")
        for number, (sql, reason) in enumerate(DECLINED.items()):
            if number % 2:
                assert pair.ours.explain(sql).reason == reason, sql
            assert pair.check(sql, "duckdb").reason == reason, sql
            assert pair.ours.explain(sql).reason == reason, sql
        promised = pair.ours.explain(SERVED)
        assert promised.route == "kernel" and "1. scan" in str(promised)
        assert bool(resident(pair)) == (kind == "pinned")
        pair.check(SERVED)


@pytest.mark.parametrize("table", ["table", "temp table"])
def test_auto_neither_loads_nor_advises_a_pin_for_a_query_that_would_be_declined(table):
    with Pair("cpu", "auto") as pair:
        pair.ours.execute(f"create {table} t as {rows(1_000_000)}")
        for sql, reason in list(DECLINED.items())[:2]:
            decisions = decisions_until(pair, sql, lambda decision, reason=reason: decision.reason == reason)
            assert not [each for each in decisions if "pin()" in each.detail or each.reason in ("loading", "compiling")]
            assert pair.ours.explain(sql).reason == reason
        assert not resident(pair)


def test_auto_advises_and_loads_once_the_query_is_known_to_be_served(monkeypatch):
    threads, measured = [], LayoutPredictor.measured
    monkeypatch.setattr(
        LayoutPredictor, "measured", lambda *given: threads.append(threading.current_thread()) or measured(*given)
    )
    with Pair("cpu", "auto") as pair:
        pair.run(f"create table t as {rows(1_000_000)}")
        decisions = decisions_until(pair, SERVED, lambda decision: decision.route == "kernel")
        first = next(decision for decision in decisions if decision.route == "duckdb" and decision.estimates_ms)
        assert "pin()" not in first.detail
        waiting = [decision for decision in decisions if decision.reason in ("not_resident", "small_gain")]
        assert all("pin()" in decision.detail for decision in waiting[2:])
        assert threads and threading.current_thread() not in threads
        assert resident(pair) == {"word"}
        pair.check(SERVED, None)


def test_a_decline_ends_with_the_rows_that_caused_it():
    sql = "select log10(n), count(*) from t group by 1"
    with Pair("cpu", "kernel") as pair:
        pair.run("create table t as select 1 + range * range n from range(20000)")
        assert pair.check(sql, "duckdb").reason == "inexact_function"
        pair.run("update t set n = 1 + n % 7")
        assert pair.ours.explain(sql).route == "kernel"
        pair.check(sql)


def test_what_the_data_defeats_above_an_aggregate_is_left_to_duckdb():
    sql = "select count(distinct sha256(url)) from (select max(url) url from t group by a)"
    with Pair("cpu", "kernel") as pair:
        pair.run(f"create table t as {rows(20_000)}")
        assert pair.ours.explain(sql).route == "kernel"
        pair.check(sql)


@pytest.mark.parametrize("is_pinned", [False, True])
def test_zone_maps_decline_before_loading_too(is_pinned):
    late_infinity = "if(url = 'u19999=a', 'infinity'::date, b) ending, null::varchar nothing"
    with Pair("none", "zonemap") as pair:
        pair.run(f"create table t as select *, {late_infinity} from ({rows(20_000)})")
        if is_pinned:
            pair.ours.pin("t")
        declined = ("min(url) from t", "count(*) from t where url = 'u1=a'", "max(ending::timestamp) from t")
        for sql in (f"select {rest}" for rest in declined):
            assert pair.ours.explain(sql).reason == "not_zone_shaped", sql
            assert pair.check(sql, "duckdb").reason == "not_zone_shaped", sql
        assert bool(resident(pair)) == is_pinned
        served = "select max(word), count(url), max(b::timestamp) from t where word > 'W3' or nothing = 'a' or v < 5"
        assert pair.ours.explain(served).route == "zonemap"
        pair.check(served, "zonemap")


def test_a_cpu_measures_no_column_for_a_query_that_only_reads_what_another_did(unclocked, always_planned, monkeypatch):
    measured, measure = [], LayoutPredictor.measured
    monkeypatch.setattr(LayoutPredictor, "measured", lambda self, names: measured.extend(names) or measure(self, names))
    monkeypatch.setattr(Funds, "runs_until_due", lambda *arguments: 5)
    with Pair("cpu", "auto") as pair:
        pair.run(f"set threads = 2; create table t as {rows(1_000_000)}")
        for sql in (SERVED, SERVED.replace("lower", "upper")):
            assert pair.check(sql, "duckdb").reason == "not_resident"
            pair.ours._engine.settle()
        assert not measured
        decisions_until(pair, SERVED, lambda decision: "pin()" in decision.detail)
        assert measured == ["word"]
