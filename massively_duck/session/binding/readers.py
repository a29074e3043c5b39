"""Recognises the scans of Parquet and CSV files that can be made resident."""

from __future__ import annotations

import re

from massively_duck import native
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.names import quote_text
from massively_duck.session.binding.syntax import Json, mentions
from massively_duck.session.text.parse_tree import objects
from massively_duck.sources.providers.files import ReaderCall
from massively_duck.sources.source import FileFormat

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


def of_file_name(name: str) -> ReaderCall | None:
    match = _FILE_NAME.search(name)
    if match is None:
        return None
    reader = "parquet_scan" if match[1] else "read_csv_auto"
    return ReaderCall(reader, _READERS[reader], quote_text(name), (name,))


def as_file_name(call: ReaderCall) -> ReaderCall | None:
    """The bare path that reads the same rows as this call, if there is one."""
    bare = of_file_name(call.patterns[0]) if len(call.patterns) == 1 and not call.options else None
    return bare if bare is not None and bare.format == call.format else None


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
    patterns = _patterns(function["arguments"][0]["expression"])
    if not patterns or not all(map(_is_constant, parts)) or _names_a_column(function["arguments"]):
        raise NotAccelerated("source", f"The arguments of {function['function_name']} are not plain constants.")
    if option := _UNSTABLE_OPTIONS.search(call):
        raise NotAccelerated("source", f"With {option[0]}, the rows of a file depend on the query that reads it.")
    if mentions(call.lower(), "collate"):
        raise NotAccelerated("unsupported_collation", f"A collation is among the options of {reader}.")
    return ReaderCall(reader, _READERS[reader], call, patterns, _options(call), _name_column(function["arguments"]))


def _patterns(argument: Json) -> tuple[str, ...]:
    """Empty unless the argument is a string or a list of strings."""
    if argument["class"] == "CAST":
        return _patterns(argument["child"])
    if argument["class"] == "CONSTANT":
        return (argument["literal"]["text"],) if argument["literal"]["kind"] == "STRING" else ()
    if argument["type"] == "ARRAY_CONSTRUCTOR":
        items = [_patterns(child) for child in argument["children"]]
    elif argument.get("function_name", "").lower() == "list_value":
        items = [_patterns(child["expression"]) for child in argument["arguments"]]
    else:
        return ()
    return tuple(pattern for item in items for pattern in item) if all(items) else ()


def _options(call: str) -> str:
    """The text from the comma after the first argument up to the closing parenthesis."""
    depth = 0
    for offset, token in native.tokens(call):
        for index, character in enumerate("" if re.search(r"""["'$]""", token) else token):
            depth += (character in "([{") - (character in ")]}")
            if character == "," and depth == 1:
                return call[offset + index : call.rindex(")")]
    return ""


def _name_column(arguments: list[Json]) -> str | None:
    """The column that the option `filename` adds."""
    for argument in arguments[1:]:
        expression = argument["expression"]
        name = argument["name"] or expression.get("left", {}).get("column_names", [""])[-1]
        if name.lower() == "filename":
            literal = expression.get("right", expression).get("literal", {})
            if literal.get("kind") == "STRING":
                return str(literal["text"])
            if literal.get("text") not in ("true", "false", "1", "0"):
                raise NotAccelerated("source", "The option filename is not a plain true, false or name.")
            return "filename" if literal["text"] in ("true", "1") else None
    return None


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
