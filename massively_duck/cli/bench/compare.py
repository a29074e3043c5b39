"""Decides whether two answers to a query are the same. The work is DuckDB's, so millions of rows are quick."""

import functools
import json
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from massively_duck import original

# Sums of floats depend on the order of addition. The absolute part serves results that cancel to nearly zero.
_RELATIVE_TOLERANCE = {pa.float64(): 1e-9, pa.float32(): 1e-6}
_ABSOLUTE_TOLERANCE = 1e-12

# From this size, equal checksums spare the sorting.
_CHECKSUM_ROWS = 100_000


@dataclass(frozen=True)
class Answer:
    names: tuple[str, ...]
    types: tuple[str, ...]  # DuckDB's, since Arrow's do not tell HUGEINT from DECIMAL(38,0)
    table: pa.Table

    @classmethod
    def of(cls, relation: Any, table: pa.Table | None = None) -> "Answer":
        """A relation's answer; it is fetched unless `table` already holds it."""
        if table is None:
            table = relation.to_arrow_table()
        return cls(tuple(relation.columns), tuple(map(str, relation.types)), table)


def difference(expected: Answer, actual: Answer, sql: str) -> str | None:
    """How `actual` differs from `expected`, or None.

    Rows may come in any order that the query's ORDER BY allows. Where it sorts by something that is not in the result,
    or a LIMIT cuts it, the query must break its own ties.
    """
    outlines = (
        ("names", expected.names, actual.names),
        ("types", expected.types, actual.types),
        ("Arrow types", expected.table.schema.types, actual.table.schema.types),
        ("row count", expected.table.num_rows, actual.table.num_rows),
    )
    for what, wanted, found in outlines:
        if wanted != found:
            return f"{what}: expected {wanted}, got {found}"
    if expected.table.equals(actual.table):
        return None

    columns = {f"c{position}": kind for position, kind in enumerate(expected.table.schema.types)}
    with _judges_database().cursor() as judge:
        judge.register("expected", expected.table.rename_columns(list(columns)))
        judge.register("actual", actual.table.rename_columns(list(columns)))
        identical = expected.table.num_rows >= _CHECKSUM_ROWS and _same_checksum(judge, columns)
        if not identical and (mismatch := _first_mismatch(judge, columns, f"order by {_canonical_order(columns)}")):
            return f"rows: {mismatch}"
        keys = {f"c{position}": columns[f"c{position}"] for position in _sort_keys(judge, sql, expected.names)}
        if keys and (mismatch := _first_mismatch(judge, keys, "")):
            return f"order: {mismatch}"
    return None


@functools.cache
def _judges_database() -> Any:
    """Opening one takes several times as long as comparing two small answers."""
    return original.connect()


def _same_checksum(judge: Any, columns: dict[str, pa.DataType]) -> bool:
    checksum = f"sum(hash({', '.join(columns)}))"
    return bool(
        judge.sql(f"select (select {checksum} from expected) = (select {checksum} from actual)").fetchall()[0][0]
    )


def _canonical_order(columns: dict[str, pa.DataType]) -> str:
    """Exact columns first, then floats cut short, so that their last bits do not decide which rows meet."""
    exact = [name for name, kind in columns.items() if not holds_floats(kind)]
    coarse = [f"try_cast({name} as float)" for name, kind in columns.items() if pa.types.is_floating(kind)]
    return ", ".join([*exact, *coarse, *(name for name in columns if name not in exact)])


def holds_floats(kind: pa.DataType) -> bool:
    if pa.types.is_union(kind):
        return False  # Compared exactly.
    return pa.types.is_floating(kind) or any(holds_floats(kind.field(at).type) for at in range(kind.num_fields))


def _first_mismatch(judge: Any, columns: dict[str, pa.DataType], order: str) -> str | None:
    agree = " and ".join(agreement(f"e.{name}", f"a.{name}", kind) for name, kind in columns.items())
    listed = ", ".join(columns)
    rows = judge.sql(f"""
        select e::varchar, a::varchar
        from (select {listed} from expected {order}) e positional join (select {listed} from actual {order}) a
        where not ({agree})
        limit 1""").fetchall()
    return f"expected {rows[0][0]}, got {rows[0][1]}" if rows else None


def agreement(left: str, right: str, kind: pa.DataType) -> str:
    """The SQL condition that two values count as equal."""
    same = f"({left} is not distinct from {right})"
    if not holds_floats(kind):
        return same
    if pa.types.is_map(kind):
        close = agreement(f"map_entries({left})", f"map_entries({right})", pa.list_(kind.field(0).type))
    elif pa.types.is_struct(kind):
        fields = (
            agreement(f"struct_extract_at({left}, {at})", f"struct_extract_at({right}, {at})", field.type)
            for at, field in enumerate(kind, 1)
        )
        close = " and ".join([f"{left} is not null", f"{right} is not null", *fields])
    elif pa.types.is_nested(kind):
        element = agreement("pair[1]", "pair[2]", kind.value_type)
        elements = f"list_bool_and([{element} for pair in list_zip({left}, {right})])"
        close = f"len({left}) = len({right}) and {elements}"
    else:
        tolerance = f"{_ABSOLUTE_TOLERANCE} + {_RELATIVE_TOLERANCE[kind]} * abs({left})"
        close = f"isfinite({left}) and abs({left} - {right}) <= {tolerance}"
    return f"({same} or coalesce({close}, false))"


def _sort_keys(judge: Any, sql: str, names: tuple[str, ...]) -> list[int]:
    """The result columns whose sequence the outermost ORDER BY fixes: all of them if it sorts by anything else."""
    tree = json.loads(judge.execute("select json_serialize_sql(?::varchar)", [sql]).fetchall()[0][0])
    if tree["error"]:
        return []
    modifiers = tree["statements"][-1]["node"]["modifiers"]
    terms = [order["expression"] for each in modifiers if each["type"] == "ORDER_MODIFIER" for order in each["orders"]]
    lowered = [name.lower() for name in names]
    positions = []
    for term in terms:
        if term["class"] == "CONSTANT" and term["literal"]["kind"] == "INTEGER":
            positions.append(int(term["literal"]["text"]) - 1)
        elif term["class"] == "COLUMN_REF" and (name := ".".join(term["column_names"]).lower()) in lowered:
            positions.append(lowered.index(name))
        else:
            return list(range(len(names)))
    return positions
