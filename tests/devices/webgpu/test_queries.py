"""The SQL cases, the benchmarks' queries and generated ones, on WebGPU. A kernel must answer all that is not marked.

The software adapter takes about 0.3 s to compile a kernel, so it runs a share unless pytest is given `--all-webgpu`.
"""

import zlib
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


@pytest.fixture
def device(webgpu):
    return open_device(webgpu, None)


@pytest.fixture
def is_chosen(request, device):
    """Whether something is among the one in so many that run, or half as many with Metal's features only."""

    def is_chosen(name, one_in):
        if request.config.getoption("--all-webgpu") or not device.adapter.is_software:
            return True
        is_portable = device.name.endswith("portable")
        return zlib.crc32(name.encode()) % (one_in * (1 + is_portable)) == 1 - is_portable

    return is_chosen


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_case(script, device, is_chosen):
    if not is_chosen(script.stem, 12):
        pytest.skip("It runs with --all-webgpu.")
    opposite = {"webgpu"} if device.capabilities.bindings > 31 else {"webgpu", "portable"}
    run_script(script, device.name, "kernel", opposite=opposite)


@pytest.mark.parametrize("suite", SUITES)
def test_benchmark(suite, device, is_chosen, bench_data):
    """Those that do not run are still planned, which raises every decline."""
    with Pair(device.name) as pair:
        for connection in (pair.plain, pair.ours):
            create_tables(connection, tables_read(SUITES[suite], SCALE), Options(bench_data, scale=SCALE))
        for query in SUITES[suite]:
            decision = pair.ours.explain(query.sql)
            assert decision.route == "kernel", f"{query.name}\n{decision}"
            for sql in (query.sql, *query.variants[:2]) if is_chosen(query.name, 6) else ():
                pair.check(sql)


def test_generated(device, is_chosen):
    draw, total = Random(device.name.endswith("portable")), Tally()
    for family, forms in FAMILIES.items():
        for number, sizes in enumerate((MEDIUM_SIZES, LARGE_SIZES, MEDIUM_SIZES, SMALL_SIZES) * 2):
            trial = steps(draw.choice(forms), Random(draw.random()), [draw.choice(sizes)], runs=3)
            if is_chosen(f"{family} {number}", 8):
                total.add(run_trial(trial, device.name, "kernel", False))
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


def test_a_missing_function_is_derived_or_declined_by_name(webgpu):
    with Pair(webgpu) as pair:
        pair.run("create table t as select i k, sqrt(i + 0.5) x from range(300) r(i)")
        pair.check("select count(*) from t where exp(x) > 100")
        decision = pair.check("select max(atan2(a.x, b.x)) from t a join t b on a.k = b.k + 1", "duckdb")
        assert (decision.reason, decision.detail) == ("unsupported_function", "WebGPU has no atan2() for doubles.")
