"""A literal's value, and its class: all that DuckDB's binder sees of it in a position where it may be lifted.

| Literal | Class |
|---|---|
| An integer | The integer types that it fits |
| A decimal | Its width, its scale and its sign |
| A number with an exponent | Its sign |
| A string | There is one |
| A list | How its items are written, and their classes; of its integers, only those of the least and the greatest |

The binder widens a list's type item by item. Where integers mix with other numbers, their order is part of the class.
"""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections.abc import Hashable
from itertools import groupby
from typing import Any, NamedTuple

from massively_duck.plan.types import BIGINT, DOUBLE, INTEGER, VARCHAR, SqlType
from massively_duck.session.text.patterns import NUMBER, STRING

# A list of more items is never bound as it is.
LONGEST_BOUND_LIST = 32

# The least value of each class. A literal is typed before it is negated, so -2^31 is a BIGINT.
_BORDERS = (-(2**63) + 1, -(2**31), -(2**31) + 1, -(2**15), -(2**7), 0, 2**7, 2**8, 2**15, 2**16, 2**31, 2**32, 2**63)
_WIDEST_DECIMAL = 38
_LONGEST_INTEGER = len(str(-(2**63)))
_TEXT = ("text",)

_ITEM = re.compile(f"({STRING}|{NUMBER})", re.ASCII | re.IGNORECASE)
_OPENER = re.compile(r"in\s*\(|\[", re.ASCII | re.IGNORECASE)


class Listing(NamedTuple):
    """How a list is written: `opener`, then each item between `before` and `after`, then `closer`."""

    opener: str
    before: str
    items: list[str]
    after: str
    closer: str
    extremes: list[str]  # Items that have, between them, every class that counts.

    def spelt(self, items: list[str]) -> str:
        return self.opener + ", ".join(self.before + item + self.after for item in items) + self.closer


class Constant(NamedTuple):
    """A single literal has one type and one physical value. A list has a tuple of values for each type in it."""

    kind: Hashable
    types: tuple[SqlType, ...]
    values: tuple[Any, ...]
    listing: Listing | None = None


def constant_of(literal: str) -> Constant | None:
    """None for a literal that is never lifted, such as a HUGEINT."""
    if literal[0] == "'":
        return Constant(_TEXT, (VARCHAR,), (literal[1:-1].replace("''", "'"),))
    if literal[-1] in ")]":
        return _list(literal)
    is_negative = literal[0] == "-"
    if "e" in literal or "E" in literal:
        number = float(literal)
        return Constant(("double", is_negative), (DOUBLE,), (number,)) if math.isfinite(number) else None
    whole, point, fraction = literal.partition(".")
    if point:
        width, scale = len(whole) + len(fraction) - is_negative, len(fraction)
        if width > _WIDEST_DECIMAL:
            return None
        return Constant((width, scale, is_negative), (SqlType("DECIMAL", width, scale),), (int(whole + fraction),))
    if len(literal) > _LONGEST_INTEGER:
        return None
    value = int(literal)
    kind = bisect_right(_BORDERS, value)
    if not 0 < kind < len(_BORDERS) or (is_negative and not value):
        return None
    return Constant(kind, (INTEGER if abs(value) < 2**31 else BIGINT,), (value,))


def is_long(constant: Constant) -> bool:
    return constant.listing is not None and len(constant.listing.items) > LONGEST_BOUND_LIST


def _list(literal: str) -> Constant | None:
    parts = _ITEM.split(literal)
    opener = _OPENER.match(literal)
    assert opener is not None
    before, items, after = parts[0][opener.end() :].lstrip(), parts[1::2], parts[-1][:-1].rstrip()
    for between in set(parts[2:-1:2]):
        ending, _, beginning = between.partition(",")
        if (ending.rstrip(), beginning.lstrip()) != (after, before):
            return None
    groups = _strings(items) if items[0][0] == "'" else _numbers(items)
    if not groups:
        return None
    kinds, types, values, extremes = zip(*groups, strict=True)
    if len(types) > 1 and types[0].is_integer:
        if len(items) > LONGEST_BOUND_LIST:
            return None
        kinds += (tuple(kind for kind, _ in groupby(each and each.kind for each in map(constant_of, items))),)
    listing = Listing(opener[0], before, items, after, literal[-1], [item for each in extremes for item in each])
    return Constant((literal[-1], before, after, kinds), types, values, listing)


# The items of one type: their class, that type, their values, and items that stand for them all.
_Group = tuple[Hashable, SqlType, tuple[Any, ...], tuple[str, ...]]


def _strings(items: list[str]) -> list[_Group]:
    if any(item[0] != "'" for item in items):
        return []
    return [(_TEXT, VARCHAR, tuple(item[1:-1].replace("''", "'") for item in items), (items[0],))]


def _numbers(items: list[str]) -> list[_Group]:
    integers = [item for item in items if item.lstrip("-").isdigit()]
    groups: list[_Group] = []
    if integers:
        if max(map(len, integers)) > _LONGEST_INTEGER:
            return []
        values = tuple(map(int, integers))
        extremes = str(min(values)), str(max(values))
        low, high = map(constant_of, extremes)
        # -2^31 fits a narrower type than its own, so its place in the list would matter too.
        if low is None or high is None or -(2**31) in values:
            return []
        groups.append(
            ((low.kind, high.kind), INTEGER if low.types == high.types == (INTEGER,) else BIGINT, values, extremes)
        )
    by_kind: dict[Hashable, tuple[SqlType, list[Any], str]] = {}
    for item in items if len(integers) < len(items) else ():
        if not item.lstrip("-").isdigit():
            constant = constant_of(item)
            if constant is None or constant.kind == _TEXT:
                return []
            by_kind.setdefault(constant.kind, (constant.types[0], [], item))[1].extend(constant.values)
    for kind in sorted(by_kind, key=repr):
        sql_type, members, first = by_kind[kind]
        groups.append((kind, sql_type, tuple(members), (first,)))
    return groups
