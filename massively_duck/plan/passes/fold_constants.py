"""Has DuckDB evaluate, in one call, the constant expressions that the import could not.

d < last_day(DATE '2024-02-03')   ->   d < DATE '2024-02-29'
"""

from __future__ import annotations

import uuid

import duckdb
import pyarrow as pa

from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import INEXPRESSIBLE, Call, Const, Expr
from massively_duck.plan.logic import call
from massively_duck.plan.operators import Node
from massively_duck.plan.render_expression import expression_sql, fits_arrow
from massively_duck.plan.session import Session
from massively_duck.plan.traverse import expressions, map_expressions, nodes, rewrite
from massively_duck.plan.types import SqlType


def fold_constants(root: Node, session: Session) -> Node:
    found: list[Call] = []
    for node in nodes(root):
        for expr in expressions(node):
            _collect(expr, found)
    if not found:
        return root
    constants = list(dict.fromkeys(found))
    try:
        row = session.evaluate(", ".join(f"{_exported(each)} AS c{place}" for place, each in enumerate(constants)))
    except duckdb.InterruptException:
        raise
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0]
        raise NotAccelerated("constant_raises", f"A constant expression raises: {cause}") from error
    values = {each: _constant(column, each.type) for each, column in zip(constants, row.columns, strict=True)}

    def fold(expr: Expr) -> Expr:
        if not isinstance(expr, Call):
            return expr
        return values.get(expr) or call(expr.name, [fold(arg) for arg in expr.args], expr.type)

    return rewrite(root, lambda node: map_expressions(node, fold))


def _collect(expr: Expr, found: list[Call]) -> bool:
    """Adds the largest constant parts whose values can be held, and says whether the whole is constant."""
    if not isinstance(expr, Call):
        return isinstance(expr, Const)
    if expr.name == INEXPRESSIBLE and isinstance(expr.args[0], Const):  # Pruning has had its chance to remove it.
        raise NotAccelerated("unsupported_expression", str(expr.args[0].value))
    start = len(found)
    constant = all([_collect(arg, found) for arg in expr.args])
    if constant and expr.type.can_be_resident:
        found[start:] = [expr]
    return constant


def _travels_as_text(sql_type: SqlType) -> bool:
    """The Arrow form of these depends on the caller's settings; their text does not."""
    return sql_type.is_exact_number or sql_type.name in ("BOOLEAN", "ENUM", "UUID", "VARCHAR")


def _exported(constant: Call) -> str:
    text = expression_sql(constant, {})
    return f"CAST({text} AS VARCHAR)" if _travels_as_text(constant.type) else fits_arrow(text, constant.type)


def _constant(column: pa.ChunkedArray, sql_type: SqlType) -> Const:
    array = next(chunk for chunk in column.chunks if len(chunk))
    if array.null_count:
        return Const(None, sql_type)
    if sql_type.is_float or sql_type.name == "VARCHAR":
        return Const(array[0].as_py(), sql_type)
    if _travels_as_text(sql_type):
        return Const(_parse(array[0].as_py(), sql_type), sql_type)
    width = array.type.byte_width
    return Const(int.from_bytes(array.buffers()[1].slice(array.offset * width, width), "little", signed=True), sql_type)


def _parse(text: str, sql_type: SqlType) -> int:
    if sql_type.name == "BOOLEAN":
        return int(text == "true")
    if sql_type.name == "ENUM":
        return sql_type.labels.index(text)
    if sql_type.name == "UUID":
        return uuid.UUID(text).int - 2**127
    return int(text.replace(".", ""))  # A decimal is written with all the digits of its scale.
