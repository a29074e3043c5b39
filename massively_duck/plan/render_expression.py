"""Expressions as SQL that gives the same value and type, whatever the caller's macros and settings."""

from __future__ import annotations

import datetime
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from massively_duck.plan.expressions import AggregateCall, Call, Const, Expr, Parameter, Ref, SortKey, opaque_function
from massively_duck.plan.literals import EPOCH_ORDINAL, split_interval
from massively_duck.plan.names import quote_name, quote_text
from massively_duck.plan.types import NULL, TICKS_PER_SECOND, VARCHAR, SqlType

# Arrow counts an interval's time in 64-bit nanoseconds.
_ARROW_HOURS = 2**63 // (3600 * 10**9)
_HALF = Const(5, SqlType("DECIMAL", 2, 1))

_INFIX = {
    **{name: name for name in ("=", "<>", "<", "<=", ">", ">=")},
    "is_distinct": "IS DISTINCT FROM",
    "is_not_distinct": "IS NOT DISTINCT FROM",
    "and": "AND",
    "or": "OR",
}

_FORMS = {
    "not": "(NOT {args})",
    "is_null": "({args} IS NULL)",
    "is_not_null": "({args} IS NOT NULL)",
    "coalesce": "COALESCE({args})",
    "try": "TRY({args})",
    "cast": "CAST({args} AS {type})",
    "try_cast": "TRY_CAST({args} AS {type})",
    "struct_pack": 'CAST(system.main."row"({args}) AS {type})',
    "lambda": "lambda __md_element: {args}",
    "element": "__md_element",
}


def builtin(name: str, *args: str) -> str:
    """A call that no macro can shadow."""
    return f"system.main.{quote_name(name)}({', '.join(args)})"


def expression_sql(expr: Expr, names: Mapping[Ref, str]) -> str:
    """`names` gives each column's SQL, already quoted. The result needs no brackets around it."""
    if isinstance(expr, Ref):
        return names[expr]
    if isinstance(expr, Const):
        return _constant_sql(expr)
    if isinstance(expr, Parameter):
        return f"CAST(${expr.index + 1} AS {expr.type.sql}{'[]' * expr.is_list})"
    return _call_sql(expr, names)


def amount_sql(amount: int | Parameter) -> str:
    return expression_sql(amount, {}) if isinstance(amount, Parameter) else str(amount)


def value_sql(parameter: Parameter, value: Any) -> str:
    """The argument of a prepared statement that gives a parameter this physical value."""
    if parameter.is_list:
        return f"[{', '.join(_constant_sql(Const(item, parameter.type)) for item in value)}]"
    return _constant_sql(Const(value, parameter.type))


def fits_arrow(text: str, sql_type: SqlType, otherwise: str = "system.main.error('The interval is too long.')") -> str:
    """The value of `text`, unless DuckDB would wrap it silently on the way to Arrow."""
    if sql_type.name != "INTERVAL":
        return text
    return f"CASE WHEN {builtin('abs', builtin('hour', text))} >= {_ARROW_HOURS} THEN {otherwise} ELSE {text} END"


def order_sql(order: Sequence[SortKey], names: Mapping[Ref, str]) -> str:
    return "ORDER BY " + ", ".join(
        f"{expression_sql(key.expr, names)} {'DESC' if key.descending else 'ASC'}"
        f" NULLS {'FIRST' if key.nulls_first else 'LAST'}"
        for key in order
    )


def aggregate_sql(call: AggregateCall, names: Mapping[Ref, str], ignore_nulls: bool = False) -> str:
    name, args = call.name, [expression_sql(arg, names) for arg in call.args]
    if name == "count_tuples":
        name, args = "count", [builtin("row", *args)]
    if name == "string_agg" and isinstance(text_of := call.args[0], Call) and text_of.name == "cast":
        # It casts for itself, and under DISTINCT may be ordered only by what it is given.
        args[0] = expression_sql(text_of.args[0], names) if call.distinct else args[0]
    if (name, call.fraction, call.descending) == ("quantile_cont", _HALF, False):  # It takes more types as they are.
        name = "median"
    elif call.fraction is not None:
        fraction = _constant_sql(call.fraction)
        args.append(builtin("-", fraction) if call.descending else fraction)
    words = ["DISTINCT"] * call.distinct + [", ".join(args)]
    if call.order:
        words.append(order_sql(call.order, names))
    text = builtin(name, " ".join(words + ["IGNORE NULLS"] * ignore_nulls))
    if call.filter is not None:
        text += f" FILTER (WHERE {expression_sql(call.filter, names)})"
    # With one fraction it widens some types that it keeps with a list of them.
    return f"CAST({text} AS {call.type.sql})" if name == "approx_quantile" and call.fraction else text


def _call_sql(call: Call, names: Mapping[Ref, str]) -> str:
    if function := opaque_function(call.name):
        return builtin(function, *(expression_sql(arg, names) for arg in call.args))
    args = [_argument_sql(arg, names) for arg in call.args]
    if call.name in _INFIX:
        return "(" + f" {_INFIX[call.name]} ".join(args) + ")"
    if call.name in _FORMS:
        return _FORMS[call.name].format(args=", ".join(args), type=call.type.sql)
    if call.name == "in":
        return _in_sql(call, args)
    if call.name == "case":
        checks = " ".join(f"WHEN {when} THEN {then}" for when, then in zip(args[:-1:2], args[1::2], strict=True))
        return f"(CASE {checks} ELSE {args[-1]} END)"
    text = builtin(call.name, *args)
    # The binder has already widened a decimal function's arguments, and would widen the result again.
    return f"CAST({text} AS {call.type.sql})" if call.type.name == "DECIMAL" else text


def _in_sql(call: Call, args: list[str]) -> str:
    """A list parameter holds no NULL, so searching it is the same as IN."""
    tests, items = [], []
    for item, text in zip(call.args[1:], args[1:], strict=True):
        if isinstance(item, Parameter) and item.is_list:
            tests.append(builtin("list_contains", text, args[0]))
        else:
            items.append(text)
    tests += [f"{args[0]} IN ({', '.join(items)})"] if items else []
    return f"({' OR '.join(tests)})"


def _argument_sql(arg: Expr, names: Mapping[Ref, str]) -> str:
    """The binder has cast each argument to its parameter's type, so these bare literals choose the same overload."""
    if isinstance(arg, Const):
        if arg.type == VARCHAR and isinstance(arg.value, str):
            return quote_text(arg.value)
        if arg.type.name == "INTEGER" and isinstance(arg.value, int) and arg.value >= 0:
            return str(arg.value)
    return expression_sql(arg, names)


def _constant_sql(constant: Const) -> str:
    value, sql_type = constant.value, constant.type
    if value is None:
        return "NULL" if sql_type == NULL else f"CAST(NULL AS {sql_type.sql})"
    if isinstance(value, str):
        source = quote_text(value)
    elif sql_type.is_float:
        source = f"'{float(value)!r}'"
    else:
        source = _SPELLINGS.get(sql_type.name, _number)(int(value), sql_type)
    return f"CAST({source} AS {sql_type.sql})"


def _number(value: int, sql_type: SqlType) -> str:
    whole, fraction = divmod(abs(value), 10**sql_type.scale)
    decimals = f".{fraction:0{sql_type.scale}}" if sql_type.scale else ""
    return f"'{'-' * (value < 0)}{whole}{decimals}'"


def _infinity(value: int, sql_type: SqlType) -> str | None:
    largest = sql_type.limits[1]
    return {largest: "'infinity'", -largest: "'-infinity'"}.get(value)


def _date(days: int, sql_type: SqlType) -> str:
    if 1 <= days + EPOCH_ORDINAL <= datetime.date.max.toordinal():
        return f"'{datetime.date.fromordinal(days + EPOCH_ORDINAL)}'"
    return _infinity(days, sql_type) or builtin("+", "DATE '1970-01-01'", f"CAST('{days}' AS INTEGER)")


def _time(microseconds: int, _: SqlType) -> str:
    seconds, fraction = divmod(microseconds, 10**6)
    return f"'{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:06}'"


def _timestamp(ticks: int, sql_type: SqlType) -> str:
    maker = {"TIMESTAMPTZ": "make_timestamptz", "TIMESTAMP_NS": "make_timestamp_ns"}.get(sql_type.name)
    scale = 1 if maker else 10**6 // TICKS_PER_SECOND[sql_type.name]
    return _infinity(ticks, sql_type) or builtin(maker or "make_timestamp", f"CAST('{ticks * scale}' AS BIGINT)")


_SPELLINGS: dict[str, Callable[[int, SqlType], str]] = {
    "BOOLEAN": lambda value, _: "true" if value else "false",
    "DATE": _date,
    "TIME": _time,
    **dict.fromkeys(TICKS_PER_SECOND, _timestamp),
    "ENUM": lambda value, sql_type: quote_text(sql_type.labels[value]),
    "UUID": lambda value, _: f"'{uuid.UUID(int=value + 2**127)}'",
    "INTERVAL": lambda value, _: "'{} months {} days {} microseconds'".format(*split_interval(value)),
}
