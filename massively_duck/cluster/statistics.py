"""What the client knows of a table from its shards: statistics of the whole, and which shards a filter can skip."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise

from massively_duck.cluster.messages import Loaded
from massively_duck.plan.expressions import ParameterValues
from massively_duck.plan.names import TableName
from massively_duck.plan.operators import (
    Aggregate,
    AsofJoin,
    Filter,
    Join,
    Node,
    Project,
    Scan,
    TopK,
    TopPerGroup,
    Window,
)
from massively_duck.plan.statistics import ColumnStatistics
from massively_duck.storage.column import TableLayout
from massively_duck.storage.pruning import zone_verdict

# A shard with this many rows for each of its strings is taken to have all the strings that there are.
REPEATS = 8


def merged_statistics(shards: Sequence[Loaded], name: str) -> ColumnStatistics:
    filled = [shard for shard in shards if shard.rows] or shards[:1]
    parts = [shard.columns[name].statistics for shard in filled]
    if len(parts) == 1:
        return parts[0]
    nullable, counts = any(part.nullable for part in parts), [part.distinct or 0 for part in parts]
    ranges = sorted((part.low, part.high) for part in parts if part.low is not None and part.high is not None)
    if len(ranges) < len(parts):
        repeat = all(count * REPEATS <= shard.rows for count, shard in zip(counts, filled, strict=True))
        return ColumnStatistics(distinct=(max if repeat else sum)(counts) if all(counts) else None, nullable=nullable)
    low, high = ranges[0][0], max(end for _, end in ranges)
    unique = all(part.unique for part in parts) and is_divided_by(shards, name)
    if not all(counts):
        return ColumnStatistics(low, high, None, nullable, unique)
    spans = [(part.high or 0) - (part.low or 0) for part in parts]
    density = max(((count - 1) / span for count, span in zip(counts, spans, strict=True) if span), default=1.0)
    return ColumnStatistics(low, high, min(sum(counts), round(density * (high - low)) + 1), nullable, unique)


def is_divided_by(shards: Sequence[Loaded], name: str) -> bool:
    """Whether no value of the column is in two shards, as when a file is sorted by it and its row groups allow."""
    parts = [shard.columns[name].statistics for shard in shards if shard.rows]
    ranges = sorted((part.low, part.high) for part in parts if part.low is not None and part.high is not None)
    if len(ranges) < max(len(parts), 2) or any(part.nullable for part in parts):
        return False
    return all(one[1] < other[0] for one, other in pairwise(ranges))


def gives_nothing(node: Node, shards: Mapping[TableName, Loaded], values: ParameterValues) -> bool:
    """Whether the zone maps of one partition's shards show that it adds nothing to the rows of the others.

    At the top of a stage, an aggregate without keys is partial, and its row for no input changes no result.
    """
    if isinstance(node, Aggregate) and not node.keys:
        node = node.input
    return _is_empty(node, shards, values)


def _is_empty(node: Node, shards: Mapping[TableName, Loaded], values: ParameterValues) -> bool:
    match node:
        case Filter(input=Scan() as scan) if scan.table in shards:
            shard = shards[scan.table]
            layouts = {name: column.layout for name, column in shard.columns.items() if column.layout}
            table = TableLayout(shard.rows, layouts)
            return not shard.rows or not zone_verdict(table, node.predicates, dict(scan.columns), values).some.any()
        case Scan():
            return node.table in shards and not shards[node.table].rows
        case Join(kind="inner" | "semi"):
            return any(_is_empty(side, shards, values) for side in node.inputs)
        case Aggregate(keys=()):
            return False
        case Filter() | Project() | Aggregate() | Join() | AsofJoin() | TopK() | TopPerGroup() | Window():
            return _is_empty(node.inputs[0], shards, values)
    return False
