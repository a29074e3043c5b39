"""The operator tree. Each import gives a node and, in DuckDB's order, the columns that its parent's positions mean."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from massively_duck.plan.bound.correlation import Decorrelation, Entangled
from massively_duck.plan.bound.document import Json, by_position, require_unset
from massively_duck.plan.bound.grouping import GroupingImport, spellings
from massively_duck.plan.bound.joins import asof_join, full_join, join, membership
from massively_duck.plan.bound.scalars import COMPARISONS, ScalarImport, inexpressible
from massively_duck.plan.bound.set_operations import bag_operation, set_operation
from massively_duck.plan.bound.values import collation, import_type, import_value
from massively_duck.plan.bound.windows import import_window
from massively_duck.plan.bound.wrappers import exists_subquery, scalar_subquery
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import FALSE, AggregateCall, Call, Const, Expr, Parameter, Ref, opaque_function
from massively_duck.plan.functions import FunctionCatalog, unplanned
from massively_duck.plan.generated_rows import SERIES
from massively_duck.plan.logic import call, conjuncts
from massively_duck.plan.names import TableName
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import (
    ONE_ROW,
    Aggregate,
    JoinKind,
    Node,
    Scan,
    Shared,
    TableFunction,
    TopPerGroup,
    Union,
    Values,
    Window,
)
from massively_duck.plan.properties import is_unique
from massively_duck.plan.remainder import DistinctOn, LateralSeries, Limit, Sort, Unnest
from massively_duck.plan.traverse import extend, filtered, select
from massively_duck.plan.types import BIGINT, BOOLEAN, INTERVAL, SqlType

Imported = tuple[Node, list[Ref]]

_JOIN_KINDS: dict[str, JoinKind] = {
    "INNER": "inner",
    "LEFT": "left",
    "SINGLE": "single",
    "SEMI": "semi",
    "ANTI": "anti",
    "MARK": "mark",
}
_GENERATORS = (*SERIES, "unnest")
_SCAN_FEATURES = ("at_clause", "projection_ids", "projected_input", "named_parameters")
_NULL_SAFE = ("is_not_distinct", "is_distinct")
_DOMAIN_PREFIX = "__duckdb_delim_dedup_"
# Importing any other operator may copy an expression, or lift it out of a subquery and so change its rows.
_KEEP_CALLS_IN_PLACE = ("PROJECTION", "FILTER", "ORDER_BY", "LIMIT", "WINDOW", "MATERIALIZED_CTE")


def _unsupported(construct: str) -> NotAccelerated:
    return NotAccelerated("unsupported_operator", f"{construct} is not supported.")


def _pick(columns: list[Ref], positions: list[int] | None) -> list[Ref]:
    return [columns[position] for position in positions] if positions else columns


def _amount(entry: Json) -> int | Parameter | None:
    if entry["type"] == "PARAMETER":
        return Parameter(entry["index"], BIGINT)
    if entry["type"] not in ("UNSET", "CONSTANT_VALUE"):
        raise _unsupported("A LIMIT or OFFSET that is a percentage or a subquery")
    return None if entry["type"] == "UNSET" else int(entry["constant_integer"])


def output_collations(entry: Json) -> list[str]:
    """The collation of each result column, or nothing where the root does not say."""
    while entry["type"] != "LOGICAL_PROJECTION" and entry["children"]:
        entry = entry["children"][entry["type"] == "LOGICAL_MATERIALIZED_CTE"]
    results = entry["expressions"] if entry["type"] == "LOGICAL_PROJECTION" else []
    # A constant has its type in its value. AND, OR and the like state none, being always BOOLEAN.
    types = (each.get("return_type") or each.get("value", {}).get("type") for each in results)
    return [collation(kind) if kind else "" for kind in types]


class TreeImport:
    def __init__(self, functions: FunctionCatalog, tables: Mapping[TableName, TableName]) -> None:
        functions.require_built_in_aggregates()
        self.numbering = Numbering()
        self.scalars = ScalarImport(functions)
        self._tables = tables
        self._ctes: dict[int, tuple[Shared, list[Ref]]] = {}
        # By the id of a subquery's outer rows: the id of its domain, and the positions of the correlated columns.
        self._domains: dict[int, tuple[int, list[int]]] = {}

    def operator(self, entry: Json) -> Imported:
        kind = entry["type"].removeprefix("LOGICAL_")
        if kind not in _OPERATORS:
            raise _unsupported(f"The operator {kind}")
        calls, known = self.scalars.opaque_calls, len(self.scalars.opaque_calls)
        imported = _OPERATORS[kind](self, entry)
        if len(calls) > known and kind not in _KEEP_CALLS_IN_PLACE:
            raise unplanned(opaque_function(calls[known]))
        return imported

    def _input(self, entry: Json) -> Imported:
        return self.operator(entry["children"][0])

    def _get(self, entry: Json) -> Imported:
        function = entry["qname"]["path"][-1]
        if entry["children"]:
            return self._lateral_function(function, entry)
        if function != "seq_scan" and function not in _GENERATORS:
            raise NotAccelerated("unsupported_source", f"The table function {function}() is not supported.")
        require_unset(entry, _SCAN_FEATURES, "A scan")
        require_unset(entry["table_filters"], ("filters", "multi_column_filters"), "A scan")
        require_unset(entry["extra_info"], ("sample_options",), "A scan")
        columns, stored, virtual = [], [], []
        for column in entry["column_indexes"]:
            require_unset(column, ("child_indexes",), "A scan")
            try:
                if column["index"] >= len(entry["names"]):  # A scan that needs no column still asks for this one.
                    raise NotAccelerated("unsupported_expression", "The virtual column rowid is not supported.")
                columns.append(self.numbering.column(import_type(entry["returned_types"][column["index"]])))
                stored.append((columns[-1], entry["names"][column["index"]]))
            except NotAccelerated as refusal:  # It matters only if the column is used.
                columns.append(self.numbering.column(BIGINT))
                virtual.append((columns[-1], inexpressible(refusal.detail, BIGINT, refusal.reason)))
        if function == "seq_scan":
            name = TableName(*(entry["function_data"][part] for part in ("catalog", "schema", "table")))
            return extend(Scan(self._tables.get(name, name), tuple(stored)), virtual), columns
        if len(entry["names"]) != 1 or entry["source_ordinality"] != "WITHOUT_ORDINALITY":
            raise _unsupported(f"{function}() with several columns")
        args = tuple(map(import_value, entry["parameters"]))
        return extend(TableFunction(tuple(ref for ref, _ in stored), function, args), virtual), columns

    def _lateral_function(self, function: str, entry: Json) -> Imported:
        """Its child computes the arguments, and then the columns that it passes on."""
        arguments, source = entry["children"][0], (entry["children"][0]["children"] or [entry])[0]
        if function not in _GENERATORS:
            raise _unsupported(f"The table function {function}()")
        if len(entry["names"]) != 1 or entry["source_ordinality"] != "WITHOUT_ORDINALITY" or entry["named_parameters"]:
            raise _unsupported(f"{function}() in FROM with options, WITH ORDINALITY or several columns")
        if source["type"] not in ("LOGICAL_CTE_REF", "LOGICAL_DUMMY_SCAN"):
            rewrite = f"Compute it in a CTE, and write FROM cte, {function}(its columns)."
            raise NotAccelerated("unsupported_operator", f"{function}() of a subquery is not supported. {rewrite}")
        node, columns = self.operator(source)
        given = self.scalars.expressions(by_position(arguments["expressions"], source), columns)
        args, passed = given[: len(given) - len(entry["projected_input"])], entry["projected_input"]
        kept = [each for place in passed if isinstance(each := given[place], Ref)]
        if len(kept) < len(passed) or len(entry["column_indexes"]) != 1:
            raise _unsupported(f"This form of {function}() in FROM")
        element = self.numbering.column(import_type(entry["returned_types"][0]))
        if function == "unnest":
            node = Unnest(node, ((element, args[0]),))
        else:
            typed = (arg if arg.type == INTERVAL else call("cast", [arg], element.type) for arg in args)
            node = LateralSeries(node, ((element, Call(function, tuple(typed), SqlType(f"{element.type.sql}[]"))),))
        # Otherwise it asks for a row id, which nothing reads.
        return node, [element if entry["column_indexes"][0]["index"] == 0 or not kept else kept[0], *kept]

    def _filter(self, entry: Json) -> Imported:
        node, columns = self._input(entry)
        predicates = conjuncts(self.scalars.expressions(entry["expressions"], columns))
        return filtered(node, predicates), _pick(columns, entry["projection_map"])

    def _projection(self, entry: Json) -> Imported:
        """A column that is only passed on needs no node."""
        node, columns = self._input(entry)
        exprs = self.scalars.expressions(entry["expressions"], columns)
        output = [expr if isinstance(expr, Ref) else self.numbering.column(expr.type) for expr in exprs]
        return extend(node, [(ref, expr) for ref, expr in zip(output, exprs, strict=True) if ref is not expr]), output

    def _aggregate(self, entry: Json) -> Imported:
        node, columns = self._input(entry)
        return GroupingImport(entry, columns, self.scalars, self.numbering).over(node)

    def _distinct(self, entry: Json) -> Imported:
        node, columns = self._input(entry)
        keys = self.scalars.expressions(entry["distinct_targets"], columns)
        is_plain = entry["distinct_type"] == "DISTINCT" or set(keys) == set(columns)
        if set(keys) == set(columns) and is_unique(node, set(keys)):
            return node, columns
        if is_plain and set(columns) <= {value for key in keys for value in spellings(key)}:
            groups = {key: self.numbering.column(key.type) for key in dict.fromkeys(keys)}
            spelled = {ref: self.numbering.column(ref.type) for ref in columns if ref not in groups}
            calls = tuple((new, AggregateCall("any_value", (old,), old.type)) for old, new in spelled.items())
            grouped = Aggregate(node, tuple((ref, key) for key, ref in groups.items()), calls)
            return grouped, [spelled.get(ref) or groups[ref] for ref in columns]
        order = self.scalars.order((entry.get("order_by") or {}).get("orders", ()), columns)
        if any(key.expr not in keys for key in order):
            return TopPerGroup(node, "row_number", keys, order, 1, self.numbering.column(BIGINT)), columns
        return DistinctOn(node, keys, order), columns

    def _order_by(self, entry: Json) -> Imported:
        node, columns = self._input(entry)
        return Sort(node, self.scalars.order(entry["orders"], columns)), _pick(columns, entry["projections"])

    def _limit(self, entry: Json) -> Imported:
        node, columns = self._input(entry)
        return Limit(node, _amount(entry["limit_val"]), _amount(entry["offset_val"]) or 0), columns

    def _window(self, entry: Json) -> Imported:
        node, columns = self._input(entry)
        calls = [import_window(each, columns, self.scalars) for each in entry["expressions"]]
        # QUALIFY by an alias repeats the call.
        added = {window: self.numbering.column(window.function.type) for window in dict.fromkeys(calls)}
        named = tuple((ref, window) for window, ref in added.items())
        return Window(node, named), columns + [added[window] for window in calls]

    def _unnest(self, entry: Json) -> Imported:
        node, columns = self._input(entry)
        lists = self.scalars.expressions([each["child"] for each in entry["expressions"]], columns)
        added = [self.numbering.column(import_type(each["return_type"])) for each in entry["expressions"]]
        return Unnest(node, tuple(zip(added, lists, strict=True))), columns + added

    def _dummy_scan(self, _: Json) -> Imported:
        """It takes up one column's position, and holds nothing of use there."""
        node = self.numbering.project(ONE_ROW, [FALSE])
        return node, list(node.output)

    def _empty_result(self, entry: Json) -> Imported:
        nulls = [Const(None, import_type(each)) for each in entry["return_types"]]
        node = self.numbering.project(ONE_ROW, nulls)
        return filtered(node, [FALSE]), list(node.output)

    def _expression_get(self, entry: Json) -> Imported:
        if entry["children"][0]["type"] != "LOGICAL_DUMMY_SCAN":
            raise _unsupported("A VALUES list with a subquery")
        columns = [self.numbering.column(import_type(each)) for each in entry["expr_types"]]
        return Values(tuple(columns), tuple(self.scalars.expressions(row, ()) for row in entry["expressions"])), columns

    def _set_operation(self, entry: Json) -> Imported:
        branches: tuple[Node, ...] = tuple(self.numbering.project(*self.operator(child)) for child in entry["children"])
        operator = entry["type"].removeprefix("LOGICAL_") + " ALL" * entry["setop_all"]
        if operator == "UNION ALL":
            columns = self.numbering.like(branches[0].output)
            return Union(branches, columns), list(columns)
        for child in entry["children"]:
            if any(output_collations(child)):
                raise NotAccelerated("unsupported_collation", f"{operator} over collated strings is not supported.")
        node, combine = branches[0], bag_operation if entry["setop_all"] else set_operation
        for other in branches[1:]:
            node = combine(node, other, operator.startswith("INTERSECT"), self.numbering)
        return node, list(node.output)

    def _materialized_cte(self, entry: Json) -> Imported:
        node, columns = self._input(entry)
        shared = Shared(select(node, list(dict.fromkeys(columns))), self.numbering.next_id(), ())
        self._ctes[entry["table_index"]] = shared, columns
        if entry["ctename"].startswith(_DOMAIN_PREFIX) and isinstance(node, Aggregate):
            outer = node.input
            if isinstance(outer, Shared) and not node.aggregates and all(key in outer.columns for _, key in node.keys):
                self._domains[outer.id] = shared.id, [outer.columns.index(key) for _, key in node.keys]
        return self.operator(entry["children"][1])

    def _cte_ref(self, entry: Json) -> Imported:
        shared, columns = self._ctes[entry["cte_index"]]
        renamed = {ref: self.numbering.column(ref.type) for ref in shared.input.output}
        return replace(shared, columns=tuple(renamed.values())), [renamed[ref] for ref in columns]

    def _cross_product(self, entry: Json) -> Imported:
        """Also how DuckDB attaches an uncorrelated subquery, wrapped so that it has exactly one row."""
        left, columns = self._input(entry)
        wrapper = entry["children"][1]
        if subquery := scalar_subquery(wrapper):
            right, inner = self.operator(subquery[0])
            return join("single", left, right, ()), [*columns, inner[subquery[1]]]
        if tested := exists_subquery(wrapper):
            mark = self.numbering.column(BOOLEAN)
            return join("mark", left, self.operator(tested)[0], (), mark), [*columns, mark]
        right, right_columns = self.operator(wrapper)
        return join("inner", left, right, ()), columns + right_columns

    def _join(self, entry: Json) -> Imported:
        (left, left_columns), (right, right_columns) = map(self.operator, entry["children"])
        require_unset(entry, ("predicate", "duplicate_eliminated_columns"), "A join")
        conditions = self._conditions(entry, left_columns, right_columns)
        columns = _pick(left_columns, entry.get("left_projection_map"))
        both = columns + _pick(right_columns, entry.get("right_projection_map"))
        if entry["join_type"] == "FULL":
            return full_join(left, right, conditions, self.numbering), both
        if entry["join_type"] == "RIGHT":
            return join("left", right, left, conditions), both
        if entry["join_type"] not in _JOIN_KINDS:
            raise _unsupported(f"A {entry['join_type']} join")
        kind = _JOIN_KINDS[entry["join_type"]]
        if kind == "left" and entry["children"][1]["type"] == "LOGICAL_GET" and type(right) is Unnest:
            with suppress(Entangled):
                return self._decorrelation(left).outer_unnest(right, conditions), both
        if kind == "mark":
            mark = self.numbering.column(BOOLEAN)
            return self._mark_join(entry, left, right, conditions, mark), [*columns, mark]
        return self._plain_join(kind, left, right, conditions), columns if kind in ("semi", "anti") else both

    def _asof_join(self, entry: Json) -> Imported:
        (left, left_columns), (right, right_columns) = map(self.operator, entry["children"])
        require_unset(entry, ("predicate", "duplicate_eliminated_columns"), "An ASOF join")
        if any(each["comparison"] == "INVALID" for each in entry["conditions"]):
            raise _unsupported("An ASOF join with a condition that is no comparison of its two sides")
        kind, conditions = entry["join_type"].lower(), self._conditions(entry, left_columns, right_columns)
        columns = _pick(left_columns, entry.get("left_projection_map"))
        both = columns + _pick(right_columns, entry.get("right_projection_map"))
        return asof_join(kind, left, right, conditions, self.numbering), columns if kind in ("semi", "anti") else both

    def _conditions(self, entry: Json, left: list[Ref], right: list[Ref]) -> list[Expr]:
        """Comparisons keep the left side's value first."""
        if "conditions" not in entry:
            return [self.scalars.expression(entry["condition"], left + right)]
        conditions: list[Expr] = []
        for condition in entry["conditions"]:
            if condition["comparison"] == "INVALID":
                conditions.append(self.scalars.expression(condition["left"], left + right))
            else:
                sides = (
                    self.scalars.expression(condition["left"], left),
                    self.scalars.expression(condition["right"], right),
                )
                conditions.append(Call(COMPARISONS[condition["comparison"]], sides, BOOLEAN))
        return conditions

    def _decorrelation(self, outer: Node) -> Decorrelation:
        if not isinstance(outer, Shared) or outer.id not in self._domains:
            raise Entangled
        domain, positions = self._domains[outer.id]
        return Decorrelation(outer, _pick(list(outer.columns), positions), domain, self.numbering)

    def _plain_join(self, kind: JoinKind, left: Node, right: Node, on: list[Expr], mark: Ref | None = None) -> Node:
        with suppress(Entangled):
            return self._decorrelation(left).join(kind, right, on, mark)
        return join(kind, left, right, on, mark)

    def _mark_join(self, entry: Json, left: Node, right: Node, conditions: list[Expr], mark: Ref) -> Node:
        """Correlation is by IS NOT DISTINCT FROM. Any other comparison comes from IN or ANY, and can be NULL."""
        if "conditions" not in entry or any(each["comparison"] == "INVALID" for each in entry["conditions"]):
            raise _unsupported("IN or ANY with this kind of comparison")
        tests = [each for each in conditions if isinstance(each, Call) and each.name not in _NULL_SAFE]
        correlation = [each for each in conditions if each not in tests]
        if not tests:
            return self._plain_join("mark", left, right, correlation, mark)
        compared = [side for test in tests for side in test.args]
        with suppress(Entangled):
            detached = self._decorrelation(left).detach(right)
            if detached.node is not None:
                right, compared = detached.node, detached.resolve(compared)
                correlation = conjuncts([*detached.predicates, *detached.resolve(correlation)])
        pairs = zip(tests, compared[::2], compared[1::2], strict=True)
        resolved = [replace(test, args=(sought, candidate)) for test, sought, candidate in pairs]
        return membership(left, right, correlation, resolved, mark, self.numbering)


_OPERATORS: dict[str, Callable[[TreeImport, Json], Imported]] = {
    "GET": TreeImport._get,
    "FILTER": TreeImport._filter,
    "PROJECTION": TreeImport._projection,
    "AGGREGATE_AND_GROUP_BY": TreeImport._aggregate,
    "DISTINCT": TreeImport._distinct,
    "ORDER_BY": TreeImport._order_by,
    "LIMIT": TreeImport._limit,
    "WINDOW": TreeImport._window,
    "UNNEST": TreeImport._unnest,
    "DUMMY_SCAN": TreeImport._dummy_scan,
    "EMPTY_RESULT": TreeImport._empty_result,
    "EXPRESSION_GET": TreeImport._expression_get,
    "UNION": TreeImport._set_operation,
    "EXCEPT": TreeImport._set_operation,
    "INTERSECT": TreeImport._set_operation,
    "MATERIALIZED_CTE": TreeImport._materialized_cte,
    "CTE_REF": TreeImport._cte_ref,
    "CROSS_PRODUCT": TreeImport._cross_product,
    "COMPARISON_JOIN": TreeImport._join,
    "ASOF_JOIN": TreeImport._asof_join,
    "ANY_JOIN": TreeImport._join,
}
