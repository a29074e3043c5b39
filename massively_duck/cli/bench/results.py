"""A benchmark's results as JSON holds them, and as tables show them."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from massively_duck.cli.units import format_bytes, format_duration, format_number, format_ratio

VERSION = 1

_MOST_NAMES = 10

Entry = Mapping[str, Any]  # a Measurement's fields


class Heading(NamedTuple):
    title: str
    cell: Callable[[Entry], str]
    numeric: bool = True


def _payback(entry: Entry) -> str:
    never = entry["payback"] is None and entry["first_ms"] is not None and entry["route"] not in ("duckdb", None)
    return "never" if never else format_number(entry["payback"])


def _match(entry: Entry) -> str:
    if entry["match"] and entry.get("varies"):
        return "varies"
    return {True: "yes", False: "NO", None: "ERROR"}[entry["match"]]


def _in_pass(title: str, label: str, field: str) -> Heading:
    numeric = field.endswith("ms")

    def cell(entry: Entry) -> str:
        value = entry[label] and entry[label][field]
        return format_number(value) if numeric else value or ""

    return Heading(title, cell, numeric)


_MATCH = Heading("Match", _match, numeric=False)

HEADINGS = (
    Heading("Query", lambda entry: str(entry["name"]), numeric=False),
    Heading("Route", lambda entry: "declined" if entry["route"] == "duckdb" else entry["route"] or "", numeric=False),
    Heading("DuckDB ms", lambda entry: format_number(entry["duckdb_ms"])),
    Heading("First ms", lambda entry: format_number(entry["first_ms"])),
    Heading("Warm ms", lambda entry: format_number(entry["warm_ms"])),
    Heading("New ms", lambda entry: format_number(entry["new_literals_ms"])),
    Heading("Speed-up", lambda entry: format_ratio(entry["speedup"])),
    Heading("Payback", _payback),
    Heading("Kernel ms", lambda entry: format_number(entry["kernel_ms"])),
    Heading("GB/s", lambda entry: format_number(entry["kernel_gb_per_s"])),
    Heading("Resident", lambda entry: format_bytes(entry["resident_bytes"])),
    Heading("Peak", lambda entry: format_bytes(entry["peak_bytes"])),
    _MATCH,
)

PANEL_HEADINGS = (
    Heading("Panel", lambda panel: str(panel["name"]), numeric=False),
    Heading("Accelerated", lambda panel: f"{panel['accelerated']} of {panel['calls']}"),
    Heading("First ms", lambda panel: format_number(panel["first_ms"])),
    Heading("DuckDB text ms", lambda panel: format_number(panel["duckdb_text_ms"])),
    Heading("Text ms", lambda panel: format_number(panel["text_ms"])),
    Heading("DuckDB ? ms", lambda panel: format_number(panel["duckdb_parameters_ms"])),
    Heading("? ms", lambda panel: format_number(panel["parameters_ms"])),
    Heading("Kernel ms", lambda panel: format_number(panel["kernel_ms"])),
    Heading("Compiled", lambda panel: str(panel["kernels_compiled"])),
    _MATCH,
)

FIRST_PASS_HEADINGS = (
    Heading("Query", lambda entry: str(entry["name"]), numeric=False),
    Heading("DuckDB ms", lambda entry: format_number(entry["duckdb_ms"])),
    _in_pass("First ms", "first", "ms"),
    _in_pass("Load ms", "first", "load_ms"),
    _in_pass("Route", "first", "route"),
    _in_pass("Tier", "first", "tier"),
    _in_pass("Reason", "first", "reason"),
    _in_pass("Second ms", "second", "ms"),
    _in_pass("Route", "second", "route"),
    _MATCH,
)

WORKLOAD_HEADINGS = (
    Heading("Workload", lambda entry: str(entry["name"]), numeric=False),
    Heading("DuckDB ms", lambda entry: format_number(entry["duckdb_ms"])),
    Heading("Ours ms", lambda entry: format_number(entry["ours_ms"])),
    Heading("Speed-up", lambda entry: format_ratio(entry["ours_ms"] and entry["duckdb_ms"] / entry["ours_ms"])),
    Heading(
        "Accelerated", lambda entry: f"{entry['accelerated']} of {entry['statements']}" if entry["ours_ms"] else ""
    ),
    _MATCH,
)


def by_suite(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    suites: dict[str, list[Entry]] = {}
    for entry in entries:
        suites.setdefault(entry["suite"], []).append(entry)
    return suites


def summarise(entries: Sequence[Entry]) -> dict[str, Any]:
    """A declined query counts in the mean at the time it took; a wrong or failed one has no time worth counting."""
    matched = [entry for entry in entries if entry["match"]]
    accelerated = [entry for entry in matched if entry["route"] != "duckdb"]
    speedups = [entry["speedup"] for entry in matched]
    paybacks = [math.inf if entry["payback"] is None else entry["payback"] for entry in accelerated]
    payback = statistics.median(paybacks or [math.inf])
    varied = [entry for entry in matched if entry["new_literals_ms"] is not None]
    new_ms, warm_ms = (median_or_none([entry[name] for entry in varied]) for name in ("new_literals_ms", "warm_ms"))
    return {
        "queries": len(entries),
        "matched": len(matched),
        "accelerated": len(accelerated),
        "slower": sum(speedup < 1 for speedup in speedups),
        "geometric_mean": statistics.geometric_mean(speedups) if speedups else None,
        "total_duckdb_ms": sum(entry["duckdb_ms"] for entry in matched),
        "total_warm_ms": sum(entry["warm_ms"] for entry in matched),
        "median_payback": payback if math.isfinite(payback) else None,
        # Both over the queries that have literals.
        "median_new_ms": new_ms,
        "median_warm_ms": warm_ms,
        "new_over_warm": new_ms / warm_ms if new_ms and warm_ms else None,
    }


def median_or_none(values: Sequence[float]) -> float | None:
    return statistics.median(values) if values else None


def summary_sentence(entries: Sequence[Entry]) -> str:
    summary = summarise(entries)
    counts = "{matched} of {queries} match, {accelerated} accelerated, {slower} slower than DuckDB".format(**summary)
    parts = [counts]
    if summary["geometric_mean"] is not None:
        parts.append(f"geometric mean {format_ratio(summary['geometric_mean'])}")
        parts.append(f"{format_ratio(summary['total_duckdb_ms'] / summary['total_warm_ms'])} in total")
    if summary["median_payback"] is not None:
        parts.append(f"median payback {format_number(summary['median_payback'])} queries")
    if summary["new_over_warm"] is not None:
        new, warm = format_duration(summary["median_new_ms"]), format_duration(summary["median_warm_ms"])
        parts.append(f"median new {new}, {format_ratio(summary['new_over_warm'])} their median warm {warm}")
    return "; ".join(parts) + "."


def dashboard_sentence(dashboard: Mapping[str, Any]) -> str:
    panels, summary = dashboard["panels"], dashboard["summary"]
    sentence = f"{sum(bool(panel['match']) for panel in panels)} of {len(panels)} panels match"
    if summary["text_ms"] is None:
        return sentence + "."
    return (
        "{0}; median call {text_ms} as text (DuckDB {duckdb_text_ms}) "
        "and {parameters_ms} with parameters (DuckDB {duckdb_parameters_ms})."
    ).format(sentence, **{name: format_duration(ms) for name, ms in summary.items()})


def first_pass_speedup(measured: Mapping[str, Any]) -> float | None:
    return measured["duckdb_ms"] / measured["first_ms"] if measured["duckdb_ms"] else None


def first_pass_sentence(measured: Mapping[str, Any]) -> str:
    count = len(measured["queries"])
    sentence = f"{sum(bool(query['match']) for query in measured['queries'])} of {count} match."
    if (speedup := first_pass_speedup(measured)) is None:
        return sentence
    duckdb, first, second = (format_duration(measured[f"{label}_ms"]) for label in ("duckdb", "first", "second"))
    return (
        f"{sentence} First pass {first} against DuckDB's {duckdb}, a speed-up of {format_ratio(speedup)}, "
        f"with {measured['first_accelerated']} accelerated; "
        f"second pass {second}, with {measured['second_accelerated']}."
    )


def workload_sentence(entry: Entry) -> str:
    if entry["ours_ms"] is None:
        return f"{entry['name']}: {entry['error']}"
    ours, duckdb = entry["ours_ms"], entry["duckdb_ms"]
    parts = (
        f"{format_duration(ours)} against DuckDB's {format_duration(duckdb)}",
        f"{format_ratio(duckdb / ours)} as fast" if ours < duckdb else f"{format_ratio(ours / duckdb)} as long",
        f"{entry['accelerated']} of {entry['statements']} accelerated",
        entry["note"],
        "answers match" if entry["match"] else "ANSWERS DIFFER",
        entry["error"],
    )
    return f"{entry['name']}: {'; '.join(filter(None, parts))}."


def errors(entries: Iterable[Entry]) -> list[str]:
    return [f"{entry['name']}: {entry['error']}" for entry in entries if entry["error"]]


def skipped_notes(skipped: Iterable[Entry]) -> list[str]:
    """A line for each reason, with the first few statements that it holds for."""
    names: dict[str, list[str]] = {}
    for entry in skipped:
        why = "it repeats an earlier one" if entry["why"].startswith("it repeats") else entry["why"]
        names.setdefault(why, []).append(entry["name"])
    lines = []
    for why, listed in names.items():
        more = f" and {len(listed) - _MOST_NAMES:,} more" if len(listed) > _MOST_NAMES else ""
        lines.append(f"Skipped {', '.join(listed[:_MOST_NAMES])}{more}: {why}.")
    return lines


def panel_notes(panels: Iterable[Entry]) -> list[str]:
    """Why each panel failed, or why DuckDB answered some of its calls."""
    return [f"{panel['name']}: {note}" for panel in panels if (note := panel["error"] or panel["detail"])]


def residency_rows(figures: Mapping[str, Any]) -> list[list[str]]:
    return [
        ["Columns of all TPC-H queries", format_bytes(figures["resident_bytes"])],
        ["Peak on the device", format_bytes(figures["peak_bytes"])],
        ["Queries that loaded again on a second pass", str(figures["reloads"])],
        ["Loading Q1's columns", format_duration(figures["load_ms"])],
        ["Q1 after each append of 1%", ", ".join(map(format_duration, figures["after_append_ms"]))],
        ["Answers match", "yes" if figures["match"] else "NO"],
    ]


def notes(entries: Iterable[Entry]) -> list[str]:
    """Why each query failed or was declined."""
    troubled = [entry for entry in entries if entry["error"] or entry["route"] == "duckdb"]
    return [f"{entry['name']}: {entry['error'] or entry['detail']}" for entry in troubled]


def machine_sentence(document: Mapping[str, Any]) -> str:
    machine, options = document["machine"], document["options"]
    data = f"Scale {options['scale']:g}, source {options['source']}, route" if options["suites"] else "Route"
    sentence = (
        f"{machine['description']}, beside DuckDB {machine['duckdb']} on {machine['threads']} threads. "
        f"{data} {options['route']}."
    )
    if machine["start_ms"] is None:
        return sentence
    return f"{sentence} Starting the device took {format_duration(machine['start_ms'])}, once."
