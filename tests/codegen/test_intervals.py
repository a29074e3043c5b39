"""Shifts by a count of some unit, where exact arithmetic would not be DuckDB's."""

from tests.oracle import Pair


def test_a_product_that_duckdb_rounds_in_doubles_is_not_computed_exactly():
    with Pair() as pair:
        pair.run("create table t as select 200001::ubigint n, timestamp '2000-01-01' ts")
        pair.check("select max(ts + n * interval '24:00:00') from t")
        pair.check("select max(ts + n * interval '24:00:00.000001') from t", None)
