"""An aggregate behind a name is seen at its first use under `auto`, and other queries pay no statement for that."""

import duckdb
import pytest

import massively_duck
from massively_duck.session.text.classify import effect_of, shows_aggregate
from massively_duck.session.text.references import calls_in, sources_in

SET_UP = """
CREATE TABLE big AS SELECT range AS v, range % 7 AS w FROM range(4000000);
CREATE VIEW totals AS SELECT sum(v) AS s, sum(w), avg(w), min(v), max(v) FROM big;
CREATE VIEW rows_of_big AS FROM big;
CREATE SCHEMA other;
CREATE VIEW other."All Totals" AS FROM main.totals;
CREATE MACRO above(low) AS TABLE SELECT sum(v) AS s, sum(w), avg(w), max(v) FROM big WHERE v >= low;
CREATE MACRO other.total(x) AS sum(x);
"""
SUM = sum(range(4000000))


@pytest.fixture(scope="module")
def con():
    """Its views and macros were made by another connection."""
    with duckdb.connect(":memory:hidden") as plain:
        plain.execute(SET_UP)
        con = massively_duck.connect(":memory:hidden", device="none")
    with con:
        yield con.pin("big")


@pytest.fixture
def routed(con, unclocked, monkeypatch):
    """Planning is always worth its time, however busy the machine is."""
    monkeypatch.setattr(con._router, "worth_planning", lambda runs, rows: True)
    return con


@pytest.mark.parametrize(
    "sql",
    [
        "FROM totals",
        'SELECT s FROM (SELECT 1) AS one, /* it\'s nested */ OTHER."all totals"',
        "FROM above(0)",
        "SELECT other.total(v), other.total(w) FROM big",
        "FROM query_table('totals')",
    ],
)
def test_the_first_call_is_routed(routed, sql):
    assert routed.cursor().execute(sql).fetchall()[0][0] == SUM
    assert routed.last_decision.route == "zonemap", routed.last_decision


def test_relations_and_writes(routed):
    summed = routed.sql("SELECT sum(v), sum(w), avg(w) FROM big")
    for ask in (
        lambda: routed.view("totals").fetchall(),
        lambda: routed.table_function("above", [0]).fetchall(),
        lambda summed=summed: routed.execute("FROM summed").fetchall(),
        lambda summed=summed: routed.sql("FROM summed").fetchall(),
    ):
        assert ask()[0][0] == SUM
        assert routed.last_decision.route == "zonemap", routed.last_decision
    routed.execute("CREATE TEMP TABLE kept AS FROM totals")
    assert (routed.last_decision.sql, routed.last_decision.route) == (
        "CREATE TEMP TABLE kept AS FROM totals",
        "zonemap",
    )
    assert routed.execute("SELECT s FROM kept").fetchall() == [(SUM,)]


def test_a_view_with_no_aggregate_is_bound_once_and_stays_out_of_the_history(routed):
    routed.execute("FROM rows_of_big WHERE v = 0").fetchall()
    counter, listed = routed._session.database.freshness.counter, len(routed.decisions())
    before = counter.finished
    for value in range(1, 6):
        assert routed.execute(f"FROM rows_of_big WHERE v = {value}").fetchall() == [(value, value)]
        assert routed.last_decision.reason == "no_aggregate"
    assert counter.finished - before == 5
    assert len(routed.decisions()) == listed


def test_looking_at_names_takes_no_statement_and_disturbs_no_result(tmp_path):
    with massively_duck.connect(tmp_path / "file.db", device="none") as con:
        con.execute("CREATE TABLE t AS FROM range(5000); CREATE MACRO twice(x) AS 2 * x")
        first = con.execute("SELECT current_query_id()").fetchall()[0][0]
        assert con.execute("SELECT typeof(i), i FROM t, range(1) AS r(i) WHERE i IN (0)").fetchone() == ("BIGINT", 0)
        assert con.last_decision.reason == "no_aggregate"
        rows = con.execute("FROM t")
        assert con._session.may_hide_aggregate("SELECT twice(1) FROM nowhere")
        assert len(rows.fetchall()) == 5000
        assert con.execute("SELECT current_query_id()").fetchall()[0][0] - first == 3


def test_a_relation_may_be_named_as_its_own_source():
    with massively_duck.connect(device="none") as con:
        rows = con.sql("FROM range(2)")
        rows = con.sql("FROM rows")
        assert rows.fetchall() == con.execute("FROM rows").fetchall() == [(0,), (1,)]


def test_strict_mode_refuses_a_hidden_aggregate_that_has_no_plan(tmp_path):
    (tmp_path / "v.json").write_text('{"v": 1}')
    with massively_duck.connect(device="none", route="zonemap", strict=True) as con:
        con.execute(f"CREATE VIEW items AS FROM '{tmp_path}/v.json'; CREATE VIEW v AS SELECT sum(v) FROM items")
        assert con.execute("SELECT v FROM items").fetchall() == [(1,)]
        with pytest.raises(massively_duck.NotAccelerated, match="source"):
            con.execute("FROM v")


def test_the_background_does_not_judge_a_temporary_view_that_it_cannot_see(con, monkeypatch):
    from massively_duck.session import handover, obstacles

    monkeypatch.setattr(obstacles, "is_worth_binding", lambda *_: False)
    monkeypatch.setattr(handover, "_is_worth_it", lambda *_: True)
    with con.cursor() as cursor:
        cursor.execute("CREATE TEMP VIEW own AS FROM totals").execute("FROM own").fetchall()
        con._session.database.planner.settle()
        assert "Only its own connection" in cursor.last_decision.detail


def test_every_aggregate_of_duckdb_shows():
    listed = duckdb.sql("SELECT function_name, function_type, macro_definition FROM duckdb_functions()").fetchall()
    aggregates = {name for name, kind, _ in listed if kind == "aggregate"}
    macros = {name for name, _, text in listed if text and not aggregates.isdisjoint(p[-1] for p in calls_in(text))}
    missed = [name for name in aggregates | macros if not effect_of(f"SELECT {name}(v) FROM t").may_aggregate]
    assert not missed and shows_aggregate("SUM(x)")


def test_references():
    sql = (
        "WITH c(a) AS (FROM (FROM s.\"a.b\")) SELECT f(x), 'from no(1)' FROM c JOIN d USING (a), e, g.h(1) r(i) -- , z"
    )
    assert set(sources_in(sql)) >= {("s", "a.b"), ("c",), ("d",), ("e",)}
    assert not {("no",), ("z",)} & set(sources_in(sql))
    assert calls_in(sql) == (("f",), ("g", "h"))
