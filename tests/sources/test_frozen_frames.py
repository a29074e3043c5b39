"""A frozen frame is never checked or converted again, and the promise never outlives what it was made for."""

import gc
import weakref

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import massively_duck
from massively_duck.client.native_relation import Seam
from massively_duck.sources.connection import CountedConnection
from massively_duck.sources.providers import table

KINDS = {"pandas": lambda columns: pd.DataFrame(columns, copy=False), "polars": pl.DataFrame, "arrow": pa.table}
TOTAL = "SELECT sum(v) FROM df"


@pytest.fixture
def con():
    with massively_duck.connect(device="none", route="zonemap", strict=True) as connection:
        yield connection


@pytest.fixture(params=KINDS)
def make(request):
    """Makes a frame that shares its memory with the array."""
    return lambda values: KINDS[request.param]({"v": values, "name": [f"name {value}" for value in values]})


@pytest.fixture
def costs(monkeypatch):
    """Lists the checksums and conversions."""
    seen = []

    def note(owner, name, label):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, **options: seen.append(label) or real(*given, **options))

    note(table, "take_checksums", "checksum")
    note(pl.DataFrame, "to_arrow", "conversion")
    return seen


@pytest.fixture
def binds(monkeypatch):
    seen = []
    for owner, real in ((Seam, Seam._bind), (CountedConnection, CountedConnection.bind)):
        # Not wrapped, since DuckDB would then look for the variable in the wrapper.
        monkeypatch.setattr(
            owner, real.__name__, property(lambda self, real=real: seen.append(1) or real.__get__(self))
        )
    return seen


@pytest.mark.parametrize("by", ["object", "variable", "view"])
def test_queries_pay_no_checksum_and_no_conversion(con, make, costs, by):
    df = make(np.arange(100))
    con.register("registered", df)
    con.pin({"object": df, "variable": "df", "view": "registered"}[by], frozen=True)
    # What was registered before the promise is compared with the frame, once.
    assert con.sql(TOTAL).fetchall() == con.sql("SELECT sum(v) FROM registered").fetchall() == [(4950,)]
    costs.clear()
    for least in range(6):
        for name in ("df", "registered"):
            sql, expected = f"SELECT count(*) FROM {name} WHERE v >= ", [(100 - least,)]
            assert con.sql(sql + str(least)).fetchall() == con.execute(sql + str(least)).fetchall() == expected
            assert con.sql(sql + "?", params=[least]).fetchall() == expected
    constructor = con.from_df if isinstance(df, pd.DataFrame) else con.from_arrow
    assert constructor(df).max("v").fetchall() == [(99,)]
    assert con.last_decision.route == "zonemap" and "frozen" not in con.last_decision.detail
    assert costs == []


def test_a_repeated_query_is_not_bound(con, make, binds):
    df = make(np.arange(100))
    con.pin(df, frozen=True)
    for least in range(8):
        binds.clear()
        sql = f"SELECT sum(v) AS s, sum(v) AS s_1 FROM df WHERE v >= {least}"
        relation, expected = con.sql(sql), [(sum(range(least, 100)),) * 2]
        assert relation.fetchall() == con.execute(sql).fetchall() == expected
    assert binds == []
    assert relation.columns == ["s", "s_1"]
    for _ in range(3):
        twice = con.sql("SELECT sum(v) AS s, sum(v) AS s FROM df")
        assert (twice.columns, twice.fetchall()) == (["s", "s"], [(4950, 4950)])
    df = make(np.arange(3))
    assert relation.fetchall() == relation.select("*").fetchall() == expected
    assert con.sql(sql).fetchall() == [(None, None)]


def test_a_table_takes_over_the_variables_name(con):
    df = pl.DataFrame({"v": [1, 2]})
    con.pin(df, frozen=True)
    for _ in range(3):
        assert con.sql(TOTAL).fetchall() == [(3,)]
    con.execute("CREATE TABLE df AS SELECT 7 AS v")
    assert con.sql(TOTAL).fetchall() == [(7,)]


@pytest.mark.parametrize(
    "end",
    [
        lambda con, df: con.unpin(df),
        lambda con, df: con.unpin("df"),
        lambda con, df: con.unpin(),
        lambda con, df: con.pin(df),
        lambda con, df: con.pin(df, ["name"], frozen=True),
    ],
)
def test_a_change_is_seen_once_the_promise_has_ended(con, make, end):
    values = np.arange(100)
    df = make(values)
    con.pin(df, frozen=True)
    for _ in range(3):
        assert con.sql(TOTAL).fetchall() == [(4950,)]
    values[0] = 50
    end(con, df)
    assert con.sql(TOTAL).fetchall() == con.execute(TOTAL).fetchall() == [(5000,)]


@pytest.mark.parametrize("kind", ["pandas", "polars"])
def test_what_was_captured_before_the_promise_keeps_its_rows(con, kind):
    df = KINDS[kind]({"v": [1, 2]})
    con.register("registered", df)
    earlier = con.sql(TOTAL)
    assert earlier.fetchall() == [(3,)]
    (df.loc if kind == "pandas" else df)[0, "v"] = 10
    con.pin(df, frozen=True)
    for _ in range(2):
        assert con.sql(TOTAL).fetchall() == [(12,)]
        assert con.sql("SELECT sum(v) FROM registered").fetchall() == earlier.fetchall() == [(3,)]
    con.register("registered", df)
    assert con.sql("SELECT sum(v) FROM registered").fetchall() == [(12,)]


@pytest.mark.parametrize("kind", ["pandas", "polars"])
@pytest.mark.parametrize("frozen", [False, True])
def test_one_query_reads_a_frame_as_it_was_at_several_times(kind, frozen):
    df = KINDS[kind]({"v": [1, 2]})
    sql = "SELECT (SELECT sum(v) FROM oldest), (SELECT sum(v) FROM older), (SELECT sum(v) FROM df)"
    with massively_duck.connect(device="none", route="zonemap", strict=True) as con, duckdb.connect() as plain:
        for name, value in (("oldest", 10), ("older", 20)):
            con.register(name, df), plain.register(name, df)
            (df.loc if kind == "pandas" else df)[0, "v"] = value
        con.pin(df, frozen=frozen)
        for _ in range(2):
            assert con.execute(sql).fetchall() == con.sql(sql).fetchall() == plain.sql(sql).fetchall() == [(3, 12, 22)]
        assert con.unpin(df).resident().fetchall() == []


def test_cursors_share_the_pin_and_the_promise(con, make, costs):
    values = np.arange(100)
    df, earlier = make(values), con.cursor()
    with con.cursor() as first:
        first.pin(df, frozen=True)
    costs.clear()
    for each in (con, earlier, con.cursor()) * 3:
        assert each.sql(TOTAL).fetchall() == each.execute(TOTAL).fetchall() == [(4950,)]
    assert costs == [] and con.resident().select('"column", pinned').order("1").fetchall()[1:] == [("v", True)]
    earlier.unpin(df)
    values[0] = 50
    assert con.sql(TOTAL).fetchall() == earlier.sql(TOTAL).fetchall() == [(5000,)]


def test_a_cursor_keeps_what_it_captured_before_the_promise(con):
    df = pl.DataFrame({"v": [1, 2]})
    cursor = con.cursor().register("df", df)
    df[0, "v"] = 10
    con.pin(df, frozen=True)
    for _ in range(2):
        assert (cursor.sql(TOTAL).fetchall(), con.sql(TOTAL).fetchall()) == ([(3,)], [(12,)])


def test_a_variable_may_hold_one_frozen_frame_after_another(con):
    frames = [pl.DataFrame({"v": [1, last]}) for last in (2, 3)]
    for frame in frames:
        con.pin(frame, frozen=True)
    relations = []
    for df in (frames[0], frames[0], frames[0], frames[1], frames[1], frames[1], frames[0]):
        relations += [(con.sql(f"{TOTAL} WHERE v > ?", params=[low]), df["v"][low:].sum()) for low in (0, 1)]
        assert [relation.fetchall() for relation, _ in relations[-4:]] == [[(total,)] for _, total in relations[-4:]]


def test_a_frame_that_changes_shape_is_thawed(con):
    df = pd.DataFrame({"v": [1, 2]})
    con.pin(df, frozen=True)
    assert con.sql(TOTAL).fetchall() == [(3,)]
    df["w"] = df["v"] = df["v"] * 2
    assert con.sql(TOTAL).fetchall() == con.sql("SELECT sum(w) FROM df").fetchall() == [(6,)]


def test_a_collected_frame_is_freed_and_leaves_nothing_to_its_id(con, make):
    for first in range(4):
        values = np.arange(first, first + 2)
        df = make(values)
        assert con.sql(TOTAL).fetchall() == [(2 * first + 1,)]
        values[0] += 10
        assert con.sql(TOTAL).fetchall() == [(2 * first + 11,)]
        con.pin(df, frozen=True)
        assert con.sql(TOTAL).fetchall() == con.sql(TOTAL).fetchall() == [(2 * first + 11,)]
        gone, df = weakref.ref(df), None
        locals()  # Before Python 3.13 this drops the copy that looking for a variable has left.
        gc.collect()
        assert gone() is None and not con._session.connection.frozen
    assert con.resident().fetchall() == []


def test_a_registered_frame_needs_no_variable(con, make):
    frames = [make(np.arange(100))]
    gone = weakref.ref(frames[0])
    con.register("registered", frames.pop()).pin("registered", frozen=True)
    assert con.sql("SELECT sum(v) FROM registered").fetchall() == [(4950,)]
    con.unregister("registered")
    gc.collect()
    assert gone() is None


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_decision_suggests_the_promise(device):
    df = pl.DataFrame({"k": np.arange(2**19) % 3, "v": np.arange(2**19)})
    sql = "SELECT k, sum(v) FROM df GROUP BY k ORDER BY k"
    with massively_duck.connect(device=device) as con:
        con.pin(df)
        assert "pin(frame, frozen=True)" in con.explain(sql).detail
        con.pin(df, frozen=True).configure(route="kernel", strict=True)
        assert con.sql(sql).fetchall() == duckdb.sql(sql).fetchall()
        assert "frozen" not in con.last_decision.detail


def test_bad_pins_freeze_nothing(con):
    con.execute("CREATE TABLE t AS SELECT 1 AS v")
    with pytest.raises(duckdb.InvalidInputException, match="is for data frames, and t reads none"):
        con.pin("t", frozen=True)
    df, objects = pl.DataFrame({"v": [1]}), pl.DataFrame({"v": [object()]})
    with pytest.raises(duckdb.BinderException, match="missing"):
        con.pin(df, ["missing"], frozen=True)
    with pytest.raises(Exception, match="holds Python objects"):
        con.pin(objects, frozen=True)
    assert not con._session.connection.frozen
