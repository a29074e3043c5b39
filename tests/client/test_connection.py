"""The connection, its relations and the module behave as DuckDB's, in every form of statement."""

import datetime
import os
import re
import signal
import threading
from contextlib import suppress
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

import massively_duck
from massively_duck.session.results import result_scan
from tests.oracle import Pair

SET_UP = """CREATE TABLE t AS SELECT range::INTEGER AS id, (range % 3)::VARCHAR AS k, (range / 4)::DECIMAL(9, 2) AS v,
DATE '2024-01-01' + range::INTEGER AS day FROM range(1000)"""
TOTAL = "SELECT sum(v), count(*) AS n, max(day) FROM t"


@pytest.fixture
def pair():
    with Pair("none", "zonemap", strict=True) as pair:
        pair.run(SET_UP)
        yield pair


@pytest.fixture
def kernels():
    with Pair("cpu", "kernel", strict=True) as pair:
        pair.run(SET_UP)
        yield pair


def test_the_module_offers_all_that_duckdb_does():
    from massively_duck.sqltypes import INTEGER

    assert set(duckdb.__all__) < set(massively_duck.__all__)
    assert all(hasattr(massively_duck, name) for name in massively_duck.__all__)
    assert massively_duck.BinderException is duckdb.BinderException
    assert INTEGER is duckdb.sqltypes.INTEGER


def test_module_level_functions_use_the_default_connection(pair):
    frame = pa.table({"v": [1, 2]})  # noqa: F841
    massively_duck.set_default_connection(pair.ours)
    assert massively_duck.sql("SELECT sum(v) FROM frame").fetchall() == [(3,)]
    massively_duck.execute("SELECT count(*) FROM t")
    assert (massively_duck.fetchall(), massively_duck.description()[0][0]) == ([(1000,)], "count_star()")
    assert pair.ours.last_decision.route == "zonemap"
    massively_duck.close()

    duckdb.execute("CREATE TABLE made_by_duckdb AS SELECT 1 AS v")
    assert massively_duck.table("made_by_duckdb").sum("v").fetchall() == [(1,)]
    massively_duck.close()


FETCHES = {
    "fetchall": lambda con: (con.description, con.rowcount, con.fetchall(), con.fetchall()),
    "fetchone": lambda con: (con.fetchone(), con.fetchone()),
    "fetchmany": lambda con: con.fetchmany(size=2),
    "numpy": lambda con: repr(con.fetchnumpy()),
    "df": lambda con: (frame := con.df()).to_dict() | {"types": list(frame.dtypes)},
    "arrow": lambda con: (con.description, con.to_arrow_table(), con.to_arrow_table(), con.fetchall(), con.description),
    "reader": lambda con: con.to_arrow_reader().read_all(),
}


@pytest.mark.filterwarnings("ignore:Arrow output on a DB-API result")
@pytest.mark.parametrize("name", FETCHES)
@pytest.mark.parametrize("most_udf_values", [0, 1000])
def test_every_way_to_fetch(pair, monkeypatch, name, most_udf_values):
    monkeypatch.setattr(result_scan, "MOST_UDF_VALUES", most_udf_values)
    for fetch in (FETCHES[name], FETCHES["arrow"], FETCHES[name], FETCHES[name]):
        assert fetch(pair.ours.execute(TOTAL)) == fetch(pair.plain.execute(TOTAL))
        assert pair.ours.last_decision.route == "zonemap"


@pytest.mark.parametrize(
    "read",
    [
        lambda rel: (rel.columns, rel.types, rel.fetchall()),
        lambda rel: rel.to_arrow_table(),
        lambda rel: rel.to_arrow_reader().read_all(),
        lambda rel: pa.table(rel),
        lambda rel: rel.pl().to_dicts(),
        lambda rel: rel.materialize().fetchall(),
        str,
    ],
)
def test_every_way_to_read_a_relation(pair, read):
    pair.ours.configure(strict=False)
    for _ in range(3):
        assert read(pair.ours.sql(TOTAL)) == read(pair.plain.sql(TOTAL))
    assert pair.ours.decisions().filter("route = 'zonemap'").count("*").fetchall() == [(3,)]


def test_a_chain_stays_lazy_and_runs_as_one_plan(kernels):
    def chain(con):
        small = con.table("t").filter("id < 10").set_alias("s")
        return con.table("t").join(small, "id").filter("s.v > 0").aggregate("s.k, sum(t.v)", "s.k").order("1")

    ours = chain(kernels.ours)
    assert isinstance(ours, duckdb.DuckDBPyRelation)
    assert kernels.ours.last_decision is None
    kernels.run("DELETE FROM t WHERE id = 4")
    assert ours.fetchall() == chain(kernels.plain).fetchall()
    assert kernels.ours.last_decision.route == "kernel"
    assert ours.pl(lazy=True).collect().height == 3


@pytest.mark.parametrize("setting", ["TimeZone = 'Asia/Tokyo'", "arrow_output_version = '1.5'"])
def test_a_large_result_is_what_duckdb_would_export(kernels, setting):
    kernels.run(f"""
        SET {setting};
        CREATE TABLE wide AS SELECT to_timestamp(range) AS stamp, nullif(range % 130000, 7)::VARCHAR AS k,
            (range % 9)::DECIMAL(5, 1) AS v FROM range(400000)
    """)
    sql = "SELECT count(*) AS n, k, max(stamp), min(v), sum(v) FROM wide GROUP BY k"
    for query in (sql, f"SELECT n + 1, k FROM ({sql})"):
        ours, plain = (con.sql(query).to_arrow_table().sort_by("k") for con in (kernels.ours, kernels.plain))
        assert ours.equals(plain, check_metadata=True)
        assert kernels.ours.last_decision.route == "kernel"
    assert kernels.ours.sql(sql).pl().sort("k").equals(kernels.plain.sql(sql).pl().sort("k"))


@pytest.mark.parametrize(
    "sql, parameter_lists",
    [
        ("SELECT sum(v) FROM t WHERE id > ?", [[1], [1.5], [Decimal("997.5")], ["998"], [2**40]]),
        ("SELECT max(id) * ?, '?' FROM t WHERE id < ?", [(2, 10), (-0.5, 10), (True + 1, 20)]),
        ("SELECT count(*) FROM t WHERE day < $2 AND id >= $1", [[3, datetime.date(2024, 2, 1)], [4, "2024-03-01"]]),
        ("SELECT sum(v), $Note FROM t WHERE id >= $low", [{"low": 5, "note": "'; --"}, {"low": 6, "note": [1]}]),
    ],
)
def test_parameters(pair, sql, parameter_lists):
    for parameters in parameter_lists * 2:
        pair.check(sql, "zonemap", parameters)
        assert pair.ours.execute(sql, parameters).fetchall() == pair.plain.execute(sql, parameters).fetchall()
        assert pair.ours.description == pair.plain.description


def test_names_follow_the_literals(pair):
    for value in ("1", "2", "2.5", "2.55"):
        for sql in (f"SELECT sum(v) * {value} FROM t", f"SELECT sum(v) * {value} AS total FROM t"):
            assert pair.ours.execute(sql).description == pair.plain.execute(sql).description
            assert pair.ours.fetchall() == pair.plain.fetchall()


def test_executemany_scripts_and_parsed_statements(pair):
    for run in (
        lambda con: con.executemany("SELECT sum(v) FROM t WHERE id < ?", [[10], [20]]),
        lambda con: con.execute("DELETE FROM t WHERE id < 5; SELECT 1; SELECT sum(v) FROM t WHERE id < ?;", [30]),
        lambda con: con.sql("DELETE FROM t WHERE id < 9; SELECT min(id) FROM t"),
        lambda con: con.execute(con.extract_statements(TOTAL)[0]),
    ):
        before = pair.ours.last_decision
        assert run(pair.ours).fetchall() == run(pair.plain).fetchall()
        assert pair.ours.last_decision is not before
        assert pair.ours.last_decision.route == "zonemap"


@pytest.mark.parametrize(
    "statement, read",
    [
        (f"CREATE TABLE made AS {TOTAL};", "FROM made"),
        (f"CREATE OR REPLACE TEMP TABLE made(a, b, c) AS ({TOTAL}) -- done", "FROM made"),
        ("INSERT INTO t (id, v) SELECT max(id) + 1, avg(v) FROM t", "FROM t"),
        ("INSERT INTO t BY NAME WITH w AS (FROM t) SELECT min(day) AS day FROM w", "FROM t"),
        (f"COPY ({TOTAL}) TO 'out.csv' (HEADER)", "FROM 'out.csv'"),
    ],
)
def test_an_aggregate_inside_a_write(pair, tmp_path, monkeypatch, statement, read):
    monkeypatch.chdir(tmp_path)
    expected = pair.plain.execute(statement).fetchall(), pair.plain.sql(read).to_arrow_table()
    counted = pair.ours.execute(statement).fetchall()
    assert (pair.ours.last_decision.route, pair.ours.last_decision.sql) == ("zonemap", statement)
    assert (counted, pair.ours.sql(read).to_arrow_table()) == expected


def test_a_relation_that_writes_its_aggregate(pair):
    pair.ours.table("t").aggregate("sum(id) AS total").create("made")
    assert pair.ours.last_decision.route == "zonemap"
    assert pair.ours.table("made").fetchall() == [(499500,)]


@pytest.mark.parametrize("listed", ["", "IN ('0', '2')"])
def test_pivot(kernels, listed):
    kernels.check(f"PIVOT (SELECT k, v, id % 2 AS odd FROM t) ON k {listed} USING sum(v) GROUP BY odd")


@pytest.mark.parametrize(
    "sql, parameters",
    [
        ("SELECT sum(missing) FROM t", None),
        ("SELECT sum(v) FROM missing", None),
        ("SELECT sum(v FROM t", None),
        ("SELECT sum(id)::TINYINT FROM t", None),
        ("SELECT sum(k::DATE - day) FROM t", None),
        ("SELECT sum(v) FROM t WHERE id > ?", [1, 2]),
        ("SELECT sum(v) FROM t WHERE id > ?", None),
    ],
)
def test_errors_are_duckdbs_even_in_strict_mode(pair, sql, parameters):
    errors = []
    for con in (pair.plain, pair.ours, pair.ours):
        with pytest.raises(duckdb.Error) as raised:
            con.execute(sql, parameters).fetchall()
        errors.append((raised.type, str(raised.value)))
    assert len(set(errors)) == 1


def test_strict_refuses_only_aggregates(pair):
    pair.check("SELECT id FROM t WHERE id = 1", "duckdb")
    with pytest.raises(massively_duck.NotAccelerated) as refused:
        pair.ours.execute("SELECT median(v) FROM t")
    assert refused.value.reason == pair.ours.last_decision.reason
    pair.ours.configure(strict=False)
    pair.check("SELECT median(v) FROM t", "duckdb")
    pair.ours.configure(route="duckdb")
    assert pair.check(TOTAL, "duckdb").reason == "requested"


def test_inspection_leaves_a_half_fetched_result_alone(pair):
    con, relation = pair.ours, pair.ours.table("t")
    assert con.execute("FROM range(500000)").fetchone() == (0,)
    assert len(con.pin(relation, ["v"]).resident()) == 1
    assert con.explain(TOTAL).route == "zonemap"
    assert len(con.pin("t").resident()) == 4
    con.unpin("t")
    assert con.cursor().execute(TOTAL).fetchall() == pair.plain.execute(TOTAL).fetchall()
    assert con.last_decision.route == "zonemap"
    with pytest.raises(duckdb.ResourceInUseException):
        con.sql(TOTAL).fetchall()
    assert con.fetchone() == (1,)


def test_explain_runs_and_loads_nothing(pair):
    assert "Scan t" in str(pair.ours.explain(TOTAL))
    assert pair.ours.explain("DELETE FROM t").route == "duckdb"
    assert pair.ours.resident().fetchall() == pair.ours.decisions().fetchall() == []
    assert pair.ours.last_decision is None


def test_interrupt_stops_a_load_and_leaves_the_connection_usable(pair, monkeypatch):
    from massively_duck.sources.export import Export

    batches = Export.__iter__

    def endless(export):
        first = next(batches(export))
        pair.ours.interrupt()
        yield from [first] * 1000
        pytest.fail("the load went on")

    with monkeypatch.context() as patch, pytest.raises(duckdb.InterruptException):
        patch.setattr(Export, "__iter__", endless)
        pair.ours.sql(TOTAL).fetchall()
    pair.check(TOTAL, "zonemap")


def test_an_open_reader_keeps_its_rows_when_another_query_comes(pair):
    late = "SELECT range FROM range(3000000) UNION ALL SELECT count(*) FROM t WHERE id < {}"
    for _ in range(2):
        pair.ours.sql(late.format(5)).to_arrow_table()
    other = pair.ours.sql(late.format(5))
    reader = pair.ours.sql(late.format(7)).to_arrow_reader(1000)
    reader.read_next_batch()
    with suppress(duckdb.ResourceInUseException):  # Unless DuckDB has read ahead to the end.
        other.fetchall()
    assert reader.read_all()[0][-1].as_py() == 7


def test_ctrl_c_during_the_rest_of_a_query_does_not_run_it_again(pair):
    endless = "SELECT count(*) FROM t UNION ALL FROM range(5000000000) WHERE hash(range) = 1 ORDER BY 1"
    pair.ours.configure(strict=False).explain(endless)
    pair.ours.pin("t")
    # DuckDB notices the signal only between tasks, so the second timer ends its one long task.
    timers = [threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]), threading.Timer(0.6, pair.ours.interrupt)]
    for timer in timers:
        timer.start()
    with pytest.raises(KeyboardInterrupt):
        pair.ours.sql(endless).fetchall()
    for timer in timers:
        timer.cancel()
        timer.join()
    pair.check(TOTAL, "zonemap")


@pytest.mark.parametrize("end", ["; -- done; really", ";\r\n\r\n/* é; */ ;\r\n-- DELETE FROM t;\r\n"])
def test_comments_after_the_last_semicolon(kernels, end):
    for statement in (
        f"{TOTAL} WHERE k <> 'é;'",
        f"SELECT 1; {TOTAL}",
        f"CREATE TABLE made AS {TOTAL}",
        f"INSERT INTO made {TOTAL}",
        "SELECT count(*), max(n) FROM made",
        "PIVOT (SELECT k, v FROM t) ON k USING sum(v)",
        "SELECT column_name, max FROM (SUMMARIZE t)",
        f"PREPARE p AS {TOTAL} WHERE id < $1{end}\nEXECUTE p(7)",
        "EXECUTE p(9)",
    ):
        before = kernels.ours.last_decision
        assert kernels.ours.execute(statement + end).fetchall() == kernels.plain.execute(statement + end).fetchall()
        assert kernels.ours.last_decision is not before and kernels.ours.last_decision.route == "kernel"
    for bound in range(4):
        kernels.check(f"{TOTAL} WHERE id > {bound}{end}")
        kernels.check(f"{TOTAL} WHERE id > ?{end}", params=[bound])


def test_explain_takes_what_can_be_run(kernels):
    con, frame = kernels.ours, pa.table({"v": [1, 2]})
    for given in (
        con.extract_statements(TOTAL)[0],
        con.sql("FROM t WHERE id > ?", params=[3]).aggregate("k, sum(v)"),
        con.from_arrow(frame).sum("v"),
        con.sql("SELECT sum(v) FROM frame"),
    ):
        assert con.explain(given).route == "kernel"
    assert "one statement" in con.explain(f"SELECT 1; {TOTAL}").detail


@pytest.mark.parametrize("sql", ["SELEC sum(v) FROM t", f"{TOTAL}; oops", f"{TOTAL} WHERE id > ?"])
def test_explain_raises_what_a_run_would(pair, sql):
    with pytest.raises(duckdb.Error) as expected:
        pair.plain.execute(sql)
    with pytest.raises(expected.type, match=re.escape(str(expected.value))):
        pair.ours.explain(sql)


@pytest.mark.parametrize(
    "call, error, cause",
    [
        (lambda con: con.explain(None), TypeError, "SQL or a relation"),
        (lambda con: con.pin("t", [1]), TypeError, "list of names"),
        (lambda con: con.pin(con.cursor().table("t")), duckdb.InvalidInputException, "another connection"),
        (lambda con: con.pin(os.path.dirname(__file__)), duckdb.Error, "pass a relation"),
        (lambda con: con.pin("read_csv('a.csv', delim = ';')"), duckdb.Error, "pass a relation"),
        (lambda con: con.append(None, pa.table({"v": [1]})), TypeError, "incompatible function arguments"),
        (lambda con: con.appender(None), TypeError, "incompatible function arguments"),
        (lambda con: con.unregister(None), TypeError, "incompatible function arguments"),
    ],
)
def test_a_wrong_argument_is_named(pair, call, error, cause):
    with pytest.raises(error, match=cause):
        call(pair.ours)


@pytest.mark.parametrize("typo", ["SELEC sum(v) FROM t", "CREATE TABEL u (a INT)", "%sql FROM t"])
def test_a_mistyped_statement_costs_neither_columns_nor_the_open_result(pair, typo):
    pair.check(TOTAL, "zonemap")
    for con in (pair.plain, pair.ours):
        con.execute("SELECT id FROM t LIMIT 2")
        for run in (con.execute, con.execute, lambda sql, con=con: con.executemany(sql, [[]])):
            with pytest.raises(duckdb.ParserException):
                run(typo)
        assert con.fetchall() == [(0,), (1,)]
    assert not pair.check(TOTAL, "zonemap").load_ms
    for con in (pair.plain, pair.ours):
        with pytest.raises(duckdb.ParserException):
            con.begin().execute(typo)
        with pytest.raises(duckdb.Error, match="aborted"):
            con.execute(TOTAL)
        with pytest.raises(duckdb.ParserException):
            con.rollback().execute(f"DELETE FROM t WHERE id < 5; {typo}")
    pair.check(TOTAL, "zonemap")


def test_a_write_is_seen_though_what_follows_it_cannot_be_parsed(pair):
    pair.check(TOTAL, "zonemap")
    for con in (pair.plain, pair.ours):
        with pytest.raises(duckdb.ParserException):
            con.execute("WITH a AS (SELECT 1) DELETE FROM t WHERE id < 5;\xa0")
    assert pair.check(TOTAL, "zonemap").load_ms


@pytest.mark.parametrize("blank", ["", "\n;", "-- DELETE FROM t"])
def test_an_empty_statement_keeps_the_columns(pair, blank):
    pair.check(TOTAL, "zonemap")
    assert pair.ours.execute(blank) is pair.plain.execute(blank) is None
    assert not pair.check(TOTAL, "zonemap").load_ms
