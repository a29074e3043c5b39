"""Equality and order of two values of one SQL type, by DuckDB's rules."""

from __future__ import annotations

from massively_duck.codegen.coding import comparable
from massively_duck.codegen.dictionaries import as_text
from massively_duck.codegen.error_bounds import check_apart
from massively_duck.codegen.intrinsics import intrinsic
from massively_duck.codegen.ir import Term, both, either, eq, negated
from massively_duck.codegen.pipeline import Row
from massively_duck.codegen.values import Real, Value, dictionary_of


def equal(row: Row, x: Value, y: Value) -> Term:
    """Whether two values that are not NULL are equal."""
    return _relate(row, x, y, "equal")


def less(row: Row, x: Value, y: Value) -> Term:
    return _relate(row, x, y, "less")


def not_distinct(row: Row, x: Value, y: Value) -> Term:
    return either(both(x.null, y.null), both(negated(x.null), negated(y.null), equal(row, x, y)))


def _relate(row: Row, x: Value, y: Value, relation: str) -> Term:
    if isinstance(x, Real):
        check_apart(row.ir, x, y)
        return intrinsic(f"float_{relation}", x.term, y.term)
    x, y = comparable(row.ir, x), comparable(row.ir, y)
    if x.type.name == "VARCHAR" and (dictionary_of(x) is None or dictionary_of(x) is not dictionary_of(y)):
        return intrinsic(f"text_{relation}", as_text(row, x).term, as_text(row, y).term)
    return eq(x.term, y.term) if relation == "equal" else x.term < y.term
