"""Which expressions DuckDB may evaluate as a table loads, and the columns that then stand for them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from massively_duck.plan.derived import DerivedColumn, ExpressionSettings, column_label, unnestings
from massively_duck.plan.expressions import Call, Const, Expr, Ref, refs, walk
from massively_duck.plan.functions import AGGREGATES, DETERMINISTIC, TAKE_A_LAMBDA
from massively_duck.plan.logic import MIRRORED
from massively_duck.plan.names import TableName, quote_name
from massively_duck.plan.render_expression import builtin, expression_sql
from massively_duck.plan.types import VARCHAR, SqlType

FAILURE = SqlType("TINYINT")

_FORMS = {*MIRRORED, "is_distinct", "is_not_distinct", "and", "or", "not", "in", "is_null", "is_not_null"}
_FORMS |= {"case", "coalesce", "try", "try_cast"}
_ALLOWED = DETERMINISTIC | TAKE_A_LAMBDA | _FORMS | {"cast", "lambda", "element"}
_TAKE_AN_AGGREGATE = ("list_aggr", "list_aggregate")

# These need no column that marks failed rows. If one does fail, so does the load, and DuckDB answers.
_INFALLIBLE_NAMES = """
    struct_extract struct_extract_at struct_pack row list_value list_extract list_element array_extract length
    array_length cardinality map_extract_value map_keys map_values contains list_contains list_has array_contains
    list_position lower upper trim ltrim rtrim replace || concat concat_ws split_part string_split str_split split
    reverse strip_accents nfc_normalize md5 sha1 sha256 hash prefix suffix strpos instr ~~ ~~* json_valid
"""
_INFALLIBLE = _FORMS | set(_INFALLIBLE_NAMES.split())
_PATTERN_MATCHES = ("regexp_matches", "regexp_full_match", "regexp_extract", "regexp_replace")
_JSON_PATHS = ("->>", "json_extract", "json_extract_string", "json_array_length", "json_type", "json_exists")

_INFIX = {**{name: name for name in (*MIRRORED, "+", "-", "*", "/", "//", "%", "||", "->>")}, "and": "AND", "or": "OR"}
_LONGEST_LABEL = 120


class Circumstances(NamedTuple):
    """What a statement's derived columns have in common."""

    settings: ExpressionSettings
    has_collations: bool
    reads_clock: bool

    @property
    def compares_by_collation(self) -> bool:
        return self.has_collations or bool(dict(self.settings).get("default_collation"))


def is_derivable(expr: Expr, given: Circumstances) -> bool:
    """Whether its value follows from its columns and the settings alone, and will be wanted again."""
    for part in walk(expr):
        # An offset from UTC is taken as of today.
        if part.type.name == "TIMETZ":
            return False
        if isinstance(part, Const) and given.reads_clock and part.type.is_timestamp:
            return False
        if not isinstance(part, Call):
            continue
        if part.name not in _ALLOWED or (part.name == "age" and len(part.args) == 1):
            return False
        if part.name in _TAKE_AN_AGGREGATE and getattr(part.args[1], "value", None) not in AGGREGATES:
            return False
    return True


def derived_columns(
    expr: Expr, names: Mapping[Ref, str], given: Circumstances
) -> tuple[DerivedColumn, DerivedColumn | None]:
    """The column of its values and, if it may fail, one that is -1 in the rows where it does and 0 in the others."""
    label, whole = _label(expr, names), f"CAST({_sql(expr, names, given)} AS {expr.type.sql})"
    if not _may_fail(expr):
        return _column(label, expr.type, whole, "{0}", expr, names, given), None
    value = builtin("struct_extract", "{0}", "'v'")
    failed = "{0} IS NULL"
    match expr:
        # TRY throws an exception for each row that fails, and text that does not parse can be most of a column.
        case Call("cast", (text,)) if text.type == VARCHAR and expr.type.name != "ENUM":
            tried, picked = _sql(text, names, given), f"TRY_CAST({value} AS {expr.type.sql})"
            failed += f" OR ({value} IS NOT NULL AND {picked} IS NULL)"
        case _:
            tried, picked = whole, value
    computed = f"TRY({builtin('struct_pack', f'v := {tried}')})"
    marks = f"CAST(CASE WHEN {failed} THEN -1 ELSE 0 END AS {FAILURE.sql})"
    values = _column(label, expr.type, computed, picked, expr, names, given)
    return values, DerivedColumn.of(
        f"failures of {label}", FAILURE, computed, marks, values.sources, given.settings, ()
    )


def element_column(
    listed: Expr, sql_type: SqlType, names: Mapping[Ref, str], given: Circumstances, parent: TableName
) -> DerivedColumn:
    """The elements of a list, as a column of an `UnnestedTable`."""
    computed = f"CAST({_sql(listed, names, given)} AS {listed.type.sql})"
    label = f"unnest({_label(listed, names)})"
    # One list may be unnested twice, to pair its elements.
    label += f" {depth + 1}" if (depth := len(unnestings(parent))) else ""
    return _column(label, sql_type, computed, "{0}", Call("unnest", (listed,), sql_type), names, given)


def _column(
    label: str, sql_type: SqlType, computed: str, picked: str, of: Expr, names: Mapping[Ref, str], given: Circumstances
) -> DerivedColumn:
    sources = {names[ref]: ref.type for ref in refs(of)}
    calls = tuple(part.name for part in walk(of) if isinstance(part, Call))
    return DerivedColumn.of(label, sql_type, computed, picked, sources, given.settings, calls)


def _sql(expr: Expr, names: Mapping[Ref, str], given: Circumstances) -> str:
    quoted = {ref: quote_name(names[ref]) for ref in refs(expr)}
    if given.has_collations:  # The binder has spelt them out, and would apply a column's own again.
        quoted |= {ref: builtin("decode", builtin("encode", quoted[ref])) for ref in quoted if ref.type == VARCHAR}
    return expression_sql(expr, quoted)


def _may_fail(expr: Expr) -> bool:
    if not isinstance(expr, Call) or expr.name == "try":
        return False
    if not expr.refs and all(part.name != "element" for part in walk(expr) if isinstance(part, Call)):
        return False
    is_safe = expr.name in _INFALLIBLE or (expr.name == "cast" and expr.type == VARCHAR)
    if expr.name in _PATTERN_MATCHES or (expr.name in _JSON_PATHS and expr.args[0].type.name == "JSON"):
        is_safe = not refs(*expr.args[1:])
    return not is_safe or any(map(_may_fail, expr.args))


def _label(expr: Expr, names: Mapping[Ref, str]) -> str:
    text = " ".join(_spelt(expr, names).replace("\0", "").splitlines())
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def _spelt(expr: Expr, names: Mapping[Ref, str], nested: bool = False) -> str:
    """Much as a user would write it."""
    if isinstance(expr, Ref):
        return column_label(names[expr])
    if not isinstance(expr, Call):
        literal = expression_sql(expr, {}).removeprefix("CAST(").removesuffix(f" AS {expr.type.sql})")
        return literal.strip("'") if expr.type.is_exact_number or expr.type.is_float else literal
    match expr:
        case Call("struct_extract", (struct, Const(str(field)))):
            return f"{_spelt(struct, names, True)}.{field}"
        case Call("cast", (value,)):
            return f"{_spelt(value, names, True)}::{expr.type.sql if expr.type.name != 'ENUM' else 'ENUM'}"
        case Call("is_null" | "is_not_null", (value,)):
            text = f"{_spelt(value, names, True)} {expr.name.replace('_', ' ').upper()}"
        case Call(name, (_, _, *_)) if name in _INFIX:
            text = f" {_INFIX[name]} ".join(_spelt(arg, names, True) for arg in expr.args)
        case _:
            return f"{expr.name}({', '.join(_spelt(arg, names) for arg in expr.args)})"
    return f"({text})" if nested else text
