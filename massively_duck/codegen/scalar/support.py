"""The expressions that are beyond the kernels whatever the data."""

from __future__ import annotations

from massively_duck.codegen.scalar import dispatch
from massively_duck.codegen.scalar.building import can_be_written
from massively_duck.codegen.scalar.intervals import PARTS
from massively_duck.codegen.scalar.periods import GRAINS
from massively_duck.codegen.scalar.refusals import refusal
from massively_duck.codegen.scalar.strings import split_of
from massively_duck.codegen.scalar.value_tables import may_have_few_values
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import Call, Expr, Ref, opaque_function, refs, walk
from massively_duck.plan.lineage import column_names
from massively_duck.plan.operators import Aggregate, Node
from massively_duck.plan.traverse import contains, expressions
from massively_duck.plan.types import INTERVAL, TIMESTAMP, TIMESTAMPTZ, VARCHAR

# Kernels take only a constant as the second argument of these.
_WITH_A_PATTERN = frozenset({"~~*", "ilike_escape", "not_ilike_escape"})
_NOT_OF_INTERVALS = frozenset({*GRAINS, "date_trunc", "+", "-", "*", "/"}.difference(PARTS))


def unsupported_expression(node: Node) -> NotAccelerated | None:
    roots = expressions(node)
    types = {id(expr.type): expr.type for expr in (*node.output, *roots, *refs(*roots))}.values()
    if not all(kind.can_be_resident for kind in types):
        columns = (part for root in roots for part in walk(root) if isinstance(part, Ref))
        expr = next(each for each in (*node.output, *roots, *columns) if not each.type.can_be_resident)
        names = ", ".join(column_names(node, expr))
        source = f", as come from {names}" if names else ""
        return NotAccelerated("unsupported_type", f"Kernels hold no values of type {expr.type.sql}{source}.")
    call = next(filter(None, (_unsupported_call(node, root) for root in roots if type(root) is Call)), None)
    return None if call is None else refusal(call, column_names(node, call))


def _unsupported_call(node: Node, expr: Expr) -> Call | None:
    # A constant that has not been folded, such as a list, is tabulated with the call around it.
    if not isinstance(expr, Call) or not refs(expr):
        return None
    if not has_kernel(expr) and not _may_be_tabulated(node, expr):
        return expr
    split = split_of(expr)
    args = expr.args if split is None else (*split.args, expr.args[1])
    return next(filter(None, (_unsupported_call(node, arg) for arg in args)), None)


def has_kernel(call: Call) -> bool:
    """Whether kernels have code for this one call, judged by its name and types. Any other needs a value table."""
    if not call.args or not dispatch.is_native(call.name):
        return False
    source = call.args[0].type
    if call.name in ("cast", "try_cast") and VARCHAR in (call.type, source):
        return can_be_written(source)
    if call.name in ("||", "concat"):
        return call.type == VARCHAR and all(
            a.type == VARCHAR or can_be_written(a.type) or not refs(a) for a in call.args
        )
    varying = [arg.type for arg in call.args if refs(arg)]
    if INTERVAL in varying and call.name in _NOT_OF_INTERVALS:
        return False
    if (call.name, varying) in (("epoch", [TIMESTAMPTZ]), ("-", [TIMESTAMPTZ] * 2)):
        return False
    if call.name == "timezone":
        return call.args[-1].type in (TIMESTAMP, TIMESTAMPTZ) and not refs(call.args[0])
    if call.name in ("array_extract", "list_extract", "list_element"):
        return split_of(call) is not None
    return call.name not in _WITH_A_PATTERN or not refs(*call.args[1:])


def _may_be_tabulated(node: Node, call: Call) -> bool:
    """Several columns may well have too many combinations, which must not cost the aggregates below."""
    most = 1 if any(contains(child, Aggregate) for child in node.inputs) else len(call.refs) + len(call.args)
    return not opaque_function(call.name) and any(
        len(subjects) <= most and all(map(_may_index_a_table, subjects))
        for subjects in (refs(call), {arg for arg in call.args if refs(arg)})
    )


def _may_index_a_table(expr: Expr) -> bool:
    return may_have_few_values(expr.type) and expr.type.name not in ("INTERVAL", "UUID")
