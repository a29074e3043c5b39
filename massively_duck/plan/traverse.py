"""Walking and rebuilding plans. A shared subplan is visited once, however often it is used."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from operator import is_
from typing import Any, TypeVar

from massively_duck.plan.expressions import (
    AggregateCall,
    Call,
    Const,
    Expr,
    Parameter,
    ParameterValues,
    Ref,
    SortKey,
    amount_of,
    parameters,
    with_values,
)
from massively_duck.plan.operators import (
    Aggregate,
    AsofJoin,
    Filter,
    FrameBound,
    Join,
    JoinKey,
    Node,
    Project,
    Scan,
    Shared,
    TableFunction,
    TopK,
    TopPerGroup,
    Unary,
    Union,
    Values,
    Window,
    WindowCall,
)
from massively_duck.plan.remainder import DistinctOn, Limit, Sort, Unnest

AnyNode = TypeVar("AnyNode", bound=Node)

_EXPRESSIONS = (Ref, Const, Parameter, Call)
_HOLDERS = (AggregateCall, SortKey, JoinKey, WindowCall, FrameBound)


def nodes(root: Node) -> Iterator[Node]:
    """Parents before their inputs, left before right."""
    stack, seen = [root], set()
    while stack:
        node = stack.pop()
        yield node
        if type(node) is Shared:
            if node.id in seen:
                continue
            seen.add(node.id)
        stack += node.inputs[::-1]


def contains(root: Node, kinds: type[Node] | tuple[type[Node], ...]) -> bool:
    return any(map(isinstance, nodes(root), repeat(kinds)))


def expressions(node: Node) -> tuple[Expr, ...]:
    """What this one node evaluates."""
    match node:
        case Filter():
            return node.predicates
        case Project():
            return tuple([expr for _, expr in node.columns])
        case Join():
            return (*[side for key in node.keys for side in (key.left, key.right)], *node.residual)
        case Scan():
            return ()
        case Aggregate():
            arguments = [expr for _, call in node.aggregates for expr in operands(call)]
            return (*[expr for _, expr in node.keys], *arguments)
        case AsofJoin():
            return expressions(node.as_left_join())
        case TopK() | Sort():
            return _sorted_by(node.order)
        case TopPerGroup():
            return node.partition + _sorted_by(node.order)
        case DistinctOn():
            return node.keys + _sorted_by(node.order)
        case Window():
            return tuple(expr for _, call in node.calls for expr in _window_operands(call))
        case Unnest():
            return tuple(expr for _, expr in node.lists)
        case Values():
            return tuple(expr for row in node.rows for expr in row)
        case TableFunction():
            return node.args
    return ()


def operands(call: AggregateCall) -> tuple[Expr, ...]:
    return call.args + ((call.filter,) if call.filter else ()) + _sorted_by(call.order)


def _window_operands(call: WindowCall) -> tuple[Expr, ...]:
    offsets = tuple(bound.offset for bound in (call.start, call.end) if bound.offset)
    return operands(call.function) + call.partition + _sorted_by(call.order) + offsets


def _sorted_by(order: tuple[SortKey, ...]) -> tuple[Expr, ...]:
    return tuple([key.expr for key in order])


def map_expressions(node: AnyNode, function: Callable[[Expr], Expr]) -> AnyNode:
    """This one node with `function` applied to its expressions, and to the columns that it defines."""
    rebuilt: AnyNode = _with_fields_mapped(node, function)
    return rebuilt


def _with_fields_mapped(holder: Any, function: Callable[[Expr], Expr]) -> Any:
    return type(holder)(*[_mapped(getattr(holder, name), function) for name in holder.__match_args__])


def _mapped(value: Any, function: Callable[[Expr], Expr]) -> Any:
    if type(value) is tuple:
        return tuple([_mapped(each, function) for each in value])
    if isinstance(value, _EXPRESSIONS):
        return function(value)
    return _with_fields_mapped(value, function) if isinstance(value, _HOLDERS) else value


def plan_parameters(root: Node) -> list[Parameter]:
    """The parameters of all these nodes, those of counts included, by index."""
    found: set[Parameter] = set()
    for node in nodes(root):
        found |= parameters(*expressions(node))
        if isinstance(node, TopK | TopPerGroup | Limit):
            amounts = (node.count, node.offset) if isinstance(node, Limit) else (node.count,)
            found.update(amount for amount in amounts if isinstance(amount, Parameter))
    return sorted(found, key=lambda parameter: parameter.index)


def plan_with_values(root: Node, values: ParameterValues) -> Node:
    """The plan with a constant in place of each parameter, and nothing simplified."""

    def fill(node: Node) -> Node:
        if isinstance(node, Limit):
            count = None if node.count is None else amount_of(node.count, values)
            return replace(node, count=count, offset=amount_of(node.offset, values))
        if isinstance(node, TopK | TopPerGroup):
            node = replace(node, count=amount_of(node.count, values))
        return map_expressions(node, lambda expr: with_values(expr, values))

    return rewrite(root, fill)


def select(node: Node, columns: Sequence[Ref]) -> Node:
    """`node` with exactly these of its columns, in this order."""
    if node.output == tuple(columns):
        return node
    if isinstance(node, Project):
        defined = dict(node.columns)
        return Project(node.input, tuple((ref, defined[ref]) for ref in columns))
    return Project(node, tuple((ref, ref) for ref in columns))


def extend(node: Node, columns: Sequence[tuple[Ref, Expr]]) -> Node:
    """`node` with computed columns after its own."""
    return Project(node, (*((ref, ref) for ref in node.output), *columns)) if columns else node


def filtered(node: Node, predicates: Sequence[Expr]) -> Node:
    if not predicates:
        return node
    if isinstance(node, Filter):
        return Filter(node.input, tuple(dict.fromkeys((*node.predicates, *predicates))))
    return Filter(node, tuple(dict.fromkeys(predicates)))


def with_inputs(node: Node, inputs: Sequence[Node]) -> Node:
    """`node` over other inputs. Where it reads them by position, their old column order is restored."""
    if all(map(is_, inputs, node.inputs)):
        return node
    # The commonest kinds are made directly, which takes half the time of `replace`.
    if type(node) is Join:
        return Join(node.kind, inputs[0], inputs[1], node.keys, node.residual, node.mark)
    if type(node) is Project:
        return Project(inputs[0], node.columns)
    if type(node) is Filter:
        return Filter(inputs[0], node.predicates)
    if type(node) is Aggregate:
        return Aggregate(inputs[0], node.keys, node.aggregates)
    if type(node) is TopK:
        return TopK(inputs[0], node.order, node.count, node.whole_order)
    if isinstance(node, Shared | Union):
        inputs = [select(new, old.output) for new, old in zip(inputs, node.inputs, strict=True)]
    if isinstance(node, Unary):
        return replace(node, input=inputs[0])
    if isinstance(node, AsofJoin):
        return replace(node, left=inputs[0], right=inputs[1])
    assert isinstance(node, Union)
    return replace(node, branches=tuple(inputs))


class Descent:
    """A pass from the top down. As closures, its steps would keep each plan that they saw in a reference cycle."""

    def __init__(self) -> None:
        self._shared: dict[int, Node] = {}

    def visit(self, node: Node) -> Node:
        raise NotImplementedError

    def descend(self, node: Node) -> Node:
        """Visits the node's inputs, and a shared one only once."""
        if type(node) is not Shared:
            return with_inputs(node, list(map(self.visit, node.inputs))) if node.inputs else node
        if node.id not in self._shared:
            self._shared[node.id] = select(self.visit(node.input), node.input.output)
        definition = self._shared[node.id]
        return node if definition is node.input else Shared(definition, node.id, node.columns)


class _Rewriting(Descent):
    def __init__(self, rule: Callable[[Node], Node]) -> None:
        super().__init__()
        self._rule = rule

    def visit(self, node: Node) -> Node:
        return self._rule(self.descend(node))


def rewrite(root: Node, rule: Callable[[Node], Node]) -> Node:
    """Applies `rule` to every node, inputs first."""
    return _Rewriting(rule).visit(root)
