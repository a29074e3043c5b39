"""Nothing is remembered for ever of tables that were dropped, files that were deleted or frames that died."""

import gc
import os
import weakref

import pyarrow as pa
import pytest

import massively_duck
from massively_duck.session import registry
from massively_duck.session.cache import plan_cache
from massively_duck.sources.providers.provider import TableProvider

KEPT = 4
ROUNDS = 24


@pytest.fixture
def con(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module, name in [
        (plan_cache, "MOST_PLANS"),
        (plan_cache, "MOST_VARIANTS"),
        (registry, "MOST_RECENT"),
        (registry, "REVIEW_AFTER"),
    ]:
        monkeypatch.setattr(module, name, KEPT)
    with massively_duck.connect(device="none", route="zonemap", strict=True) as con:
        yield con


def count(kind):
    gc.collect()
    return sum(type(each) is kind or kind in type(each).__mro__ for each in gc.get_objects())


def total(con, source):
    assert con.execute(f"SELECT sum(v) FROM {source}").fetchall() == [(1,)]
    return con.last_decision


@pytest.mark.parametrize("use", ["explain", "query", "pin"])
@pytest.mark.parametrize("kind", ["TABLE", "TEMP TABLE", "file"])
def test_sources_that_are_gone_are_forgotten(con, kind, use):
    con.execute("CREATE TABLE pinned AS SELECT 1 AS v; CREATE TABLE kept AS FROM pinned; COPY kept TO 'kept.csv'")
    con.pin("pinned")
    for source in ("kept", "'kept.csv'"):
        total(con, source)
    before = count(TableProvider)
    for number in range(ROUNDS):
        name = f"x{number}.csv" if kind == "file" else f"x{number}"
        con.execute(f"COPY kept TO '{name}'" if kind == "file" else f"CREATE {kind} {name} AS FROM kept")
        if use == "pin":
            con.pin(name)
        if use == "explain":
            con.explain(f'SELECT sum(v) FROM "{name}"')
        else:
            total(con, f'"{name}"')
        os.remove(name) if kind == "file" else con.execute(f"DROP TABLE {name}")
    held = con._session.database.engine.residency._pool
    assert count(TableProvider) - before <= 3 * KEPT
    assert len(held.tables.keys() | held.pins.keys()) <= 3 + 3 * KEPT
    assert [total(con, source).load_ms for source in ("pinned", "kept", "'kept.csv'")] == [0, 0, 0]


def test_a_pin_outlasts_a_short_absence_of_its_table(con):
    con.execute("CREATE TABLE t AS SELECT 1 AS v")
    con.pin("t")
    con.execute("DROP TABLE t")
    for number in range(KEPT):
        con.execute(f"CREATE TABLE x{number} AS SELECT 1 AS v")
        total(con, f"x{number}")
    con.execute("CREATE TABLE t AS SELECT 1 AS v")
    total(con, "t")
    assert con.resident().filter("pinned").select('"table"').fetchall() == [("t",)]


def test_tiny_sources_are_bounded_in_number(con, monkeypatch):
    monkeypatch.setattr(registry, "MOST_LOADED", KEPT)
    for number in range(ROUNDS):
        con.execute(f"CREATE TABLE x{number} AS SELECT 1 AS v")
        total(con, f"x{number}")
    assert KEPT <= len(con.resident().fetchall()) <= 2 * KEPT


def test_frames_and_cursors_that_come_and_go_leave_nothing(con):
    lasting = pa.table({"v": [1]})
    before = count(TableProvider)
    for _ in range(ROUNDS):
        passing = pa.table({"v": [1]})  # noqa: F841
        assert con.execute("SELECT sum(v) FROM passing").fetchall() == [(1,)]
        with con.cursor() as cursor:
            assert cursor.execute("SELECT sum(v) FROM lasting").fetchall() == [(1,)]
    assert count(TableProvider) - before <= 3 * KEPT
    assert weakref.getweakrefcount(lasting) <= 3 * KEPT
    assert len(con._session.provider_keys) <= KEPT
    assert sorted(row[0] for row in con.resident().fetchall()) == ["lasting", "passing"]
