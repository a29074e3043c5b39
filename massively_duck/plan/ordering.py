"""A query's last ORDER BY and LIMIT, in Arrow. For a few rows, DuckDB takes longer to start a sort than this."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa

from massively_duck.plan.expressions import Expr, Parameter, ParameterValues, Ref, SortKey, amount_of
from massively_duck.plan.operators import Node, Project
from massively_duck.plan.remainder import FragmentResult, Limit, Sort

# Arrow would order these by their labels or their bytes.
_ORDERED_OTHERWISE = ("ENUM", "INTERVAL", "UUID")


class _Key(NamedTuple):
    column: int
    descending: bool
    nulls_first: bool


@dataclass(frozen=True, slots=True)
class Ordering:
    keys: tuple[_Key, ...]
    offset: int | Parameter
    count: int | Parameter | None
    picks: tuple[int, ...] = ()  # The position of each of the query's columns, if nothing else is left to compute.

    def apply(self, table: pa.Table, values: ParameterValues = ()) -> pa.Table:
        """Strings in a dictionary are ordered by their codes, as its entries are sorted."""
        offset, count = amount_of(self.offset, values), None if self.count is None else amount_of(self.count, values)
        if not self.keys or table.num_rows < 2:
            return table.slice(offset, count)
        import pyarrow.compute as pc

        if pa.string_view() in (types := table.schema.types):
            plain = [pa.string() if pa.types.is_string_view(each) else each for each in types]
            table = table.cast(pa.schema(zip(table.column_names, plain, strict=True)))
        compared, directions = table, []
        for position, descending, nulls_first in self.keys:
            column, parts = table.column(position), []
            if column.null_count:
                parts.append((column.is_null(), nulls_first))
            if pa.types.is_floating(types[position]):  # NaN is the greatest value, where Arrow always puts it last.
                parts.append((pc.is_nan(column), descending))
            elif pa.types.is_dictionary(types[position]):
                codes = column.chunk(0).indices if column.num_chunks == 1 else column.cast(column.type.value_type)
                parts.append((codes, descending))
            for array, direction in parts:
                directions.append((compared.num_columns, direction))
                compared = compared.append_column("", array)
            if not pa.types.is_dictionary(types[position]):
                directions.append((position, descending))
        order = pc.call_function("sort_indices", [compared], _sort_options(tuple(directions)))
        return pc.call_function("take", [table, order.slice(offset, count)])


@lru_cache(maxsize=256)
def _sort_options(directions: tuple[tuple[int, bool], ...]) -> object:
    import pyarrow.compute as pc

    return pc.SortOptions([(pc.field(at), "descending" if descends else "ascending") for at, descends in directions])


def split_ordering(remainder: Node, output: tuple[Ref, ...]) -> tuple[Ordering, Node, tuple[Ref, ...]] | None:
    """An ordering of the one fragment's rows, and the remainder and output that are left once it has been applied."""
    node, limit, order = remainder, None, None
    projections: list[Project] = []
    while not isinstance(node, FragmentResult):
        if isinstance(node, Project):
            projections.append(node)
            order = order and tuple(replace(key, expr=_defined(key.expr, node)) for key in order)
        elif isinstance(node, Limit) and limit is None and order is None:
            limit = node
        elif isinstance(node, Sort) and order is None:
            order = node.order
        else:
            return None
        node = node.input
    only_renames = all(isinstance(expr, Ref) for each in projections for _, expr in each.columns)
    # An expression might raise for a row that the limit drops.
    if not all(_is_plain(key) for key in order or ()) or (limit and not only_renames):
        return None
    positions: dict[Expr, int] = {ref: position for position, ref in enumerate(node.output)}
    keys = tuple(_Key(positions[key.expr], key.descending, key.nulls_first) for key in order or ())
    ordering = Ordering(keys, limit.offset if limit else 0, limit.count if limit else None)
    if only_renames:
        picks = tuple(positions[_origin(ref, projections)] for ref in output)
        return replace(ordering, picks=picks), node, tuple(node.output[pick] for pick in picks)
    rest: Node = node
    for each in reversed(projections):
        rest = replace(each, input=rest)
    return ordering, rest, output


def _defined(expr: Expr, projection: Project) -> Expr:
    return dict(projection.columns)[expr] if isinstance(expr, Ref) else expr


def _origin(expr: Expr, projections: list[Project]) -> Expr:
    for projection in projections:
        expr = _defined(expr, projection)
    return expr


def _is_plain(key: SortKey) -> bool:
    return isinstance(key.expr, Ref) and key.expr.type.name not in _ORDERED_OTHERWISE
