"""Reads `PREPARE`, `DEALLOCATE` and `EXECUTE`, whose syntax trees DuckDB does not give out."""

from __future__ import annotations

import re
from typing import NamedTuple

from massively_duck.plan.names import with_plain_spaces
from massively_duck.session.text.patterns import GAP, NAME, compiled, unquoted
from massively_duck.sources.freshness.effect import Preparation

ANY_NAME = Preparation(None, None)

_NAMED = rf"\b{GAP}(?P<name>{NAME}){GAP}"
_END = rf"(?:{GAP};)*+{GAP}"
_FORMS = {
    "prepare": rf"{GAP}prepare{_NAMED}as\b{GAP}(?P<body>.+)",
    "deallocate": rf"{GAP}deallocate(?:\b{GAP}prepare)?{_NAMED}{_END}",
    "execute": rf"{GAP}execute{_NAMED}(?:\((?P<arguments>.*)\))?{_END}",
}
_MAY_PREPARE = r"\b(?:prepare|deallocate|import|import_database)\b"  # An import runs the statements of a file.


class Execute(NamedTuple):
    """`EXECUTE name(arguments)`, with the whole statement as `sql`."""

    sql: str
    name: str
    arguments: str


def execute_of(sql: str) -> Execute | None:
    match = compiled(_FORMS["execute"]).fullmatch(sql)
    name = match and _name(match)
    return Execute(sql, name, (match["arguments"] or "").strip()) if match and name else None


def preparations_of(sql: str) -> tuple[Preparation, ...]:
    """What one statement does to the prepared ones. In a form that is not read here, it may change any of them."""
    for word in ("prepare", "deallocate"):
        if (match := compiled(_FORMS[word]).fullmatch(sql)) and (name := _name(match)):
            return (Preparation(name, match["body"].rstrip("; \t\r\n") if word == "prepare" else None),)
    return (ANY_NAME,) if compiled(_MAY_PREPARE).search(with_plain_spaces(sql)) else ()


def identifier(written: str) -> str:
    """The same for all spellings of a statement's or a parameter's name: DuckDB ignores the case of ASCII alone."""
    return unquoted(written).encode(errors="surrogatepass").lower().decode(errors="surrogatepass")


def _name(match: re.Match[str]) -> str | None:
    """None if it holds a wide space, at which DuckDB's parser may end it."""
    name = match["name"]
    return identifier(name) if name == with_plain_spaces(name) else None
