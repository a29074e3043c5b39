"""A plan as one SQL statement, with a subquery only where SQL's order of clauses needs one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from massively_duck.plan.expressions import AggregateCall, Expr, Ref
from massively_duck.plan.logic import join_conditions
from massively_duck.plan.names import TableName, quote_name
from massively_duck.plan.opaque import has_opaque_calls
from massively_duck.plan.operators import (
    Aggregate,
    AsofJoin,
    Filter,
    FrameBound,
    Join,
    Node,
    Project,
    Scan,
    Shared,
    TableFunction,
    TopK,
    TopPerGroup,
    Union,
    Values,
    Window,
    WindowCall,
)
from massively_duck.plan.remainder import DistinctOn, FragmentResult, Limit, Sort, Unnest
from massively_duck.plan.render_expression import aggregate_sql, amount_sql, builtin, expression_sql, order_sql
from massively_duck.plan.types import BIGINT

# DuckDB reads the Arrow types in which these travel as other types.
_CAST_ON_ARRIVAL = frozenset({"HUGEINT", "ENUM", "UUID"})
_JOINS = {"inner": "JOIN", "left": "LEFT JOIN", "semi": "SEMI JOIN", "anti": "ANTI JOIN"}


class _Stage(IntEnum):
    """The last clause, in the order that SQL applies them, that a SELECT has used."""

    WHERE = 0
    ORDER = 1
    LIMIT = 2


@dataclass(slots=True)
class _Select:
    source: str
    columns: dict[Ref, str]
    where: list[str] = field(default_factory=list)
    clauses: list[str] = field(default_factory=list)
    stage: _Stage = _Stage.WHERE
    # Whether a column is an expression, which must not be repeated or moved under a guard.
    computes: bool = False
    distinct: str = ""

    def sql(self, items: Sequence[str]) -> str:
        words = ["SELECT", self.distinct, ", ".join(items or ["NULL"])]
        words += ["FROM", self.source] if self.source else []
        words += ["WHERE", " AND ".join(self.where)] if self.where else []
        return " ".join(filter(None, words + self.clauses))

    def of(self, columns: Sequence[Ref]) -> str:
        return self.sql([f"{self.columns[ref]} AS c{place}" for place, ref in enumerate(columns)])

    def text(self, expr: Expr) -> str:
        return expression_sql(expr, self.columns)


class Renderer:
    """`results` and `tables` are FROM items, without an alias, for fragments and for tables that go by other names."""

    def __init__(self, results: Sequence[str], tables: Mapping[TableName, str]) -> None:
        self._results, self._tables = results, tables
        self._ctes: dict[str, str] = {}
        self._aliases = 0

    def statement(self, root: Node, output: Sequence[Ref], names: Sequence[str], collations: Sequence[str] = ()) -> str:
        select = self._select(root)
        items = [select.columns[ref] for ref in output]
        for place, collation in enumerate(collations):
            if collation:
                items[place] += " COLLATE " + ".".join(map(quote_name, collation.split(".")))
        body = select.sql([f"{item} AS {quote_name(name)}" for item, name in zip(items, names, strict=True)])
        ctes = [f"{name} AS MATERIALIZED {query}" for name, query in self._ctes.items()]
        return f"WITH {', '.join(ctes)} {body}" if ctes else body

    def _alias(self) -> str:
        self._aliases += 1
        return f"__md{self._aliases}"

    def _from(self, item: str, columns: Sequence[Ref], rename: bool = False) -> _Select:
        """Reads an item whose columns are c0, c1 and so on, or are to be renamed so."""
        alias, names = self._alias(), [f"c{place}" for place in range(len(columns))]
        source = f"{item} AS {alias}" + (f"({', '.join(names)})" if rename and names else "")
        return _Select(source, {ref: f"{alias}.{name}" for ref, name in zip(columns, names, strict=True)})

    def _input(self, node: Node, latest: _Stage = _Stage.WHERE, may_compute: bool = False) -> _Select:
        """`node` as a SELECT to which a clause after `latest` can be added."""
        select = self._select(node)
        if select.stage <= latest and (may_compute or not select.computes):
            return select
        return self._from(f"({select.of(node.output)})", node.output)

    def _select(self, node: Node) -> _Select:
        match node:
            case FragmentResult():
                select = self._from(self._results[node.index], node.columns)
                for ref in node.columns:
                    if ref.type.name in _CAST_ON_ARRIVAL:
                        select.columns[ref] = f"CAST({select.columns[ref]} AS {ref.type.sql})"
                return select
            case Scan():
                alias, table = self._alias(), node.table
                item = self._tables.get(table) or ".".join(map(quote_name, (table.catalog, table.schema, table.table)))
                return _Select(f"{item} AS {alias}", {ref: f"{alias}.{quote_name(name)}" for ref, name in node.columns})
            case Values() if not node.columns:
                return _Select("", {})
            case Values():
                rows = ", ".join(f"({', '.join(expression_sql(expr, {}) for expr in row)})" for row in node.rows)
                return self._from(f"(VALUES {rows})", node.columns, rename=True)
            case TableFunction():
                return self._from(builtin(node.name, *(expression_sql(a, {}) for a in node.args)), node.columns, True)
            case Shared():
                name = f"__md_shared{node.id}"
                if name not in self._ctes:
                    self._ctes[name] = f"({self._select(node.input).of(node.input.output)})"
                return self._from(name, node.columns)
            case Union():
                branches = (f"({self._select(branch).of(branch.output)})" for branch in node.branches)
                return self._from(f"({' UNION ALL '.join(branches)})", node.columns)
            case Join():
                return self._join(node)
            case AsofJoin():
                return self._join(node.as_left_join(), "ASOF ")
        return self._unary(node)

    def _unary(self, node: Node) -> _Select:
        match node:
            case Filter():
                select = self._input(node.input)
                select.where += map(select.text, node.predicates)
            case Project():
                computes = not all(isinstance(expr, Ref) for _, expr in node.columns)
                select = self._input(node.input, _Stage.ORDER) if computes else self._select(node.input)
                select.columns = {ref: select.text(expr) for ref, expr in node.columns}
                select.computes |= computes
                if has_opaque_calls(node):  # Sort keys and result columns would repeat their text.
                    return self._from(f"({select.of(node.output)})", node.output)
            case Aggregate():
                select = self._input(node.input)
                keys = {ref: select.text(expr) for ref, expr in node.keys}
                select.columns = keys | {ref: aggregate_sql(call, select.columns) for ref, call in node.aggregates}
                select.clauses += ["GROUP BY", ", ".join(keys.values())] if keys else []
                return self._from(f"({select.of(node.output)})", node.output)
            case Window():
                select = self._input(node.input)
                select.columns |= {ref: _window_sql(call, select.columns) for ref, call in node.calls}
                return self._from(f"({select.of(node.output)})", node.output)
            case Unnest():
                select = self._input(node.input)
                select.columns |= {ref: f"unnest({select.text(expr)})" for ref, expr in node.lists}
                return self._from(f"({select.of(node.output)})", node.output)
            case TopK(whole_order=True):
                return self._unary(Limit(Sort(node.input, node.order) if node.order else node.input, node.count, 0))
            case TopPerGroup() | TopK():
                return self._ranked(node)
            case DistinctOn():
                select = self._input(node.input)
                select.distinct = f"DISTINCT ON ({', '.join(map(select.text, node.keys))})"
                select.clauses += [order_sql(node.order, select.columns)] if node.order else []
                return self._from(f"({select.of(node.output)})", node.output)
            case Sort():
                select = self._input(node.input, may_compute=True)
                select.clauses.append(order_sql(node.order, select.columns))
                select.stage = _Stage.ORDER
            case Limit():
                select = self._input(node.input, _Stage.ORDER, may_compute=True)
                select.clauses += [] if node.count is None else [f"LIMIT {amount_sql(node.count)}"]
                select.clauses += [f"OFFSET {amount_sql(node.offset)}"] if node.offset else []
                select.stage = _Stage.LIMIT
            case _:
                raise TypeError(f"{type(node).__name__} has no SQL form")
        return select

    def _ranked(self, node: TopPerGroup | TopK) -> _Select:
        select = self._input(node.input)
        function, partition = (node.function, node.partition) if isinstance(node, TopPerGroup) else ("rank", ())
        rank = _window_sql(WindowCall(AggregateCall(function, (), BIGINT), partition, node.order), select.columns)
        if isinstance(node, TopPerGroup):
            select.columns[node.rank] = rank
        select.clauses.append(f"QUALIFY {rank} <= {amount_sql(node.count)}")
        return self._from(f"({select.of(node.output)})", node.output)

    def _join(self, node: Join, modifier: str = "") -> _Select:
        select = self._input(node.left)
        item = f"({self._select(node.right).of(node.right.output)})"
        # A subquery may be read for each outer row or each column, and a fragment's result can be read only once.
        if node.kind in ("single", "mark"):
            name = self._alias()
            self._ctes[name], item = item, name
        right = self._from(item, node.right.output)
        names = select.columns | right.columns
        condition = " AND ".join(expression_sql(each, names) for each in join_conditions(node)) or "true"
        if node.mark is not None:
            select.columns[node.mark] = f"(EXISTS (SELECT 1 FROM {right.source} WHERE {condition}))"
        elif node.kind == "single":  # Only a scalar subquery raises on a second match.
            for ref, name in right.columns.items():
                select.columns[ref] = f"(SELECT {name} FROM {right.source} WHERE {condition})"
        else:
            left = select.source or f"(SELECT NULL) AS {self._alias()}"
            select.source = f"{left} {modifier}{_JOINS[node.kind]} {right.source} ON {condition}"
            select.columns = names
            return select
        return self._from(f"({select.of(node.output)})", node.output)


def _window_sql(call: WindowCall, names: Mapping[Ref, str]) -> str:
    def bound(edge: FrameBound) -> str:
        return f"{expression_sql(edge.offset, names)} {edge.words}" if edge.offset else edge.words

    words = ["PARTITION BY " + ", ".join(expression_sql(each, names) for each in call.partition)] * bool(call.partition)
    words += [order_sql(call.order, names)] if call.order else []
    words.append(f"{call.unit} BETWEEN {bound(call.start)} AND {bound(call.end)}")
    words += [f"EXCLUDE {call.exclude}"] if call.exclude else []
    return f"{aggregate_sql(call.function, names, call.ignore_nulls)} OVER ({' '.join(words)})"
