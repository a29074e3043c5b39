"""The page for a decision log."""

import math
import statistics
from collections.abc import Sequence
from pathlib import Path

from massively_duck.cli.report import charts
from massively_duck.cli.report.advice import advice_section
from massively_duck.cli.report.content import MOST_ROWS, Chart, Headline, Page, Section, Table, shortened
from massively_duck.cli.report.log import Logged, grouped, read_log, total_ms
from massively_duck.cli.units import format_duration, format_ratio
from massively_duck.routing.decision import DUCKDB

_MOST_POINTS = 2000  # This keeps the page of a long log small.


def decisions_page(path: Path) -> Page:
    decisions, skipped = read_log(path)
    by_route = grouped(decisions, lambda decision: decision.route)
    declined = by_route.get(DUCKDB, [])
    headlines = [
        Headline(f"{len(decisions):,}", "queries"),
        Headline(f"{1 - len(declined) / len(decisions):.0%}", "accelerated"),
        Headline(format_duration(total_ms(decisions)), "in all"),
        Headline(format_duration(total_ms(declined)), "left to DuckDB"),
    ]
    totals = {route: total_ms(group) for route, group in by_route.items()}
    counts = {route: len(group) for route, group in by_route.items()}
    chart = Chart("time-by-route", "Total time on each route", charts.time_by_route(totals, counts))
    sections = [
        advice_section(decisions),
        Section("Time by route", "Loading and compiling count where a query waited for them.", chart),
        _prediction_section(by_route),
        _declined_section(declined),
        _costliest_section(decisions),
    ]
    return Page(
        "Decisions", [path.name, *([f"Unreadable lines skipped: {skipped}."] if skipped else [])], headlines, sections
    )


def _prediction_section(by_route: dict[str, list[Logged]]) -> Section:
    title = "Predicted against actual time"
    points = {}
    for route, decisions in by_route.items():
        pairs = [(each.predicted_ms, each.elapsed_ms - each.load_ms - each.compile_ms) for each in decisions]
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
    for reason, group in grouped(declined, lambda decision: decision.reason).items():
        slowest = max(group, key=lambda decision: decision.elapsed_ms)
        rows.append(
            [reason, f"{len(group):,}", format_duration(total_ms(group)), slowest.detail, shortened(slowest.sql)]
        )
    headings = [("Reason", "name"), ("Queries", "number"), ("Time", "number"), ("Why", "text"), ("Slowest", "sql")]
    return Section(title, "The time that DuckDB spent on them, by reason.", table=Table(headings, rows))


def _costliest_section(decisions: Sequence[Logged]) -> Section:
    groups = grouped(decisions, lambda decision: (decision.sql, decision.route))
    rows = [
        [
            route,
            f"{len(group):,}",
            format_duration(total_ms(group)),
            format_duration(statistics.median(decision.elapsed_ms for decision in group)),
            shortened(sql),
        ]
        for (sql, route), group in list(groups.items())[:MOST_ROWS]
    ]
    headings = [("Route", "name"), ("Runs", "number"), ("Total", "number"), ("Median", "number"), ("Query", "sql")]
    return Section("Costliest queries", "By total time on one route.", table=Table(headings, rows))
