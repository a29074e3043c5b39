"""Every way to a result goes by the route, obeys strict mode and sets `last_decision`."""

import contextlib
import inspect
import io

import duckdb
import polars as pl
import pyarrow as pa
import pytest

import massively_duck
from tests.oracle import Pair

SET_UP = "CREATE TABLE t AS SELECT range AS v, range % 3 AS k FROM range(100); CREATE TABLE sink (s BIGINT)"
SERVED, REFUSED = "SELECT max(v) AS s FROM t", "SELECT max(v * k) AS s FROM t"


def shown(relation):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        relation.show()
    return text.getvalue()


WAYS = {
    "fetchall": lambda r: r.fetchall(),
    "fetchnumpy": lambda r: r.fetchnumpy()["s"].tolist(),
    "df": lambda r: r.df().to_dict(),
    "to_arrow_table": lambda r: r.to_arrow_table(),
    "to_arrow_reader": lambda r: r.to_arrow_reader().read_all(),
    "arrow": lambda r: r.arrow().read_all(),
    "stream": lambda r: pa.table(r),
    "pl": lambda r: r.pl().to_dicts(),
    "lazy": lambda r: r.pl(lazy=True).collect().to_dicts(),
    "lazy and filtered": lambda r: r.pl(lazy=True).filter(pl.col("s") > 1).select("s").head(3).collect().to_dicts(),
    "to_dicts": lambda r: r.to_dicts(),
    "iter_rows": lambda r: list(r.iter_rows()),
    "show": shown,
    "repr": repr,
    "preview": lambda r: r.preview(),
    "notebook": lambda r: r._repr_mimebundle_(),
    "column": lambda r: r.s.fetchall(),
    "query": lambda r: r.query("named", "FROM named").fetchall(),
    "materialize": lambda r: r.materialize().columns,
}


@pytest.fixture(scope="module")
def pair():
    with Pair("none", "zonemap", strict=True) as pair:
        pair.run(SET_UP)
        yield pair


@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_a_relation(pair, way):
    pair.ours.execute("SELECT 1").fetchall()
    assert WAYS[way](pair.ours.sql(SERVED)) == WAYS[way](pair.plain.sql(SERVED))
    assert pair.ours.last_decision.route == "zonemap"
    with pytest.raises(Exception, match=r"\[\w+\]") as raised:
        WAYS[way](pair.ours.sql(REFUSED))
    assert f"[{pair.ours.last_decision.reason}]" in str(raised.value) and "v * k" in pair.ours.last_decision.sql


def test_len_shape_and_describe_are_aggregates_of_their_own(pair):
    rows = pair.ours.table("t")
    assert (len(rows), rows.shape, pair.ours.last_decision.route) == (100, (100, 2), "zonemap")
    with pytest.raises(massively_duck.NotAccelerated, match="Zone maps"):
        rows.describe().fetchall()


@pytest.mark.parametrize("name", ["torch", "tf"])
def test_tensors_come_by_the_same_call(pair, name):
    """Strict mode raises before the library, which need not be installed, is imported."""
    with pytest.raises(massively_duck.NotAccelerated):
        getattr(pair.ours.sql(REFUSED), name)()


def test_no_other_method_of_a_relation_reaches_the_plain_connection():
    """Any that a new DuckDB adds must be diverted, or be found to run no query."""
    plain, ours = duckdb.DuckDBPyRelation, massively_duck.client.native_relation.Relation
    running = ("_seam.submit(", "_run_now(", "DuckDBPyRelation._make(")
    methods = {name: member for name, member in vars(plain).items() if inspect.isfunction(member)}
    found = {name for name, member in methods.items() if any(call in inspect.getsource(member) for call in running)}
    assert "pl" in found and found <= vars(ours).keys()


def test_a_lazy_frame_has_duckdbs_names_and_sees_later_rows():
    with Pair(strict=True) as pair:
        pair.run(SET_UP)
        sql = "SELECT k, sum(v) AS s, count(*) AS s FROM t WHERE v > ? GROUP BY k ORDER BY k"
        ours, plain = (con.sql(sql, params=[5]).pl(lazy=True) for con in (pair.ours, pair.plain))
        assert pair.ours.last_decision is None
        pair.run("INSERT INTO t VALUES (7, 1)")
        assert ours.collect_schema() == plain.collect_schema() and ours.collect().equals(plain.collect())
        assert pair.ours.last_decision.route == "kernel"


def test_map_runs_its_input_inside_duckdb_and_strict_mode_says_so(pair):
    assert len(pair.ours.table("t").map(lambda frame: frame).fetchall()) == 100
    with pytest.raises(massively_duck.NotAccelerated, match="source"):
        pair.ours.sql(SERVED).map(lambda frame: frame).fetchall()


def test_executemany_takes_an_iterator(pair):
    assert pair.ours.executemany(f"{SERVED} WHERE v < ?", iter([[5], [9]])).fetchall() == [(8,)]
    assert pair.ours.last_decision.route == "zonemap"


@pytest.mark.parametrize("route", ["auto", "zonemap"])
def test_the_last_decision_is_of_the_last_query(route):
    with massively_duck.connect(device="none", route=route) as con:
        con.execute(SET_UP).execute("PREPARE one AS SELECT 1")
        for sql in (
            *("FROM t LIMIT 1", "EXECUTE one", "DESCRIBE t", "SHOW TABLES", "CALL pragma_version()", "PRAGMA version"),
            *(f"EXPLAIN {SERVED}", f"EXPLAIN ANALYZE {SERVED}", f"{SERVED}; DELETE FROM sink", "FROM md_resident()"),
            *(f"UPDATE sink SET s = ({SERVED})", "WITH gone AS (DELETE FROM sink RETURNING s) FROM gone"),
            *("SELECT missing", "SELECT error('no')", "SELECT sum(missing) FROM t", "SELECT FROM FROM"),
        ):
            con.execute(SERVED).fetchall()
            with contextlib.suppress(duckdb.Error):
                con.execute(sql).fetchall()
            assert (con.last_decision.sql, con.last_decision.route) == (sql, "duckdb")
        con.executemany("SELECT ?", [[1], [2]]).fetchall()
        assert con.last_decision.sql == "SELECT ?"
        con.sql(SERVED).explain()
        assert con.last_decision.sql.startswith("EXPLAIN")
        con.sql("DESCRIBE t").union(con.sql("DESCRIBE sink")).fetchall()
        assert "sink" in con.last_decision.sql

        con.execute(SERVED).fetchall()
        for sql in ("BEGIN", "INSERT INTO sink VALUES (1)", "COMMIT", "SET threads = 2", f"CREATE VIEW v AS {SERVED}"):
            assert con.execute(sql).last_decision.sql == SERVED


def test_an_interrupted_query_is_the_last_one(pair, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    pair.check(SERVED, "zonemap")
    database = pair.ours._session.database
    monkeypatch.setattr(database, "paths", database.paths._replace(start=interrupt))
    with pytest.raises(KeyboardInterrupt):
        pair.ours.execute("SELECT min(v) FROM t")
    assert (pair.ours.last_decision.sql, pair.ours.last_decision.reason) == ("SELECT min(v) FROM t", "interrupted")
