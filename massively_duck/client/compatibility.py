"""What we rely on in DuckDB's Python package beyond its documented interface, and whether that is still there.

`native.py` and `native_relation.py` use these parts. This module does not, so it can always be imported.
"""

from __future__ import annotations

import inspect
import pkgutil
import re

# Each function's parameters, and each record's fields. None: it need only exist.
PRIVATE_PARTS: dict[str, dict[str, str | None]] = {
    "duckdb:DuckDBPyConnection": {
        "_bind": "self sql capture with_type with_writes values",
        "_catalog_version": "self",
        "_create_view": "self name sql temporary replace sources",
        "_prepare_script": "self sql values with_statement",
        "_register_collection": "self result",
        "_register_map": "self function schema input_sql",
        "_register_source": "self obj name",
        "_result_as_arrow": "self batch_size reader",
        "_submit": "self sql values format batch_size",
        "_table_kind": "self name",
    },
    "duckdb:DuckDBPyRelation": {
        "_derive": "self step others sides",
        "_make": "con step inputs alias alias_from params handles captured schema return_type sides",
        "_registry_text": "self",
        "_statement": "self",
        "_submit": "self format batch_size",
        **dict.fromkeys(("__slots__", "_captured", "_con", "_handles", "_params", "_schema", "_step", "_version")),
        **dict.fromkeys(("_write", "_copy", "insert", "update", "create_view", "to_view", "explain", "query")),
        **dict.fromkeys(("materialize", "map")),
    },
    "duckdb._relation": {
        "_bound_literal": "value",
        "_copied": "params",
        "_Marker": "start end name positional",
        "_markers": "text",
        "_name_parts": "name",
        "_parameter_values": "markers params",
        "_refuse_one_name_twice": "params",
        "_stand_in_type": "type_",
        "_strip_semicolons": "text",
        "_value_of": "marker values",
        "Sql": "text markers",
        "text_tokens": "text",
        **dict.fromkeys(("_ARROW_READER_COPY_WARNING", "_ARROW_TABLE_COPY_WARNING", "CONNECTION_METHODS", "Held")),
    },
    "duckdb._seam": {
        "DEFAULT_BATCH_SIZE": None,
        "Signature": "names types parameters return_type deferred captured writes",
    },
    "duckdb._seam:Result": dict.fromkeys(("arrow_reader", "arrow_table", "close", "description", "drain", "fetchall")),
    "duckdb._seam:SourceHandle": {"name": None},
}


def _parameters(part: object) -> list[str]:
    if hasattr(part, "__nb_signature__"):  # `inspect` cannot read the signature of a compiled method.
        return re.findall(r"(?:\(|, )(\w+)(?=[:,)])", part.__nb_signature__[0][0])
    return list(inspect.signature(part).parameters)  # type: ignore[arg-type]


def changed_part() -> str | None:
    """The name of a private part that is missing or takes other parameters, if there is one."""
    for owner, parts in PRIVATE_PARTS.items():
        for name, parameters in parts.items():
            try:
                part = getattr(pkgutil.resolve_name(owner), name)
                is_as_known = parameters is None or _parameters(part) == parameters.split()
            except (ImportError, AttributeError, TypeError, ValueError):
                is_as_known = False
            if not is_as_known:
                return f"{owner.replace(':', '.')}.{name}"
    return None
