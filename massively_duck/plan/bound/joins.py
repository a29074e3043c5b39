"""SQL's joins in terms of the few kinds that kernels have."""

from __future__ import annotations

from collections.abc import Sequence

from massively_duck.plan.bound.scalars import inexpressible
from massively_duck.plan.expressions import UNKNOWN, Call, Const, Expr, Ref, substitute
from massively_duck.plan.logic import call
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import Join, JoinKind, Node, Project, Union
from massively_duck.plan.remainder import ONE_ROW
from massively_duck.plan.traverse import extend
from massively_duck.plan.types import BOOLEAN


def join(kind: JoinKind, left: Node, right: Node, conditions: Sequence[Expr], mark: Ref | None = None) -> Node:
    """Every condition starts in the residual; pushing filters down finds the keys among them."""
    if isinstance(right, Project) and right.input == ONE_ROW and not conditions and kind in ("inner", "left", "single"):
        return extend(left, right.columns)
    return Join(kind, left, right, (), tuple(conditions), mark)


def full_join(left: Node, right: Node, conditions: Sequence[Expr], numbering: Numbering) -> Node:
    """The left join, and then the right rows that found no match."""
    left, right = numbering.share(left), numbering.share(right)
    columns = left.output + right.output
    matched, _ = numbering.copy(join("left", left, right, conditions))
    unmatched, renamed = numbering.copy(join("anti", right, left, conditions))
    padded: list[Expr] = [*(Const(None, ref.type) for ref in left.output), *(renamed[ref] for ref in right.output)]
    return Union((matched, numbering.project(unmatched, padded)), columns)


def membership(
    left: Node, right: Node, conditions: Sequence[Expr], tests: Sequence[Expr], mark: Ref, numbering: Numbering
) -> Node:
    """IN or ANY: `mark` is whether all `tests` hold for some right row that meets `conditions`.

    Without a match it is NULL if some such row compares as NULL. Two more mark joins tell: one finds a NULL on the
    right, one finds any row at all, which matters for a NULL on the left. Under a plain IN filter neither is used.
    """
    right = numbering.share(right)
    matched = numbering.column(BOOLEAN)
    node = join("mark", left, right, [*conditions, *tests], matched)
    unknown: Expr
    if len(tests) == 1 and isinstance(tests[0], Call):
        sought, candidate = tests[0].args
        has_null, has_row = numbering.column(BOOLEAN), numbering.column(BOOLEAN)
        for found, extra in ((has_null, [call("is_null", [candidate])]), (has_row, [])):
            again, renamed = numbering.copy(right)
            node = join("mark", node, again, [substitute(each, renamed) for each in (*conditions, *extra)], found)
        unknown = call("or", [has_null, call("and", [call("is_null", [sought]), has_row])])
    else:
        unknown = inexpressible("IN over several columns is supported only as a plain filter.", BOOLEAN)
    return extend(node, [(mark, call("or", [matched, call("and", [UNKNOWN, unknown])]))])
