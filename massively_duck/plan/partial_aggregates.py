"""Splits an aggregate that builds lists, maps or strings: kernels reduce its rows, and DuckDB builds the values.

SELECT k, count(*), list(DISTINCT x) FROM t GROUP BY k
->   SELECT k, any_value(n), list(DISTINCT x) FILTER (part = 0) FROM (
         SELECT DISTINCT k, 0 part, x, NULL n FROM t  UNION ALL  SELECT k, 1, NULL, count(*) FROM t GROUP BY k
     ) GROUP BY k
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

from massively_duck.plan.aggregates import PICKS, needs_an_order, picking_order, wanted_count
from massively_duck.plan.expressions import AggregateCall, Call, Const, Expr, Ref, SortKey, refs, walk
from massively_duck.plan.logic import call as apply
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import Aggregate, Filter, Join, Node, Project, Scan, TopPerGroup, Union
from massively_duck.plan.passes.prune_columns import prune_columns
from massively_duck.plan.traverse import filtered, nodes, operands, select
from massively_duck.plan.types import BIGINT, BOOLEAN, INTEGER, INTERVAL, VARCHAR, SqlType

_COLLECT = frozenset({"list", "string_agg"})
# DuckDB makes these from columns that travel apart. They cannot fail.
_CONSTRUCTORS = frozenset({"struct_pack", "row", "list_value"})
# DuckDB raises for a count outside this range.
_COUNTS = range(1, 10**6)
# A row is compared with each.
_MOST_BOUNDS = 100
_UBIGINT = SqlType("UBIGINT")
_COUNT_STAR = AggregateCall("count_star", (), BIGINT)


class Split(NamedTuple):
    """`finish` is given the result of `rows`, and returns a plan with the rows and columns of the aggregate."""

    rows: Node
    finish: Callable[[Node], Node]


class _Reduction(NamedTuple):
    """Of the rows that meet `predicates`: all, the distinct ones, or the first `limit` of each group in `order`."""

    predicates: tuple[Expr, ...]
    distinct: tuple[Expr, ...] | None = None
    order: tuple[SortKey, ...] = ()
    limit: int = 0


@dataclass(slots=True)
class _Part:
    """Some of the reduced rows. It fills these of their columns, and leaves the others NULL."""

    number: int
    values: dict[Expr, Ref] = field(default_factory=dict)
    aggregates: dict[AggregateCall, Ref] = field(default_factory=dict)


def split_aggregate(node: Aggregate, numbering: Numbering) -> Split | None:
    """None if no call needs a split, or one depends on the order in which the rows are read."""
    calls = [call for _, call in node.aggregates]
    reductions = list(map(_reduction, calls))
    if any(map(needs_an_order, calls)):
        return None
    if not any(reductions):
        return _by_columns(node, numbering)
    if not all(_is_ordered_by_its_arguments(call) for call in calls if call.distinct):
        return None
    if _Reduction(()) in reductions:
        return _over_all_rows(node, numbering)
    if any(not (call.type.can_be_resident or how) for call, how in zip(calls, reductions, strict=True)):
        return None
    return _Splitter(node, reductions, numbering).split()


def is_collected(call: AggregateCall) -> bool:
    """Whether DuckDB would build its value from reduced rows."""
    return _reduction(call) is not None


def _reduction(call: AggregateCall) -> _Reduction | None:
    count = wanted_count(call)
    if call.type.can_be_resident and call.name not in ("string_agg", "approx_count_distinct"):
        return None
    wanted = () if call.filter is None else (call.filter,)
    compared = call.args[: 2 if call.name in PICKS else 1]
    present = (*wanted, *(apply("is_not_null", [arg]) for arg in compared if _may_be_null(arg)))
    if count is not None:
        if not (isinstance(count, Const) and count.value in _COUNTS) or (call.order and call.name in PICKS):
            return None
        if not call.distinct:
            kept = wanted if call.name.endswith("_nulls_last") else present
            return _Reduction(kept, order=picking_order(call), limit=int(count.value or 0))
    if call.distinct and (count or call.name in (*_COLLECT, "histogram", "approx_count_distinct")):
        if call.name == "approx_count_distinct" and call.args[0].type != VARCHAR:
            return None
        return _Reduction(wanted, _distinct_values(call))
    if call.name == "histogram":
        counted = _distinct_values(call) if len(call.args) == 1 else _bin_of(*call.args)
        return _Reduction(present, counted) if counted else None
    if call.name in _COLLECT and call.order:
        return _Reduction(wanted)
    if call.name in ("first", "last") and call.order:
        return _Reduction(wanted, order=picking_order(call), limit=1)
    return None


def _distinct_values(call: AggregateCall) -> tuple[Expr, ...] | None:
    return None if any(map(_tells_equals_apart, call.args)) else _leaves(call.args) or None


def _bin_of(value: Expr, bounds: Expr) -> tuple[Expr] | None:
    """A number that rises from bin to bin: how many of a literal list's bounds lie below the value."""
    if isinstance(bounds, Call) and bounds.name == "cast":
        bounds = bounds.args[0]
    if not (isinstance(bounds, Call) and bounds.name == "list_value" and 0 < len(bounds.args) <= _MOST_BOUNDS):
        return None
    if refs(bounds) or not refs(value) or value.type in (VARCHAR, INTERVAL):
        return None
    below = [apply(">", [value, apply("cast", [bound], value.type)]) for bound in bounds.args]
    if value.type.is_float:  # DuckDB counts NaN in the first bin, and has no place for it among the bounds.
        if not all(map(_is_never_nan, bounds.args)):
            return None
        is_number = apply("<>", [value, Const(math.nan, value.type)])
        below = [apply("and", [each, is_number]) for each in below]
    terms = [apply("case", [each, Const(1, INTEGER), Const(0, INTEGER)], INTEGER) for each in below]
    return (reduce(lambda x, y: Call("+", (x, y), INTEGER), terms),)


def _is_never_nan(expr: Expr) -> bool:
    if isinstance(expr, Call) and expr.name == "cast":
        return _is_never_nan(expr.args[0])
    return expr.type.is_exact_number or (isinstance(expr, Const) and expr.type.is_float and expr.value == expr.value)


def _may_be_null(expr: Expr) -> bool:
    return not (isinstance(expr, Call) and expr.name in _CONSTRUCTORS) and (
        not isinstance(expr, Const) or expr.value is None
    )


def _leaves(exprs: Iterable[Expr]) -> tuple[Expr, ...]:
    """The values that have to travel for DuckDB to compute these."""
    found: list[Expr] = []
    for expr in filter(refs, exprs):
        found += _leaves(expr.args) if isinstance(expr, Call) and _is_left_to_duckdb(expr) else [expr]
    return tuple(dict.fromkeys(found))


def _is_left_to_duckdb(call: Call) -> bool:
    return call.name in _CONSTRUCTORS or (call.name, call.type) == ("cast", VARCHAR)


def _tells_equals_apart(expr: Expr) -> bool:
    """Whether it spells out a value that may equal one with another spelling, as 0.0 does -0.0."""
    casts = (part for part in walk(expr) if isinstance(part, Call) and (part.name, part.type) == ("cast", VARCHAR))
    return any(leaf.type.is_float or leaf.type == INTERVAL for cast in casts for leaf in _leaves(cast.args))


def _travelling(call: AggregateCall) -> tuple[Expr, ...]:
    """Under DISTINCT, the order has to be spelt in terms of the arguments."""
    return _leaves(operands(replace(call, order=()) if call.distinct else call))


def _is_ordered_by_its_arguments(call: AggregateCall) -> bool:
    leaves = _travelling(call)

    def is_known(expr: Expr) -> bool:
        return expr in leaves or not refs(expr) or (isinstance(expr, Call) and all(map(is_known, expr.args)))

    return all(is_known(key.expr) for key in call.order)


def _over(expr: Expr, columns: Mapping[Expr, Ref]) -> Expr:
    """Constants stay, since a separator or a count has to be one."""
    if not refs(expr):
        return expr
    if expr in columns or not isinstance(expr, Call):
        return columns[expr]
    return Call(expr.name, tuple(_over(arg, columns) for arg in expr.args), expr.type)


def _call_over(call: AggregateCall, columns: Mapping[Expr, Ref]) -> AggregateCall:
    args = tuple(_over(arg, columns) for arg in call.args)
    order = tuple(replace(key, expr=_over(key.expr, columns)) for key in call.order)
    return replace(call, args=args, order=order, filter=call.filter and _over(call.filter, columns))


def _over_all_rows(node: Aggregate, numbering: Numbering) -> Split:
    """Every row has to travel, so kernels only filter, join and compute."""
    keys = [expr for _, expr in node.keys]
    exprs = list(dict.fromkeys((*keys, *(expr for _, call in node.aggregates for expr in _travelling(call)))))
    rows = numbering.project(node.input, exprs)
    columns = dict(zip(exprs, rows.output, strict=True))
    groups = tuple((ref, columns[expr]) for ref, expr in node.keys)
    calls = tuple((ref, _call_over(call, columns)) for ref, call in node.aggregates)
    return Split(rows, lambda result: Aggregate(result, groups, calls))


def _by_columns(node: Aggregate, numbering: Numbering) -> Split | None:
    """For SUMMARIZE of a table with nested columns: DuckDB reads those itself, and is spared the others' estimates."""
    if node.keys or not all(isinstance(each, Scan | Filter | Project) for each in nodes(node.input)):
        return None
    flat = tuple(pair for pair in node.aggregates if all(expr.type.can_be_resident for expr in operands(pair[1])))
    if len(flat) == len(node.aggregates) or not any(call.name.startswith("approx_") for _, call in flat):
        return None
    nested = prune_columns(replace(node, aggregates=tuple(pair for pair in node.aggregates if pair not in flat)))
    rows = replace(node, aggregates=flat)
    return Split(rows, lambda result: select(Join("inner", nested, result), node.output))


def _list_of(element: SqlType) -> SqlType:
    return SqlType(f"{element.sql}[]")


class _Splitter:
    def __init__(self, node: Aggregate, reductions: list[_Reduction | None], numbering: Numbering) -> None:
        self._node, self._numbering, self._reductions = node, numbering, reductions
        self._keys = tuple(expr for _, expr in node.keys)
        self._groups = _Reduction((), distinct=())
        wanted = [reduction or self._groups for reduction in reductions]
        if node.keys and all(reduction.predicates for reduction in wanted):
            wanted.append(self._groups)  # A group is there even if no call reads a row of it.
        self._parts = {reduction: _Part(number) for number, reduction in enumerate(dict.fromkeys(wanted))}
        self._tag = numbering.column(INTEGER)
        self._calls: list[tuple[Ref, AggregateCall]] = []

    def split(self) -> Split:
        node = self._node
        results = [self._result(call, how) for (_, call), how in zip(node.aggregates, self._reductions, strict=True)]
        keys, groups = self._numbering.like(self._keys), self._numbering.like(self._keys)
        columns = tuple(zip(node.output, (*groups, *results), strict=True))
        grouping, calls = tuple(zip(groups, keys, strict=True)), tuple(self._calls)
        return Split(self._rows(keys), lambda result: Project(Aggregate(result, grouping, calls), columns))

    def _result(self, call: AggregateCall, reduction: _Reduction | None) -> Expr:
        part = self._parts[reduction or self._groups]
        if reduction is None:
            return self._finishing(AggregateCall("any_value", (self._aggregated(part, call),), call.type))
        for expr in reduction.distinct or _travelling(replace(call, filter=None)):
            part.values.setdefault(expr, self._numbering.column(expr.type))
        if call.name == "histogram" and not call.distinct:
            return self._histogram(call, part)
        return self._finishing(_call_over(replace(call, filter=None), part.values), part)

    def _histogram(self, call: AggregateCall, part: _Part) -> Expr:
        """DuckDB orders its keys by the default direction and collation, as `list_sort` does."""
        count = Call("cast", (self._aggregated(part, _COUNT_STAR),), _UBIGINT)
        if len(call.args) > 1:
            return self._binned(call, count, part)
        value = _over(call.args[0], part.values)
        entry = Call("struct_pack", (value, count), SqlType(f"STRUCT(k {value.type.sql}, n UBIGINT)"))
        entries = self._finishing(AggregateCall("list", (entry,), _list_of(entry.type)), part)
        return Call("map_from_entries", (Call("list_sort", (entries,), entries.type),), call.type)

    def _binned(self, call: AggregateCall, count: Expr, part: _Part) -> Expr:
        """DuckDB is given one value of each bin, and the counts take the place of its ones."""
        value, bounds = call.args
        example = self._aggregated(part, AggregateCall("min", (value,), value.type))
        order = tuple(SortKey(number, False, False) for number in part.values.values())
        counts = self._finishing(AggregateCall("list", (count,), _list_of(_UBIGINT), order=order), part)
        bins = self._finishing(AggregateCall("histogram", (example, bounds), call.type), part)
        is_filled = Call("cast", (Call("map_values", (bins,), counts.type),), _list_of(BOOLEAN))
        filled = Call("list_where", (Call("map_keys", (bins,), _list_of(value.type)), is_filled), _list_of(value.type))
        return Call("map_concat", (bins, Call("map", (filled, counts), call.type)), call.type)

    def _aggregated(self, part: _Part, call: AggregateCall) -> Ref:
        return part.aggregates.setdefault(call, self._numbering.column(call.type))

    def _finishing(self, call: AggregateCall, part: _Part | None = None) -> Ref:
        """A call for DuckDB, over one part's rows or all."""
        only = apply("=", [self._tag, Const(part.number, INTEGER)]) if part and len(self._parts) > 1 else None
        self._calls.append((self._numbering.column(call.type), replace(call, filter=only)))
        return self._calls[-1][0]

    def _rows(self, keys: tuple[Ref, ...]) -> Node:
        numbering, source = self._numbering, self._node.input
        filled = [ref for part in self._parts.values() for ref in (*part.values.values(), *part.aggregates.values())]
        if len(self._parts) == 1:
            ((reduction, part),) = self._parts.items()
            return select(self._reduced(source, keys, reduction, part), (*keys, *filled))
        shared, branches = numbering.share(source), []
        for reduction, part in self._parts.items():
            branch, renamed = numbering.copy(self._reduced(shared, keys, reduction, part))
            values = (renamed.get(ref) or Const(None, ref.type) for ref in (*keys, *filled))
            branches.append(numbering.project(branch, [Const(part.number, INTEGER), *values]))
        return Union(tuple(branches), (self._tag, *keys, *filled))

    def _reduced(self, source: Node, keys: tuple[Ref, ...], reduction: _Reduction, part: _Part) -> Node:
        rows = filtered(source, reduction.predicates)
        columns = (*zip(keys, self._keys, strict=True), *((ref, expr) for expr, ref in part.values.items()))
        if reduction.distinct is not None:
            aggregates = part.aggregates or ({} if columns else {_COUNT_STAR: self._numbering.column(BIGINT)})
            return Aggregate(rows, columns, tuple((ref, call) for call, ref in aggregates.items()))
        if reduction.limit:
            rank = self._numbering.column(BIGINT)
            rows = TopPerGroup(rows, "row_number", self._keys, reduction.order, reduction.limit, rank)
        return Project(rows, columns)
