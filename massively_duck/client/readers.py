"""Recognises the scans of Parquet and CSV files that can be made resident."""

from __future__ import annotations

import re
from typing import NamedTuple

from massively_duck.client import native
from massively_duck.client.syntax import Json, mentions, objects
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.names import quote_text
from massively_duck.store.source import FileFormat

VIRTUAL_COLUMNS = {
    "parquet": {"filename", "file_index", "file_row_number", "file_row_group_number"},
    "csv": {"filename", "file_index"},
}

_READERS: dict[str, FileFormat] = {
    "read_parquet": "parquet",
    "parquet_scan": "parquet",
    "read_csv": "csv",
    "read_csv_auto": "csv",
}
_FILE_NAME = re.compile(r"\.(?:(parquet)|[ct]sv(?:\.gz|\.zst)?)$", re.IGNORECASE)
# With these, which rows a reader yields depends on the columns asked for, or reading has side effects.
_UNSTABLE_OPTIONS = re.compile(r"\b(?:ignore_errors|store_rejects|rejects_\w+)\b", re.IGNORECASE)
_CONSTANT_FUNCTIONS = {"list_value", "struct_pack", "row", "map", "-"}


class ReaderCall(NamedTuple):
    reader: str  # The table function that DuckDB looks up.
    text: str  # The FROM item.
    patterns: list[str]

    @property
    def format(self) -> FileFormat:
        return _READERS[self.reader]


def of_file_name(name: str) -> ReaderCall | None:
    match = _FILE_NAME.search(name)
    return match and ReaderCall("parquet_scan" if match[1] else "read_csv_auto", quote_text(name), [name])


def alias_of(file_name: str) -> str:
    """What DuckDB calls a file that stands in a FROM list by itself."""
    return file_name if re.search(r"[*?\[]", file_name) else file_name.rpartition("/")[2].lstrip(".").partition(".")[0]


def of_table_function(node: Json, data: bytes) -> ReaderCall | None:
    """`node` is from the parse of the text `data`. None if it calls no reader."""
    function = node["function"]
    reader = function["function_name"].lower()
    if reader not in _READERS or node["with_ordinality"] != "WITHOUT_ORDINALITY" or not function["arguments"]:
        return None
    call = _call_text(data[node["query_location"] :][: node["query_location_length"]].decode())
    parts = list(objects(function["arguments"]))
    patterns = [part["text"] for part in objects(function["arguments"][0]) if part.get("kind") == "STRING"]
    if not patterns or not all(map(_is_constant, parts)) or _names_a_column(function["arguments"]):
        raise NotAccelerated("source", f"The arguments of {function['function_name']} are not plain constants.")
    if option := _UNSTABLE_OPTIONS.search(call):
        raise NotAccelerated("source", f"With {option[0]}, the rows of a file depend on the query that reads it.")
    if mentions(call.lower(), "collate"):
        raise NotAccelerated("unsupported_collation", f"A collation is among the options of {reader}.")
    return ReaderCall(reader, call, patterns)


def _is_constant(part: Json) -> bool:
    kind = part.get("class")
    if kind == "FUNCTION":
        return part["function_name"].lower() in _CONSTANT_FUNCTIONS
    return kind in (None, "CONSTANT", "CAST", "COMPARISON", "COLUMN_REF", "TYPE") or part["type"] == "ARRAY_CONSTRUCTOR"


def _names_a_column(arguments: list[Json]) -> bool:
    """A bare word is allowed only as an option's name: elsewhere it may be a macro's parameter or the clock."""
    values = [argument["expression"].get("right", argument["expression"]) for argument in arguments]
    return any(part.get("class") == "COLUMN_REF" for part in objects(values))


def _call_text(reference: str) -> str:
    """A table function's call, without the alias before or after it."""
    depth, start = 0, 0
    found = native.tokens(reference)
    for index, (offset, token) in enumerate(found):
        if token == ":" and not depth:
            start = found[index + 1][0]
        elif token[0] in "()":
            depth += token.count("(") - token.count(")")
            if not depth:
                return reference[start : offset + len(token)]
    return reference
