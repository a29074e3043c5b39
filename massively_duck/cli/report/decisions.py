"""The page for a decision log."""

import json
import math
import statistics
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from massively_duck.cli.errors import CommandError
from massively_duck.cli.report import charts
from massively_duck.cli.report.content import Chart, Headline, Page, Section, Table
from massively_duck.cli.terminal import open_console
from massively_duck.cli.units import format_duration, format_ratio
from massively_duck.routing.decision import DUCKDB, ROUTES
from massively_duck.routing.history import LOG_VERSION

# These keep the page of a long log small.
_MOST_ROWS = 15
_MOST_POINTS = 2000
_MOST_SQL_CHARACTERS = 240
_MOST_WARNINGS = 10

Key = TypeVar("Key", bound=Hashable)


class Logged(NamedTuple):
    sql: str
    route: str
    reason: str
    detail: str
    elapsed_ms: float  # 0 for a result that was never fetched
    predicted_ms: float
    upfront_ms: float  # loading and compiling, which predictions leave out


def decisions_page(path: Path) -> Page:
    decisions, skipped = _read_log(path)
    by_route = _grouped(decisions, lambda decision: decision.route)
    declined = by_route.get(DUCKDB, [])
    headlines = [
        Headline(f"{len(decisions):,}", "queries"),
        Headline(f"{1 - len(declined) / len(decisions):.0%}", "accelerated"),
        Headline(format_duration(_total_ms(decisions)), "in all"),
        Headline(format_duration(_total_ms(declined)), "left to DuckDB"),
    ]
    totals = {route: _total_ms(group) for route, group in by_route.items()}
    counts = {route: len(group) for route, group in by_route.items()}
    chart = Chart("time-by-route", "Total time on each route", charts.time_by_route(totals, counts))
    sections = [
        Section("Time by route", "Loading and compiling count where a query waited for them.", chart),
        _prediction_section(by_route),
        _declined_section(declined),
        _costliest_section(decisions),
    ]
    return Page(
        "Decisions", [path.name, *([f"Unreadable lines skipped: {skipped}."] if skipped else [])], headlines, sections
    )


def _read_log(path: Path) -> tuple[list[Logged], int]:
    decisions, warnings = [], []
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                if line.strip():
                    decisions.append(_parse(json.loads(line)))
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                warnings.append(
                    f"Warning: skipped line {number}, which is not a whole decision of version {LOG_VERSION}."
                )
    if not decisions:
        raise CommandError(f"{path} holds neither a benchmark's JSON nor any decision of version {LOG_VERSION}.")
    console = open_console(stderr=True)
    for warning in warnings[:_MOST_WARNINGS]:
        console.print(warning)
    if len(warnings) > _MOST_WARNINGS:
        console.print(f"Warning: skipped {len(warnings)} lines in all.")
    return decisions, len(warnings)


def _parse(record: Any) -> Logged:
    if record["version"] != LOG_VERSION or record["route"] not in ROUTES:
        raise ValueError("not a decision")
    return Logged(
        str(record["sql"]),
        record["route"],
        str(record["reason"]),
        str(record["detail"]),
        _milliseconds(record["elapsed_ms"]),
        _milliseconds(record["estimates_ms"].get(record["route"])),
        _milliseconds(record["load_ms"]) + _milliseconds(record["compile_ms"]),
    )


def _milliseconds(value: float | None) -> float:
    return value if value is not None and 0 < value < math.inf else 0.0


def _prediction_section(by_route: dict[str, list[Logged]]) -> Section:
    title = "Predicted against actual time"
    points = {}
    for route, decisions in by_route.items():
        pairs = [(each.predicted_ms, each.elapsed_ms - each.upfront_ms) for each in decisions]
        if pairs := [pair for pair in pairs if min(pair) > 0]:
            points[route] = pairs
    if not points:
        return Section(title, "No query in this log has both an estimate and a time.")
    error = statistics.median(max(pair) / min(pair) for pairs in points.values() for pair in pairs)
    text = f"For the route taken, without loading and compiling. The median estimate is off by {format_ratio(error)}."
    sample = {route: pairs[:: math.ceil(len(pairs) / _MOST_POINTS)] for route, pairs in points.items()}
    return Section(title, text, Chart("predictions", title, charts.predicted_against_actual(sample)))


def _declined_section(declined: Sequence[Logged]) -> Section:
    title = "What was declined, and what that cost"
    if not declined:
        return Section(title, "Nothing was declined.")
    rows = []
    for reason, group in _grouped(declined, lambda decision: decision.reason).items():
        slowest = max(group, key=lambda decision: decision.elapsed_ms)
        rows.append(
            [reason, f"{len(group):,}", format_duration(_total_ms(group)), slowest.detail, _shorten(slowest.sql)]
        )
    headings = [("Reason", "name"), ("Queries", "number"), ("Time", "number"), ("Why", "text"), ("Slowest", "sql")]
    return Section(title, "The time that DuckDB spent on them, by reason.", table=Table(headings, rows))


def _costliest_section(decisions: Sequence[Logged]) -> Section:
    groups = _grouped(decisions, lambda decision: (decision.sql, decision.route))
    rows = [
        [
            route,
            f"{len(group):,}",
            format_duration(_total_ms(group)),
            format_duration(statistics.median(decision.elapsed_ms for decision in group)),
            _shorten(sql),
        ]
        for (sql, route), group in list(groups.items())[:_MOST_ROWS]
    ]
    headings = [("Route", "name"), ("Runs", "number"), ("Total", "number"), ("Median", "number"), ("Query", "sql")]
    return Section("Costliest queries", "By total time on one route.", table=Table(headings, rows))


def _grouped(decisions: Iterable[Logged], key: Callable[[Logged], Key]) -> dict[Key, list[Logged]]:
    """The costliest group comes first."""
    groups: dict[Key, list[Logged]] = {}
    for decision in decisions:
        groups.setdefault(key(decision), []).append(decision)
    return dict(sorted(groups.items(), key=lambda item: -_total_ms(item[1])))


def _total_ms(decisions: Iterable[Logged]) -> float:
    return sum(decision.elapsed_ms for decision in decisions)


def _shorten(sql: str) -> str:
    sql = " ".join(sql.split())
    return sql if len(sql) <= _MOST_SQL_CHARACTERS else sql[:_MOST_SQL_CHARACTERS] + " \N{HORIZONTAL ELLIPSIS}"
