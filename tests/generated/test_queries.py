"""Generated queries over generated tables give DuckDB's answers, and most of them give them from kernels."""

import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from random import Random

import duckdb
import pytest

from tests.generated import queries
from tests.generated.constants import CLASSES
from tests.generated.forms import FAMILIES
from tests.generated.series import Series, Statement
from tests.generated.tables import LARGE_SIZES, MEDIUM_SIZES, SMALL_SIZES
from tests.generated.trial import Tally, run_trial, steps
from tests.generated.verdict import judge
from tests.oracle import Pair


def served_share(device, route, forms, check_plans, shapes):
    """Of the queries that did not raise. Each shape compiles, so they are few; `long_run` goes further."""
    draw, total = Random(f"{device} {route} {forms[0].__name__} {check_plans}"), Tally()
    for number in range(shapes):
        rows = draw.choice((MEDIUM_SIZES, LARGE_SIZES, MEDIUM_SIZES, SMALL_SIZES)[number % 4])
        total.add(run_trial(steps(draw.choice(forms), draw, [rows], runs=3), device, route, check_plans))
    assert not total.failures, "\n".join(total.failures)
    return total.endings[route] / (total.endings.total() - total.endings["raised"])


@pytest.fixture(params=[False, True], ids=["trusting", "checking"])
def check_plans(request):
    return request.param


@pytest.mark.parametrize("family", FAMILIES)
def test_kernels_agree_with_duckdb(device, family, check_plans):
    if device == "emulator" and check_plans:
        pytest.skip("Plans are checked on the host, so the emulator would add nothing.")
    assert served_share(device, "kernel", FAMILIES[family], check_plans, 8 if device == "cuda" else 2) >= 0.5


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_interpreter_agrees_with_duckdb(device, family, monkeypatch):
    monkeypatch.setenv("MASSIVELY_DUCK_TIER", "interpreted")
    assert served_share(device, "kernel", FAMILIES[family], False, 8 if device == "cuda" else 3) >= 0.5


def test_zone_maps_agree_with_duckdb(check_plans):
    assert served_share("none", "zonemap", (queries.zone_friendly,), check_plans, 6) >= 0.5


def test_a_series_crosses_each_border_in_each_style():
    series = Series("select «extreme», «extreme»", Random(0))
    statements = [statement for _ in range(3000) for statement in series.next_run()]
    assert {type(statement.parameters) for statement in statements} == {type(None), list, dict}
    pairs = [statement.parameters for statement in statements if statement.sql == "select ?, ?"]
    borders = {value for bits in (7, 8, 15, 31, 63, 64) for value in (2**bits - 1, 2**bits, -(2**bits))}
    assert {value for pair in pairs for value in pair} >= {None, 0, *borders}
    assert any(one == other and one not in (None, 0) for one, other in pairs)


@pytest.mark.parametrize("kind", CLASSES)
def test_a_constant_means_the_same_as_text_and_as_a_parameter(kind):
    draw = Random(kind)
    with duckdb.connect() as plain:
        for drawn in (constants(draw) for constants in CLASSES[kind]):
            constant = drawn[0] if isinstance(drawn, list) else drawn
            if isinstance(constant.value, int) and not -(2**127) <= constant.value < 2**128:
                continue  # DuckDB refuses it as a parameter, which is an outcome too.
            sql = f"select {constant.sql} is not distinct from {constant.marked.format('?')}"
            assert plain.execute(sql, [constant.value]).fetchall() == [(True,)], constant


def test_a_difference_comes_with_a_script_that_repeats_it():
    differing = ["create table t as select 1 as n", Statement("select sum(n) + ?, random() from t", [Decimal("1.5")])]
    [script] = run_trial(differing, "none", "zonemap", False).failures
    root = Path(__file__).parents[2]
    repeated = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True, check=True)
    assert repeated.stdout.startswith("# rows: expected")


def test_a_sum_that_duckdbs_optimiser_wraps_is_exact():
    sql = "select f.k, sum(x) from u left join f on u.k = f.k and f.k > 5 group by 1"
    with Pair() as pair:
        pair.run(f"create table u as select {2**63 - 1} x, range k from range(6); create table f as select 1 k")
        assert pair.ours.sql(sql).fetchall() == [(None, 6 * (2**63 - 1))]
        assert judge(pair, sql) == (None, "kernel")
