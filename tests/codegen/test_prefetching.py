"""A core's kernels prefetch the slots of large tables, and do nothing else twice."""

import pytest

from massively_duck.codegen import cpp, prefetching
from tests.oracle import Pair


@pytest.fixture(scope="module")
def pair():
    with Pair() as pair:
        pair.run("""create table t as select i, i % 7 k, nullif(hash(i % 900), hash(5::bigint)) sparse,
            i * 7919 % 3001 dense, 'w' || hash(i) word from range(3000) r(i)""")
        yield pair


@pytest.mark.parametrize(
    "sql",
    [
        "select sparse, count(*), sum(i) from t group by 1",
        "select dense, sum(i) from t group by 1",
        "select k, count(distinct sparse) from t group by 1",
        "select word, sparse, count(*) from t where k > 1 group by 1, 2",
        "select a.k, count(distinct b.sparse) from t a left join t b on a.sparse = b.sparse and b.k > 2 group by 1",
        "select count(distinct (word like '%12%3%', sparse)), count(distinct word || k), count(distinct sparse) from t",
    ],
)
def test_looking_ahead_changes_no_answer(pair, monkeypatch, sql):
    listings, render = [], cpp.render

    def recorded(*args):
        listings.append((kernel := render(*args)).listing)
        return kernel

    monkeypatch.setattr(prefetching, "_LEAST_BYTES", 0)
    monkeypatch.setattr(cpp, "render", recorded)
    pair.check(sql)
    assert any("prefetch" in listing for listing in listings)
