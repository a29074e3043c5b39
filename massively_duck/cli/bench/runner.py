"""Runs the suites: for each set of tables, plain DuckDB first and then this library."""

import json
import shlex
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import asdict
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

import massively_duck
from massively_duck.cli.bench import cluster, dashboard, first_pass, fresh, residency, results, routing, user_queries
from massively_duck.cli.bench.data import Database
from massively_duck.cli.bench.measure import (
    Baseline,
    Measurement,
    describe_machine,
    device_of,
    make_resident,
    measure_duckdb,
    measure_ours,
)
from massively_duck.cli.bench.options import Options
from massively_duck.cli.bench.queries import Panel, Query, dashboard_panels, suite_queries
from massively_duck.cli.bench.workloads import suite as workloads
from massively_duck.cli.errors import CommandError
from massively_duck.cli.terminal import long_step, open_console, print_table
from massively_duck.devices.cache import write_atomically

# Suites with the same data share one database.
DATA_OF_SUITE = {
    "lineitem": "TPC-H",
    "tpch": "TPC-H",
    "dashboard": "TPC-H",
    "groupby": "group-by",
    "clicks": "click log",
    "cardinality": "cardinality",
    "analyst": "web shop",
}
SUITES = (*DATA_OF_SUITE, "routing", "residency", "workloads")

Chosen = Mapping[str, Sequence[Query | Panel]]  # by suite


def run(options: Options, json_path: Path | None) -> bool:
    """Whether every query ran and matched DuckDB."""
    console = open_console()
    # A bad option is refused now, and not after `doctor` has run.
    massively_duck.connect(device="none", memory_limit=options.memory_limit).close()
    chosen = {suite: _chosen(_queries_of(suite, options), options) for suite in options.suites}
    skipped: list[dict[str, str]] = []
    if options.queries is not None:
        reads, skipped = user_queries.read_queries(options.queries)
        for note in results.skipped_notes(skipped):
            console.print(note)
        if not reads:
            raise CommandError(f"{options.queries} holds no query to run.")
        chosen[user_queries.SUITE] = _chosen(reads, options)
    chosen = {suite: queries for suite, queries in chosen.items() if queries}
    programs = [name for name in workloads.WORKLOADS if "workloads" in options.suites and _is_chosen(name, options)]
    measures = [name for name in cluster.MEASURES if options.cluster and _is_chosen(name, options)]
    _check_patterns([*programs, *measures, *(query.name for queries in chosen.values() for query in queries)], options)

    record = _Record(options, json_path)
    if skipped:
        record.set("skipped", skipped)
    _run_in_fresh_processes(chosen if options.first_pass else {}, programs, options, record, console)
    if options.warm and (chosen or {"routing", "residency"} & set(options.suites)):
        with nullcontext() if options.keep_cache else fresh.empty_caches():
            _run_warm(chosen, options, record, console)
    elif "machine" in record.document:
        console.print(results.machine_sentence(record.document))
    if measures:
        _run_on_a_cluster(measures, options, record, console)
    document = record.document
    entries = [*document["queries"], *document.get("first_pass", {}).values(), *document.get("workloads", ())]
    entries += document.get("cluster", ())
    entries += (document[name] for name in ("dashboard", "routing", "residency") if name in document)
    return all(entry["match"] for entry in entries)


def _run_in_fresh_processes(
    chosen: Chosen, programs: Sequence[str], options: Options, record: "_Record", console: Console
) -> None:
    if (chosen or programs) and not options.keep_cache:
        with long_step("Running doctor, for the caches that new processes start from"):
            fresh.run_doctor(options)
    for suite, queries in chosen.items():
        texts = {query.name: query.sql for query in queries}
        with long_step(f"Making a first pass over {suite}"):
            measured = fresh.in_fresh_process(options, first_pass.measure, _database_of(queries, options), texts)
        record.set("machine", measured.pop("machine"))
        record.set("first_pass", {**record.document.get("first_pass", {}), suite: measured})
        _print_entries(console, f"{suite}, first pass", results.FIRST_PASS_HEADINGS, measured["queries"])
        console.print(results.first_pass_sentence(measured), style="bold")
        for note in results.errors(measured["queries"]):
            console.print(note)
    for name in programs:
        with long_step(f"Running {name}"):
            entry = workloads.run(name, options)
        record.set("workloads", [*record.document.get("workloads", ()), entry])
        console.print(results.workload_sentence(entry))
    if programs and "machine" not in record.document:
        with closing(massively_duck.connect(device=options.device)) as connection:
            record.set("machine", describe_machine(connection))


def _run_on_a_cluster(names: Sequence[str], options: Options, record: "_Record", console: Console) -> None:
    if "machine" not in record.document:
        with closing(massively_duck.connect(device=options.device)) as connection:
            record.set("machine", describe_machine(connection))
        console.print(results.machine_sentence(record.document))
    for entry in cluster.run(names, options):
        record.set("cluster", [*record.document.get("cluster", ()), entry])
        verdict = {True: "; answers match", False: "; ANSWERS DIFFER", None: ""}[entry["match"]]
        console.print(f"{entry['name']}: {entry['sentence']}{verdict}.")


def _run_warm(chosen: Chosen, options: Options, record: "_Record", console: Console) -> None:
    if "routing" in options.suites:
        # First, since its workloads are replayed from cold, the device's start included.
        record.set("routing", routing.run(options, console))
    record.set("machine", _start_device(options))
    console.print(results.machine_sentence(record.document))
    groups: dict[str, list[Query | Panel]] = {}
    for suite, queries in chosen.items():
        data = f"the {DATA_OF_SUITE[suite]} data at scale {options.scale:g}" if suite in SUITES else "the database"
        groups.setdefault(data, []).extend(queries)
    for data, queries in groups.items():
        _run_on_one_database(data, queries, options, record, console)
    if "residency" in options.suites:
        with long_step("Measuring residency"):
            record.set("residency", residency.run(options))
        console.print("\nresidency", style="bold")
        rows = results.residency_rows(record.document["residency"])
        print_table(console, [("Measure", False), ("Value", True)], rows)


class _Record:
    """The results so far, written out after each query so that a run cut short keeps them."""

    def __init__(self, options: Options, path: Path | None) -> None:
        self._path = path
        self.document: dict[str, Any] = {
            "version": results.VERSION,
            "command": shlex.join(["massively-duck", *sys.argv[1:]]),
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "options": {name: value for name, value in asdict(options).items() if name != "data"},
            "summary": {},
            "queries": [],
        }
        self._save()

    def set(self, name: str, value: Any) -> None:
        self.document[name] = value
        self._save()

    def add(self, entry: results.Entry) -> None:
        entries = self.document["queries"]
        entries.append(entry)
        self.set("summary", {name: results.summarise(suite) for name, suite in results.by_suite(entries).items()})

    def _save(self) -> None:
        if self._path is not None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, json.dumps(self.document, indent=1, default=str).encode())
            self._path.chmod(0o644)


def _is_chosen(name: str, options: Options) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in options.only or ("*",))


def _chosen(queries: Sequence[Query | Panel], options: Options) -> Sequence[Query | Panel]:
    return [query for query in queries if _is_chosen(query.name, options)]


def _check_patterns(names: Sequence[str], options: Options) -> None:
    places = ", ".join(map(str, filter(None, [*options.suites, options.queries, options.cluster and "--cluster"])))
    for pattern in () if "routing" in options.suites else options.only:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise CommandError(f"No query in {places} is named {pattern!r}.")


def _database_of(queries: Sequence[Query | Panel], options: Options) -> Database:
    if isinstance(queries[0], Query) and queries[0].suite == user_queries.SUITE:
        return Database((), options.database is not None)
    return Database.of_queries(queries, options)


def _queries_of(suite: str, options: Options) -> Sequence[Query | Panel]:
    if suite == "dashboard":
        return dashboard_panels(options.scale, options.variants)
    return suite_queries(suite, options.scale, options.variants) if suite in DATA_OF_SUITE else ()


def _run_on_one_database(
    data: str, chosen: Sequence[Query | Panel], options: Options, record: _Record, console: Console
) -> None:
    database = _database_of(chosen, options)
    with long_step(f"Preparing {data}"):
        name, plain = database.open(options)
    open_plain = partial(duckdb.connect, name, read_only=database.is_file)
    queries = [query for query in chosen if isinstance(query, Query)]
    panels = [panel for panel in chosen if isinstance(panel, Panel)]
    measurements = [Measurement(query.suite, query.name, query.sql, query.sweep) for query in queries]
    baselines: dict[str, Baseline] = {}
    # The engines take turns on one database. DuckDB runs before this library has touched it, and its connection is
    # closed before ours runs, since an open foreign connection makes every proof of freshness dearer.
    with closing(plain):
        for query, measurement in _with_progress("DuckDB", queries, measurements):
            with _noting_errors(measurement):
                baselines[query.sql] = measure_duckdb(plain, query, options.runs)
                measurement.duckdb_ms = baselines[query.sql].ms
        if panels:
            with long_step(f"Timing {len(panels)} panels on DuckDB"):
                replies = dashboard.measure_duckdb(plain, panels)
        ours = massively_duck.connect(name, database.is_file, device=options.device, memory_limit=options.memory_limit)
    with closing(ours):
        if options.resident:
            with long_step(f"Loading and compiling for {len(queries)} queries"):
                make_resident(ours, queries)
        for query, measurement in _with_progress("massively_duck", queries, measurements):
            if measurement.error is None:
                with _noting_errors(measurement):
                    measure_ours(ours, query, baselines.pop(query.sql), options, measurement, open_plain)
            record.add(asdict(measurement))
        _print_suites(console, [asdict(measurement) for measurement in measurements])
        if panels:
            with long_step(f"Timing {len(panels)} panels on massively_duck"):
                record.set("dashboard", dashboard.measure_ours(ours, panels, replies, options.route))
            _print_dashboard(console, record.document["dashboard"])


@contextmanager
def _noting_errors(measurement: Measurement) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # One query's failure must not cost the others' results.
        measurement.error = f"{type(error).__name__}: {error}"


def _with_progress(
    engine: str, queries: Sequence[Query], measurements: Sequence[Measurement]
) -> Iterator[tuple[Query, Measurement]]:
    console = open_console(stderr=True)
    if queries and not console.is_terminal:
        console.print(f"Timing {len(queries)} queries on {engine}")
    # Redrawn only between queries: a refreshing thread would disturb the timings.
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
    with Progress(
        *columns, console=console, auto_refresh=False, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(engine, total=len(queries))
        for done, (query, measurement) in enumerate(zip(queries, measurements, strict=True)):
            bar.update(task, description=f"{engine}: {query.name}", completed=done, refresh=True)
            yield query, measurement


def _print_suites(console: Console, entries: Sequence[results.Entry]) -> None:
    for name, suite in results.by_suite(entries).items():
        _print_entries(console, name, results.HEADINGS, suite)
        console.print(results.summary_sentence(suite), style="bold")
        for note in results.notes(suite):
            console.print(note)


def _print_dashboard(console: Console, measured: results.Entry) -> None:
    _print_entries(console, "dashboard", results.PANEL_HEADINGS, measured["panels"])
    console.print(results.dashboard_sentence(measured), style="bold")
    for note in results.panel_notes(measured["panels"]):
        console.print(note)


def _print_entries(
    console: Console, title: str, headings: Sequence[results.Heading], entries: Sequence[results.Entry]
) -> None:
    console.print(f"\n{title}", style="bold")
    rows = ([heading.cell(entry) for heading in headings] for entry in entries)
    print_table(console, [(heading.title, heading.numeric) for heading in headings], rows)


def _start_device(options: Options) -> dict[str, Any]:
    """Describes the machine, and pays the device's once-a-process start so that no query's first run holds it."""
    started = time.perf_counter()
    with closing(massively_duck.connect(device=options.device, memory_limit=options.memory_limit)) as connection:
        device_of(connection).warm_up()
        start_ms = (time.perf_counter() - started) * 1000
        return describe_machine(connection, None if "routing" in options.suites else start_ms)
