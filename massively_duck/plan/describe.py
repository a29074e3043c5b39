"""A plan as an indented tree, for people."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from massively_duck.plan.derived import column_label
from massively_duck.plan.expressions import AggregateCall, Call, Const, Expr, Parameter, Ref, SortKey
from massively_duck.plan.logic import MIRRORED, join_conditions
from massively_duck.plan.operators import (
    Aggregate,
    AsofJoin,
    Filter,
    Join,
    Node,
    Project,
    Scan,
    Shared,
    TopK,
    TopPerGroup,
    Union,
    Window,
)
from massively_duck.plan.remainder import FragmentResult, Limit, Sort
from massively_duck.plan.render_expression import expression_sql

_INFIX = {
    **{name: name for name in (*MIRRORED, "+", "-", "*", "/", "//", "%", "||")},
    **{"and": "AND", "or": "OR", "~~": "LIKE", "is_distinct": "IS DISTINCT FROM"},
    "is_not_distinct": "IS NOT DISTINCT FROM",
}
_LONGEST_NAME = 60
_LONGEST_LINE = 200


def describe(root: Node, fragments: Sequence[Node] = ()) -> str:
    return "\n".join(_Description(fragments).lines(root, 0))


def _shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def _amount(amount: int | Parameter) -> str:
    return f"${amount.index + 1}" if isinstance(amount, Parameter) else str(amount)


class _Description:
    def __init__(self, fragments: Sequence[Node]) -> None:
        self._fragments = fragments
        self._names: dict[Ref, str] = {}
        self._shown: set[int] = set()

    def lines(self, node: Node, depth: int) -> list[str]:
        """Inputs are described first, since they name the columns."""
        inputs = (self._fragments[node.index],) if isinstance(node, FragmentResult) else node.inputs
        if isinstance(node, Shared):
            inputs = () if node.id in self._shown else inputs
            self._shown.add(node.id)
        is_silent = isinstance(node, Project) and all(isinstance(expr, Ref) for _, expr in node.columns)
        below = [line for child in inputs for line in self.lines(child, depth + (not is_silent))]
        label = _shorten(" ".join(self._label(node).splitlines()), _LONGEST_LINE)
        return below if is_silent else ["  " * depth + label, *below]

    def _label(self, node: Node) -> str:
        match node:
            case FragmentResult():
                return f"== Accelerated part {node.index + 1} =="
            case Scan():
                return f"Scan {node.table.table} ({self._define((ref, column_label(n)) for ref, n in node.columns)})"
            case Filter():
                return "Filter " + self._list(node.predicates, " AND ")
            case Project():
                return "Compute " + self._define((ref, self._text(e)) for ref, e in node.columns if ref != e)
            case Aggregate():
                keys = self._define((ref, self._text(expr)) for ref, expr in node.keys)
                calls = self._define((ref, self._aggregate(call)) for ref, call in node.aggregates)
                return (f"Aggregate {calls}" + f" by {keys}" * bool(keys)) if calls else f"Distinct {keys}"
            case Join():
                self._define([(node.mark, "matched")] if node.mark else [])
                conditions = self._list(join_conditions(node), " AND ")
                return f"{node.kind.capitalize()} join" + f" on {conditions}" * bool(conditions)
            case AsofJoin():
                return "ASOF join on " + self._list(join_conditions(node.as_left_join()), " AND ")
            case Shared() | Union():
                self._define(zip(node.columns, map(self._text, node.inputs[0].output), strict=True))
                return f"Shared subplan {node.id}" if isinstance(node, Shared) else "Union"
            case TopK():
                return f"Top {_amount(node.count)}" + f" by {self._order(node.order)}" * bool(node.order)
            case TopPerGroup():
                self._define([(node.rank, node.function)])
                return f"Top {_amount(node.count)} by {self._order(node.order)} for each ({self._list(node.partition)})"
            case Sort():
                return "Sort by " + self._order(node.order)
            case Limit():
                count = "all" if node.count is None else _amount(node.count)
                return f"Limit {count}" + f" after {_amount(node.offset)}" * bool(node.offset)
            case Window():
                return "Window " + self._define((ref, self._aggregate(call.function)) for ref, call in node.calls)
        return type(node).__name__

    def _define(self, columns: Iterable[tuple[Ref, str]]) -> str:
        texts = dict(columns)
        self._names.update({ref: _shorten(text, _LONGEST_NAME) for ref, text in texts.items()})
        return ", ".join(texts.values())

    def _list(self, exprs: Iterable[Expr], separator: str = ", ") -> str:
        return separator.join(self._text(expr, nested=_is_or(expr)) for expr in exprs)

    def _order(self, order: Iterable[SortKey]) -> str:
        return ", ".join(self._text(key.expr) + " DESC" * key.descending for key in order)

    def _aggregate(self, call: AggregateCall) -> str:
        args = self._list((*call.args, call.fraction) if call.fraction else call.args)
        args += f" ORDER BY {self._order(call.order)}" if call.order else ""
        text = "count(*)" if call.name == "count_star" else f"{call.name}({'DISTINCT ' * call.distinct}{args})"
        return f"{text} FILTER ({self._text(call.filter)})" if call.filter else text

    def _text(self, expr: Expr, nested: bool = False) -> str:
        if isinstance(expr, Ref):
            return self._names.get(expr, f"#{expr.id}")
        if isinstance(expr, Parameter):
            return _amount(expr) + "…" * expr.is_list
        if isinstance(expr, Const):
            literal = expression_sql(expr, {}).removeprefix("CAST(").removesuffix(f" AS {expr.type.sql})")
            return literal.strip("'") if expr.type.is_exact_number or expr.type.is_float else literal
        if expr.name == "cast":
            return self._text(expr.args[0], nested)
        if expr.name in _INFIX and len(expr.args) > 1:
            text = f" {_INFIX[expr.name]} ".join(self._text(arg, nested=True) for arg in expr.args)
            return f"({text})" if nested else text
        return f"{expr.name}({self._list(expr.args)})"


def _is_or(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.name == "or"
