"""Comparisons, IN lists and three-valued logic."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from massively_duck.kernels.code import FALSE, TRUE, Code, Weight, both, either, negated
from massively_duck.kernels.coding import comparable
from massively_duck.kernels.dictionaries import as_text, dictionary_of, positions
from massively_duck.kernels.values import (
    Integer,
    Real,
    Value,
    as_condition,
    boolean,
    code_of,
    is_false,
    is_true,
    unsigned_ctype,
)
from massively_duck.plan.expressions import Call, Const, Expr
from massively_duck.plan.logic import MIRRORED

if TYPE_CHECKING:
    from massively_duck.kernels.pipeline import Row

# How a code is compared with its bound.
_RELATIONS = {"=": "==", "<>": "!=", "<": "<", "<=": "<", ">": ">=", ">=": ">="}

# A longer list is searched, or declined, instead of being written out as comparisons.
_MAX_WRITTEN_OUT = 64
_MAX_BITMAP_SPAN = 2**20


def equal(row: Row, x: Value, y: Value) -> str:
    """Whether two values that are not NULL are equal."""
    return _relate(row, x, y, "==", "equal")


def less(row: Row, x: Value, y: Value) -> str:
    return _relate(row, x, y, "<", "less")


def not_distinct(row: Row, x: Value, y: Value) -> str:
    return either(both(x.null, y.null), both(negated(x.null), negated(y.null), equal(row, x, y)))


def _relate(row: Row, x: Value, y: Value, operator: str, word: str) -> str:
    x, y = comparable(row.code, x), comparable(row.code, y)
    if isinstance(x, Real):
        return f"float_{word}({x.text}, {y.text})"
    if x.type.name == "VARCHAR" and (dictionary_of(x) is None or dictionary_of(x) is not dictionary_of(y)):
        return f"text_{word}({as_text(row, x).text}, {as_text(row, y).text})"
    return f"({x.text} {operator} {y.text})"


def _codes_before(value: Integer, literal: object) -> tuple[int, int]:
    """How many of the value's codes stand for less than `literal`, and how many for no more than it."""
    if value.dictionary is not None:
        return positions(value.dictionary, str(literal))
    assert isinstance(literal, int)
    below, through = -((value.low - literal) // value.step), (literal - value.low) // value.step + 1
    return min(max(below, 0), value.span + 1), min(max(through, 0), value.span + 1)


def _is_coded(value: Value) -> bool:
    return isinstance(value, Integer) and value.type.name != "INTERVAL" and value.span + 1 < 2**128


def _compare_codes(code: Code, operator: str, value: Integer, literal: Const) -> str:
    """The literal is moved among the codes once, here, instead of each code being turned into a value."""
    text = code_of(code, value)
    bound = code.literal("bound", unsigned_ctype(value.span + 1), literal, partial(_bound, operator, value))
    return f"({text} {_RELATIONS[operator]} {bound})"


def _bound(operator: str, value: Integer, literal: object) -> int:
    below, through = _codes_before(value, literal)
    if operator in ("=", "<>"):
        return below if through > below else value.span + 1
    return below if operator in ("<", ">=") else through


def _comparison(row: Row, operator: str, left: Expr, right: Expr) -> Value:
    if isinstance(left, Const):
        operator, left, right = MIRRORED[operator], right, left
    x = row.evaluate(left)
    if isinstance(right, Const) and right.value is not None and isinstance(x, Integer) and _is_coded(x):
        return boolean(row.code, _compare_codes(row.code, operator, x, right), x.null)
    y = row.evaluate(right)
    if operator in (">", "<="):
        x, y = y, x
    holds = equal(row, x, y) if operator in ("=", "<>") else less(row, x, y)
    return boolean(row.code, holds if operator in ("=", "<", ">") else negated(holds), either(x.null, y.null))


def _compare(row: Row, call: Call) -> Value:
    return _comparison(row, call.name, *call.args)


def _distinct(row: Row, call: Call) -> Value:
    same = not_distinct(row, *row.evaluate_all(call.args))
    return boolean(row.code, same if call.name == "is_not_distinct" else negated(same))


def _any_of(code: Code, values: list[Value]) -> Value:
    holds = code.condition(either(*map(is_true, values)))
    return boolean(code, holds, both(either(*(value.null for value in values)), negated(holds)))


def _or(row: Row, call: Call) -> Value:
    return _any_of(row.code, row.evaluate_all(call.args))


def _and(row: Row, call: Call) -> Value:
    values = row.evaluate_all(call.args)
    fails = row.code.condition(either(*map(is_false, values)))
    return boolean(row.code, negated(fails), both(either(*(value.null for value in values)), negated(fails)))


def _not(row: Row, call: Call) -> Value:
    value = row.evaluate(call.args[0])
    return boolean(row.code, negated(as_condition(value)), value.null)


def _is_null(row: Row, call: Call) -> Value:
    null = row.evaluate(call.args[0]).null
    return boolean(row.code, null if call.name == "is_null" else negated(null))


def _in(row: Row, call: Call) -> Value | None:
    subject, *items = call.args
    value = row.evaluate(subject)
    literals = [item.value for item in items if isinstance(item, Const)]
    if len(literals) == len(items) and isinstance(value, Integer) and _is_coded(value) and value.span < 2**64:
        found = (_codes_before(value, literal) for literal in literals if literal is not None)
        codes = sorted({below for below, through in found if through > below})
        holds = row.code.condition(_has_code(row.code, value, codes))
        return boolean(row.code, holds, either(value.null, both(TRUE if None in literals else FALSE, negated(holds))))
    if len(items) > _MAX_WRITTEN_OUT:
        return None
    return _any_of(row.code, [_comparison(row, "=", subject, item) for item in items])


def _has_code(code: Code, value: Integer, codes: list[int]) -> str:
    text = code_of(code, value)
    if value.span < 64:
        return f"(({code.scalar('members', 'u64', sum(1 << c for c in codes))} >> ({text} & 63) & 1) != 0)"
    if value.span < _MAX_BITMAP_SPAN:
        bits = np.zeros(value.span // 32 * 32 + 32, np.bool_)
        bits[codes] = True
        members = code.supplies.constant(np.packbits(bits, bitorder="little"))
        code.include("bitmap")
        code.weigh(Weight.GUARDED)
        return f"({negated(value.null)} && has_bit({code.pointer('members', 'u32', members, len(bits) // 32)}, {text}))"
    pointer = code.pointer("members", "u64", code.supplies.constant(np.array(codes, np.uint64)), len(codes))
    count = code.scalar("count", "u32", len(codes))
    reached = code.function("reached", "at", "bool", lambda at: f"{pointer}[{at}] >= {text}")
    at = code.let("u32", f"first_where({count}, {reached})")
    return f"({at} < {count} && {pointer}[{at}] == {text})"


FUNCTIONS = {
    **dict.fromkeys(MIRRORED, _compare),
    "is_distinct": _distinct,
    "is_not_distinct": _distinct,
    "and": _and,
    "or": _or,
    "not": _not,
    "is_null": _is_null,
    "is_not_null": _is_null,
    "in": _in,
}
