"""ORDER BY … LIMIT through samples: for a threshold, and for a pivot where most rows are alike in the first 64 bits."""

import re

import pytest

from massively_duck.physical import thresholds
from tests.oracle import Pair

ROWS = 300_000
TABLES = f"""
create table t as select i, if(i % 3 = 0, hash(i, 1), 0) as wide, i % 10 as k,
    'https://example.com/' || hash(i, 2) % 2 || '/page/' || hash(i, 3) as url,
    case i % 7 when 0 then 'nan'::double when 1 then -0.0 when 2 then null else i % 5 end as x
from range({ROWS}) r(i);
create table twice as select i % 10 as k, i as copy from range(20) r(i)
"""
QUERIES = {
    "prefix": "select url, i from t order by url limit 50 offset 7",
    "descending": "select url from t order by url desc limit 3",
    "nulls_first": "select if(k < 3, url, null) u, i from t order by u desc nulls first, i desc limit 20",
    "nulls_last": "select if(k < 7, url, null) u from t order by u nulls last limit 20",
    "later_keys": "select x, i from t order by wide, x desc, i limit 100",
    "equal_rows": "select wide from t order by wide limit 10",
    "repeated_matches": "select url, copy from t join twice using (k) order by url, copy desc limit 9",
    "groups": "select url, count(*) from t group by url order by 2 desc, url limit 5",
}


@pytest.fixture
def pair(device, tier):
    with Pair(device, strict=True) as pair:
        pair.run(TABLES)
        yield pair


def sorted_rows(decision):
    """The room for the rows of each sort."""
    return [int(room.replace(",", "")) for room in re.findall(r"store \(room for ([\d,]+)\)", decision.steps[0])]


def test_only_a_sample_and_the_rows_up_to_its_pivot_are_sorted(pair, device, tier):
    for name, sql in QUERIES.items():
        if device != "emulator" or name in ("prefix", "later_keys"):
            decision = [pair.check(sql) for _ in range(2)][-1]
            assert "up to the sample's pivot" in decision.steps[0], name
            assert max(sorted_rows(decision)) < ROWS / 2, name


@pytest.mark.parametrize("device", ["cpu"])
def test_a_sample_that_is_too_small_for_new_constants_has_no_pivot(pair):
    sql = "select url from t where (i % 1000)::double / 1000 < ? order by url limit 50"
    for share in (0.9, 0.9, 0.05, 0.01, 0.0):
        assert "pivot" in pair.check(sql, params=[share]).steps[0]


@pytest.mark.parametrize("device", ["cpu"])
def test_a_long_limit_sorts_all_the_rows(pair):
    decision = pair.check("select url from t order by url limit 2000")
    assert sorted_rows(decision) == [ROWS] and "sample" not in decision.steps[0]


def test_a_short_limit_on_many_groups_takes_its_threshold_from_a_sample(pair, monkeypatch):
    monkeypatch.setattr(thresholds, "_SAMPLED_FROM_ROWS", 2**16)
    sql = "select i // 2 g, sum(i * 7919 % 1000) s from t group by g having s > {} order by s desc, g limit {}"
    for least, count in [(0, 10), (1, 100), (1900, 100), (0, 1000)]:
        steps = pair.check(sql.format(least, count)).steps[0]
        assert ("sample -> best row" in steps) == (count < 1000)
