"""Finds the query inside CREATE TABLE AS, INSERT and COPY, and spells out what PIVOT and SUMMARIZE leave implicit."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from massively_duck import native
from massively_duck.plan.names import quote_text
from massively_duck.session.text.classify import without_terminator
from massively_duck.sources.connection import CountedConnection

_QUERY_STARTS = ("select", "from", "with")
# After one of these the statement's query has begun, so a later SELECT is only a part of it.
_IN_A_QUERY = {"values", "table", "pivot", "pivot_wider", "unpivot", "pivot_longer", "union", "except", "intersect"}


class Word(NamedTuple):
    offset: int
    text: str
    depth: int  # In parentheses; a parenthesis itself counts as outside.


def _words(sql: str) -> Iterator[Word]:
    depth = 0
    for offset, token in native.tokens(sql):
        if token[:1] not in "()":
            yield Word(offset, token.lower(), depth)
            continue
        for index, character in enumerate(token):
            depth -= character == ")"
            yield Word(offset + index, character, depth)
            depth += character == "("


def split_write(sql: str) -> tuple[str, str, str] | None:
    """What comes before the statement's query, the query, and what comes after it."""
    parts = _split(without_terminator(sql))
    # The statement around the query is run without parameters.
    return None if parts is None or native.has_parameters(parts[0] + parts[2]) else parts


def _split(sql: str) -> tuple[str, str, str] | None:
    words = list(_words(sql))
    outer = [word for word in words if not word.depth]
    texts = [word.text for word in outer]
    if texts[:3] == ["copy", "(", ")"]:
        start, end = outer[1].offset + 1, outer[2].offset
        return sql[:start], sql[start:end], "\n" + sql[end:]
    if texts[0] == "create" and "as" in texts[:-1] and "table" in texts[: texts.index("as")] and texts[-1] != "data":
        start = outer[texts.index("as") + 1].offset
        return sql[:start], sql[start:], ""
    if texts[0] == "insert" and not {"returning", "conflict"} & set(texts):
        for word, following in pairwise(words):
            if word.text in _IN_A_QUERY:
                return None
            if not word.depth and (following.text if word.text == "(" else word.text) in _QUERY_STARTS:
                return sql[: word.offset], sql[word.offset :], ""
    return None


def with_summarized_queries(sql: str) -> str:
    """`SUMMARIZE t` as `SUMMARIZE FROM t`, since DuckDB's parser does not say where the bare name stands."""
    if "summarize" not in sql.lower():
        return sql
    words = [Word(0, "(", 0), *_words(sql)]
    for before, word, after in reversed(list(zip(words, words[1:], words[2:], strict=False))):
        if (before.text, word.text) == ("(", "summarize") and after.text not in ("(", *_QUERY_STARTS, *_IN_A_QUERY):
            sql = f"{sql[: after.offset]} FROM {sql[after.offset :]}"
    return sql


def with_pivot_values(sql: str, connection: CountedConnection) -> str:
    """DuckDB runs a PIVOT without IN as several statements, which have no plan. This runs the first ones itself."""
    outer = [word for word in _words(sql) if not word.depth]
    texts = [word.text for word in outer]
    if texts[0] not in ("pivot", "pivot_wider") or "on" not in texts or "join" in texts or "in" in texts:
        return sql
    on = texts.index("on")
    source = sql[outer[1].offset : outer[on].offset]
    end = next((index for index in range(on, len(texts)) if texts[index] in ("using", "group", "order", "limit")), None)
    if end is None or native.has_parameters(sql):
        return sql
    commas = [index for index in range(on, end) if texts[index] == ","]
    columns = []
    for before, after in zip([on, *commas], [*commas, end], strict=True):
        column = sql[outer[before + 1].offset : outer[after].offset]
        listing = f"SELECT DISTINCT ({column})::VARCHAR FROM {source} WHERE ({column}) IS NOT NULL ORDER BY 1 ASC"
        values = None if connection.would_write(listing) else connection.rows(listing)
        if not values:
            return sql
        columns.append(f"{column} IN ({', '.join(quote_text(value) for (value,) in values)})")
    return f"{sql[: outer[on + 1].offset]}{', '.join(columns)} {sql[outer[end].offset :]}"
