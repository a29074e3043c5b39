"""Writes the arguments of an `EXECUTE` into its prepared statement, as a query's parameters are written into it.

    SELECT sum(v) FROM t WHERE k > $low  +  (low := 1 + 2)   ->   SELECT sum(v) FROM t WHERE k > (1 + 2)

DuckDB computes an argument once. So one is written out only if it has the same value however often it is computed.
"""

from __future__ import annotations

from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from massively_duck import native
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.functions import CLOCKS, DETERMINISTIC
from massively_duck.plan.names import with_plain_spaces
from massively_duck.session.text.patterns import NAME, NUMBER, STRING, compiled
from massively_duck.session.text.prepared import identifier

_TOKEN = rf"(?P<string>(?<!\w){STRING})|{NAME}(?P<call>(?=\s*+\())?|--|/\*|."
_NAMED = rf"\s*+({NAME})\s*+(?::=|=>)(.*)"
_LISTS = (rf"\[\s*+{item}(?:\s*+,\s*+{item})*+\s*+\]" for item in (r"-?\d{1,18}", STRING))
_LITERAL = "|".join((STRING, NUMBER, "null", "true", "false", *_LISTS))
_TIME = r"(?:date|timestamp)\s++'(\d{4}-\d\d-\d\d(?: \d\d:\d\d:\d\d(?:\.\d{1,6})?)?)'"

# Words that a bracket follows, though they name no function of the catalog.
_SYNTAX = "cast try_cast coalesce nullif extract interval decimal numeric varchar in and or not when then else"
_STEADY = frozenset({*DETERMINISTIC, *CLOCKS, "getvariable", *_SYNTAX.split()})
# Comments, markers and strings with escapes, which would be misread here; and a collation, which a value loses.
_REFUSED = frozenset({"--", "/*", "$", "?", ";", "'", '"', "collate"})


class Arguments(NamedTuple):
    texts: dict[str, str]  # By the parameter's name or number.
    are_literals: bool  # If not, DuckDB may yet refuse one.


@lru_cache(maxsize=256)
def arguments_of(listed: str) -> Arguments:
    """Takes the text between the brackets of an `EXECUTE`. Raises `NotAccelerated`."""
    items = _items(listed) if listed else []
    named = [match for match in map(compiled(_NAMED).fullmatch, items) if match]
    if named and len(named) < len(items):
        raise NotAccelerated("parameters", "EXECUTE has both named and positional arguments.")
    if named:
        texts = {identifier(match[1]): match[2].strip() for match in named}
    else:
        texts = {str(number): item.strip() for number, item in enumerate(items, 1)}
    return Arguments(texts, len(texts) == len(items) and all(map(_is_literal, texts.values())))


def with_arguments(sql: str, listed: str) -> str:
    """Raises `NotAccelerated`."""
    texts, names = arguments_of(listed).texts, [identifier(marker.name) for marker in native.markers(sql)]
    if texts.keys() != set(names):
        raise NotAccelerated("no_plan", "The arguments of EXECUTE do not match the statement's parameters.")
    return native.with_texts(sql, [texts[name] for name in names])


def _items(listed: str) -> list[str]:
    items, start, depth = [], 0, 0
    for match in compiled(_TOKEN).finditer(listed):
        if match["string"]:
            continue
        token = match[0].lower()
        is_unsteady = match["call"] is not None and identifier(token) not in _STEADY
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if is_unsteady or token in _REFUSED or depth < 0 or with_plain_spaces(match[0]) != match[0]:
            raise NotAccelerated(
                "parameters", f"An argument of EXECUTE holds {match[0]!r}; literals and plain expressions are planned."
            )
        if token == "," and not depth:
            items.append(listed[start : match.start()])
            start = match.end()
    return [*items, listed[start:]]


def _is_literal(text: str) -> bool:
    """Whether it is certain to have a value."""
    if (time := compiled(_TIME).fullmatch(text)) is None:
        return compiled(_LITERAL).fullmatch(text) is not None
    try:
        datetime.fromisoformat(time[1])
    except ValueError:
        return False
    return True
