"""TPC-H plans: their answers, and the shapes that make them fast."""

import gc
import random
import re
from dataclasses import replace
from functools import partial

import pytest

from massively_duck.cli.bench.data import TPCH_TABLES, tpch_folder
from massively_duck.cli.bench.queries import suite_queries
from massively_duck.plan.cardinality import Estimator
from massively_duck.plan.describe import describe
from massively_duck.plan.operators import Aggregate, Join, Node, Scan, Shared, TopK
from massively_duck.plan.passes import inline_shared, order_joins, prune_columns, push_filters, specialise
from massively_duck.plan.statistics import ColumnStatistics
from massively_duck.plan.traverse import contains, nodes
from tests.plan.oracle import Database

SCALE = 0.01
QUERIES = {query.name: query.sql for query in suite_queries("tpch", scale=SCALE)}
FROM_LIST = re.compile(r"(?<=from )\w[\w ]*(?:, [\w ]+)+$", re.MULTILINE)


@pytest.fixture(scope="module")
def database(bench_data):
    folder = tpch_folder(bench_data, SCALE)
    database = Database()
    for table in TPCH_TABLES:
        database.con.read_parquet(str(folder / f"{table}.parquet")).create(table)
    return database


def joins(root):
    return [node for node in nodes(root) if isinstance(node, Join)]


def first_table(root):
    return next(node.table.table for node in nodes(root) if isinstance(node, Scan))


@pytest.mark.parametrize("name", QUERIES)
def test_query_is_one_fragment_without_products(database, name):
    plan = database.check(QUERIES[name])
    assert not plan.leftover_tables
    assert database.evaluations == 0
    root, estimator = database.specialised(QUERIES[name]), Estimator(database)
    assert contains(root, Shared) == (name == "q15")
    for join in joins(root):
        assert join.kind not in ("mark", "single")
        assert not any(key.nulls_equal for key in join.keys)
        assert join.keys or estimator.rows(join.right) == 1
        if join.kind == "inner" and join.keys:
            assert estimator.likely_unique(join.right, [key.right for key in join.keys])


@pytest.mark.parametrize("name", [name for name, sql in QUERIES.items() if FROM_LIST.search(sql)])
def test_order_of_from_list_does_not_matter(database, name):
    shuffle = random.Random(name)

    def shuffled(match):
        tables = match[0].split(",")
        return " " + ", ".join(shuffle.sample(tables, len(tables)))

    def shape(sql):
        root = database.specialised(sql)
        return [(type(node), getattr(node, "table", None), getattr(node, "kind", None)) for node in nodes(root)]

    assert all(shape(FROM_LIST.sub(shuffled, QUERIES[name])) == shape(QUERIES[name]) for _ in range(3))


def test_largest_table_probes_the_most_selective_dimension_first(database):
    root = database.specialised(QUERIES["q08"])
    assert first_table(root) == "lineitem"
    assert [first_table(join.right) for join in joins(root)[:3]] == ["supplier", "orders", "part"], describe(root)


@pytest.mark.parametrize("name", ["q02", "q17", "q20"])
def test_aggregated_subquery_is_reduced(database, name):
    subquery = [node for node in nodes(database.specialised(QUERIES[name])) if isinstance(node, Aggregate)][-1]
    assert "part" in [first_table(join.right) for join in joins(subquery) if join.kind == "semi"]


def test_top_k_counts_the_offset_and_leaves_flat_sql(database):
    sql = "SELECT o_custkey k, count(*) n FROM orders GROUP BY 1 ORDER BY n DESC, k LIMIT 3 OFFSET 4"
    plan = database.check(sql, ordered=True)
    assert isinstance(plan.fragments[0].root, TopK)
    assert plan.fragments[0].root.count == 7
    assert plan.render(["result"]).count("SELECT") == 1


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT DISTINCT l_returnflag, l_shipmode FROM lineitem",
        "SELECT DISTINCT date_trunc('month', l_shipdate) FROM lineitem",
        "SELECT DISTINCT o_orderkey FROM orders WHERE o_orderdate BETWEEN '1995-01-01' AND '1995-03-31'",
        "SELECT DISTINCT l_orderkey, l_partkey FROM lineitem, part WHERE l_partkey = p_partkey AND p_size < 6",
    ],
)
def test_estimate_is_within_a_factor_of_two(database, sql):
    assert 0.5 < Estimator(database).rows(database.specialised(sql)) / len(database.con.sql(sql)) < 2


def test_sparse_foreign_key_is_taken_to_match(database):
    class Ranges:
        """Distinct counts as a resident table has them: bounds, from each column's range."""

        rows = database.rows

        def column(self, table, name):
            return replace(database.column(table, name), distinct=None)

    plan = database.plan("SELECT count(*) FROM lineitem JOIN orders ON l_orderkey = o_orderkey")
    [join] = joins(specialise(plan.fragments[0].root, Ranges()))
    assert Estimator(Ranges()).survival(join) == 1


def test_row_counts_alone_are_enough_to_plan(database):
    class RowCounts:
        rows, values = database.rows, ()

        def column(self, table, name):
            return ColumnStatistics()

    for sql in QUERIES.values():
        root = specialise(database.plan(sql).fragments[0].root, RowCounts())
        assert max(Estimator(RowCounts()).rows(node) for node in nodes(root)) < 100_000, describe(root)


def test_the_passes_leave_no_plan_to_the_garbage_collector(database):
    root = database.plan(QUERIES["q08"]).fragments[0].root
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        for apply in (push_filters, prune_columns, inline_shared, partial(order_joins, statistics=database)):
            assert apply(root).output_set >= root.output_set
        gc.collect()
        assert not [each for each in gc.garbage if isinstance(each, Node)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
