"""Calls that the planner cannot reason about: users' and extensions' functions, random numbers and list lambdas.

They may appear only in the chain of operators that ends a query. No pass sees that chain. It is rendered as it was
bound, so DuckDB's own optimiser decides when each call is evaluated.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from massively_duck.plan.expressions import INEXPRESSIBLE, Call, Expr, Ref, opaque_function, refs, walk
from massively_duck.plan.functions import CLOCKS, unplanned
from massively_duck.plan.operators import Filter, Node, Project, Unary, Window
from massively_duck.plan.remainder import Limit, Sort
from massively_duck.plan.traverse import expressions, filtered, select

_ENDS_A_QUERY = (Project, Filter, Sort, Limit, Window)

# These rely on the pass that folds constants, which declines the first and gives all clocks one reading.
_NEED_FOLDING = frozenset({INEXPRESSIBLE, "age", *CLOCKS})


def split_ending(root: Node, calls: Sequence[str]) -> tuple[list[Unary], Node]:
    """The operators that hold all these calls, last first, and the plan under them with just the columns they read."""
    ending: list[Unary] = []
    found: Counter[str] = Counter()
    needed = set(root.output)
    while not found.keys() >= set(calls) and isinstance(root, _ENDS_A_QUERY):
        node = _narrowed(root, needed)
        found.update(_opaque_calls(expressions(node)))
        root = node.input
        if isinstance(node, Filter) and found.keys() >= set(calls):
            # DuckDB would apply the other predicates first, and so can the device.
            root = filtered(root, [each for each in node.predicates if not _opaque_calls([each])])
            node = replace(node, predicates=tuple(each for each in node.predicates if _opaque_calls([each])))
        needed = (set() if isinstance(node, Project) else needed) | refs(*expressions(node))
        ending.append(node)
    for name in calls:
        if found[name] != 1:  # It lies deeper, or the import has dropped or repeated it.
            raise unplanned(opaque_function(name) or name)
    if any(call.name in _NEED_FOLDING for node in ending for call in _calls(expressions(node))):
        raise unplanned(opaque_function(calls[0]) or calls[0])
    return ending, select(root, [ref for ref in root.output if ref in needed])


def with_ending(root: Node, ending: Sequence[Unary]) -> Node:
    for node in reversed(ending):
        root = replace(node, input=root)
    return root


def has_opaque_calls(node: Node) -> bool:
    return bool(_opaque_calls(expressions(node)))


def _narrowed(node: Unary, needed: set[Ref]) -> Unary:
    if not isinstance(node, Project):
        return node
    return Project(node.input, tuple((ref, e) for ref, e in node.columns if ref in needed or _opaque_calls([e])))


def _calls(exprs: Iterable[Expr]) -> list[Call]:
    return [part for expr in exprs for part in walk(expr) if isinstance(part, Call)]


def _opaque_calls(exprs: Iterable[Expr]) -> list[str]:
    return [call.name for call in _calls(exprs) if opaque_function(call.name)]
