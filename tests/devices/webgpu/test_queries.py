"""The SQL cases, the benchmarks' queries and generated ones, on WebGPU. A kernel must answer all that is not marked.

The software adapter takes about 0.3 s to compile a kernel, so it runs a share unless pytest is given `--all-webgpu`.
"""

import itertools
from random import Random

import pytest

from massively_duck.cli.bench.data import create_tables, tables_read
from massively_duck.cli.bench.options import Options
from massively_duck.cli.bench.queries import suite_queries
from massively_duck.devices.choose import open_device
from tests.generated.forms import FAMILIES
from tests.generated.tables import LARGE_SIZES, MEDIUM_SIZES, SMALL_SIZES
from tests.generated.trial import Tally, run_trial, steps
from tests.oracle import Pair
from tests.test_sql_cases import SCRIPTS, run_script

SCALE = 0.01
SUITES = {suite: suite_queries(suite, SCALE) for suite in ("lineitem", "groupby", "tpch")}
# The share of the cases, without and with `portable`. Each kind of hand-written loop is in one of them.
SHARES = [
    "group_every_cardinality join_kinds overflow_expression_raises quantile_integers string_like_escapes "
    "topk_ties_and_offset window_range_null_keys",
    "distinct_mixed_aggregates float_nan_is_greatest join_duplicate_and_null_keys narrow_full_int64 topk_nulls_last",
]
assert {script.stem for script in SCRIPTS} >= {name for share in SHARES for name in share.split()}


@pytest.fixture
def device(webgpu):
    return open_device(webgpu, None)


@pytest.fixture
def runs_all(request, device):
    return request.config.getoption("--all-webgpu") or not device.adapter.is_software


@pytest.fixture
def is_portable(device):
    return device.name.endswith("portable")


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_case(script, device, runs_all, is_portable):
    if not (runs_all or script.stem in SHARES[is_portable].split()):
        pytest.skip("It runs with --all-webgpu.")
    opposite = {"webgpu"} if device.capabilities.bindings > 31 else {"webgpu", "portable"}
    run_script(script, device.name, "kernel", opposite=opposite)


@pytest.mark.parametrize("suite", SUITES)
def test_benchmark(suite, device, runs_all, is_portable, bench_data):
    """Those that do not run are still planned, which raises every decline."""
    drawn = Random(is_portable).sample(SUITES[suite], 2)
    with Pair(device.name) as pair:
        for connection in (pair.plain, pair.ours):
            create_tables(connection, tables_read(SUITES[suite], SCALE), Options(bench_data, scale=SCALE))
        for query in SUITES[suite]:
            decision = pair.ours.explain(query.sql)
            assert decision.route == "kernel", f"{query.name}\n{decision}"
            for sql in (query.sql, *query.variants[:2]) if runs_all or query in drawn else ():
                pair.check(sql)


def test_generated(device, runs_all, is_portable):
    draw, total = Random(is_portable), Tally()
    trials = list(itertools.product(FAMILIES.values(), (MEDIUM_SIZES, LARGE_SIZES, SMALL_SIZES)))
    for forms, sizes in trials if runs_all else draw.sample(trials, 2 if is_portable else 4):
        total.add(
            run_trial(steps(draw.choice(forms), draw, [draw.choice(sizes)], runs=3), device.name, "kernel", False)
        )
    assert not total.failures, "\n".join(total.failures)
    assert total.endings["kernel"] >= (total.endings.total() - total.endings["raised"]) / 2 > 0, total.endings


def test_wide_maxima_and_float_sums_beside_states_that_take_a_row_once(webgpu):
    """With 32-bit atomics these take a survey, which must leave the others as they are."""
    with Pair(webgpu) as pair:
        pair.run("""
            create table t as select i % 9 g, i % 50 n, hash(i) >> (i % 3 * 31)::ubigint wide,
                case when i < 7 then ['inf', '-inf', 'nan', 'inf', '1e290', '-0.0', '1'][i + 1]::double
                     when i = 12 then '-inf' when g = 5 then null when g = 7 then 5e-324 * (i % 50)
                     else i % 50 * (1 - g // 8 * 2) / 7 end x
            from range(5000) r(i)""")
        pair.check("""
            select g, sum(x), sum(distinct x), min(x), max(wide), min(wide), count(distinct n),
                approx_count_distinct(n), quantile_disc(distinct n // 3, 0.3)
            from t group by g""")


@pytest.mark.parametrize("groups", [1, 2, 40, 5000])
def test_contended_float_sums_lose_no_term(webgpu, groups):
    """Each strategy in turn. The terms are small whole numbers, so any order of adding gives the same."""
    with Pair(webgpu) as pair:
        pair.run(f"create table t as select (hash(i) % {groups})::int g, (i % 9)::double x from range(60000) r(i)")
        pair.check("select g, sum(x)::bigint, count(*) from t group by g")


def test_a_missing_function_is_derived_or_declined_by_name(webgpu):
    with Pair(webgpu) as pair:
        pair.run("create table t as select i k, sqrt(i + 0.5) x from range(300) r(i)")
        pair.check("select count(*) from t where exp(x) > 100")
        decision = pair.check("select max(atan2(a.x, b.x)) from t a join t b on a.k = b.k + 1", "duckdb")
        assert (decision.reason, decision.detail) == ("unsupported_function", "WebGPU has no atan2() for doubles.")
