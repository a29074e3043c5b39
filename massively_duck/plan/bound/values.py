"""Types and constants."""

from __future__ import annotations

from functools import cache

from massively_duck.plan.bound.document import Json
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import Call, Const, Expr
from massively_duck.plan.literals import pack_interval
from massively_duck.plan.names import quote_name
from massively_duck.plan.types import INTERVAL, NULL, VARCHAR, SqlType

_PLAIN_NAMES = """
    BOOLEAN TINYINT SMALLINT INTEGER BIGINT HUGEINT UTINYINT USMALLINT UINTEGER UBIGINT UHUGEINT BIGNUM FLOAT DOUBLE
    DATE TIME TIME_NS TIMESTAMP TIMESTAMP_S TIMESTAMP_MS TIMESTAMP_NS TIMESTAMPTZ_NS INTERVAL UUID VARCHAR BLOB BIT
"""
_PLAIN = {
    **{name: SqlType(name) for name in _PLAIN_NAMES.split()},
    "TIMESTAMP WITH TIME ZONE": SqlType("TIMESTAMPTZ"),
    "TIME WITH TIME ZONE": SqlType("TIMETZ"),
    "NULL": NULL,
}


def collation(entry: Json) -> str:
    return str((entry["type_info"] or {}).get("collation", ""))


def import_type(entry: Json) -> SqlType:
    """A collated string is plain VARCHAR: the binder has turned its collation into calls such as `lower`."""
    name, info = entry["id"], entry["type_info"]
    if info is None and name in _PLAIN:
        return _PLAIN[name]
    if info and info["alias"]:
        if info["alias"] == "JSON":
            return SqlType("JSON")
        name = info["alias"]
    elif name == "DECIMAL":
        return _decimal(info["width"], info["scale"])
    elif name == "ENUM":
        return SqlType(name, labels=tuple(info["values"]))
    elif name == "VARCHAR":
        return VARCHAR
    elif name in ("LIST", "ARRAY"):
        return SqlType(f"{_member(info['child_type'])}[{info.get('size', '')}]")
    elif name == "MAP":
        fields = info["child_type"]["type_info"]["child_types"]
        return SqlType(f"MAP({', '.join(_member(field['second']) for field in fields)})")
    elif name in ("STRUCT", "TUPLE"):
        labels = [quote_name(field["first"]) + " " if field["first"] else "" for field in info["child_types"]]
        members = [_member(field["second"]) for field in info["child_types"]]
        return SqlType(f"{name}({', '.join(map(str.__add__, labels, members))})")
    raise NotAccelerated("unsupported_type", f"The type {name} is not supported.")


@cache
def _decimal(width: int, scale: int) -> SqlType:
    """One object for each, since equal types are compared much sooner if they are the same."""
    return SqlType("DECIMAL", width, scale)


def _member(entry: Json) -> str:
    if collation(entry):
        raise NotAccelerated("unsupported_collation", f"The collation {collation(entry)} is inside a nested type.")
    return import_type(entry).sql


def import_value(entry: Json, type_entry: Json | None = None) -> Expr:
    """A list's elements carry no type of their own, and take `type_entry`."""
    type_entry = entry.get("type") or type_entry
    assert type_entry is not None
    sql_type = import_type(type_entry)
    if entry["is_null"]:
        return Const(None, sql_type)
    value = entry["value"]
    if type_entry["id"] == "LIST":
        elements = tuple(import_value(child, type_entry["type_info"]["child_type"]) for child in value["children"])
        listed = Call("list_value", elements, sql_type)
        return listed if elements else Call("cast", (listed,), sql_type)
    if sql_type == INTERVAL:
        value = pack_interval(value["months"], value["days"], value["micros"])
    elif sql_type.is_float:
        value = float(value)
    elif sql_type.can_be_resident and sql_type != VARCHAR:
        value = (value["upper"] << 64) + value["lower"] if isinstance(value, dict) else int(value)
    elif sql_type.name not in ("VARCHAR", "JSON", "BLOB"):
        value = None
    if value is None:
        raise NotAccelerated("unsupported_type", f"A constant of type {sql_type.sql} cannot be held.")
    return Const(value, sql_type)
