"""What `auto` makes of the column cache. Each connection is to a new database, as a new process's would be."""

import duckdb
import pytest

import massively_duck
from massively_duck.engine.engine import Engine

QUERY = "select sum(v), max(v) from 'a.parquet'"
ANSWER = [(2_997_000_000, 999)]


@pytest.fixture
def connect(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    duckdb.execute("copy (select range % 1000 v from range(6_000_000)) to 'a.parquet'")
    return lambda: massively_duck.connect(config={"threads": 1}, device="none", column_cache="columns")


def fill(connect):
    with connect() as connection:
        connection.pin("a.parquet")
        connection._engine.settle()


def test_a_cached_column_is_priced_below_its_export(connect):
    with connect() as connection:
        exported = connection.explain(QUERY)
    fill(connect)
    with connect() as connection:
        cached = connection.explain(QUERY)
    assert (exported.route, cached.route) == ("duckdb", "zonemap")
    assert cached.upfront_ms < exported.upfront_ms / 5


def test_duckdb_answers_while_the_device_starts(connect, monkeypatch):
    fill(connect)
    with connect() as connection:
        with monkeypatch.context() as patch:
            patch.setattr(Engine, "is_device_ready", False)
            assert connection.execute(QUERY).fetchall() == ANSWER
        assert (connection.last_decision.route, connection.last_decision.reason) == ("duckdb", "loading")
        connection._engine.settle()
        assert [row[1] for row in connection.resident().fetchall()] == ["v"]


@pytest.mark.parametrize(
    "text", ["", "[1]", '{"v": "much"}', '{"v": NaN}', '{"v": Infinity}', '{"v": 1' + "0" * 400 + "}"]
)
def test_damaged_credit_buys_nothing(connect, tmp_path, text):
    with connect() as connection:
        connection.execute(QUERY).fetchall()
    (path,) = (tmp_path / "columns").glob("*.credit")
    path.write_text('{"v": 1000}')  # What one run earns depends on the machine.
    with connect() as connection:
        assert connection.explain(QUERY).reason == "load_due"
    path.write_text(text)
    with connect() as connection:
        assert connection.explain(QUERY).reason == "not_resident"
