"""Rewrites that spare kernels work are made where they may be, and change no result."""

import re

import pytest

from tests.oracle import Pair

TABLE = """create table t as select nullif(i % 5, 3) a, 'n' || i % 7 b, i::int id, nullif(i % 1001 - 400, 7)::int v,
    (i / 3)::decimal(12, 2) price, (i % 9)::smallint short, case when i % 5 = 1 then i end rare from range(9000) r(i);
    create table u as select 'n' || i b from range(6) r(i);
    create table w as select i % 40 v, i from range(200) r(i)"""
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


def steps_of(pair, sql):
    """Floats, too, must be exactly DuckDB's."""
    assert sorted(map(repr, pair.ours.execute(sql).fetchall())) == sorted(map(repr, pair.plain.sql(sql).fetchall()))
    assert pair.ours.last_decision.route == "kernel"
    return "\n".join(pair.ours.last_decision.steps)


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
    assert bool(re.search(r"scan t .*-> aggregate", steps_of(pair, sql))) == is_rolled_up


@pytest.mark.parametrize(
    ("condition", "is_filtered"),
    [
        ("x.a = 1 and y.a = 2", True),
        ("x.a is null and y.a in (0, 4) and y.total > 0", True),
        ("x.a = 1", False),
        ("x.a = 1 and y.b = 'n2'", False),
    ],
)
def test_a_shared_subplan_is_filtered_by_what_all_its_uses_want(pair, condition, is_filtered):
    sql = f"""with c as (select a, b, sum(v) total from t group by all)
        select x.b, sum(x.total - y.total) from c x join c y on x.b = y.b || '' where {condition} group by 1"""
    assert ("scan t -> filter" in steps_of(pair, sql)) == is_filtered


@pytest.mark.parametrize(
    ("selected", "is_semi"),
    [
        ("a", True),
        ("a, max(id), count(distinct b)", True),
        ("a, max(id), count(*)", False),
        ("a, max(w.i)", False),
        ("a, max(id) filter (w.i > 150)", False),
    ],
)
def test_a_join_whose_repeats_change_nothing_is_a_semi_join(pair, selected, is_semi):
    assert ("semi join" in steps_of(pair, f"select {selected} from t join w using (v) group by a")) == is_semi
