"""A distributed plan, as data."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from massively_duck.plan.describe import describe
from massively_duck.plan.names import TableName
from massively_duck.plan.operators import Node, Scan
from massively_duck.plan.traverse import nodes
from massively_duck.plan.types import SqlType

# `hash` sends each row to the partition that its keys pick, `all` sends it to every reader, and `stay` nowhere.
Exchange = Literal["hash", "all", "stay"]

# What must run a stage. Only kernels read shards, and only DuckDB has some of the functions that merge partial results.
Runner = Literal["kernels", "duckdb"]

# The function that divides an exact sum by a count as DuckDB's `avg` does. Its last argument says in which precision.
MEAN = "massively_duck_mean"
FMA = "massively_duck_fma"  # a * b + c, rounded once.
DUCKDB_ONLY = frozenset({MEAN, FMA, "error"})

# The tables that are in shards, each with those of its columns of which no value is in two shards.
Sharded = Mapping[TableName, Collection[str]]

_NO_CATALOG = "\0"
_VERBS = {"hash": "repartitioned by key", "all": "broadcast", "stay": "kept where they are"}


@dataclass(frozen=True, slots=True)
class Stage:
    """A subplan that runs once for each partition, or just once if it `is_single`.

    It scans the rows of each of its `inputs`, which are earlier stages, as a table with the columns c0, c1 and so on.
    Under a `hash` exchange its last columns are the `keys`, of which those after `width` are not sent.
    """

    root: Node
    inputs: Mapping[TableName, int]
    is_single: bool
    runner: Runner | None
    exchange: Exchange
    width: int
    keys: tuple[int, ...]
    estimated_bytes: float  # Of its rows, over all partitions.
    on_client: bool = False

    def types_of(self, table: TableName) -> list[SqlType]:
        """Of the columns of one of its inputs."""
        scan = next(node for node in nodes(self.root) if isinstance(node, Scan) and node.table == table)
        return [ref.type for ref in scan.output]


def rows_of_stage(number: int) -> TableName:
    return TableName(_NO_CATALOG, str(number), f"stage {number + 1}")


def stage_behind(table: TableName) -> int | None:
    return int(table.schema) if table.catalog == _NO_CATALOG else None


def moved_bytes(stages: Sequence[Stage], partitions: int) -> float:
    """All that is expected to travel between processes."""
    total = stages[-1].estimated_bytes * (not stages[-1].on_client)
    for reader in stages:
        for stage in (stages[number] for number in reader.inputs.values()):
            copies = {"stay": 0, "hash": 1, "all": 1 if reader.is_single else partitions}[stage.exchange]
            total += copies * stage.estimated_bytes
    return total


def describe_stages(stages: Sequence[Stage], partitions: int) -> str:
    lines = []
    for number, stage in enumerate(stages):
        readers = [other for other in stages if number in other.inputs.values()]
        where = "the client" if stage.on_client else "one worker" if stage.is_single else f"{partitions} partitions"
        if all(reader.on_client for reader in readers):
            fate = "returned"
        elif stage.exchange == "all" and all(reader.is_single for reader in readers):
            fate = "gathered"
        else:
            fate = _VERBS[stage.exchange]
        lines.append(f"Stage {number + 1} on {where}; about {stage.estimated_bytes:,.0f} bytes of rows are {fate}")
        lines.append(textwrap.indent(describe(stage.root), "  "))
    return "\n".join(lines)
