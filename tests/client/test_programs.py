"""Real programs that import only `duckdb` reach the kernels, by the recipes in docs/clients.md."""

import json
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

import massively_duck
from tests.client.test_install import QUERY, SALES, TOTALS
from tests.oracle import skip_outside_ci

pytestmark = pytest.mark.filterwarnings("ignore")

DBT = Path(sys.prefix) / "dbt"  # The Makefile installs it there.
RUN = (sys.executable, "-m", "massively_duck", "run", "--device", "cpu", "--route", "kernel")

STREAMLIT_APP = """
import duckdb
import streamlit as st

con = st.cache_resource(lambda: duckdb.connect({path!r}, read_only=True))().cursor()
least = st.slider("Least amount", 0, 99, 10)
query = "SELECT region, sum(amount) AS total FROM sales WHERE amount >= ? GROUP BY region ORDER BY region"
st.dataframe(con.execute(query, [least]).df())
"""

MARIMO_NOTEBOOK = f"""
import marimo

app = marimo.App()

@app.cell
def _():
    import marimo as mo
    import polars as pl
    frame = pl.DataFrame({{"region": ["0", "1"] * 50, "amount": range(100)}})
    return mo, frame

@app.cell
def _(mo, frame):
    totals = mo.sql("{QUERY.replace("sales", "frame")}", output=False)
    print([(region, int(total)) for region, total in totals.rows()])

if __name__ == "__main__":
    app.run()
"""

DBT_PROJECT = {
    "dbt_project.yml": "{name: shop, profile: shop, flags: {send_anonymous_usage_stats: false}}",
    "models/totals.sql": "{{ config(materialized='table') }}" + QUERY,
    "models/most.py": "def model(dbt, session):\n    return dbt.ref('totals').max('total')",
}


@pytest.fixture
def database(tmp_path):
    with duckdb.connect(tmp_path / "shop.db") as con:
        con.execute(SALES)
    return str(tmp_path / "shop.db")


@pytest.fixture
def log(tmp_path):
    return tmp_path / "decisions.jsonl"


@pytest.fixture
def installed(log):
    massively_duck.install(device="cpu", route="kernel", decision_log=log)
    yield
    massively_duck.uninstall()


def routes_of_sums(log):
    decisions = map(json.loads, log.read_text().splitlines())
    return [decision["route"] for decision in decisions if "sum(" in decision.get("sql", "").lower()]


def errors_of(command, folder, *paths):
    """It runs with its home in `folder`, and with usage reports and update checks off."""
    variables = {
        "HOME": str(folder),
        "DO_NOT_TRACK": "1",
        "MARIMO_SKIP_UPDATE_CHECK": "1",
        "MASSIVELY_DUCK_SUMMARY": "1",
    }
    variables["PYTHONPATH"] = os.pathsep.join(map(str, [*paths, os.environ["PYTHONPATH"]]))
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stderr


def test_ibis_by_connect(database, installed, log):
    import ibis

    backend = ibis.duckdb.connect(database)
    sales = backend.table("sales")
    totals = sales.group_by("region").agg(total=sales.amount.sum()).order_by("region")
    assert list(totals.execute().itertuples(index=False)) == TOTALS
    assert backend.list_tables() == ["sales"]
    backend.disconnect()
    assert routes_of_sums(log) == ["kernel"]


def test_sqlalchemy_by_url(database, installed, log):
    import sqlalchemy as sa

    engine = sa.create_engine(f"duckdb:///{database}")
    with engine.connect() as connection:
        assert connection.execute(sa.text(QUERY)).fetchall() == TOTALS
    engine.dispose()
    assert routes_of_sums(log) == ["kernel"]


def test_streamlit(database, installed, log, monkeypatch):
    monkeypatch.setenv("STREAMLIT_BROWSER_GATHER_USAGE_STATS", "false")
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # Streamlit leaves the app there.
    import streamlit as st
    from streamlit.testing.v1 import AppTest

    app = AppTest.from_string(STREAMLIT_APP.format(path=database), default_timeout=120).run()
    assert not app.exception and app.dataframe[0].value["total"].tolist() == [2430, 2475]
    assert app.slider[0].set_value(98).run().dataframe[0].value["total"].tolist() == [98, 99]
    st.cache_resource.clear()
    assert routes_of_sums(log) == ["kernel", "kernel"]


def test_marimo(tmp_path, log):
    (tmp_path / "notebook.py").write_text(MARIMO_NOTEBOOK)
    # An export runs the cells in a kernel of marimo's, in a process of its own, as the editor does.
    errors_of([*RUN, "--decision-log", log, "marimo", "export", "html", "notebook.py", "-o", "page.html"], tmp_path)
    assert str(TOTALS) in (tmp_path / "page.html").read_text()
    assert routes_of_sums(log) == ["kernel"]


@pytest.mark.parametrize("way", ["run", "plugin"])
def test_dbt(way, database, tmp_path, log):
    if not DBT.exists():
        skip_outside_ci("dbt is not installed; `make test` installs it")
    profile = {"type": "duckdb", "path": database, "threads": 2, "settings": {"memory_limit": "1GB", "threads": 2}}
    command = [*RUN, "--decision-log", log]
    if way == "plugin":
        options = {"device": "cpu", "route": "kernel", "strict": True, "decision_log": str(log)}
        profile["plugins"], command = [{"module": "massively_duck", "config": options}], [sys.executable]
    (tmp_path / "models").mkdir()
    profiles = json.dumps({"shop": {"target": "dev", "outputs": {"dev": profile}}})
    for name, text in {**DBT_PROJECT, "profiles.yml": profiles}.items():
        (tmp_path / name).write_text(text)
    errors = errors_of([*command, DBT / "bin/dbt", "run"], tmp_path, DBT)
    assert "2 of 2 aggregate queries accelerated (kernels on cpu: 2)" in errors
    with duckdb.connect(database) as con:
        assert con.execute("FROM totals").fetchall() == TOTALS and con.execute("FROM most").fetchall() == [(2500,)]
    assert routes_of_sums(log) == ["kernel"]
