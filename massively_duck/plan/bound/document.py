"""The serialised plan as a whole: what can be told from its text, and parsing it."""

from __future__ import annotations

import json
import re
from typing import Any

from massively_duck.plan.decline import NotAccelerated

Json = dict[str, Any]

MOST_CONSTANTS = 100_000

# Quotes inside a string are escaped, so these match only the document's own structure.
_WRITE = re.compile(r'"type":"LOGICAL_(INSERT|UPDATE|DELETE|MERGE|CREATE|COPY|DROP|ALTER)')
_HEAVY = re.compile(r'"LOGICAL_(?:AGGREGATE_AND_GROUP_BY|DISTINCT|WINDOW|EXCEPT|INTERSECT|LIMIT)"')
_COLLATION = re.compile(r'"collation":"[^"]')
_STRING_OR_NAN = re.compile(r'("(?:[^"\\]|\\.)*")|-?NAN')


def no_aggregate() -> NotAccelerated:
    return NotAccelerated("no_aggregate", "The query has no aggregate, DISTINCT, window or top-n to accelerate.")


def has_heavy_operator(text: str) -> bool:
    return _HEAVY.search(text) is not None


def has_collation(text: str) -> bool:
    return _COLLATION.search(text) is not None


def parse(text: str) -> Json:
    """The root operator."""
    if write := _WRITE.search(text):
        raise NotAccelerated("writes", f"The statement writes ({write[1]}).")
    if not text.startswith('{"error":true') and not has_heavy_operator(text):
        raise no_aggregate()
    if len(text) > MOST_CONSTANTS and text.count('"VALUE_CONSTANT"') >= MOST_CONSTANTS:
        raise NotAccelerated("too_large", f"The query holds {MOST_CONSTANTS:,} constants or more.")
    try:
        document = json.loads(text)
    except json.JSONDecodeError:  # DuckDB writes NaN as a bare NAN.
        document = json.loads(_STRING_OR_NAN.sub(lambda match: match[1] or "NaN", text))
    if document["error"]:
        raise NotAccelerated("no_plan", f"DuckDB gave no plan: {document['error_message']}")
    if len(document["plans"]) != 1:
        raise NotAccelerated("no_plan", "The text is not one statement.")
    root: Json = document["plans"][0]
    return root


def by_position(entry: Any, source: Json) -> Any:
    """Expressions in which `source`'s columns go by position. Under a table function DuckDB leaves them unresolved."""
    if isinstance(entry, list):
        return [by_position(each, source) for each in entry]
    if not isinstance(entry, dict):
        return entry
    if entry.get("type") == "BOUND_COLUMN_REF" and entry["binding"]["table_index"] == source["table_index"]:
        return {**entry, "type": "BOUND_REF", "index": entry["binding"]["column_index"]}
    return {field: by_position(value, source) for field, value in entry.items()}


def require_unset(entry: Json, fields: tuple[str, ...], construct: str) -> None:
    """Declines a construct that uses a feature which the import would otherwise ignore."""
    for field in fields:
        if entry.get(field):
            raise NotAccelerated("unsupported_operator", f"{construct} with {field} is not supported.")
