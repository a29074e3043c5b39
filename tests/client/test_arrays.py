"""`arrays()` gives DuckDB's values, and leaves the rows on the device where it says so."""

import gc
import weakref

import duckdb
import numpy as np
import pytest

import massively_duck
from massively_duck.client import plain
from massively_duck.engine import command_buffer, device_rows
from massively_duck.plan.names import quote_name
from tests.oracle import Pair

TABLE = """
CREATE TABLE t AS SELECT
    i::INTEGER AS id, (i * 7919 % 9001)::INTEGER AS k, (i % 5)::UTINYINT AS few, i * 3 - 9000 AS v,
    (i / 7)::DECIMAL(12, 2) AS price, (i * 12345678.123456789)::DECIMAL(38, 9) AS long, i::FLOAT AS f,
    CASE WHEN i % 5 > 0 THEN i END AS holes, 9223372036854775807 - i AS huge, 'name ' || i % 5 AS name,
    DATE '2024-01-01' + (i % 5)::INTEGER AS day, TIMESTAMP '2024-01-01' + to_hours(i % 5) AS moment
FROM range(20000) AS r(i)
"""
GROUPS = "SELECT k, sum(v) AS s, sum(price) AS p, sum(long) AS l, max(f) AS f, min(v) > 0 AS b FROM t GROUP BY k"
ORDERED = "SELECT k, sum(v) AS s, sum(price) AS p FROM t GROUP BY k HAVING count(*) > 2 ORDER BY s DESC, k"
SMALL = "SELECT few, sum(price) AS p FROM t GROUP BY few"
AS_ARRAYS = {"hugeint": "BIGINT", "uhugeint": "UBIGINT", "decimal": "DOUBLE"}


def opened(device, **options):
    pair = Pair(device, **options)
    pair.run(TABLE)
    return pair


@pytest.fixture(scope="module")
def anywhere(device):
    with opened(device, strict=True) as pair:
        yield pair


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def pair(request):
    with opened(request.param, strict=True) as pair:
        yield pair


@pytest.fixture
def downloads(monkeypatch):
    """Lists each reading of a result's rows to the host."""
    seen = []
    ways = (command_buffer, "small_result"), (command_buffer, "read_large_result"), (device_rows.DeviceRows, "download")
    for owner, name in ways:
        read = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments, read=read: seen.append(read) or read(*arguments))
    return seen


def assert_same(pair, sql, arrays, params=None):
    relation = pair.plain.sql(sql, params=params)
    names = list(
        pair.plain.sql("SELECT " + ", ".join(f"0 AS {quote_name(name)}" for name in relation.columns)).fetchnumpy()
    )
    casts = (f"#{place}::{AS_ARRAYS.get(kind.id, kind)} AS c{place}" for place, kind in enumerate(relation.types, 1))
    expected = list(relation.select(", ".join(casts)).fetchnumpy().values())
    library = "cupy" if pair.ours._engine.device.is_gpu else "numpy"
    assert {type(array).__module__ for array in arrays.values()} == {library}
    actual = [array.get() if library == "cupy" else array for array in arrays.values()]
    assert list(arrays) == names
    if "ORDER BY" not in sql.rpartition(")")[2] and "ORDER BY" not in sql.rpartition("FROM")[2]:
        expected, actual = ([array[np.lexsort(each)] for array in each] for each in (expected, actual))
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def assert_kept_on_device(pair, downloads, sql, params=None):
    arrays = pair.ours.sql(sql, params=params).arrays()
    decision = pair.ours.last_decision
    assert (decision.route, decision.rows_on_device, downloads) == ("kernel", True, []), decision
    assert_same(pair, sql, arrays, params)


@pytest.mark.parametrize("sql", [GROUPS, ORDERED + " LIMIT 700 OFFSET 3"])
def test_rows_stay_on_each_device(anywhere, downloads, sql):
    assert_kept_on_device(anywhere, downloads, sql)


@pytest.mark.parametrize(
    "sql",
    [
        ORDERED,
        "SELECT sum(price) AS a, few AS A, sum(price) AS a, few AS a_1 FROM t GROUP BY few",
        "SELECT few, sum(price) AS p FROM t GROUP BY few LIMIT 9 OFFSET 7",
        "SELECT k, sum(v) FROM t GROUP BY k HAVING sum(v) > 1000000",
        "SELECT sum(v) / count(*) AS mean FROM t",
        "SELECT count(*) AS n FROM t JOIN (FROM t WHERE id < 90) AS u USING (k) GROUP BY t.name ORDER BY t.name DESC",
        "SELECT id, sum(v) OVER (PARTITION BY few ORDER BY id) AS running FROM t",
    ],
)
def test_common_shapes_stay_on_the_device(pair, downloads, sql):
    assert_kept_on_device(pair, downloads, sql)


def test_each_run_has_its_own_limit(pair, downloads):
    for limit in (5, 6, 7, 8):
        assert_kept_on_device(pair, downloads, ORDERED + " LIMIT ? OFFSET ?", [limit, 20 - limit])


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT few, list_sum([sum(price), 1]) AS p FROM t GROUP BY few",
        "SELECT few, sum(price) AS p FROM t GROUP BY few ORDER BY md5(p::VARCHAR)",
        "SELECT few, gamma(sum(price) / 1e6) AS g FROM t GROUP BY few",
    ],
)
def test_what_kernels_cannot_finish_is_uploaded(pair, sql):
    arrays = pair.ours.sql(sql).arrays()
    assert (pair.ours.last_decision.route, pair.ours.last_decision.rows_on_device) == ("kernel", False)
    assert_same(pair, sql, arrays)


@pytest.mark.parametrize(
    ("route", "setting", "sql"),
    [
        ("zonemap", "threads = 2", "SELECT sum(v), sum(long), count(*) FROM t"),
        ("duckdb", "arrow_lossless_conversion = true", GROUPS),
        ("duckdb", "arrow_output_version = '1.5'", "SELECT price, -price::DECIMAL(8, 2), -long, id::UHUGEINT FROM t"),
        ("duckdb", "threads = 2", "SELECT (v / 3e9)::DECIMAL(38, 30), huge::DECIMAL(19, 0) FROM t"),
        ("auto", "threads = 2", "SELECT k, price, v > 0 FROM t WHERE id < 0"),
    ],
)
def test_other_routes_give_the_same_arrays(route, setting, sql):
    with opened("cpu", route=route) as pair:
        pair.run(f"SET {setting}")
        for arrays in (pair.ours.sql(sql).arrays(), *(pair.ours.execute(sql).arrays() for _ in range(2))):
            assert pair.ours.last_decision.route == route.replace("auto", "duckdb")
            assert_same(pair, sql, arrays)
            assert all(array.flags.writeable for array in arrays.values())


@pytest.mark.parametrize(
    ("column", "keys", "cause", "mend"),
    [
        ("sum(holes)", "few", "holds a NULL", 'coalesce("x", 0)'),
        ("min(holes) > 2", "few", "holds a NULL", 'coalesce("x", false)'),
        ("sum(huge)", "few", "overflows", '"x"::DOUBLE'),
        ("day", "day", "is DATE", "\"x\" - DATE '1970-01-01'"),
        ("moment", "moment", "is TIMESTAMP", 'epoch_us("x")'),
        ("name", "name", "is VARCHAR", 'dense_rank() OVER (ORDER BY "x")'),
    ],
)
def test_an_error_names_a_mend_that_stays_on_the_device(pair, downloads, column, keys, cause, mend):
    sql = f"SELECT count(*) AS n, {column} AS x FROM t GROUP BY {keys}"
    with pytest.raises(duckdb.ConversionException, match=f'Column "x" .*{cause}') as ours:
        pair.ours.sql(sql).arrays()
    with pytest.raises(duckdb.ConversionException) as theirs:
        plain.Connection(pair.plain).execute(sql).arrays()
    assert mend in str(ours.value) == str(theirs.value)
    downloads.clear()
    assert_kept_on_device(pair, downloads, f"SELECT n, {mend} AS x FROM ({sql})")


def test_only_the_rows_that_are_returned_must_fit(pair, downloads):
    assert_kept_on_device(pair, downloads, "SELECT few, sum(holes) FROM t GROUP BY few ORDER BY few LIMIT 9 OFFSET 1")


def test_failures_are_duckdbs_and_strict_mode_holds(pair):
    with pytest.raises(duckdb.OutOfRangeException):
        pair.ours.sql("SELECT few, max(huge) + 9 FROM t GROUP BY few ORDER BY few").arrays()
    with pytest.raises(massively_duck.NotAccelerated):
        pair.ours.sql("SELECT sum(range) FROM range(5)").arrays()


def test_execute_keeps_rows_on_the_device_once_arrays_have_been_fetched(downloads):
    with opened("cpu") as pair:
        con = pair.ours
        assert_same(pair, GROUPS, con.execute(GROUPS).arrays())
        assert len(downloads) == 1 and not con.last_decision.rows_on_device
        for sql in (GROUPS, ORDERED):
            assert con.execute(sql).description == pair.plain.execute(sql).description
            pair.plain.fetchall()
            assert_same(pair, sql, con.arrays())
            assert len(downloads) == 1 and con.last_decision.rows_on_device
        assert (con.arrays(), con.fetchall()) == (None, [])


def after_a_refusal(con, call):
    with pytest.raises(duckdb.InvalidInputException):
        call()
    return con.fetchall()


@pytest.mark.parametrize(
    "fetch",
    [
        lambda con: con.fetchall(),
        lambda con: con.df().values.tolist(),
        lambda con: after_a_refusal(con, lambda: con.execute(5)),
        lambda con: after_a_refusal(con, lambda: con.executemany("SELECT ?", [])),
        lambda con: (con.fetchone(), con.fetchnumpy()["s"].tolist()),
    ],
)
def test_rows_that_were_held_as_arrays_can_be_fetched_exactly(pair, downloads, fetch):
    con = pair.ours
    for _ in range(2):
        con.execute(ORDERED).arrays()
    assert con.execute(ORDERED).last_decision.rows_on_device
    assert fetch(con) == fetch(pair.plain.execute(ORDERED))
    assert not con.last_decision.rows_on_device
    assert not con.execute(ORDERED).last_decision.rows_on_device


def test_held_rows_are_of_the_snapshot_of_execute_and_outlast_an_error():
    holes = "SELECT few, sum(holes) FROM t GROUP BY few ORDER BY few LIMIT 9 OFFSET 0"
    with opened("cpu") as pair:
        con = pair.ours
        con.execute(SMALL).arrays()
        with pytest.raises(duckdb.ConversionException, match="holds a NULL"):
            con.execute(holes).arrays()
        assert con.last_decision.rows_on_device
        assert con.fetch_arrow_table() == pair.plain.sql(holes).to_arrow_table()
        con.execute(SMALL)
        con.cursor().execute("UPDATE t SET price = price + 1")
        assert_same(pair, SMALL, con.arrays())
        pair.plain.execute("UPDATE t SET price = price + 1")
        assert_same(pair, SMALL, con.execute(SMALL).arrays())
        assert con.last_decision.rows_on_device


def test_a_foreign_write_is_seen(downloads):
    with opened("cpu", database=":memory:arrays") as pair:
        assert_kept_on_device(pair, downloads, SMALL)
        with duckdb.connect(":memory:arrays") as foreign:
            for connection in (foreign, pair.plain):
                connection.execute("UPDATE t SET price = price + 1").fetchall()
        assert_kept_on_device(pair, downloads, SMALL)


def test_the_arrays_are_the_callers(device):
    with opened(device) as pair:
        con, budget = pair.ours, pair.ours._engine.device.budget
        con.execute(GROUPS).arrays()
        kept = [con.sql(GROUPS).arrays(), con.execute(GROUPS).arrays()]
        gc.disable()
        try:
            dropped = con.execute(GROUPS).arrays()
            for array in dropped.values():
                array.fill(0)
            reference = weakref.ref(dropped["k"])
            del dropped
            assert reference() is None
        finally:
            gc.enable()
        con.unpin()
        assert budget.used == 0
        con.close()
        for arrays in kept:
            assert_same(pair, GROUPS, arrays)


def test_groups_that_do_not_fit_come_through_the_host():
    sql = "SELECT huge * 1 AS key, k, sum(v) AS s, sum(long) AS l FROM t GROUP BY ALL ORDER BY key"
    with opened("cpu", memory_limit="1500KB") as pair:
        arrays = pair.ours.sql(sql).arrays()
        assert (pair.ours.last_decision.route, pair.ours.last_decision.rows_on_device) == ("kernel", False)
        assert_same(pair, sql, arrays)
