"""Where a query's text names a table or calls a table function, by DuckDB's parser."""

from __future__ import annotations

import json
import re
from typing import Any

from massively_duck import original
from massively_duck.session.session import Session
from massively_duck.session.text.parse_tree import objects

Json = dict[str, Any]

_PARSE = "SELECT system.main.json_serialize_sql($1::VARCHAR)"
_NOT_JSON = re.compile(r'("(?:[^"\\]|\\.)*+")|-?NAN')


def load_json(text: str) -> Any:
    return json.loads(_NOT_JSON.sub(lambda match: match[1] or "NaN", text) if "NAN" in text else text)


def mentions(text: str, word: str) -> bool:
    return word in text and re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text) is not None


def references(session: Session, sql: str) -> tuple[list[Json], frozenset[str]]:
    """The query's tables and table functions, the last first, and the names of its CTEs."""
    found: dict[int, Json] = {}
    ctes: set[str] = set()
    for node in objects(statements(session, sql)):
        if node.get("type") in ("BASE_TABLE", "TABLE_FUNCTION") and "class" not in node:
            found[node["query_location"]] = node
        elif "cte_map" in node:
            ctes.update(entry["key"].lower() for entry in node["cte_map"]["map"])
    return [found[start] for start in sorted(found, reverse=True)], frozenset(ctes)


def statements(session: Session, sql: str) -> list[Json]:
    """None at all if the text does not parse as queries."""
    ((text,),) = session.connection.rows(_PARSE, [sql])
    if '"query_location":' in text and '"query_location_length":' not in text:
        # Under an older storage_compatibility_version DuckDB writes that version's syntax tree.
        with original.connect(config={"threads": 1}) as scratch:
            ((text,),) = scratch.execute(_PARSE, [sql]).fetchall()
    parsed: list[Json] = load_json(text).get("statements", [])
    return parsed
