"""A benchmark's results as JSON holds them, and as tables show them."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from massively_duck.cli.units import format_bytes, format_duration, format_number, format_ratio

VERSION = 1

Entry = Mapping[str, Any]  # a Measurement's fields


class Heading(NamedTuple):
    title: str
    cell: Callable[[Entry], str]
    numeric: bool = True


def _payback(entry: Entry) -> str:
    never = entry["payback"] is None and entry["route"] not in ("duckdb", None)
    return "never" if never else format_number(entry["payback"])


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
    Heading("Match", lambda entry: {True: "yes", False: "NO", None: "ERROR"}[entry["match"]], numeric=False),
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
    return {
        "queries": len(entries),
        "matched": len(matched),
        "accelerated": len(accelerated),
        "slower": sum(speedup < 1 for speedup in speedups),
        "geometric_mean": statistics.geometric_mean(speedups) if speedups else None,
        "median_payback": payback if math.isfinite(payback) else None,
    }


def summary_sentence(entries: Sequence[Entry]) -> str:
    summary = summarise(entries)
    counts = "{matched} of {queries} match, {accelerated} accelerated, {slower} slower than DuckDB".format(**summary)
    parts = [counts]
    if summary["geometric_mean"] is not None:
        parts.append(f"geometric mean {format_ratio(summary['geometric_mean'])}")
    if summary["median_payback"] is not None:
        parts.append(f"median payback {format_number(summary['median_payback'])} queries")
    return "; ".join(parts) + "."


def notes(entries: Iterable[Entry]) -> list[str]:
    """Why each query failed or was declined."""
    troubled = [entry for entry in entries if entry["error"] or entry["route"] == "duckdb"]
    return [f"{entry['name']}: {entry['error'] or entry['detail']}" for entry in troubled]


def machine_sentence(document: Mapping[str, Any]) -> str:
    machine, options = document["machine"], document["options"]
    sentence = (
        f"{machine['description']}, beside DuckDB {machine['duckdb']} on {machine['threads']} threads. "
        f"Scale {options['scale']:g}, source {options['source']}, route {options['route']}."
    )
    if machine["start_ms"] is None:
        return sentence
    return f"{sentence} Starting the device took {format_duration(machine['start_ms'])}, once."
