"""Divides a sum by a count wherever DuckDB's optimiser does, since that rounds twice and `avg` only once.

avg(x)   ->   sum(x)::DOUBLE / count(x)::DOUBLE

DuckDB does so when there are no keys, or when another aggregate needs the same sum or count. The count of a column
that it knows to hold no NULL is count(*).
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from massively_duck.plan.expressions import AggregateCall, Call, Expr, ParameterValues, Ref
from massively_duck.plan.names import TableName
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import Aggregate, Node, Project
from massively_duck.plan.properties import NeverNull
from massively_duck.plan.statistics import ColumnStatistics, Statistics
from massively_duck.plan.traverse import nodes, rewrite
from massively_duck.plan.types import BIGINT, DOUBLE, exact_sum_type

# In place of a catalog, the name of a file or a frame has its kind.
_NOT_TABLES = ("parquet", "csv", "frame")


def with_splits(calls: Collection[AggregateCall], has_keys: bool) -> list[AggregateCall]:
    """An operator's calls with their `split`. That depends on the query as written, before unused ones are pruned."""
    plain = list(filter(_is_plain, calls))
    summed_or_counted = {call.args for call in plain if call.name in ("sum", "count")}
    is_counted = any(call.name == "count_star" for call in plain)

    def with_split(call: AggregateCall) -> AggregateCall:
        if call.name != "avg" or not _is_plain(call) or not call.args[0].type.is_exact_number:
            return call
        if not has_keys or call.args in summed_or_counted:
            return replace(call, split="always")
        if not isinstance(call.args[0], Ref):
            return call
        return replace(call, split="if_not_null" if is_counted else "if_count_is_shared")

    return list(map(with_split, calls))


def split_averages(root: Node, statistics: Statistics) -> Node:
    if not any(map(_candidates, nodes(root))):
        return root
    numbering, never_null = Numbering(root), NeverNull(_OfTables(statistics))

    def split(node: Node) -> Node:
        if not isinstance(node, Aggregate) or not (candidates := _candidates(node)):
            return node
        present = never_null.columns(node.input)
        counting = (call for _, call in node.aggregates if call.name in ("avg", "count") and _is_plain(call))
        counted = {call.args[0] for call in counting} & present
        chosen = {
            ref: call
            for ref, call in candidates.items()
            if call.split == "always" or (call.args[0] in present and (call.split == "if_not_null" or len(counted) > 1))
        }
        return _as_quotients(node, chosen, numbering) if chosen else node

    return rewrite(root, split)


def _as_quotients(node: Aggregate, averages: dict[Ref, AggregateCall], numbering: Numbering) -> Node:
    aggregates = {ref: call for ref, call in node.aggregates if ref not in averages}
    computed = {call: ref for ref, call in reversed(aggregates.items())}

    def as_double(call: AggregateCall) -> Expr:
        ref = computed[call] = computed.get(call) or numbering.column(call.type)
        aggregates[ref] = call
        return Call("cast", (ref,), DOUBLE)

    def quotient(average: AggregateCall) -> Expr:
        total = AggregateCall("sum", average.args, exact_sum_type(average.args[0].type))
        return Call("/", (as_double(total), as_double(AggregateCall("count", average.args, BIGINT))), DOUBLE)

    columns = tuple((ref, quotient(averages[ref]) if ref in averages else ref) for ref in node.output)
    return Project(replace(node, aggregates=tuple(aggregates.items())), columns)


def _candidates(node: Node) -> dict[Ref, AggregateCall]:
    return {ref: call for ref, call in node.aggregates if call.split != "never"} if isinstance(node, Aggregate) else {}


def _is_plain(call: AggregateCall) -> bool:
    return not call.distinct and call.filter is None and not call.order


@dataclass(frozen=True, slots=True)
class _OfTables:
    """The statistics that DuckDB's rule sees, which are none for files and frames."""

    statistics: Statistics

    @property
    def values(self) -> ParameterValues:
        return self.statistics.values

    def rows(self, table: TableName) -> int:
        return self.statistics.rows(table)

    def column(self, table: TableName, name: str) -> ColumnStatistics:
        is_table = table.catalog not in _NOT_TABLES or not table.schema.isdigit()
        return self.statistics.column(table, name) if is_table else ColumnStatistics()
