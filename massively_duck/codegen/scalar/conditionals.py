"""Choosing between values: CASE, COALESCE, least and greatest. Every branch is computed, and one is selected."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from massively_duck.codegen import dictionaries
from massively_duck.codegen.error_bounds import error_of, is_approximate, known_error
from massively_duck.codegen.intrinsics import intrinsic
from massively_duck.codegen.ir import F64, FALSE, TRUE, Term, both, either, negated, select
from massively_duck.codegen.pipeline import Row
from massively_duck.codegen.relations import less
from massively_duck.codegen.values import NO_TERM, Integer, Real, Text, Value, as_integer, dictionary_of, is_true
from massively_duck.plan.expressions import Call

# Dictionaries are merged on the host for each new plan; past this, comparing bytes on the device is cheaper.
_MAX_MERGED_ENTRIES = 2**16


def common_form(values: Sequence[Value]) -> Value:
    """A value, with no term yet, whose range holds all of these."""
    first = values[0]
    if isinstance(first, Real):
        return Real(first.type, NO_TERM, FALSE, approximate=any(map(is_approximate, values)))
    if any(isinstance(value, Text) for value in values):
        return Text(first.type, NO_TERM, FALSE)
    integers = [as_integer(value) for value in values if value.null != TRUE] or [as_integer(first)]
    if first.type.name != "VARCHAR":
        return Integer(first.type, NO_TERM, FALSE, min(v.low for v in integers), max(v.high for v in integers))
    different = list({id(v.dictionary): v.dictionary for v in integers if v.dictionary is not None}.values())
    if len(different) > 1 and sum(map(len, different)) > _MAX_MERGED_ENTRIES:
        return Text(first.type, NO_TERM, FALSE)
    dictionary = dictionaries.merged(different)
    return Integer(first.type, NO_TERM, FALSE, 0, max(len(dictionary) - 1, 0), dictionary=dictionary)


def conform(row: Row, value: Value, form: Value) -> Term:
    """The term of `value` as `form` holds it."""
    if isinstance(form, Text):
        return dictionaries.as_text(row, value).term
    dictionary = dictionary_of(form)
    return (value.term if dictionary is None else dictionaries.translate(row, as_integer(value), dictionary)).to(
        form.kind
    )


def first_that_holds(row: Row, conditions: Sequence[Term], values: Sequence[Value]) -> Value:
    """The value of the first condition that holds, or else the last value."""
    ir, form = row.ir, common_form(values)
    term, null = conform(row, values[-1], form), values[-1].null
    for condition, value in reversed(list(zip(conditions, values[:-1], strict=True))):
        term = ir.let(form.kind, select(condition, conform(row, value, form), term))
        null = ir.condition(null if value.null == null else select(condition, value.null, null))
    errors = [error for value in values if (error := known_error(value)) is not None]
    if isinstance(form, Real) and form.approximate and len(errors) == len(values):
        error = errors[-1]
        for condition, other in reversed(list(zip(conditions, errors[:-1], strict=True))):
            error = ir.let(F64, select(condition, other, error), "error")
        is_mostly_exact = all(v.is_mostly_exact for v in values if isinstance(v, Real) and v.approximate)
        form = replace(form, error=error, is_mostly_exact=is_mostly_exact)
    return replace(form, term=term, null=null)


def _case(row: Row, call: Call) -> Value:
    if len(call.args) == 3 and call.args[1] == call.args[2]:  # The condition is there only for its checks.
        row.evaluate(call.args[0])
        return row.evaluate(call.args[1])
    ir, conditions, values, undecided = row.ir, [], [], TRUE
    for when, then in zip(call.args[:-1:2], call.args[1::2], strict=True):
        with ir.checked_only_if(undecided):
            conditions.append(ir.condition(is_true(row.evaluate(when))))
            with ir.checked_only_if(conditions[-1]):
                values.append(row.evaluate(then))
        undecided = ir.condition(both(undecided, negated(conditions[-1])))
    with ir.checked_only_if(undecided):
        values.append(row.evaluate(call.args[-1]))
    return first_that_holds(row, conditions, values)


def _coalesce(row: Row, call: Call) -> Value:
    values, undecided = [], TRUE
    for arg in call.args:
        with row.ir.checked_only_if(undecided):
            values.append(row.evaluate(arg))
        undecided = row.ir.condition(both(undecided, values[-1].null))
    return replace(first_that_holds(row, [negated(value.null) for value in values[:-1]], values), null=undecided)


def _extreme(row: Row, call: Call) -> Value | None:
    if call.type.name == "INTERVAL":  # Only here does DuckDB order intervals field by field.
        return None
    best, *others = row.evaluate_all(call.args)
    for other in others:
        x, y = (other, best) if call.name == "least" else (best, other)
        better = intrinsic("float_less", x.term, y.term) if isinstance(x, Real) else less(row, x, y)
        replaces = row.ir.condition(either(best.null, both(negated(other.null), better)))
        null = row.ir.condition(both(best.null, other.null))
        best = replace(first_that_holds(row, [replaces], [other, best]), null=null)
        if isinstance(best, Real) and best.error is not None:
            best = replace(best, error=row.ir.let(F64, _error_of_either(x, y, best.error), "error"))
    return best


def _error_of_either(x: Value, y: Value, of_chosen: Term) -> Term:
    """Of two values that are within their errors of each other, DuckDB may choose the other."""
    error = error_of(x) + error_of(y)
    are_apart = either(x.null, y.null, intrinsic("fabs", x.term.to(F64) - y.term) > error)
    return select(are_apart, of_chosen, error)


FUNCTIONS = {"case": _case, "coalesce": _coalesce, "least": _extreme, "greatest": _extreme}
