"""DuckDB moves some casts into its CSV reader, which then gives other values than the cast would."""

import pytest

from tests.oracle import Pair

TEXT = """k,price,seen,paid,day
1,2.50,2024-01-01T10:00:00,T,01/31/2024
1,1.005,2024-01-01T23:00:00,false,02/01/2024
2,0.285,2024-01-02T10:00:00,true,02/02/2024
"""


@pytest.fixture
def pair(tmp_path):
    path = tmp_path / "part=1" / "a.csv"
    path.parent.mkdir()
    path.write_text(TEXT)
    with Pair() as pair:
        pair.run(f"create view f as from '{path}'")
        yield pair


@pytest.mark.parametrize(
    "sql",
    [
        "select price::varchar, count(*) from f group by 1",
        "select seen::varchar like '%T%', count(*) from f group by 1",
        "select sum(price::decimal(9, 2)) from f",
        "select max(p) from (select price::varchar p, k from f) where k > 0",
        "select sum(p), max(price) from (select price::int p, price from f)",
        "with source as (from f), staged as (select price::decimal(9, 2) p from source) select sum(p) from staged",
        "with source as (from f) select product(p), (select max(k) from f) from (select price::int + 1 p from source)",
        "with source as (from f) select list(p), (select max(k) from f) from (select price::varchar p from source)",
        "select sum(n) from (select k::int n from f)",
    ],
)
def test_a_cast_that_stays_outside_the_reader_is_served(pair, sql):
    pair.check(sql)


@pytest.mark.parametrize(
    "sql",
    [
        "select sum(p) from (select price::decimal(9, 2) p from f)",
        "select sum(p) from (select try_cast(price as int) p, price from f)",
        "select sum(price::int), max(price::int) from f",
        "select avg(price::decimal(9, 2)) from f",
        "select sum(price::int + 1) from f",
        "select sum(p) from (select price::int * 1 p from f)",
        "select distinct paid::varchar from f",
        "select day::varchar from f order by 1 limit 2",
        "with staged as (select price::int p from f) select sum(p) from staged",
        "select sum(p) from (select price::int p from f where part = 1)",
        "select sum(p) from (select price::int p from f where 1 = 1 or k = 2)",
    ],
)
def test_a_cast_that_may_move_into_the_reader_is_left_to_duckdb(pair, sql):
    assert "`types`" in pair.check(sql, route="duckdb").detail


def test_a_type_that_is_given_to_the_reader_is_served(pair, tmp_path):
    pair.check(f"select avg(price) from read_csv('{tmp_path}/*/a.csv', types = {{'price': 'decimal(9, 2)'}})")


def test_a_constant_may_choose_the_cast(pair):
    for metric in ("count", "total", "count", "total"):
        sql = "select sum(p) from (select case when ? = 'total' then price::int else k::int end p from f)"
        pair.check(sql, route=None, params=[metric])
