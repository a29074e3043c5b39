"""A small result that is finished in Python is DuckDB's in every way, and costs no statement."""

import pytest

from tests.oracle import Pair

SET_UP = """
CREATE TABLE t AS SELECT i::INT AS id, (i % 3)::TINYINT AS k, (i / 8)::DECIMAL(18, 4) * 10000000000 AS big,
    (i / 4)::DECIMAL(9, 2) AS price, (i / 4)::FLOAT AS f, i % 2 = 0 AS even, nullif('é' || i % 2, 'é0') AS name,
    DATE '2024-01-01' + i::INT AS day, TIMESTAMP '2024-01-01' + to_microseconds(i) AS moment,
    CASE WHEN i = 0 THEN DATE 'infinity' END AS never FROM range(100) r(i)
"""
FINISHED_IN_PYTHON = [
    "SELECT sum(id), count(*), sum(price), max(f), bool_or(even), min(day), max(moment) FROM t WHERE id > {}",
    "SELECT sum(id), min(name), sum(price) FROM t WHERE id > 100 + {}",
    "SELECT name, k, max(price) - min(price) AS spread FROM t WHERE id > {} GROUP BY ALL ORDER BY 1, 2",
    "SELECT 100.00 * sum(price) / sum(id) AS r, r AS again, sum(big) / count(*) FROM t WHERE id > {}",
    "SELECT k, round(avg(price), 2), sum(id) * {} AS scaled FROM t GROUP BY k ORDER BY k DESC",
    "SELECT k, sum(id) / count(*) FROM t WHERE id > 100 + {} GROUP BY k",
    "FROM (SELECT count(*) FROM t WHERE id > {}), (SELECT max(name), sum(id) FROM t), (SELECT min(day) FROM t) LIMIT 5",
    "SELECT a / b FROM (SELECT sum(id) * 2 FROM t WHERE id > {}) x(a), (SELECT count(*) FROM t WHERE even) y(b)",
]
LEFT_TO_DUCKDB = [
    "SELECT sum(id) / count(*) FROM t WHERE id > 100 + {}",
    "SELECT max(never) FROM t WHERE id < {}",
    "SELECT id, sum(price) / count(*) FROM t WHERE id > {} GROUP BY id ORDER BY id",
    "SELECT sum(id) / min(k) FROM t WHERE id > {}",
    "SELECT max(k) * (count(*) + 9223372036854775000) FROM t WHERE id > {}",
    "SELECT id, (SELECT max(f) FROM t), (SELECT sum(id) + 1 FROM t WHERE id > {}) FROM t WHERE id < 3 ORDER BY id",
    "FROM (SELECT max(id) FROM t), (SELECT k FROM t GROUP BY k), (SELECT min(f) FROM t WHERE id > {}) ORDER BY k",
]


@pytest.fixture(scope="module")
def pair():
    with Pair(strict=True) as pair:
        pair.run(SET_UP)
        yield pair


def outcome(con, sql):
    try:
        return repr((con.execute(sql).fetchall(), con.description, con.rowcount))
    except Exception as error:
        return type(error)


@pytest.mark.parametrize("text", FINISHED_IN_PYTHON + LEFT_TO_DUCKDB)
def test_rows_and_arrow_are_duckdbs(pair, text):
    counter = pair.ours._session.database.freshness.counter
    for sql in map(text.format, range(1, 8)):
        before = counter.finished
        assert outcome(pair.ours, sql) == outcome(pair.plain, sql)
    if text in FINISHED_IN_PYTHON:
        assert pair.ours.last_decision.route == "kernel"
        assert pair.ours.sql(sql).to_arrow_table() == pair.plain.sql(sql).to_arrow_table()
        assert counter.finished == before


@pytest.mark.parametrize(
    "use",
    [
        lambda con: (con.fetchone(), con.fetchall()),
        lambda con: (con.fetchall(), con.fetchall(), con.fetchone(), con.description),
        lambda con: (con.fetchall(), con.sql("SELECT 1").fetchall(), con.description, con.fetchall()),
        lambda con: (con.fetchall(), con.begin().commit().description),
        lambda con: con.df().to_dict(),
    ],
)
def test_a_held_result_can_be_fetched_in_any_way(pair, use):
    sql = FINISHED_IN_PYTHON[4].format(3)
    for _ in range(3):
        pair.ours.execute(sql).fetchall()
    assert use(pair.ours.execute(sql)) == use(pair.plain.execute(sql))
