"""Thousands of rows that are sorted, cut and decoded on the host are DuckDB's, in DuckDB's order."""

from dataclasses import replace

import duckdb
import pyarrow as pa
import pytest

from massively_duck.engine.decoding import convert
from massively_duck.plan.ordering import Ordering
from massively_duck.session.results.sorting import in_order
from tests.oracle import Pair

ROWS = """
SELECT i::INT AS id, nullif(hash(i) % 9, 4)::INT - 5 AS k, (hash(i, 1) >> 1)::BIGINT AS wide,
    'é' || lpad(nullif(hash(i, 2) % 2500, 7)::VARCHAR, 5, '0') AS code, nullif(hash(i, 3) % 2500, 7)::VARCHAR AS word,
    CASE i % 50 WHEN 0 THEN 'nan' WHEN 1 THEN NULL ELSE (hash(i, 4) % 99)::DOUBLE END AS x,
    (hash(i, 5) % 99 / 4)::DECIMAL(9, 2) AS price, DATE '1969-12-01' + (i % 70)::INT AS day, i % 3 = 0 AS flag
FROM range(6000) r(i)
"""


@pytest.mark.parametrize(
    "order",
    [
        "k DESC NULLS FIRST, day",
        "flag DESC, day DESC, k",
        "k, wide",
        "x DESC, price",
        "x NULLS FIRST, code DESC",
        "price DESC, x, word NULLS FIRST",
    ],
)
def test_the_sort_is_duckdbs_and_stable(order):
    with duckdb.connect() as con:
        rows = con.sql(ROWS).to_arrow_table()
        expected = con.sql(f"SELECT id FROM rows ORDER BY {order}, id").to_arrow_table()["id"].to_pylist()
    keys = [(rows.column_names.index(key.split()[0]), "DESC" in key, "FIRST" in key) for key in order.split(",")]
    whole = Ordering(tuple(keys), 0, None)
    assert in_order(rows, whole)["id"].to_pylist() == expected
    for offset, count in ((20, 250), (0, 0), (5990, 100)):
        cut = in_order(rows, replace(whole, offset=offset, count=count))
        assert cut["id"].to_pylist() == expected[offset : offset + count]


@pytest.mark.parametrize("entries", [["ab", "é", "cd"], ["a", "bcd", "ef"], ["", "", ""]])
@pytest.mark.parametrize("target", [pa.string(), pa.large_string()])
def test_dictionaries_are_decoded_in_batches(entries, target):
    codes = pa.array([2, None, 0, 1, 1] * 30_000, pa.int32())
    column = pa.chunked_array([pa.DictionaryArray.from_arrays(codes, pa.array(["x", *entries])[1:])[3:]])
    (decoded,) = convert([column], [target], 40_000, threads=2)
    decoded.validate(full=True)
    assert decoded == column.cast(target)
    assert [len(chunk) for chunk in decoded.chunks] == [40_000] * 3 + [29_997]


def test_coded_strings_reach_the_caller_in_every_way():
    groups = "SELECT code, word, count(*) AS n FROM t GROUP BY ALL"
    with Pair(strict=True) as pair:
        pair.run(f"CREATE TABLE t AS {ROWS}")
        for sql in (f"{groups} ORDER BY 1 DESC, 2", f"SELECT md5(code || word), n FROM ({groups}) ORDER BY 1, 2"):
            pair.check(sql)
            assert pair.ours.sql(sql).to_arrow_table() == pair.plain.sql(sql).to_arrow_table()
            assert pair.ours.execute(sql).fetchall() == pair.plain.execute(sql).fetchall()


def test_a_limit_comes_before_the_expressions_of_many_rows_only():
    sql = "SELECT wide, (id * {})::SMALLINT FROM t WHERE id < {} GROUP BY flag, wide, id ORDER BY flag, id LIMIT 9"
    tied = "SELECT flag, md5(count(*)::VARCHAR) FROM t GROUP BY flag, wide ORDER BY flag LIMIT 9 OFFSET 3995"
    with Pair(strict=True) as pair:
        pair.run(f"CREATE TABLE t AS {ROWS}")
        pair.check(sql.format(2, 6000))
        pair.check_fails(sql.format(1000, 100))
        assert pair.ours.execute(tied).fetchall() == pair.plain.execute(tied).fetchall()
        assert len(pair.ours._session.result_scan._slots[0].rows.values) == 9
