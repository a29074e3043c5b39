"""Through the public API: new constants skip the bind, and no change leaves a stale plan in use."""

import datetime
import decimal
import random
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pyarrow as pa
import pytest

import massively_duck
from massively_duck.client import native_relation
from massively_duck.session import obstacles
from massively_duck.session.cache import checking
from massively_duck.session.catalog.serialiser import Serialiser
from massively_duck.session.results import result_scan
from massively_duck.sources.connection import CountedConnection

pytestmark = pytest.mark.filterwarnings("ignore:.*to_arrow_table:UserWarning")

SET_UP = """
CREATE TABLE t AS SELECT i::INT AS id, (i % 7)::INT AS k, (i % 50 / 4)::DECIMAL(9, 2) AS price,
    DATE '2024-01-01' + (i % 90)::INT AS day, 'n' || i % 13 AS name FROM range(600) r(i);
CREATE TABLE kinds AS SELECT i::INT AS k, 'kind ' || i AS label FROM range(7) r(i)
"""
COUNT = "SELECT count(*) FROM {} WHERE id < {}"
# The first statement of a template is planned as it is, and the next two prove that its literals can be lifted.
LEARNING = 3

FETCHES = {
    "execute": lambda con, sql, values: con.execute(sql, values).fetchall(),
    "execute as arrow": lambda con, sql, values: con.execute(sql, values).to_arrow_table().to_pylist(),
    "relation": lambda con, sql, values: con.sql(sql, params=values).fetchall(),
    "relation as arrow": lambda con, sql, values: con.sql(sql, params=values).to_arrow_table().to_pylist(),
}
PANELS = {
    "filter": (
        "SELECT sum(price) AS total FROM t WHERE day >= {} AND price < {} AND name <> {}",
        lambda n: [datetime.date(2024, 1, n), decimal.Decimal(f"{n}.25"), f"n{n}"],
    ),
    "limit": (
        "SELECT k, sum(id) AS total FROM t WHERE id > {} GROUP BY k ORDER BY total DESC LIMIT {}",
        lambda n: [n + 20, n],
    ),
    "ratio": ("SELECT {} * sum(price) / sum(id) AS ratio FROM t WHERE id > {}", lambda n: [n, n + 20]),
    "join": (
        "SELECT label, count(*) + {} AS n FROM t JOIN kinds USING (k) WHERE id < {} GROUP BY label ORDER BY 1",
        lambda n: [n, n + 90],
    ),
    "list": ("SELECT count(*) AS n FROM t WHERE id IN {}", lambda n: [list(range(n, 3 * n + 1))]),
}


@pytest.fixture
def binds(monkeypatch):
    """Each text whose plan DuckDB was asked for, and each relation that `sql()` had it bind."""
    texts, plan_of, is_result = [], Serialiser.plan_of, native_relation.is_result
    monkeypatch.setattr(Serialiser, "plan_of", lambda self, sql: texts.append(sql) or plan_of(self, sql))
    monkeypatch.setattr(native_relation, "is_result", lambda made: texts.append(made) or is_result(made))
    return texts


@pytest.fixture
def con():
    with massively_duck.connect(device="cpu", route="kernel", strict=True) as con:
        yield con.execute(SET_UP)


@pytest.fixture
def plain():
    with duckdb.connect() as plain:
        yield plain.execute(SET_UP)


def spelt(value):
    if isinstance(value, list):
        return str(tuple(value))
    return f"DATE '{value}'" if isinstance(value, datetime.date) else f"'{value}'" if type(value) is str else value


def count(con, source, below):
    ((rows,),) = con.sql(COUNT.format(source, below)).fetchall()
    assert con.last_decision.route == "kernel"
    return rows


def learn(con, binds, source="t"):
    """Leaves the template in the cache, and shows that it is used."""
    for below in range(1, LEARNING + 1):
        count(con, source, below)
    binds.clear()
    assert count(con, source, 50) == 50
    assert binds == []


@pytest.mark.parametrize("as_text", [True, False])
@pytest.mark.parametrize("fetch", FETCHES.values(), ids=FETCHES)
@pytest.mark.parametrize(("text", "values_of"), PANELS.values(), ids=PANELS)
def test_new_constants_are_not_bound(con, plain, binds, monkeypatch, text, values_of, fetch, as_text):
    bind = CountedConnection.bind
    monkeypatch.setattr(CountedConnection, "bind", lambda *given: binds.append(given[1]) or bind(*given))
    for number in range(1, 9):
        if number == LEARNING + 1:
            binds.clear()
        values = values_of(number)
        sql, values = (text.format(*map(spelt, values)), None) if as_text else (text.replace("{}", "?"), values)
        assert fetch(con, sql, values) == fetch(plain, sql, values)
        assert con.last_decision.route == "kernel"
    assert binds == []


@pytest.mark.parametrize("name", [":memory:", ":memory:others can reach it"])
@pytest.mark.parametrize("most_udf_values", [0, 1000])
def test_values_reach_the_remainder_by_every_way(plain, monkeypatch, name, most_udf_values):
    monkeypatch.setattr(result_scan, "MOST_UDF_VALUES", most_udf_values)
    text = "SELECT k, sum(id) * {0}.5, count(*) IN ({0}, 85), max(name) LIKE '%{0}' FROM t GROUP BY k ORDER BY k"
    with massively_duck.connect(name, device="cpu", route="kernel", strict=True) as con:
        con.execute(SET_UP)
        for sql in (each.format(n) for each in (text, PANELS["ratio"][0].replace("{}", "{0}")) for n in range(3, 10)):
            assert con.execute(sql).fetchall() == plain.execute(sql).fetchall()
            assert con.description == plain.description


def test_a_relation_made_without_a_bind_is_like_any_other(con, plain, binds):
    sql = "SELECT k, count(*) AS n FROM t WHERE id < $below GROUP BY k;"
    for below in range(1, LEARNING + 1):
        con.sql(sql, params={"below": below}).fetchall()
    binds.clear()
    given = {"below": 40}
    ours, theirs = con.sql(sql, params=given), plain.sql(sql, params=given)
    given["below"] = 0
    assert binds == []
    assert (ours.columns, ours.types) == (theirs.columns, theirs.types)
    assert ours.filter("k > 2").order("k").fetchall() == theirs.filter("k > 2").order("k").fetchall()
    con.execute("DELETE FROM t WHERE k > 0")
    assert ours.fetchall() == [(0, 6)]
    with pytest.raises(duckdb.InvalidInputException, match="below"):
        con.sql(sql, params={"above": 1})


def test_text_that_is_not_unicode_gets_duckdbs_error(con):
    named = "SELECT count(*) FROM t WHERE name = '{}'"
    for n in range(LEARNING + 1):
        con.execute(named.format(n)).fetchall()
    with pytest.raises(duckdb.InvalidInputException):
        con.execute(named.format("\ud800"))


def test_writes_and_explain_skip_the_bind(con, binds):
    con.execute("CREATE TABLE log (n BIGINT)")
    for below in range(1, 7):
        if below == LEARNING + 1:
            binds.clear()
        con.execute("INSERT INTO log SELECT count(*) + ? FROM t WHERE id < ?", [below + 100, below])
        assert con.last_decision.route == "kernel"
        assert con.explain(COUNT.format("t", below)).route == "kernel"
    assert binds == []
    assert con.execute("FROM log").fetchall() == [(100 + 2 * n,) for n in range(1, 7)]


@pytest.mark.parametrize(
    ("before", "source", "change", "after"),
    [
        ("CREATE VIEW v AS FROM t", "v", "CREATE OR REPLACE VIEW v AS FROM t WHERE id >= 10", 50),
        (
            "CREATE MACRO m(x) AS x; CREATE VIEW v AS SELECT m(id) AS id FROM t",
            "v",
            "CREATE OR REPLACE MACRO m(x) AS x + 10",
            50,
        ),
        ("CREATE SCHEMA s; CREATE TABLE s.t AS FROM t WHERE id >= 10", "t", "SET search_path = 's'", 50),
        (
            "SET VARIABLE low = 0; CREATE VIEW v AS FROM t WHERE id >= getvariable('low')",
            "v",
            "SET VARIABLE low = 10",
            50,
        ),
        ("SELECT 1", "(FROM t WHERE id / 2 * 2 = id)", "SET integer_division = true", 30),
        ("SELECT 1", "t", "ALTER TABLE t ALTER id TYPE DOUBLE USING id + 10.5", 50),
        ("SELECT 1", "t", "CREATE TEMP TABLE t AS FROM main.t WHERE id >= 10", 50),
        ("SELECT 1", "t", "DELETE FROM t WHERE id < 10", 50),
    ],
)
def test_a_change_is_seen_by_the_next_statement(con, binds, monkeypatch, before, source, change, after):
    monkeypatch.setattr("massively_duck.session.binding.binder.BINDS_PER_LISTING", 0)
    con.execute(before).fetchall()
    learn(con, binds, source)
    made_before = con.sql(COUNT.format(source, 60))
    con.execute(change)
    assert count(con, source, 60) == after
    assert made_before.fetchall() == [(after,)]


def test_a_temporary_table_is_seen_by_its_own_cursor_alone(con, binds):
    first, second = con.cursor(), con.cursor()
    learn(first, binds)
    assert (count(second, "t", 60), binds) == (60, [])
    second.execute("CREATE TEMP TABLE t AS FROM main.t WHERE id >= 10")
    assert [count(each, "t", below) for below in range(60, 65) for each in (first, second)] == [
        below - hidden for below in range(60, 65) for hidden in (0, 10)
    ]


def test_a_transaction_keeps_its_own_catalog(con, binds):
    con.execute("CREATE VIEW v AS FROM t").configure(strict=False)
    inside, outside = con.cursor(), con.cursor()
    learn(inside, binds, "v")
    inside.begin().execute("FROM v LIMIT 1").fetchall()
    con.execute("CREATE OR REPLACE VIEW v AS FROM t WHERE id >= 10")
    for below in range(60, 65):
        assert count(outside, "v", below) == below - 10
        assert inside.sql(COUNT.format("v", below)).fetchall() == [(below,)]
    inside.rollback().begin().execute("CREATE OR REPLACE VIEW v AS FROM t WHERE id >= 20")
    for below in range(60, 65):
        assert inside.sql(COUNT.format("v", below)).fetchall() == [(below - 20,)]
        assert count(outside, "v", below) == below - 10
    inside.rollback()
    assert count(inside, "v", 70) == 60


@pytest.mark.parametrize("checks", ["0", "1"])
def test_a_foreign_change_is_seen(tmp_path, monkeypatch, checks):
    monkeypatch.setenv("MASSIVELY_DUCK_CHECK_PLANS", checks)
    path = str(tmp_path / "shared.db")
    with massively_duck.connect(path, device="cpu", route="kernel") as con, duckdb.connect(path) as foreign:
        con.execute(SET_UP).execute("CREATE VIEW v AS FROM t")
        assert [count(con, "v", below) for below in range(1, 7)] == list(range(1, 7))
        foreign.execute("CREATE OR REPLACE VIEW v AS FROM t WHERE id >= 10")
        assert count(con, "v", 60) == 50


def test_a_changed_file_is_bound_again(con, binds, tmp_path):
    source = f"'{tmp_path}/t.parquet'"
    with duckdb.connect() as writer:
        writer.execute(f"COPY (SELECT range AS id FROM range(100)) TO {source}")
        time.sleep(0.05)
        learn(con, binds, source)
        writer.execute(f"COPY (SELECT 'x' AS other, range + 10.5 AS id FROM range(100)) TO {source}")
    assert count(con, source, 60) == 50


def test_a_refusal_ends_with_the_frame_that_caused_it(con):
    frame = pa.table({"id": [[1.5]]})
    with pytest.raises(massively_duck.NotAccelerated, match="unsupported"):
        con.execute("SELECT count(id) FROM frame GROUP BY id")
    frame = pa.table({"id": [1]})  # noqa: F841
    assert con.execute("SELECT count(id) FROM frame GROUP BY id").fetchall() == [(1,)]


@pytest.mark.parametrize("way", ["variable", "registered", "captured"])
def test_a_frame_is_found_again_without_a_bind(con, binds, way):
    def counted(frame, below):
        run = con.sql if way == "captured" else con.execute
        ((rows,),) = run(COUNT.format("frame", below)).fetchall()
        assert con.last_decision.route == "kernel"
        return rows

    for first in (0, 10, 20.5):
        frame = pa.table({"id": [first + n for n in range(100)]})
        if way == "registered":
            con.register("frame", frame)
        for below in range(60, 66):
            if below == 60 + LEARNING:
                binds.clear()
            assert counted(frame, below) == below - int(first)
        # Only DuckDB's own bind can capture a variable for a relation.
        assert len(binds) == (3 if way == "captured" else 0)


def test_a_chain_built_again_on_a_frame_finds_its_plan(con, binds):
    frame, name = pa.table({"id": range(100)}), "df_0123456789abcdef"  # DuckDB's own aliases look like this.
    con.execute(f"CREATE TABLE {name} AS FROM t")
    for below in range(1, 7):
        if below == LEARNING + 1:
            binds.clear()
        for source in (con.from_arrow(frame), con.table(name)):
            assert source.filter(f"id < {below}").aggregate("count(*)").fetchall() == [(below,)]
            assert con.last_decision.route == "kernel"
    assert binds == []


def test_the_clock_is_read_for_each_run(con, binds):
    con.execute("CREATE TABLE moments AS SELECT now() - INTERVAL 1 HOUR AS at")
    sql = 'SELECT count(*), now() FROM moments WHERE "at" < now()'
    con.sql(sql).fetchall()
    binds.clear()
    relation = con.sql(sql)
    before = datetime.datetime.now(datetime.UTC)
    rows, moment = relation.to_arrow_table().to_pylist()[0].values()
    assert (rows, binds) == (1, [])
    assert before <= moment <= datetime.datetime.now(datetime.UTC)
    with pytest.raises(massively_duck.NotAccelerated, match="transaction"):
        con.begin().execute(sql)


def test_threads_get_their_own_values_while_a_view_changes(con):
    con.execute("CREATE VIEW v AS FROM t").configure(strict=False)
    low = [0]

    def ask(seed):
        rng, routes = random.Random(seed), set()
        with con.cursor() as cursor:
            for _ in range(60):
                below, at_least = rng.randrange(50, 120), low[0]
                ((rows,),) = cursor.execute("SELECT count(*) FROM v WHERE id < ?", [below]).fetchall()
                assert at_least <= below - rows <= low[0] + 1
                routes.add(cursor.last_decision.route)
        return routes

    with ThreadPoolExecutor(3) as pool:
        asked = [pool.submit(ask, seed) for seed in range(3)]
        for step in range(1, 5):
            time.sleep(0.04)
            con.execute(f"CREATE OR REPLACE VIEW v AS FROM t WHERE id >= {step}")
            low[0] = step
        assert all("kernel" in each.result() for each in asked)


def test_the_checking_mode_raises_for_a_wrong_plan_and_not_for_a_coincidence(monkeypatch, binds):
    monkeypatch.setenv("MASSIVELY_DUCK_CHECK_PLANS", "1")
    sql = "SELECT sum(k + {}) AS a, five_more(k) AS b FROM t"
    with massively_duck.connect(device="cpu", route="kernel", strict=True) as con:
        con.execute(SET_UP).execute("CREATE MACRO five_more(x) AS sum(x + 5)")
        for added in range(1, 7):
            binds.clear()
            assert con.execute(sql.format(added)).fetchall() == [(1795 + 600 * added, 4795)]
            assert binds
        monkeypatch.setattr(checking, "digest_of", lambda _: b"")
        for run in (con.execute, con.sql):
            with pytest.raises(AssertionError, match="not the one that a bind gives"):
                run(sql.format(7))


def test_under_auto_new_constants_count_as_repeats(monkeypatch):
    with massively_duck.connect(device="none") as con:
        monkeypatch.setattr(type(con._router), "worth_planning", lambda _, runs, rows: bool(runs and runs.times >= 3))
        monkeypatch.setattr(type(con._router.allowance), "covers_background", lambda *_: False)
        monkeypatch.setattr(obstacles, "MOST_OVERHEAD_MS", float("inf"))
        con.execute(SET_UP).pin("t")
        for run in (lambda n: con.execute(COUNT.format("t", n)), lambda n: con.execute(COUNT.format("t", "?"), [n])):
            reasons = [run(below).fetchall() and con.last_decision.reason for below in range(1, 7)]
            assert [reason == "not_worth_planning" for reason in reasons] == [True] * 3 + [False] * 3


def test_under_auto_a_declined_template_is_not_bound_for_each_constant(monkeypatch, binds):
    with massively_duck.connect(device="none") as con:
        monkeypatch.setattr(type(con._router), "worth_planning", lambda *_: True)
        con.execute(SET_UP).pin("t")
        binds.clear()
        for below in range(1, 5):
            assert len(con.execute(f"SELECT list(id) FROM t WHERE id < {below}").fetchone()[0]) == below
        assert len(binds) == 1
        con.execute("SELECT list(id) FROM t WHERE id < 1").fetchall()
        assert (con.last_decision.reason, len(binds)) == ("unsupported_aggregate", 1)
