"""SQL's joins in terms of the few kinds that kernels have."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice, product

from massively_duck.plan.bound.scalars import inexpressible
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import TRUE, UNKNOWN, Call, Const, Expr, Ref, substitute
from massively_duck.plan.logic import call, replace_columns
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import ONE_ROW, AsofJoin, Join, JoinKey, JoinKind, Node, Project, Union, Values
from massively_duck.plan.remainder import Unnest
from massively_duck.plan.traverse import extend, filtered
from massively_duck.plan.types import BOOLEAN

# A row of n columns takes 3^n joins.
_WIDEST_ROW = 2
_EQUALITIES = ("=", "is_not_distinct")


def join(kind: JoinKind, left: Node, right: Node, conditions: Sequence[Expr], mark: Ref | None = None) -> Node:
    """Every condition starts in the residual; pushing filters down finds the keys among them."""
    if not conditions and kind in ("inner", "left", "single") and (row := _only_row(right)) is not None:
        return extend(left, list(row.items()))
    return Join(kind, left, right, (), tuple(conditions), mark)


def full_join(left: Node, right: Node, conditions: Sequence[Expr], numbering: Numbering) -> Node:
    """The left join, and then the right rows that found no match."""
    left, right = numbering.share(left), numbering.share(right)
    columns = left.output + right.output
    matched, _ = numbering.copy(join("left", left, right, conditions))
    unmatched, renamed = numbering.copy(join("anti", right, left, conditions))
    padded: list[Expr] = [*(Const(None, ref.type) for ref in left.output), *(renamed[ref] for ref in right.output)]
    return Union((matched, numbering.project(unmatched, padded)), columns)


def asof_join(kind: str, left: Node, right: Node, conditions: Sequence[Expr], numbering: Numbering) -> Node:
    """Each condition compares the left side with the right. Whether there is a match is an ordinary join's question."""
    if kind in ("semi", "anti"):
        return join("semi" if kind == "semi" else "anti", left, right, conditions)
    tests = [each for each in conditions if isinstance(each, Call)]
    keys = tuple(JoinKey(each.args[0], each.args[1], each.name != "=") for each in tests if each.name in _EQUALITIES)
    nearest = [each for each in tests if each.name in ("<", "<=", ">", ">=")]
    if kind not in ("inner", "left") or len(nearest) != 1 or len(keys) != len(conditions) - 1:
        what = "with conditions beside its equalities and one inequality"
        what = what if kind in ("inner", "left") else f"that is {kind.upper()}"
        raise NotAccelerated("unsupported_operator", f"An ASOF join {what} is not supported.")
    (sought, bound), name = nearest[0].args, nearest[0].name
    found = numbering.column(bound.type)
    joined = AsofJoin(left, extend(right, [(found, bound)]), keys, Call(name, (sought, found), BOOLEAN))
    return filtered(joined, [call("is_not_null", [found])] if kind == "inner" else [])


def membership(
    left: Node, right: Node, conditions: Sequence[Expr], tests: Sequence[Call], mark: Ref, numbering: Numbering
) -> Node:
    """IN or ANY: `mark` is whether all `tests` hold for some right row that meets `conditions`.

    Without a match it is NULL if, for some such row, every test either holds or has a NULL on one of its sides. One
    more mark join looks for each such pattern. A plain IN filter reads none of them, and the rest go where the
    statistics rule NULLs out.
    """
    if not conditions and [test.name for test in tests] == ["="] and (listed := _listed(right, tests[0].args[1])):
        return extend(left, [(mark, call("in", [tests[0].args[0], *listed]))])
    right = numbering.share(right)
    matched = numbering.column(BOOLEAN)
    node = join("mark", left, right, [*conditions, *tests], matched)
    unknown = [inexpressible(f"NOT IN over more than {_WIDEST_ROW} columns is not supported.", BOOLEAN)]
    if len(tests) <= _WIDEST_ROW:
        unknown = []
        # For each test, each way not to be false: what it asks of the left row alone, and of the join.
        ways = [
            [(TRUE, test), (TRUE, call("is_null", test.args[1:])), (call("is_null", test.args[:1]), TRUE)]
            for test in tests
        ]
        for pattern in islice(product(*ways), 1, None):  # The first is the match itself.
            found = numbering.column(BOOLEAN)
            again, renamed = numbering.copy(right)
            asked = (*conditions, *(of_join for _, of_join in pattern))
            node = join("mark", node, again, [substitute(each, renamed) for each in asked], found)
            unknown.append(call("and", [*(of_left for of_left, _ in pattern), found]))
    return extend(node, [(mark, call("or", [matched, call("and", [UNKNOWN, call("or", unknown)])]))])


def _only_row(node: Node) -> dict[Ref, Expr] | None:
    """The values of a SELECT without FROM."""
    if isinstance(node, Project) and (row := _only_row(node.input)) is not None:
        return {ref: replace_columns(expr, row) for ref, expr in node.columns}
    return {} if node == ONE_ROW else None


def _listed(rows: Node, value: Expr) -> list[Expr]:
    """The value in each row of a VALUES list or of an unnested list literal. Nothing for any other rows."""
    match rows:
        case Project():
            return _listed(rows.input, replace_columns(value, dict(rows.columns)))
        case Values():
            return [replace_columns(value, dict(zip(rows.columns, row, strict=True))) for row in rows.rows]
        case Unnest(source, ((element, Call("list_value", elements)),)) if _only_row(source) is not None:
            return [replace_columns(value, {element: each}) for each in elements]
    return []
