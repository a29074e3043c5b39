"""Choosing between values: CASE, COALESCE, least and greatest. Every branch is computed, and one is selected."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from massively_duck.kernels import dictionaries
from massively_duck.kernels.code import FALSE, TRUE, both, choice, either, negated
from massively_duck.kernels.comparisons import less
from massively_duck.kernels.values import Integer, Real, Text, Value, as_integer, is_true
from massively_duck.plan.expressions import Call

if TYPE_CHECKING:
    from massively_duck.kernels.pipeline import Row

# Dictionaries are merged on the host for each new statement; past this, comparing bytes on the device is cheaper.
_MAX_MERGED_ENTRIES = 2**16


def common_form(values: Sequence[Value]) -> Value:
    """A value, with no text yet, whose range holds all of these."""
    first = values[0]
    if isinstance(first, Real):
        return Real(first.type, "", FALSE, approximate=any(isinstance(v, Real) and v.approximate for v in values))
    if any(isinstance(value, Text) for value in values):
        return Text(first.type, "", FALSE)
    integers = [as_integer(value) for value in values if value.null != TRUE] or [as_integer(first)]
    if first.type.name != "VARCHAR":
        return Integer(first.type, "", FALSE, min(v.low for v in integers), max(v.high for v in integers))
    different = list({id(v.dictionary): v.dictionary for v in integers if v.dictionary is not None}.values())
    if len(different) > 1 and sum(map(len, different)) > _MAX_MERGED_ENTRIES:
        return Text(first.type, "", FALSE)
    dictionary = dictionaries.merged(different)
    return Integer(first.type, "", FALSE, 0, max(len(dictionary) - 1, 0), dictionary=dictionary)


def conform(row: Row, value: Value, form: Value) -> str:
    """The text of `value` as `form` holds it."""
    if isinstance(form, Text):
        return dictionaries.as_text(row, value).text
    dictionary = dictionaries.dictionary_of(form)
    text = value.text if dictionary is None else dictionaries.translate(row.code, as_integer(value), dictionary)
    return f"({form.ctype}){text}"


def select(row: Row, conditions: Sequence[str], values: Sequence[Value]) -> Value:
    """The value of the first condition that holds, or else the last value."""
    code, form = row.code, common_form(values)
    text, null = conform(row, values[-1], form), values[-1].null
    for condition, value in reversed(list(zip(conditions, values[:-1], strict=True))):
        text = code.let(form.ctype, choice(condition, conform(row, value, form), text))
        null = code.condition(null if value.null == null else choice(condition, value.null, null))
    return replace(form, text=text, null=null)


def _case(row: Row, call: Call) -> Value:
    code, conditions, values, undecided = row.code, [], [], TRUE
    for when, then in zip(call.args[:-1:2], call.args[1::2], strict=True):
        with code.checked_only_if(undecided):
            conditions.append(code.condition(is_true(row.evaluate(when))))
            with code.checked_only_if(conditions[-1]):
                values.append(row.evaluate(then))
        undecided = code.condition(both(undecided, negated(conditions[-1])))
    with code.checked_only_if(undecided):
        values.append(row.evaluate(call.args[-1]))
    return select(row, conditions, values)


def _coalesce(row: Row, call: Call) -> Value:
    values, undecided = [], TRUE
    for arg in call.args:
        with row.code.checked_only_if(undecided):
            values.append(row.evaluate(arg))
        undecided = row.code.condition(both(undecided, values[-1].null))
    return replace(select(row, [negated(value.null) for value in values[:-1]], values), null=undecided)


def _extreme(row: Row, call: Call) -> Value | None:
    if call.type.name == "INTERVAL":  # Only here does DuckDB order intervals field by field.
        return None
    best, *others = row.evaluate_all(call.args)
    for other in others:
        better = less(row, other, best) if call.name == "least" else less(row, best, other)
        replaces = row.code.condition(either(best.null, both(negated(other.null), better)))
        null = row.code.condition(both(best.null, other.null))
        best = replace(select(row, [replaces], [other, best]), null=null)
    return best


FUNCTIONS = {"case": _case, "coalesce": _coalesce, "least": _extreme, "greatest": _extreme}
