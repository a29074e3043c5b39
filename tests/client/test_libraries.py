"""The real client libraries reach the kernels, by the recipes in docs/clients.md."""

import pytest

import massively_duck

pytestmark = pytest.mark.filterwarnings("ignore")

QUERY = "SELECT region, sum(amount) AS total FROM sales GROUP BY region ORDER BY region"
TOTALS = [("0", 2450), ("1", 2500)]


@pytest.fixture
def con():
    with massively_duck.connect(device="cpu", route="kernel", strict=True) as con:
        con.execute("CREATE TABLE sales AS SELECT (range % 2)::VARCHAR AS region, range AS amount FROM range(100)")
        yield con
        assert con.decisions().filter("route = 'kernel'").fetchall()


def test_pandas(con):
    import pandas as pd

    assert list(pd.read_sql(QUERY, con).itertuples(index=False)) == TOTALS


def test_polars(con):
    import polars as pl

    frame = pl.read_database(QUERY, con)
    assert (frame.rows(), frame.schema["total"]) == (TOTALS, pl.Decimal(38, 0))


def test_ibis(con):
    import ibis

    backend = ibis.duckdb.from_connection(con)
    sales = backend.table("sales")
    totals = sales.group_by("region").agg(total=sales.amount.sum()).order_by("region")
    assert list(totals.execute().itertuples(index=False)) == TOTALS
    assert sales.group_by("region").agg(n=sales.count()).to_pyarrow_batches().read_all()["n"].to_pylist() == [50, 50]


def test_sqlalchemy(con):
    import sqlalchemy as sa
    from duckdb_engine import ConnectionWrapper

    engine = sa.create_engine("duckdb://", creator=lambda: ConnectionWrapper(con.cursor()))
    sales = sa.table("sales", sa.column("region"), sa.column("amount"))
    query = sa.select(sales.c.region, sa.func.sum(sales.c.amount)).where(sales.c.amount >= 0).group_by("region")
    with engine.connect() as connection:
        assert connection.execute(query.order_by("region").limit(5)).fetchall() == TOTALS
    engine.dispose()


def test_narwhals(con):
    import narwhals as nw

    totals = nw.from_native(con.table("sales")).group_by("region").agg(nw.col("amount").sum()).sort("region")
    assert totals.collect().rows() == TOTALS


def test_jupysql(con, ipython, tmp_path, monkeypatch):
    # Keeps its usage reports and update check off the network, and its files out of the home folder.
    monkeypatch.setenv("PLOOMBER_STATS_ENABLED", "false")
    monkeypatch.setenv("PLOOMBER_VERSION_CHECK_DISABLED", "1")
    monkeypatch.setenv("PLOOMBER_HOME_DIR", str(tmp_path))
    ipython.push({"con": con.cursor()})
    ipython.run_line_magic("load_ext", "sql")
    ipython.run_line_magic("sql", "con")
    assert [tuple(row) for row in ipython.run_line_magic("sql", QUERY)] == TOTALS
