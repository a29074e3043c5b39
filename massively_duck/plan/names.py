"""Names and text in SQL. Connecting needs these, and should not wait for the rest of the planner."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class TableName:
    catalog: str
    schema: str
    table: str


def quote_name(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def quote_text(text: str) -> str:
    quoted = "'" + text.replace("'", "''") + "'"
    if "\0" in text:  # SQL text ends at a NUL.
        return "system.main.concat(" + quoted.replace("\0", "', system.main.chr(0), '") + ")"
    return quoted
