"""The analyst suite on small tables, in strict mode. Set ALL_TIERS to run every query on every device in both tiers."""

import os
from contextlib import ExitStack

import pytest

from massively_duck.cli.bench.compare import Answer, difference
from massively_duck.cli.bench.data import Database, create_tables
from massively_duck.cli.bench.options import Options
from massively_duck.cli.bench.queries import suite_queries
from tests.oracle import Pair

SCALE = 0.005
QUERIES = suite_queries("analyst", SCALE, variants=1)

# To spare CI, these pairings run only the sample.
SAMPLED = () if os.environ.get("ALL_TIERS") else (("cpu", "compiled"), ("emulator", "interpreted"))
SAMPLE = ("sessionise", "ohlc_first_last", "asof_fx", "top_pages", "unnest_tags", "geo_haversine")
CASES = [
    pytest.param(device, tier, query, id=f"{device}-{tier}-{query.name}", marks=[pytest.mark.gpu] * (device == "cuda"))
    for device in ("cpu", "emulator", "cuda")
    for tier in ("interpreted", "compiled")
    for query in QUERIES
    if (device, tier) not in SAMPLED or query.name in SAMPLE
]


@pytest.fixture(scope="module")
def pairs():
    opened = {}
    with ExitStack() as stack:
        yield opened, stack


@pytest.fixture
def pair(device, tier, pairs, bench_data):
    """One database for each device and tier."""
    opened, stack = pairs
    if (device, tier) not in opened:
        pair = stack.enter_context(Pair(device, strict=True))
        options = Options(bench_data, scale=SCALE)
        for connection in (pair.plain, pair.ours):
            create_tables(connection, Database.of_queries(QUERIES, options).tables, options, dataset="shop")
        opened[device, tier] = pair
    return opened[device, tier]


@pytest.mark.parametrize(("device", "tier", "query"), CASES, indirect=["device", "tier"])
def test_query(pair, query):
    # In so few rows, no user has two events within minutes.
    stated = query.sql.replace("30 minute", "10 day") if query.name == "sessionise" else query.sql
    # New constants may need a second set of kernels, so only the interpreter gets them.
    for sql in (stated, *(query.variants if pair.tier == "interpreted" else ())):
        pair.check(sql)


def test_all_queries_are_there():
    assert len(QUERIES) == 55
    assert set(SAMPLE) <= {query.name for query in QUERIES}


def test_every_source_holds_the_same_data_with_orders_and_ticks_in_files(bench_data):
    expected = {}
    for source in ("memory", "parquet", "file", "file"):
        options = Options(bench_data, scale=SCALE, source=source)
        database = Database.of_queries(QUERIES, options)
        with database.open(options)[1] as connection:
            views = dict(connection.sql("select view_name, sql from duckdb_views() where not internal").fetchall())
            assert set(views) == (set(database.tables) if source == "parquet" else {"orders", "ticks"})
            assert "orders.parquet" in views["orders"]
            assert "ticks.csv" in views["ticks"]
            for table in database.tables:
                answer = Answer.of(connection.sql(f"from {table}"))
                assert difference(expected.setdefault(table, answer), answer, f"from {table}") is None
    rows = {table: answer.table.num_rows for table, answer in expected.items()}
    assert rows == {"events": 10_000, "users": 500, "orders": 5_000, "ticks": 2_500, "fx": 1_110}


def test_its_orders_are_kept_apart_from_those_of_tpch(bench_data):
    options = Options(bench_data, scale=0.01, source="file")
    for dataset, first_column in (("bench", "o_orderkey"), ("shop", "order_id")):
        with Database(["orders"], True, dataset=dataset).open(options)[1] as connection:
            assert connection.table("orders").columns[0] == first_column
