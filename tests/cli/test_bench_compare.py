import duckdb
import pytest

from massively_duck.cli.bench.compare import Answer, difference


def compare(expected, actual, sql="select 1"):
    with duckdb.connect() as con:
        return difference(Answer.of(con.sql(expected)), Answer.of(con.sql(actual)), sql)


def rows(values):
    return f"select * from (values {values}) t(k, v)"


@pytest.mark.parametrize(
    ("expected", "actual", "kind"),
    [
        ("select 1 a", "select 1 b", "names"),
        ("select 1::hugeint a", "select 1::decimal(38,0) a", "types"),
        ("select 1 a", "select 1 a where false", "row count"),
        ("select 0 a", "select null::int a", "rows"),
        ("select '' a", "select null::varchar a", "rows"),
        ("select 1e0 a", "select 1.00001e0 a", "rows"),
        ("select 1e0 a", "select null::double a", "rows"),
        ("select 1e0 a", "select 'nan'::double a", "rows"),
        ("select 'inf'::double a", "select 1e308 a", "rows"),
        ("select 'inf'::double a", "select '-inf'::double a", "rows"),
        ("select [1e0, 2e0] a", "select [1e0, 3e0] a", "rows"),
        ("select [1e0, null] a", "select [1e0] a", "rows"),
        ("select {'k': 1, 'v': 1e0} a", "select {'k': 1, 'v': 1.00001e0} a", "rows"),
        ("select {'k': 1, 'v': 1e0} a", "select {'k': 2, 'v': 1e0} a", "rows"),
        ("select {'v': null::double} a", "select null::struct(v double) a", "rows"),
        ("select map {'k': 1e0} a", "select map {'j': 1e0} a", "rows"),
        ("select map {'k': 1e0} a", "select map {'k': 1e0, 'j': 1e0} a", "rows"),
        ("select map {'k': [[1e0], [2e0]]} a", "select map {'k': [[1e0], [3e0]]} a", "rows"),
        ("select [1e0, 2e0]::double[2] a", "select [1e0, 3e0]::double[2] a", "rows"),
        ("select 9007199254740993 a", "select 9007199254740992 a", "rows"),
        (f"select {2**127 - 1} a", f"select {2**127 - 2} a", "rows"),
        (rows("(1, 1), (1, 1), (2, 2)"), rows("(1, 1), (2, 2), (2, 2)"), "rows"),
        (rows("(1, 1), (2, 2)"), rows("(1, 2), (2, 1)"), "rows"),
        (
            "select i, i / 3 v from range(200000) r(i)",
            "select i, (i + (i = 7)::int) / 3 v from range(200000) r(i)",
            "rows",
        ),
    ],
)
def test_finds_a_difference(expected, actual, kind):
    assert compare(expected, actual).startswith(f"{kind}:")


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        ("select 0.1e0 + 0.2e0 a", "select 0.3e0 a"),
        ("select [0.1e0 + 0.2e0] a", "select [0.3e0] a"),
        *(
            (f"select {nested.replace('?', '0.1e0 + 0.2e0')} a", f"select {nested.replace('?', '0.3e0')} a")
            for nested in (
                "{'k': 'x', 'v': ?}",
                "row(1, ?)",
                "map {'k': ?, 'j': null}",
                "map {?: 1}",
                "[[?], [], null]",
                "[?]::double[1]",
                "[{'m': map {1: [?]}}, null]",
            )
        ),
        ("select 'nan'::double a, 'infinity'::date d", "select 'nan'::double a, 'infinity'::date d"),
        ("select 1 a, 0.1e0 + 0.2e0 a", "select 1 a, 0.3e0 a"),
        (rows("(1, 'a'), (null, 'b')"), rows("(null, 'b'), (1, 'a')")),
        (rows("(0.1e0 + 0.2e0, 1e0), (0.3e0, 2e0)"), rows("(0.3e0, 1e0), (0.1e0 + 0.2e0, 2e0)")),
        ("select i, i / 3 v from range(200000) r(i)", "select i, i * (1 / 3) v from range(200000) r(i) order by -i"),
    ],
)
def test_accepts_the_same_answer(expected, actual):
    assert compare(expected, actual) is None


@pytest.mark.parametrize(
    ("order", "allowed"),
    [("", True), ("order by k", True), ("order by 1", True), ("order by k, v", False), ("order by k + v", False)],
)
def test_order_matters_only_where_the_query_fixes_it(order, allowed):
    mismatch = compare(rows("(1, 1), (1, 2), (2, 3)"), rows("(1, 2), (1, 1), (2, 3)"), f"select k, v from t {order}")
    assert mismatch is None if allowed else mismatch.startswith("order:")
