"""Reads a decision log. Lines that earlier releases wrote lack `missing`, `if_frozen`, `planned` and `pins`."""

import json
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from massively_duck.cli.errors import CommandError
from massively_duck.cli.terminal import open_console
from massively_duck.routing.decision import DUCKDB, ROUTES
from massively_duck.routing.history import LOG_VERSION

_MOST_WARNINGS = 10

Key = TypeVar("Key", bound=Hashable)


class LoggedTable(NamedTuple):
    name: str
    kind: str
    columns: tuple[str, ...]  # all that the query reads
    load_ms: Mapping[str, float]  # of those that were not resident; measured if the query waited, else estimated
    column_bytes: int  # the mean of those
    can_pin: bool
    lineage: int
    fingerprint: str | None


class Missing(NamedTuple):
    """The tables that a query or a pin found not resident."""

    tables: tuple[LoggedTable, ...]
    run: str
    gpu: bool
    column_cache: bool
    threads: int
    room: int  # the bytes that pins may take
    resident_ms: float
    compile_ms: float


class Logged(NamedTuple):
    sql: str
    route: str
    elapsed_ms: float  # 0 for a result that was never fetched
    predicted_ms: float
    load_ms: float
    compile_ms: float
    # Planning in the background may amend the rest.
    reason: str
    detail: str
    estimates_ms: Mapping[str, float]
    missing: Missing | None
    pins: tuple[Missing, ...]  # those made since the line before
    if_frozen: Missing | None

    @property
    def duckdb_ms(self) -> float:
        """DuckDB's time for a query that it answered, without what a stall or our own planning added."""
        return min(self.elapsed_ms, self.estimates_ms.get(DUCKDB, 0.0))


def read_log(path: Path) -> tuple[list[Logged], int]:
    """The decisions, and the number of lines that were skipped with a warning."""
    decisions: list[Logged] = []
    positions: dict[float, int] = {}  # by time
    skipped = []
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
                decision = _decision(record)
                amendments = {each["time"]: _findings(each, 0.0) for each in record.get("planned", ())}
                positions[record["time"]] = len(decisions)
            except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
                skipped.append(number)
                continue
            decisions.append(decision)
            for time in amendments.keys() & positions.keys():
                decisions[positions[time]] = decisions[positions[time]]._replace(**amendments[time])
    if not decisions:
        raise CommandError(f"{path} holds neither a benchmark's JSON nor any decision of version {LOG_VERSION}.")
    console = open_console(stderr=True)
    for number in skipped[:_MOST_WARNINGS]:
        console.print(f"Warning: skipped line {number}, which is not a whole decision of version {LOG_VERSION}.")
    if len(skipped) > _MOST_WARNINGS:
        console.print(f"Warning: skipped {len(skipped)} lines in all.")
    return decisions, len(skipped)


def grouped(decisions: Iterable[Logged], key: Callable[[Logged], Key]) -> dict[Key, list[Logged]]:
    """The costliest group comes first."""
    groups: dict[Key, list[Logged]] = {}
    for decision in decisions:
        groups.setdefault(key(decision), []).append(decision)
    return dict(sorted(groups.items(), key=lambda item: -total_ms(item[1])))


def total_ms(decisions: Iterable[Logged]) -> float:
    return sum(decision.elapsed_ms for decision in decisions)


def _decision(record: Any) -> Logged:
    if record["version"] != LOG_VERSION or record["route"] not in ROUTES:
        raise ValueError("not a decision")
    load_ms = _milliseconds(record["load_ms"])
    return Logged(
        str(record["sql"]),
        record["route"],
        _milliseconds(record["elapsed_ms"]),
        _milliseconds(record["estimates_ms"].get(record["route"])),
        load_ms,
        _milliseconds(record["compile_ms"]),
        **_findings(record, load_ms),
        pins=tuple(_missing(pin, 0.0) for pin in record.get("pins", ())),
        if_frozen=_missing(record["if_frozen"], 0.0) if record.get("if_frozen") else None,
    )


def _findings(record: Any, waited_ms: float) -> dict[str, Any]:
    return {
        "reason": str(record["reason"]),
        "detail": str(record["detail"]),
        "estimates_ms": {route: _milliseconds(ms) for route, ms in record["estimates_ms"].items()},
        "missing": _missing(record["missing"], waited_ms) if record.get("missing") else None,
    }


def _missing(entry: Any, waited_ms: float) -> Missing:
    estimated_ms = sum(_milliseconds(ms) for table in entry["tables"] for ms in table["load_ms"].values())
    scale = waited_ms / estimated_ms if waited_ms and estimated_ms else 1.0
    tables = tuple(
        LoggedTable(
            str(table["name"]),
            str(table["kind"]),
            tuple(map(str, table["columns"])),
            {column: scale * _milliseconds(ms) for column, ms in table["load_ms"].items()},
            max(int(table["bytes"]), 0) // max(len(table["load_ms"]), 1),
            bool(table["can_pin"]),
            int(table["lineage"]),
            str(table["fingerprint"]) if table["fingerprint"] else None,
        )
        for table in entry["tables"]
    )
    resident_ms, compile_ms = _milliseconds(entry.get("resident_ms")), _milliseconds(entry.get("compile_ms"))
    run, threads, room = str(entry["run"]), max(int(entry["threads"]), 1), int(entry["room"])
    return Missing(tables, run, bool(entry["gpu"]), bool(entry["column_cache"]), threads, room, resident_ms, compile_ms)


def _milliseconds(value: float | None) -> float:
    return float(value) if value is not None and 0 < value < math.inf else 0.0
