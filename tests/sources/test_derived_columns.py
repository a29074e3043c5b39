"""Derived columns and unnested tables live and die with their source, and hold what the caller's DuckDB would give."""

import duckdb
import pyarrow as pa
import pytest

import massively_duck
from tests.oracle import Pair

ROWS = "select i id, {{'n': i % 5}} s, [i % 2, 7][1:i % 3] l, 'k' || i as text from range({}, {}) r(i)"
FIELD = "select s.n, count(*) from {} group by 1"
ELEMENTS = "select e, sum(id) from (select id, unnest(l) e from {}) group by 1"


@pytest.fixture
def pair():
    with Pair() as pair:
        pair.run(f"create table t as {ROWS.format(0, 100)}")
        yield pair


def resident(connection):
    return {row[:2] for row in connection.resident().fetchall()}


def check_both(pair, source="t"):
    return [pair.check(query.format(source)) for query in (FIELD, ELEMENTS)]


def test_they_are_listed_by_their_expressions_and_freed_with_their_table(pair):
    for free in (lambda: pair.ours.unpin("t"), lambda: pair.run("drop table t")):
        check_both(pair)
        assert resident(pair.ours) == {("t", "s.n"), ("t, unnest(l)", "id"), ("t, unnest(l)", "unnest(l)")}
        assert not any(decision.load_ms for decision in check_both(pair))
        free()
        assert not resident(pair.ours)


def test_a_function_of_a_wide_column_is_still_served_when_its_constants_change(pair):
    pair.run("create table w as select make_timestamp(i * 67_000_000 + i * i % 9973) ts from range(100000) r(i)")
    for width in (300, 600, 60, 900):
        pair.check(f"select to_timestamp(floor(epoch(ts) / {width}) * {width}), count(*) from w group by 1")


@pytest.mark.parametrize(("end", "is_derived"), [("2099-12-31", False), ("9999-12-31", True)])
@pytest.mark.parametrize("kind", ["date", "timestamp"])
def test_a_column_is_derived_where_a_value_table_would_far_outnumber_the_rows(pair, kind, end, is_derived):
    pair.run(f"create table v as select if(i % 3, date '2024-01-01' + i::int, '{end}')::{kind} d from range(900) r(i)")
    pair.check("select strftime(d, '%Y-%m'), count(*) from v group by 1")
    assert (("v", "d") not in resident(pair.ours)) == is_derived


def test_a_column_is_derived_once_an_append_has_brought_a_far_date(pair):
    pair.run("create table v as select date '2024-01-01' + i::int d from range(900) r(i)")
    query = "select d::varchar, count(*) from v group by 1"
    pair.check(query)
    pair.run("insert into v values ('9999-12-31')")
    pair.check(query)
    pair.check(query)
    assert {column for _, column in resident(pair.ours)} > {"d"}


def test_every_write_is_seen(pair):
    writes = (
        f"insert into t {ROWS.format(100, 130)}",
        "delete from t where id % 4 = 0",
        f"insert into t {ROWS.format(130, 140)}",
        "update t set s = {'n': 9}, l = [3] where id = 1",
        "alter table t alter s type struct(n double)",
    )
    for write in writes:
        check_both(pair)
        pair.run(write)
    check_both(pair)


def test_a_foreign_write_that_a_hash_cannot_see():
    with duckdb.connect() as plain:
        plain.execute("create table t as select []::int[] l, [now()] moments from range(3)")
        ours, foreign = massively_duck.load(plain, device="cpu", route="kernel"), plain.cursor()
        ours.execute("set TimeZone = 'Asia/Tokyo'")
        for value, total in (("[]", 0), ("[null]", 3), ("null", None)):
            foreign.execute(f"update t set l = {value}")
            assert ours.execute("select sum(len(l)), count(moments) from t").fetchall() == [(total, 3)]
            assert ours.last_decision.route == "kernel"
        ours.close()


def test_added_and_replaced_files_are_seen(pair, tmp_path):
    for name, start in (("a", 0), ("b", 50), ("c", 70), ("a", 90)):
        pair.plain.execute(f"copy ({ROWS.format(start, start + 40)}) to '{tmp_path}/{name}.parquet'")
        check_both(pair, f"'{tmp_path}/*.parquet'")
        pair.check(f"select sum(id), max(s.n) from '{tmp_path}/*.parquet'")


def test_a_frame_has_them_too(pair):
    frame = pa.table({"id": [1, 2, 3], "s": [{"n": 1}, None, {"n": 1}], "l": [[1, 2], None, [2]]})
    for connection in (pair.ours, pair.plain):
        connection.register("frame", frame)
    check_both(pair, "frame")


@pytest.mark.parametrize("kind", ["", "temp"])
def test_the_callers_settings_apply(pair, kind):
    pair.run(f"create {kind} table z as select [timestamptz '2024-01-01 23:00:00+00'] l")
    for zone in ("Asia/Tokyo", "America/Lima"):
        pair.run(f"set TimeZone = '{zone}'")
        pair.check("select max(l[1]::varchar) from z")


def test_a_columns_collation_is_not_applied_twice(pair):
    pair.run("create table c (s varchar collate nocase, l varchar[]); insert into c values ('A', ['a']), ('b', ['b'])")
    pair.check("""select count([s collate "binary" = l[1]][1] or null), count([s = l[1]][1] or null) from c""")


def test_a_column_named_like_an_expression_is_another(pair):
    pair.run('alter table t add column "s.n" bigint default 8')
    pair.check('select sum("s.n"), sum(s.n) from t')


def test_only_what_kernels_lack_is_derived_even_after_the_table_has_grown(pair):
    query = "select count(*) from t where regexp_matches(text, '{}$')"
    for digit in "12":
        pair.check(query.format(digit))
    pair.check("select max(string_split(text, '1')[2]) from t")
    assert resident(pair.ours) == {("t", "text")}
    pair.run(f"insert into t {ROWS.format(100, 20_000)}; update t set id = 0")
    pair.check(query.format(1))
    pair.check("select max(upper(text)) from t where lower(text) like '%1'")
    assert {name for _, name in resident(pair.ours)} == {"text", "upper(text)", "regexp_matches(text, '1$')"}


def test_a_constant_inside_makes_a_column_and_one_outside_does_not(pair):
    for inside, outside in ((0, 1), (0, 2), (0, 3), (1, 4), (7, 5), (7, 6)):
        pair.check(f"select count(*) from t where list_position(l, id % 2 + {inside}) < {outside}")
    assert len([name for _, name in resident(pair.ours) if name.startswith("list_position")]) == 3


def test_an_expression_of_the_groups_is_left_to_duckdb(pair):
    pair.check("select regexp_replace(max(text), '9', 'x'), [min(id)][1] from t")
    assert resident(pair.ours) == {("t", "id"), ("t", "text")}


def test_a_regular_expression_is_priced_in_the_load():
    with massively_duck.connect(device="cpu") as connection:
        connection.execute("create table t as select 'k' || range as text from range(200_000)")
        plain, derived = (
            connection.explain(f"select count(distinct {value}) from t").upfront_ms
            for value in ("text", "regexp_extract(text, '1+')")
        )
    assert derived > plain


def test_the_column_cache_keeps_them_by_their_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    duckdb.execute("copy (select [timestamptz '2024-01-01 23:00:00+00'] l) to 'a.parquet'")
    queries = (
        "select max(l[1]::varchar) from 'a.parquet'",
        "select max(e::varchar) from (select unnest(l) e from 'a.parquet')",
    )
    written = []
    for zone, text in (("UTC", "01 23:00:00+00"), ("UTC", "01 23:00:00+00"), ("Asia/Tokyo", "02 08:00:00+09")):
        with massively_duck.connect(device="cpu", route="kernel", column_cache="columns") as connection:
            connection.execute(f"set TimeZone = '{zone}'")
            for query in queries:
                assert connection.execute(query).fetchall() == [(f"2024-01-{text}",)]
                assert connection.last_decision.route == "kernel"
            connection._engine.settle()
        written.append({path.stat().st_ino for path in (tmp_path / "columns").glob("*.column")})
    assert written[0] == written[1] != written[2]
    assert len(written[0]) == 2
