"""Several groupings of the same rows are computed from one, with the very same results."""

import re

import pytest

from tests.oracle import Pair

TABLE = """create table t as select nullif(i % 5, 3) a, 'n' || i % 7 b, i::int id, nullif(i % 1001 - 400, 7)::int v,
    (i / 3)::decimal(12, 2) price, (i % 9)::smallint short, case when i % 5 = 1 then i end rare from range(9000) r(i);
    create table u as select 'n' || i b from range(6) r(i)"""
CALLS = """count(*), count(v), sum(v), avg(v), avg(price), avg(rare), min(b), max(price),
    avg(id) filter (v > 590), count(*) filter (v > 590)"""


@pytest.fixture(scope="module")
def pair():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MASSIVELY_DUCK_TIER", "interpreted")
        pair = Pair("cpu")
    with pair:
        pair.run(TABLE)
        yield pair


@pytest.mark.parametrize(
    ("sql", "is_rolled_up"),
    [
        (f"select a, b, grouping(a, b), {CALLS} from t join u using (b) group by rollup (a, b)", True),
        (f"select a, b, {CALLS} from t join u using (b) where v % 2 = 2 group by grouping sets ((a), (b), ())", True),
        ("select a % 2, b, avg(v) from t join u using (b) group by cube (a % 2, b) having avg(v) > 99", True),
        ("select a, b, count(distinct v) from t join u using (b) group by rollup (a, b)", False),
        ("select a, b, avg(short) from t join u using (b) group by rollup (a, b)", False),
        ("select a, id, sum(v) from t join u using (b) group by rollup (a, id)", False),
    ],
)
def test_grouping_sets_read_the_rows_once_where_that_is_exact_and_pays(pair, sql, is_rolled_up):
    assert sorted(map(repr, pair.ours.execute(sql).fetchall())) == sorted(map(repr, pair.plain.sql(sql).fetchall()))
    decision = pair.ours.last_decision
    assert decision.route == "kernel"
    assert bool(re.search(r"scan t .*-> aggregate", "".join(decision.steps))) == is_rolled_up
