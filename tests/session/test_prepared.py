"""`EXECUTE` is answered as the statement that it runs, with DuckDB's names, types and errors."""

import itertools

import duckdb
import pyarrow as pa
import pytest

import massively_duck
from massively_duck.session import background_planning, handover
from tests.oracle import Pair

SET_UP = """
CREATE TABLE t AS SELECT range::INT AS i, range % 3 AS k, DATE '2020-01-01' + range::INT AS day FROM range(100);
CREATE TABLE log (total HUGEINT);
PREPARE above AS SELECT sum(i) FROM t WHERE i > $1;
PREPARE since AS SELECT count(*) FROM t WHERE day >= $Start AND i < $stop;
PREPARE echo AS SELECT ?, sum(i), ? AS b FROM t;
PREPARE total AS SELECT sum(i) FROM t;
"""


def error_of(con, sql):
    with pytest.raises(duckdb.Error) as raised:
        con.execute(sql)
    return repr(raised.value)


def counting():
    numbers = itertools.count()
    return lambda: next(numbers)


@pytest.fixture
def pair():
    with Pair("none", "zonemap", strict=True) as pair:
        pair.run(SET_UP)
        yield pair


def test_kernels_answer_and_new_arguments_are_not_bound(monkeypatch):
    with Pair(strict=True) as pair:
        pair.run(f"{SET_UP} PREPARE groups AS SELECT k, sum(i) FROM t WHERE i > $1 GROUP BY k ORDER BY k")
        for low in range(3):
            assert pair.check(f"EXECUTE groups({low})").sql == f"EXECUTE groups({low})"
        assert pair.ours.explain("EXECUTE groups(9)").route == "kernel"
        monkeypatch.setattr(pair.ours._session.serialiser, "plan_of", None)
        for sql in ("EXECUTE groups(50)", "execute GROUPS (60);", "EXECUTE groups(60)"):
            assert pair.ours.execute(sql).fetchall() == pair.plain.execute(sql).fetchall()
            assert pair.ours.description == pair.plain.description
            assert pair.ours.last_decision.route == "kernel"


def test_arguments_keep_their_meaning(pair):
    for call in (
        *(f"above({value})" for value in ("1.5", "'7'", "-2", "1 + 1", "3::TINYINT", "abs(-4)", '"1" := 3')),
        "since(start := '2020-02-01', stop := 50)",
        "since(STOP => 60, start => DATE '2020-01-05')",
        "since(start := DATE '2020-03-01' - 7, stop := 1, stop := 90)",
        *(f"echo({values})" for values in ("1, 2.50", "'a,(', NULL", "[1, 2], 1e0", "1 + 1, 'it''s'")),
        "total()",
        "/* of all */ total -- rows",
    ):
        pair.check(f"EXECUTE {call}", "zonemap")


def test_arguments_that_duckdb_refuses(pair):
    refused = ("", "1, 2", "x := 1", "i", "(SELECT 1)", "'x'::INT", "'1'::VARCHAR", "1 // 0")
    for call in (*(f"above({each})" for each in refused), "total(1)", "echo(1, DATE '2020-13-01')", "echo(k, 1)", "no"):
        assert error_of(pair.ours, f"EXECUTE {call}") == error_of(pair.plain, f"EXECUTE {call}")
        assert (pair.ours.last_decision.sql, pair.ours.last_decision.route) == (f"EXECUTE {call}", "duckdb")
    pair.check_fails("EXECUTE above(?)", [1])
    pair.run("BEGIN")
    pair.check("EXECUTE above(1 + 2)", "zonemap")
    pair.check_fails("EXECUTE above('x'::INT)")


def test_an_argument_is_computed_once(pair):
    for con in (pair.ours.configure(strict=False), pair.plain):
        con.create_function("serial", counting(), [], "BIGINT", side_effects=True)
    for _ in range(2):
        assert pair.check("EXECUTE above(serial())", "duckdb").reason == "parameters"
    with pytest.raises(massively_duck.NotAccelerated, match="random"):
        pair.ours.configure(strict=True).execute("EXECUTE above(random())")


def test_a_name_stands_for_what_was_last_prepared(pair):
    pair.check("EXECUTE total", "zonemap")
    pair.run('PREPARE "TOTAL" AS SELECT max(i) FROM t')
    pair.check_fails("PREPARE total AS SELECT missing")
    pair.check("EXECUTE total", "zonemap")
    pair.check("PREPARE total AS SELECT min(i) FROM t; EXECUTE total", "zonemap")
    assert pair.ours.execute("PREPARE total AS SELECT count(*) FROM t; EXECUTE total").fetchall() == [(100,)]
    assert pair.ours.last_decision.route == "zonemap"
    with pytest.raises(duckdb.BinderException, match="does not exist"):
        pair.ours.cursor().execute("EXECUTE total")
    pair.run("DEALLOCATE PREPARE total")
    pair.check_fails("EXECUTE total")


@pytest.mark.parametrize(
    "script",
    [
        "PREPARE total AS UPDATE t SET i = 1",
        "PREPARE 'total' AS UPDATE t SET i = 1",
        "PREPARE total\u00a0 AS UPDATE t SET i = 1",
        "PREPARE total AS UPDATE t SET i = 1; -- all",
        "PREPARE total AS UPDATE t SET i = 1; SELECT missing",
        "PREPARE total AS WITH gone AS (DELETE FROM t WHERE i > 5 RETURNING i) SELECT count(*) FROM gone",
        "EXPLAIN ANALYZE PREPARE total AS UPDATE t SET i = 1",
    ],
)
def test_a_query_that_is_prepared_again_as_a_write_leaves_nothing_stale(pair, script):
    pair.check("EXECUTE total", "zonemap")
    for con in (pair.ours, pair.plain):
        try:
            con.execute(script).fetchall()
        except duckdb.BinderException:
            assert "missing" in script
    pair.run("EXECUTE total")
    pair.check("SELECT sum(i) FROM t", "zonemap")


def test_prepared_writes(pair):
    pair.run("PREPARE note AS INSERT INTO log SELECT sum(i) FROM t WHERE i > ?")
    pair.run("PREPARE add AS INSERT INTO t (i) VALUES (?)")
    for value in range(3):
        pair.check(f"EXECUTE note({value})", "zonemap")
        pair.run(f"EXECUTE add({value + 200})")
        pair.check("EXECUTE total", "zonemap")
    pair.run("EXPLAIN ANALYZE EXECUTE add(5)")
    pair.check("EXECUTE total", "zonemap")
    pair.check("FROM log", "duckdb")


def test_a_prepared_copy(pair, tmp_path):
    pair.run(f"PREPARE save AS COPY (SELECT sum(i), $1 FROM t WHERE i > $1) TO '{tmp_path}/out.csv'")
    for low in (1, 97):
        written = []
        for con in (pair.plain, pair.ours):
            assert con.execute(f"EXECUTE save({low})").fetchall() == [(1,)]
            written.append((tmp_path / "out.csv").read_text())
            (tmp_path / "out.csv").unlink()
        assert written[0] == written[1] and pair.ours.last_decision.route == "zonemap"


def test_names_are_bound_at_each_execute(pair):
    for change in (
        "CREATE SCHEMA other; CREATE TABLE other.t AS SELECT 7 AS i; USE other",
        "CREATE TEMP TABLE t AS SELECT 2.5 AS i",
        "DROP TABLE temp.t; USE main",
        "BEGIN; ALTER TABLE t ALTER i TYPE BIGINT; COMMIT",
    ):
        pair.run(change)
        pair.check("EXECUTE above(1)", "zonemap")
    pair.run("DROP TABLE t")
    pair.check_fails("EXECUTE above(1)")


def test_what_duckdb_keeps_from_the_prepare_is_left_to_it(pair):
    pair.ours.configure(strict=False)
    pair.run("PREPARE half AS SELECT sum(i) FROM t WHERE i > 99 / 2 + 0.5; SET integer_division = true")
    assert pair.check("EXECUTE half", "duckdb").reason == "prepared"
    pair.run("RESET integer_division")
    pair.check("EXECUTE half", "zonemap")

    frame = pa.table({"v": [1, 2]})
    pair.ours.execute("PREPARE kept AS SELECT sum(v) FROM frame WHERE v > $1")
    pair.plain.execute("PREPARE kept AS SELECT sum(v) FROM frame WHERE v > $1")
    frame = pa.table({"v": [10]})  # noqa: F841
    pair.run("BEGIN")
    assert pair.ours.execute("EXECUTE kept(0)").fetchall() == pair.plain.execute("EXECUTE kept(0)").fetchall()
    assert pair.ours.last_decision.route == "duckdb"
    pair.run("COMMIT")


def test_files_are_listed_at_each_execute(pair, tmp_path):
    for part in range(2):
        pair.plain.execute(f"COPY t TO '{tmp_path}/{part}.parquet'")
        if not part:
            pair.run(f"PREPARE files AS SELECT sum(i) FROM '{tmp_path}/*.parquet' WHERE i > $1")
        pair.check("EXECUTE files(3)", "zonemap")


def test_a_registered_frame_is_found_at_each_execute(pair):
    for value in (1, 2):
        frame = pa.table({"v": [value]})
        for con in (pair.ours, pair.plain):
            con.register("named", frame)
        if value == 1:
            pair.run("PREPARE framed AS SELECT sum(v) FROM named")
        pair.check("EXECUTE framed", "zonemap")


def test_the_owner_of_a_loaded_connection_may_prepare_something_else():
    plain = duckdb.connect()
    with massively_duck.load(plain, device="none", route="zonemap") as con:
        assert con.execute(SET_UP).execute("EXECUTE total").fetchall() == [(4950,)]
        assert con.last_decision.route == "zonemap"
        plain.execute("PREPARE total AS SELECT sum(k) FROM t")
        assert con.execute("EXECUTE total").fetchall() == [(99,)]
        plain.execute("PREPARE total AS UPDATE t SET i = 1")
        assert con.execute("SELECT sum(i) FROM t").fetchall() == [(4950,)]
        assert con.execute("EXECUTE total").execute("SELECT sum(i) FROM t").fetchall() == [(100,)]


def test_explain_is_duckdbs_own(pair):
    pair.check("EXECUTE above(1)", "zonemap")
    for sql in ("EXPLAIN SELECT sum(i) FROM t", "EXPLAIN EXECUTE above(1)", "EXPLAIN (FORMAT json) EXECUTE total"):
        assert pair.check(sql, "duckdb").sql == sql
    for sql in ("EXPLAIN ANALYZE SELECT sum(i) FROM t", "EXPLAIN ANALYZE EXECUTE above(1)"):
        ((key, plan),) = pair.ours.execute(sql).fetchall()
        assert key == "analyzed_plan" and "Ungrouped Aggregate" in plan and "massively_duck" not in plan
        assert (pair.ours.last_decision.sql, pair.ours.last_decision.reason) == (sql, "statement")


def test_auto_plans_an_execute_in_the_background(monkeypatch):
    monkeypatch.setattr(handover, "_is_worth_it", lambda *_: True)
    monkeypatch.setattr(background_planning, "is_tiny", lambda rows: False)
    with Pair("none", "auto") as pair:
        pair.run(SET_UP)
        decision = pair.check("EXECUTE echo(1, 2)", "duckdb")
        assert decision.sql == "EXECUTE echo(1, 2)" and "zonemap" in decision.estimates_ms
        pair.ours.configure(route="zonemap")
        pair.check("EXECUTE echo(1, 2)", "zonemap")
