"""What the decision log says of columns not resident and frames not frozen. `report` draws its advice from that.

docs/routing.md lists the fields.
"""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from massively_duck.plan.derived import DerivedColumn, UnnestedTable
from massively_duck.plan.names import TableName, quote_name, quote_text
from massively_duck.routing.decision import DUCKDB, KERNEL, ZONEMAP

if TYPE_CHECKING:
    from massively_duck.routing.choice import Choice
    from massively_duck.routing.cost.estimate import CostEstimate, MissingColumns
    from massively_duck.routing.query import PlannedQuery
    from massively_duck.sources.source import Source, Version

_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def missing_entry(
    query: PlannedQuery, estimate: CostEstimate, choice: Choice, times: Mapping[str, float], load_factor: float
) -> dict[str, Any] | None:
    """The tables that a query lacked, and what it would take with them. None if they would not make it faster."""
    if choice.best == DUCKDB or choice.best not in times:
        return None
    tables = [_read_table(query, each.name, each, load_factor, is_pinned=each.pinned) for each in estimate.missing]
    resident_ms = choice.loaded_ms if choice.loaded_ms < math.inf else times[choice.best]
    return _entry(query, estimate, tables, resident_ms, needs_kernels=choice.best == KERNEL)


def frozen_entry(query: PlannedQuery, estimate: CostEstimate, frozen_ms: float, load_factor: float) -> dict[str, Any]:
    """The frames that a query must check and the other tables that it lacked, and its time were they all pinned."""
    missing = {each.name: each for each in estimate.missing}
    tables = [
        _read_table(query, name, missing.get(name), load_factor, is_pinned=False)
        for name, columns in query.prepared.columns.items()
        if name in missing or (query.sources[name].kind == "frame" and query.sources[name].proof_ms(columns))
    ]
    return _entry(query, estimate, tables, frozen_ms, needs_kernels=ZONEMAP not in estimate.run_ms)


def _entry(
    query: PlannedQuery, estimate: CostEstimate, tables: list[dict[str, Any]], resident_ms: float, needs_kernels: bool
) -> dict[str, Any]:
    compiles = needs_kernels and not query.prepared.program.is_compiled
    return {"tables": tables, "resident_ms": resident_ms, "compile_ms": estimate.compile_ms if compiles else 0.0}


def _read_table(
    query: PlannedQuery, name: TableName, missing: MissingColumns | None, load_factor: float, is_pinned: bool
) -> dict[str, Any]:
    source, columns = query.sources[name], query.prepared.columns[name]
    is_derived = isinstance(name, UnnestedTable) or DerivedColumn in map(type, columns)
    # One that a relation holds, and no name does, has this label.
    is_anonymous = source.kind == source.label == "frame" and not re.search(r"\bframe\b", query.sql)
    can_pin = not (is_pinned or is_derived or is_anonymous)
    if missing is None:
        return table_entry(source, source.last_version(), columns, {}, 0, can_pin)
    load_ms = {column: load_factor * ms for column, ms in missing.column_ms.items()}
    return table_entry(source, missing.version, columns, load_ms, missing.nbytes, can_pin and not missing.appended)


def table_entry(
    source: Source, version: Version, columns: Collection[str], load_ms: Mapping[str, float], nbytes: int, can_pin: bool
) -> dict[str, Any]:
    is_reader = source.kind in ("parquet", "csv") and source.from_item != quote_text(source.label)
    fingerprint = source.fingerprint(version)
    return {
        "name": source.from_item if is_reader else _name(source),
        "kind": "reader" if is_reader else source.kind,
        "columns": sorted(columns),
        "load_ms": load_ms,
        "bytes": nbytes,
        "can_pin": can_pin,
        "lineage": version.lineage,
        "fingerprint": fingerprint and hashlib.sha256(ascii(fingerprint).encode()).hexdigest()[:16],
    }


def _name(source: Source) -> str:
    """As `pin` takes it."""
    if source.kind != "table":
        return source.label
    catalog, schema, table = source.name
    parts = re.sub(r"^temp#\d+$", "temp", catalog), schema, table
    return ".".join(part if _PLAIN_NAME.fullmatch(part) else quote_name(part) for part in parts)
