"""A quick look at a fragment for what lowering may decline, depending on the columns' layouts.

Plain comparisons and arithmetic are served whatever the data. `year(day)` needs a small range of days, and
`md5(name)` a dictionary. Whatever is not known to be of the first kind counts as the second, which is only slower.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from massively_duck.physical.zone_plan import zone_plan
from massively_duck.plan.expressions import Call, Const, Expr, Parameter, parameters, walk
from massively_duck.plan.lineage import sources_of
from massively_duck.plan.logic import MIRRORED
from massively_duck.plan.names import TableName
from massively_duck.plan.operators import Node, Scan
from massively_duck.plan.traverse import expressions, nodes
from massively_duck.plan.types import SqlType
from massively_duck.storage.conditions import Comparison, Condition, Junction, Operand

# With more calls and columns a fragment may be too large: a kernel takes 500 arguments, and few of them need over four.
MOST_PLAIN_PARTS = 120

_OF_ANY_TYPE = {*MIRRORED, "is_distinct", "is_not_distinct", "and", "or", "not", "is_null", "is_not_null"}
_OF_ANY_TYPE |= {"case", "coalesce"}
_OF_NUMBERS = {"+", "-", "*", "/", "//", "%", "abs", "least", "greatest", "cast", "try_cast"}
_OF_STRINGS = {"prefix", "suffix", "contains", "length", "strlen"}


class DataDependence(NamedTuple):
    """The columns and the parameters that may decide whether a fragment is declined."""

    columns: frozenset[tuple[TableName, str]]
    parameters: frozenset[Parameter]


def data_dependence(root: Node) -> DataDependence | None:
    """None if kernels serve the fragment whatever its columns hold."""
    every_node = list(nodes(root))
    calls = {part for n in every_node for expr in expressions(n) for part in walk(expr) if isinstance(part, Call)}
    pending: list[Expr] = [call for call in calls if not _is_always_served(call)]
    size = len(calls) + len({ref for node in every_node for ref in node.output})
    if not pending and size <= MOST_PLAIN_PARTS:
        return None
    columns, passed = sources_of(root, pending)
    return DataDependence(frozenset(columns), parameters(*passed))


def zone_dependence(root: Node) -> DataDependence | None:
    """The same for a fragment that has a zone plan: a string needs a dictionary, and a cast must be unable to fail."""
    plan = zone_plan(root)
    types = {name: ref.type for node in nodes(root) if isinstance(node, Scan) for ref, name in node.columns}
    used = [each.operand for each in plan.reductions if each.operand and each.function != "count"]
    used += (operand for condition in plan.filters for operand in _compared(condition))
    columns = frozenset((plan.table, each.column) for each in used if _may_be_refused(each, types[each.column]))
    return DataDependence(columns, frozenset()) if columns else None


def _compared(condition: Condition) -> Iterator[Operand]:
    if isinstance(condition, Comparison):
        yield condition.operand
    for part in condition.parts if isinstance(condition, Junction) else ():
        yield from _compared(part)


def _may_be_refused(operand: Operand, sql_type: SqlType) -> bool:
    if sql_type.name == "VARCHAR":
        return True
    return not sql_type.is_float and any(operand.convert(limit) is None for limit in sql_type.limits)


def _is_always_served(call: Call) -> bool:
    if call.name in _OF_ANY_TYPE:
        return True
    if call.name in _OF_NUMBERS:
        return _is_number(call.type) and all(_is_number(arg.type) for arg in call.args)
    if call.name in _OF_STRINGS:
        return call.args[0].type.name == "VARCHAR"
    return call.name in ("in", "~~") and all(map(_is_known, call.args[1:]))


def _is_number(sql_type: SqlType) -> bool:
    return sql_type.is_exact_number or sql_type.is_float


def _is_known(expr: Expr) -> bool:
    return isinstance(expr, Const | Parameter)
