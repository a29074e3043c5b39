"""Whole workloads, each replayed on plain DuckDB and on a new accelerated connection to the same tables."""

import datetime
import math
import random
import uuid
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import duckdb

from massively_duck.cli.bench.data import tpch_folder
from massively_duck.cli.bench.options import Options
from massively_duck.client.opening import connect
from massively_duck.plan.render_expression import quote_text

DASHBOARD_QUERIES = 200
TABLES_QUERIED_ONCE = 12
WRITES = 24
LOOP_STATEMENTS = 600
SHORT_ROUNDS = 5  # Short workloads are replayed this often, in turns, and each engine's best total counts.

_COLUMNS = """l_orderkey, l_quantity, l_extendedprice, l_discount, l_tax, l_returnflag, l_linestatus, l_shipdate,
    l_shipmode"""

_PANELS = (
    """select l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice * (1 - l_discount)),
        sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)), avg(l_extendedprice), avg(l_discount), count(*)
    from {table} where l_shipdate <= date '{end}' group by all order by 1, 2""",
    """select sum(l_extendedprice * l_discount) from {table}
    where l_shipdate between date '{start}' and date '{end}' and l_discount >= 0.0{digit}
        and l_quantity < {quantity}""",
    """select l_shipmode, sum(l_extendedprice), avg(l_discount), count(*) from {table}
    where l_shipdate >= date '{start}' group by 1 order by 1""",
    """select date_trunc('month', l_shipdate), sum(l_extendedprice) from {table}
    where l_quantity < {quantity} and l_discount <= 0.0{digit} group by 1 order by 1""",
)


class _Stage:
    """A database that one engine at a time is connected to, so that neither sees the other as a foreign writer."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._name = f":memory:routing_{uuid.uuid4().hex}"
        self.plain = duckdb.connect(self._name)

    def compare(self, name: str, statements: Sequence[str], rounds: int = 1) -> dict[str, Any]:
        """The statements must leave the tables as they found them."""
        options = self._options
        duckdb_ms = ours_ms = math.inf
        match = True
        for _ in range(rounds):
            plain_ms, expected = _replay(self.plain, statements, lambda: None)
            ours = connect(self._name, device=options.device, route="auto", memory_limit=options.memory_limit)
            self.plain.close()
            with ours:
                routes: list[str] = []
                auto_ms, actual = _replay(ours, statements, _recorder(ours, routes))
                self.plain = duckdb.connect(self._name)
            duckdb_ms, ours_ms = min(duckdb_ms, plain_ms), min(ours_ms, auto_ms)
            match &= _same(expected, actual)
        return {
            "name": name,
            "duckdb_ms": duckdb_ms,
            "ours_ms": ours_ms,
            "statements": len(statements),
            "accelerated": sum(route != "duckdb" for route in routes),
            "match": match,
        }


def cold_workloads(options: Options) -> list[dict[str, Any]]:
    parquet = quote_text(str(tpch_folder(options.data, options.scale, ["lineitem"]) / "lineitem.parquet"))
    draw = random.Random(0)
    stage = _Stage(options)
    stage.plain.execute(f"create table lineitem as select {_COLUMNS} from {parquet}").fetchall()
    results = [stage.compare("dashboard", [_panel(draw, "lineitem", turn) for turn in range(DASHBOARD_QUERIES)])]

    writes = (
        "insert into lineitem values (-1, 1, 1, 0.05, 0, 'A', 'F', date '1995-01-01', 'AIR')",
        "update lineitem set l_extendedprice = 2 where l_orderkey = -1",
        "delete from lineitem where l_orderkey = -1",
    )
    pairs = [(writes[turn % len(writes)], _panel(draw, "lineitem", turn)) for turn in range(WRITES)]
    results.append(stage.compare("a write before every query", [sql for pair in pairs for sql in pair]))

    for part in range(TABLES_QUERIED_ONCE):
        stage.plain.execute(f"create table part{part} as from lineitem where l_orderkey % 5 = {part % 5}").fetchall()
    once = [_panel(draw, f"part{part}", part) for part in range(TABLES_QUERIED_ONCE)]
    results.append(stage.compare("each table queried once", once, SHORT_ROUNDS))
    stage.plain.close()
    return results


def small_statement_loops(options: Options) -> list[dict[str, Any]]:
    stage = _Stage(options)
    rows = max(round(1_000_000 * min(options.scale, 1)), 1000)
    stage.plain.execute(f"""
        create table accounts (id int primary key, balance int);
        insert into accounts select range, range % 997 from range({rows});
        create table tiny as select range % 5 as k, range as v from range(200);
        create table events (id int, note varchar)""").fetchall()
    turns = range(max(round(LOOP_STATEMENTS * min(options.scale, 1)), 20))
    loops = {
        "single-row inserts": [*(f"insert into events values ({turn}, 'a')" for turn in turns), "truncate events"],
        "point lookups": [f"select balance from accounts where id = {turn * 7919 % rows}" for turn in turns],
        "aggregates over a tiny table": [
            f"select k, sum(v) from tiny where v > {turn % 150} group by k order by k" for turn in turns
        ],
    }
    results = [stage.compare(name, statements, SHORT_ROUNDS) for name, statements in loops.items()]
    stage.plain.close()
    return results


def _panel(draw: random.Random, table: str, turn: int) -> str:
    start = datetime.date(1992, 1, 1) + datetime.timedelta(draw.randrange(1000))
    end = datetime.date(1998, 12, 1) - datetime.timedelta(draw.randrange(1000))
    literals = {"start": start, "end": end, "digit": draw.randint(2, 9), "quantity": draw.randint(20, 49)}
    return _PANELS[turn % len(_PANELS)].format(table=table, **literals)


def _recorder(connection: Any, routes: list[str]) -> Callable[[], None]:
    last = connection.last_decision

    def record() -> None:
        nonlocal last
        if (decision := connection.last_decision) is not last:
            routes.append(decision.route)
            last = decision

    return record


def _replay(connection: Any, statements: Sequence[str], after_each: Callable[[], None]) -> tuple[float, list[Any]]:
    seconds, results = 0.0, []
    for sql in statements:
        start = perf_counter()
        results.append(connection.execute(sql).fetchall())
        seconds += perf_counter() - start
        after_each()
    return seconds * 1e3, results


def _same(expected: Any, actual: Any) -> bool:
    """Every query here fixes its order, so rows are compared in place."""
    if isinstance(expected, list | tuple):
        return len(expected) == len(actual) and all(map(_same, expected, actual))
    if isinstance(expected, float) and isinstance(actual, float):
        return math.isclose(expected, actual, rel_tol=1e-9)
    return type(expected) is type(actual) and bool(expected == actual)
