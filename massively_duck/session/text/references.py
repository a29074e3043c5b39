"""The names through which a statement may reach another's text: what it reads from, and what it calls.

It is a guess by regular expressions, which may list too many. One that it misses costs time and never an answer.
"""

from __future__ import annotations

from functools import lru_cache

from massively_duck.session.text.patterns import (
    GAP,
    MOST_CACHED_CHARACTERS,
    NAME,
    STRING,
    compiled,
    unquoted,
    with_zeros,
)

Path = tuple[str, ...]

_SKIPPED = rf"{STRING}|--[^\r\n]*+|/\*.*?\*/"
_PATH = rf"(?!\d){NAME}(?:\s*+\.\s*+{NAME})*+"
_START = r"\bfrom\b|(?:^|\()\s*+table\b"
_SOURCE = rf"{_SKIPPED}|(?:\b(?:from|join|table)\b|,)(?=(?:{GAP}\()*+{GAP}({_PATH})(?!\s*+\())"
# After one of the leading words a name is being given, with a list of columns.
_CALL = rf"{_SKIPPED}|(?:\b(?:as|into|with|recursive|table)\s++|\)\s*+)(?:{_PATH})\(|(?<!\w)({_PATH})\s*+\("

# A bracket may follow these, though they name no function. DuckDB takes milliseconds to say so.
_KEYWORDS = """
    all and any array as between by case cast char coalesce columns cube decimal distinct else except exclude exists
    extract filter from group grouping having if ifnull in intersect interval is join lateral like limit materialized
    not nullif numeric offset on or over qualify rename rollup sample select sets some struct tablesample then try
    try_cast union unnest using values varchar when where with
"""
_NO_FUNCTIONS = frozenset(_KEYWORDS.split())


def sources_in(sql: str) -> tuple[Path, ...]:
    """The names that stand where a table could."""
    return _cached_sources(with_zeros(sql)) if len(sql) <= MOST_CACHED_CHARACTERS else _sources(sql)


def calls_in(sql: str) -> tuple[Path, ...]:
    """The names of the functions, table functions and macros that it calls."""
    return _cached_calls(with_zeros(sql)) if len(sql) <= MOST_CACHED_CHARACTERS else _calls(sql)


def _sources(sql: str) -> tuple[Path, ...]:
    start = compiled(_START).search(sql)
    return _paths(compiled(_SOURCE).findall(sql, start.start())) if start else ()


def _calls(sql: str) -> tuple[Path, ...]:
    found = compiled(_CALL).findall(sql) if "(" in sql else []
    return _paths([text for text in found if text.lower() not in _NO_FUNCTIONS])


_cached_sources = lru_cache(maxsize=1024)(_sources)
_cached_calls = lru_cache(maxsize=1024)(_calls)


def _paths(texts: list[str]) -> tuple[Path, ...]:
    return tuple(
        (text,) if text.isidentifier() else tuple(map(unquoted, compiled(NAME).findall(text)))
        for text in dict.fromkeys(texts)
        if text
    )
