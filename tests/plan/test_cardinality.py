"""Estimates of how many groups a computed key makes, and how many rows a join gives."""

import pytest

from massively_duck.plan.cardinality import Estimator
from massively_duck.plan.operators import Aggregate, Join
from massively_duck.plan.traverse import nodes
from tests.plan.oracle import Database


@pytest.mark.parametrize(
    "key",
    [
        "floor(price / 250) * 250",
        "round(price * 0.01)",
        "i // 5000",
        "ceil((i - 7) / 2000.0)::varchar",
        "(price / 100)::integer + 1",
        "'Q' || (i % 4)",
        "ts::date",
        "date_trunc('Hours', ts + interval 1 day)",
        "date_trunc('week', ts::date)",
        "time_bucket(interval 15 minute, ts)",
        "time_bucket(interval 3 days, ts, timestamp '2020-01-02')",
        "strftime(ts, '%Y-%m-%d %H:00')",
        "strftime('%-d %b %Y', ts)",
        "ts::date::varchar",
    ],
)
def test_buckets_are_counted_from_the_columns_range(key):
    database = Database()
    database.con.execute("""create table t as select i, (i / 10)::decimal(12, 2) as price,
        make_timestamp(i * 300_000_001) as ts from range(100000) r(i)""")
    sql = f"select {key}, count(*) from t group by all"
    grouping = next(node for node in nodes(database.specialised(sql)) if isinstance(node, Aggregate))
    assert Estimator(database).rows(grouping) == pytest.approx(len(database.con.sql(sql).fetchall()), rel=0.1)


def test_a_row_finds_one_day_in_a_calendar_of_many_more_days():
    database = Database("""create table days as select i as day, i // 365 as year from range(73000) r(i);
        create table sales as select 36500 + i % 1825 as day, i from range(100000) r(i)""")
    for condition, rows in (("true", 100_000), ("year = 101", 20_000)):
        root = database.specialised(
            f"select year, sum(i) from sales join days using (day) where {condition} group by 1"
        )
        join = next(node for node in nodes(root) if isinstance(node, Join))
        assert Estimator(database).rows(join) == pytest.approx(rows, rel=0.2)


def test_rows_that_an_outer_join_leaves_unmatched_are_expected():
    database = Database("""create table sales as select i from range(9000) r(i);
        create table returns as select 3 * i as j from range(3000) r(i)""")
    root = database.specialised("select i, count(*) from sales left join returns on i = j where j is null group by 1")
    assert 3000 < Estimator(database).rows(root) < 9000
