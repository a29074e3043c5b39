"""Scalar expressions. A bound expression names its input's columns by position."""

from __future__ import annotations

from collections.abc import Sequence

from massively_duck.plan.bound.document import Json, require_unset
from massively_duck.plan.bound.values import collation, import_type, import_value
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import INEXPRESSIBLE, Call, Const, Expr, Parameter, Ref, SortKey, refs, substitute
from massively_duck.plan.functions import CLOCKS, RANDOM, TAKE_A_LAMBDA, FunctionCatalog, unplanned
from massively_duck.plan.logic import call, negate
from massively_duck.plan.types import BOOLEAN, VARCHAR, SqlType

# Every later stage recurses over expressions, a few Python frames a level, under a default limit of 1,000.
DEEPEST_EXPRESSION = 128

COMPARISONS = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOTEQUAL": "<>",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
    "COMPARE_DISTINCT_FROM": "is_distinct",
    "COMPARE_NOT_DISTINCT_FROM": "is_not_distinct",
}
_PREDICATES = {
    **COMPARISONS,
    "COMPARE_IN": "in",
    "CONJUNCTION_AND": "and",
    "CONJUNCTION_OR": "or",
    "OPERATOR_NOT": "not",
    "OPERATOR_IS_NULL": "is_null",
    "OPERATOR_IS_NOT_NULL": "is_not_null",
}
_OPERATORS = {"OPERATOR_COALESCE": "coalesce", "OPERATOR_TRY": "try"}
_NEGATED = {"!~~": "~~", "!~~*": "~~*"}

# These compare strings by their type's collation, which the plan does not spell out as it does for comparisons.
_COLLATING = frozenset({"least", "greatest", "list_contains", "list_position", "array_contains"})

# A lambda's parameter while its body is imported. Columns are numbered from one.
_ELEMENT_ID = 0


def inexpressible(why: str, sql_type: SqlType, reason: str = "unsupported_expression") -> Expr:
    """A value that declines the query unless it turns out to be unused."""
    return Call(INEXPRESSIBLE, (Const(why, VARCHAR), Const(reason, VARCHAR)), sql_type)


def reject_collations(arguments: Sequence[Json], function: str) -> None:
    for argument in arguments:
        if "return_type" in argument and (name := collation(argument["return_type"])):
            raise NotAccelerated("unsupported_collation", f"{function}() under the collation {name} is not supported.")


def _cast(entry: Json, value: Expr) -> Expr:
    target, options = import_type(entry["return_type"]), entry["function_data"]
    types = {value.type.name, target.name}
    if options["is_default_cast"] and len(types) > 1 and types & {"TIMESTAMPTZ", "TIMESTAMPTZ_NS", "TIMETZ"}:
        # The binder's own casts ignore the time zone, and a cast in SQL does not.
        return inexpressible(f"The implicit cast from {value.type.sql} to {target.sql} is not supported.", target)
    return call("try_cast" if options["try_cast"] else "cast", [value], target)


class ScalarImport:
    def __init__(self, functions: FunctionCatalog) -> None:
        self._functions = functions
        self.reads_clock = False
        self.opaque_calls: list[str] = []

    def expression(self, entry: Json, columns: Sequence[Ref], depth: int = 0) -> Expr:
        kind = entry["type"]
        if kind == "BOUND_REF":
            column: Ref = columns[entry["index"]]
            return column
        if kind == "VALUE_CONSTANT":
            return import_value(entry["value"])
        if kind == "PARAMETER":  # The plan cache writes these; DuckDB's own have another form.
            return Parameter(entry["index"], import_type(entry["return_type"]), entry["is_list"])
        if depth > DEEPEST_EXPRESSION:
            raise NotAccelerated("too_large", f"An expression is nested more than {DEEPEST_EXPRESSION} deep.")
        if kind == "CASE_EXPR":
            parts = [check[part] for check in entry["case_checks"] for part in ("when_expr", "then_expr")]
            arms = [self.expression(part, columns, depth + 1) for part in (*parts, entry["else_expr"])]
            return call("case", arms, import_type(entry["return_type"]))
        if kind == "BOUND_FUNCTION" and any(child["type"] == "LAMBDA" for child in entry["children"]):
            return self._over_elements(entry, columns, depth + 1)
        args = [self.expression(child, columns, depth + 1) for child in entry.get("children", ())]
        if kind in _PREDICATES:
            return call(_PREDICATES[kind], args)
        if kind == "OPERATOR_CAST":
            return _cast(entry, args[0])
        if kind == "BOUND_FUNCTION":
            return self._function(entry, args)
        if kind in _OPERATORS:
            return call(_OPERATORS[kind], args, import_type(entry["return_type"]))
        if kind == "COMPARE_NOT_IN":
            return negate(call("in", args))
        if kind == "COMPARE_BETWEEN":
            lower = ">=" if entry["function_data"]["lower_inclusive"] else ">"
            upper = "<=" if entry["function_data"]["upper_inclusive"] else "<"
            return call("and", [call(lower, args[:2]), call(upper, args[::2])])
        raise NotAccelerated("unsupported_expression", f"The expression {kind} is not supported.")

    def expressions(self, entries: Sequence[Json], columns: Sequence[Ref]) -> tuple[Expr, ...]:
        return tuple(self.expression(entry, columns) for entry in entries)

    def optional(self, entry: Json | None, columns: Sequence[Ref]) -> Expr | None:
        return self.expression(entry, columns) if entry else None

    def order(self, entries: Sequence[Json], columns: Sequence[Ref]) -> tuple[SortKey, ...]:
        return tuple(
            SortKey(
                self.expression(entry["expression"], columns),
                {"ASCENDING": False, "DESCENDING": True}[entry["type"]],
                {"NULLS LAST": False, "NULLS FIRST": True}[entry["null_order"]],
            )
            for entry in entries
        )

    def _function(self, entry: Json, args: list[Expr]) -> Expr:
        name = self._functions.canonical(entry["qname"]["path"][-1])
        # struct_pack takes any arguments, so no error lists its overloads. Only the built-in one keeps state.
        if name is None or (name == "struct_pack" and not entry["has_serialize"]):
            return self._unknown(entry, args)
        if name != "struct_pack":  # Its names are in its type.
            require_unset(entry, ("named_arguments",), f"The function {name}()")
        if name in _COLLATING:
            reject_collations(entry["children"], name)
        if name in _NEGATED:
            return negate(call(_NEGATED[name], args, BOOLEAN))
        self.reads_clock |= name in CLOCKS or (name == "age" and len(args) == 1)
        return call(name, args, import_type(entry["return_type"]))

    def _unknown(self, entry: Json, args: list[Expr]) -> Expr:
        *schema, name = entry["qname"]["path"]
        keeps_state = any(entry.get(field) for field in ("has_serialize", "named_arguments", "original_arguments"))
        # DuckDB would fold a call of constants when the rest of the query is prepared, and never make it again.
        if schema != ["system", "main"] or keeps_state or not (refs(*args) or name in RANDOM):
            raise unplanned(name)
        reject_collations(entry["children"], name)
        return self._opaque(entry, args)

    def _over_elements(self, entry: Json, columns: Sequence[Ref], depth: int) -> Expr:
        """The children are a list, a lambda and what it captures. Its body reads the element, then the captures."""
        name = entry["qname"]["path"][-1]
        if name not in TAKE_A_LAMBDA or _ELEMENT_ID in (ref.id for ref in columns):
            raise unplanned(name)
        elements, function, *captures = entry["children"]
        if function["parameter_count"] != 1 or any(each["type"] != "BOUND_REF" for each in captures):
            raise unplanned(name)
        listed = self.expression(elements, columns, depth)
        if not listed.type.name.endswith("]"):
            raise unplanned(name)
        list_type = elements.get("return_type") or elements["value"]["type"]
        element = Ref(_ELEMENT_ID, import_type(list_type["type_info"]["child_type"]))
        known = len(self.opaque_calls)
        body = self.expression(function["lambda_expr"], [element, *(columns[c["index"]] for c in captures)], depth)
        body = substitute(body, {element: Call("element", (), element.type)})
        if not refs(listed, body):  # It would be folded, with any call in its body.
            raise unplanned(name)
        args = [listed, Call("lambda", (body,), body.type)]
        if len(self.opaque_calls) > known or self._functions.is_overloaded(name):
            return self._opaque(entry, args)
        return Call(name, tuple(args), import_type(entry["return_type"]))

    def _opaque(self, entry: Json, args: list[Expr]) -> Expr:
        name = f"{entry['qname']['path'][-1]}#{len(self.opaque_calls) + 1}"
        self.opaque_calls.append(name)
        return Call(name, tuple(args), import_type(entry["return_type"]))
