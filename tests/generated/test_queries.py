"""Generated queries over generated tables give DuckDB's answers, and most of them give them from kernels."""

from collections import Counter
from random import Random

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from tests.generated import queries
from tests.generated.tables import LARGE_SIZES, MEDIUM_SIZES, SMALL_SIZES, Layout, create_tables
from tests.generated.verdict import judge
from tests.oracle import Pair

LITERALS_PER_SHAPE = 3
FAMILIES = {"single_table": queries.SINGLE_TABLE, "above": queries.ABOVE_THE_AGGREGATE, "joins": queries.JOINS}


def explore(device, route, forms, examples):
    """Counts how the queries ended. Each new shape compiles, so examples are few; `long_run` goes further."""
    endings = Counter()

    @seed(f"{device} {route}")
    @settings(
        max_examples=examples,
        deadline=None,
        database=None,
        phases=(Phase.generate,),
        suppress_health_check=list(HealthCheck),
    )
    @given(
        form=st.sampled_from(forms),
        rows=st.sampled_from((*MEDIUM_SIZES, *LARGE_SIZES, *SMALL_SIZES)),
        draw=st.randoms(use_true_random=True),
    )
    def agrees(form, rows, draw):
        shape = draw.random()
        texts = [queries.write_query(form, Random(shape), draw) for _ in range(LITERALS_PER_SHAPE)]
        tables = create_tables(Layout.drawn(draw), draw, rows, texts[0])
        for statement in tables:
            pair.run(statement)
        for sql in texts:
            problem, ending = judge(pair, sql)
            assert problem is None, ";\n".join([f"-- {problem}", *tables, sql])
            endings[ending] += 1

    with Pair(device, route) as pair:
        agrees()
    del endings["raised"]
    return endings


@pytest.mark.parametrize("family", FAMILIES)
def test_kernels_agree_with_duckdb(device, family):
    endings = explore(device, "kernel", FAMILIES[family], 30 if device == "cuda" else 7)
    assert endings["kernel"] >= 0.7 * endings.total(), endings


def test_zone_maps_agree_with_duckdb():
    endings = explore("none", "zonemap", (queries.zone_friendly,), 40)
    assert endings["zonemap"] >= 0.6 * endings.total(), endings


def test_a_sum_that_duckdbs_optimiser_wraps_is_exact():
    sql = "select f.k, sum(x) from u left join f on u.k = f.k and f.k > 5 group by 1"
    with Pair() as pair:
        pair.run(f"create table u as select {2**63 - 1} x, range k from range(6); create table f as select 1 k")
        assert pair.ours.sql(sql).fetchall() == [(None, 6 * (2**63 - 1))]
        assert judge(pair, sql) == (None, "kernel")
