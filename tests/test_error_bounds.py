"""With a library whose last bits differ from DuckDB's, as a GPU's do, a kernel gives DuckDB's answer or none."""

from functools import partial

import pytest

from massively_duck.codegen.scalar import floats
from tests.oracle import Pair

TABLE = """create table t as select i, 0.01 + hash(i) % 999983 / 1013 as x, hash(i + 1) % 99991 / 1e5 as u,
    10.0 ** (i % 12 - 3) as ten, 2.0 ** (i % 40 - 5) as two, (i % 99)::double as whole from range(1, 500) r(i)"""
# Between them these use each rule by which an error is passed on.
FORMULAS = (
    "exp(ln(x) * 0.7 - 1) / (1 + cbrt(log2(x + 2)))",
    "pow(sin(u) + 1, log10(x + 2)) * tan(sqrt(atan(x)) / 2)",
    "degrees(atan2(asin(sin(u) / 2), acos(cos(x) / 2) - 3)) % 7",
    "greatest(radians(ln(x)), -sin(x)) - pow(ln(x) - 1, 2)",
)


def skewed(formula, share, *args):
    return formula(*args) * (1 + share)


@pytest.fixture(params=[2.0**-51, -(2.0**-51)], ids=["above", "below"])
def pair(request, monkeypatch):
    monkeypatch.setenv("MASSIVELY_DUCK_TIER", "interpreted")
    for key, formula in floats._APPROXIMATE.items():
        monkeypatch.setitem(floats._APPROXIMATE, key, partial(skewed, formula, request.param))
    with Pair() as pair:
        pair.run(TABLE)
        yield pair


def test_round_numbers_fall_in_their_own_buckets(pair):
    keys = "pow(10, floor(log10(ten))), ceil(log2(two)), floor(ln(two) / ln(2)), floor(pow(whole, 2))"
    pair.check(f"select {keys}, count(*) from t group by all")


@pytest.mark.parametrize("formula", FORMULAS)
def test_only_a_row_near_the_border_fails_the_check(pair, formula):
    pair.run(f"create table known as select *, {formula} as y from t")
    pair.check(f"select i, max(round({formula}, 3)), bool_or({formula} < y + abs(y) * 1e-8) from known group by i")
    for row in range(1, 500, 25):
        on_the_border = f"select count(*) from known where case when i = {row} then {formula} <= y end"
        assert pair.check(on_the_border, route="duckdb").reason == "check_failed"
