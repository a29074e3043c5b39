"""Nested values that only pass through kernels, as text that DuckDB casts back."""

from __future__ import annotations

import re

from massively_duck.plan.expressions import Call, Expr
from massively_duck.plan.immutable import immutable
from massively_duck.plan.operators import Project
from massively_duck.plan.types import VARCHAR, SqlType

# Values of these types are equal just when their texts are.
_ONE_SPELLING = """
    STRUCT TUPLE MAP BOOLEAN TINYINT SMALLINT INTEGER BIGINT HUGEINT UTINYINT USMALLINT UINTEGER UBIGINT UHUGEINT
    DECIMAL DATE TIME TIMESTAMP UUID VARCHAR
"""
_CANONICAL = frozenset(_ONE_SPELLING.split())
_REVERSIBLE = _CANONICAL | {"FLOAT", "DOUBLE"}
_FIELD_NAME = re.compile(r'"[^"]*"')
_TYPE_NAME = re.compile(r"[A-Z_]+")


@immutable
class FromText(Project):
    """Lies just above the cut, and makes nested values of the text that its input gives."""


def travels_as_text(sql_type: SqlType) -> bool:
    return _is_made_of(sql_type, _REVERSIBLE)


def groups_as_text(sql_type: SqlType) -> bool:
    return _is_made_of(sql_type, _CANONICAL)


def text_of(value: Expr) -> Call:
    return Call("cast", (value,), VARCHAR)


def _is_made_of(sql_type: SqlType, names: frozenset[str]) -> bool:
    if sql_type.name in ("JSON", "BLOB"):
        return True
    found = _TYPE_NAME.findall(_FIELD_NAME.sub("", sql_type.name))
    return not sql_type.can_be_resident and bool(found) and names.issuperset(found)
