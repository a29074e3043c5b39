"""The private parts of DuckDB's Python package that this library calls, under names of our own.

Besides this file only `client/native_relation.py` touches any, since it subclasses DuckDB's relation.
`client/compatibility.py` lists them all and checks that they are still there.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import duckdb
from duckdb import _relation, _seam

from massively_duck.plan.names import with_plain_spaces

# A longer text is mostly a list of markers, whose length changes from call to call.
_MOST_CACHED_CHARACTERS = 4096

_IN = re.compile(r"in\b", re.IGNORECASE)
# A marker or a comment comes next. Tokenising is slow, so only such statements are.
_MAY_FOLLOW_IN = re.compile(r"in[^\w(]*?(?:[?$]|--|/\*)", re.IGNORECASE)

CONSTRUCTORS: Mapping[str, Callable[..., Any]] = {
    name: method for name, method in _relation.CONNECTION_METHODS.items() if not name.startswith("to_arrow")
}
ARROW_TABLE_WARNING: str = _relation._ARROW_TABLE_COPY_WARNING
ARROW_READER_WARNING: str = _relation._ARROW_READER_COPY_WARNING
BATCH_SIZE: int = _seam.DEFAULT_BATCH_SIZE

name_parts: Callable[[str], tuple[str, ...]] = _relation._name_parts
type_sql: Callable[[Any], str] = _relation._stand_in_type
strip_semicolons: Callable[[str], str] = _relation._strip_semicolons


def copied(parameters: Any) -> Any:
    """As a relation keeps its parameters: a list or a dict that the caller cannot change afterwards."""
    return _relation._copied(parameters)


def _parse(sql: str) -> tuple[tuple[Any, ...], tuple[str, ...]]:
    """The markers, and the text before, between and after them, with brackets for a constant in each one's place."""
    found = _relation._markers(sql)
    # `x IN ?` searches a list or a string, and bare brackets would make that a list of one.
    pairs = itertools.pairwise(tokens(sql) if _MAY_FOLLOW_IN.search(sql) else ())
    after_in = {offset for (_, before), (offset, _) in pairs if _IN.match(before)}
    pieces, end, closer = [], 0, ""
    for marker in found:
        pieces.append(f"{closer}{sql[end : marker.start]} {'COALESCE' * (marker.start in after_in)}(")
        end, closer = marker.end, ") "
    return found, (*pieces, closer + sql[end:])


_cached_parse = lru_cache(maxsize=256)(_parse)


def _parsed(sql: str) -> tuple[tuple[Any, ...], tuple[str, ...]]:
    return _cached_parse(sql) if len(sql) <= _MOST_CACHED_CHARACTERS else _parse(sql)


def markers(sql: str) -> tuple[Any, ...]:
    return _parsed(sql)[0]


def with_literals(sql: str, parameters: Any) -> str:
    """The statement with each parameter written as a constant of the type that it would be bound as."""
    found = markers(sql)
    _relation._refuse_one_name_twice(parameters)
    values = _relation._parameter_values(found, parameters)
    return with_texts(sql, [_relation._bound_literal(_relation._value_of(marker, values)) for marker in found])


def with_texts(sql: str, texts: Sequence[str]) -> str:
    """The statement with an expression in the place of each marker, in their order."""
    pieces = _parsed(sql)[1]
    parts = [pieces[0]]
    for text, following in zip(texts, pieces[1:], strict=True):
        parts += text, following
    return "".join(parts)


def has_parameters(sql: str) -> bool:
    return bool(_relation._markers(sql))


def tokens(sql: str) -> list[tuple[int, str]]:
    """Each token's offset and text, without comments."""
    sql = with_plain_spaces(sql)
    found = _relation.text_tokens(sql)  # type: ignore[attr-defined]
    ends = [offset for offset, _ in found[1:]] + [len(sql)]
    return [
        (offset, sql[offset:end].strip())
        for (offset, kind), end in zip(found, ends, strict=False)
        if kind != duckdb.token_type.comment
    ]


def relation_sql(value: object, raw: object) -> str | None:
    """The query of a relation that belongs to this connection."""
    relation: Any = value
    is_own = isinstance(value, duckdb.DuckDBPyRelation) and relation._con is raw
    return relation._registry_text() if is_own else None


def submit(raw: Any, sql: str, values: Any, format: str, batch_size: int) -> Any:
    return raw._submit(sql, values, format, batch_size)


def result_as_arrow(raw: Any, batch_size: int, reader: bool) -> Any:
    return raw._result_as_arrow(int(batch_size), reader=reader)


def changes_made(raw: Any) -> int:
    """Moves with every statement but a SELECT."""
    return raw._catalog_version()  # type: ignore[no-any-return]


def run_all_but_last(raw: Any, script: str, parameters: Any) -> tuple[Any, ...]:
    return raw._prepare_script(script, parameters, with_statement=True)  # type: ignore[no-any-return]


def bind(raw: Any, sql: str, values: Any = None) -> Any:
    """A query's signature: its names and types first, and last whether it writes."""
    return raw._bind(sql, with_writes=True, values=values)


def table_kind(raw: Any, name: Sequence[str]) -> str:
    return raw._table_kind(tuple(name))  # type: ignore[no-any-return]


def register_source(raw: Any, frame: object) -> Any:
    return raw._register_source(frame)


def register_result(raw: Any, result: Any) -> Any:
    return raw._register_collection(result)
