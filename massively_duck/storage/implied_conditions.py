"""Conditions that a predicate only implies, which rule zones out but cannot take one whole."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from massively_duck.plan.expressions import Call, Expr, Ref
from massively_duck.plan.literals import MICROSECONDS_PER_DAY
from massively_duck.plan.types import TIMESTAMP, TIMESTAMPTZ
from massively_duck.storage.conditions import Comparison, Condition, condition


def implied_condition(predicate: Expr, names: Mapping[Ref, str], is_gregorian: Callable[[], bool]) -> Condition:
    """Holds wherever the predicate does. A local time in the Gregorian calendar is within a day of its instant."""
    match predicate:
        case Call("<" | "<=" | ">" | ">=" as name, (Call("cast", (local,)) as instant, bound)):
            if (local.type, instant.type) == (TIMESTAMP, TIMESTAMPTZ):
                test = condition(Call(name, (local, bound), predicate.type), names)
                if isinstance(test, Comparison) and is_gregorian():
                    shift = partial(operator.add, MICROSECONDS_PER_DAY if ">" in name else -MICROSECONDS_PER_DAY)
                    return replace(test, operand=replace(test.operand, conversions=(*test.operand.conversions, shift)))
    return condition(predicate, names)
