"""A cost estimate: what each route would take for one plan, and what must be loaded and compiled first."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from massively_duck.devices.device import Device
from massively_duck.engine.program import FragmentProgram, QueryProgram
from massively_duck.physical.variants import Priced
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.derived import DerivedColumn
from massively_duck.plan.expressions import ParameterValues
from massively_duck.plan.garbage import with_deferred_collection
from massively_duck.plan.names import TableName
from massively_duck.plan.operators import Filter, Join
from massively_duck.plan.passes import specialise
from massively_duck.plan.query import QueryPlan
from massively_duck.plan.traverse import contains
from massively_duck.routing.cost import rates as fixed
from massively_duck.routing.cost.rates import Rates
from massively_duck.routing.cost.table_facts import TableFacts
from massively_duck.routing.cost.work import Work, count_reading, count_work
from massively_duck.routing.decision import DUCKDB, KERNEL, ZONEMAP
from massively_duck.sources.source import Source, Version
from massively_duck.storage.column import ZONE_ROWS, ResidentTable
from massively_duck.storage.column_cache.entry import BLOCK_BYTES
from massively_duck.storage.column_cache.reader import READER_THREADS

ROW_NUMBER_BYTES = 8  # The least that a joined row takes if it must be held.

# A filter that straddles more of a table than this is on scattered values. No constants make zone maps much dearer.
SCATTERED_SHARE = 0.5

# A regular expression or a JSON path takes DuckDB 100 to 300 ns a short string, or about this many other functions.
PARSING_WEIGHT = 10
_PARSES = re.compile("regexp_|json_|from_json|->>")


class Conditions(NamedTuple):
    """All that an estimate depends on, beside its plan and the parameters' values."""

    versions: list[Version]  # Of each table, in the order of `QueryProgram.columns`.
    generation: int  # Of the residency.
    rates: Rates
    threads: int
    is_direct: bool  # The caller takes the rows as Arrow, however many they are, without DuckDB reading them.


@dataclass(frozen=True, slots=True)
class MissingColumns:
    """The columns of one table that are not resident, and what each would cost to load."""

    name: TableName
    version: Version
    column_ms: Mapping[str, float]
    pinned: bool
    appended: bool  # Only new rows are missing.
    background: bool  # It can be read after the query that asked for it has ended.
    cached: frozenset[str] = frozenset()  # Those that the column cache holds.
    earned_ms: float = 0.0  # What the others would have saved earlier processes.
    nbytes: int = 0

    @property
    def load_ms(self) -> float:
        return sum(self.column_ms.values())

    @property
    def export_ms(self) -> float:
        """The part of `load_ms` for columns that DuckDB must export."""
        return sum(ms for column, ms in self.column_ms.items() if column not in self.cached)


@dataclass(slots=True)
class CostEstimate:
    """Times from the cost model alone, before feedback corrects them."""

    conditions: Conditions
    run_ms: dict[str, float] = field(default_factory=dict)  # Of each possible route, with everything in place.
    missing: list[MissingColumns] = field(default_factory=list)
    # For each fragment, whether zone maps serve it better when `auto` takes the kernel route.
    by_zones: tuple[bool, ...] = ()
    # For each fragment, the rows that zone maps would read, or None if other constants could not make that much worse.
    prunable_rows: tuple[int | None, ...] = ()
    priced: dict[FragmentProgram, Priced] = field(default_factory=dict)  # Those with joins, which are in order.
    reads_no_rows: bool = False
    pinned: bool = True
    interpreted_ms: float = math.inf  # The kernel route's time in that tier.
    setup_ms: float = 0.0
    compile_ms: float = 0.0
    fastest: str = DUCKDB  # By `run_ms`.
    # Why `auto` leaves the query to DuckDB whatever the times are.
    obstacle: NotAccelerated | None = None

    @property
    def needs_new_columns(self) -> bool:
        """Whether more is missing than appended rows and pinned or cached columns, whose load needs no check."""
        return not all(table.appended or table.pinned or not table.export_ms for table in self.missing)


@with_deferred_collection
def estimate_cost(
    plan: QueryPlan, program: QueryProgram, facts: TableFacts, conditions: Conditions, device: Device
) -> CostEstimate:
    estimate = CostEstimate(conditions)
    _add_loads(estimate, program, facts, device)
    rates, threads = conditions.rates, conditions.threads
    slowdown = rates.fixed_slowdown
    rest_ms = _leftover_ms(plan, facts.sources, rates, threads)
    duckdb_ms = rest_ms + rates.statement_ms
    zonemap_ms = kernel_ms = interpreted_ms = rest_ms
    interpreter_slowdown = fixed.GPU_INTERPRETER_SLOWDOWN if device.is_gpu else fixed.CPU_INTERPRETER_SLOWDOWN
    cell_ns = min(fixed.DIRECT_CELL_NS / threads if conditions.is_direct else math.inf, fixed.RESULT_CELL_NS)
    by_zones, pipelines = [], 0
    straddling, prunable = zip(*(_zone_rows(fragment, facts, device) for fragment in program.fragments), strict=True)
    for fragment, rows in zip(program.fragments, straddling, strict=True):
        root = fragment.root
        if contains(root, Join):
            root = specialise(root, facts.statistics)
            estimate.priced[fragment] = Priced(root, facts.statistics)
        work = count_work(root, facts)
        duckdb_ms += rates.duckdb_ms(work.units, work.largest_scan, threads)
        for name, columns in fragment.columns.items():
            source, scanned = facts.sources[name], facts.statistics.rows(name)
            duckdb_ms += sum(_deriving_ms(source, column, scanned, conditions) for column in columns)
        duckdb_ms += (work.pipelines - 1) * fixed.DUCKDB_PIPELINE_MS * slowdown
        return_ms = fixed.RETURN_MS * slowdown + work.result_cells * cell_ns / 1e6
        fragment_ms = _kernel_ms(work, device, rates, threads)
        zones_win = False
        if rows is not None:
            zone_ms = _zone_ms(fragment, rows, rates)
            zonemap_ms += zone_ms + return_ms
            zones_win = None in straddling and (rows == 0 or zone_ms < fragment_ms)
            fragment_ms = zone_ms if zones_win else fragment_ms
        kernel_ms += fragment_ms + return_ms
        interpreted_ms += fragment_ms * (1.0 if zones_win else interpreter_slowdown) + return_ms
        by_zones.append(zones_win)
        pipelines += 0 if zones_win else work.pipelines
        if work.exploded_rows * ROW_NUMBER_BYTES > device.budget.limit:
            detail = f"A join is estimated to yield {work.exploded_rows:,.0f} rows, more than memory_limit could hold."
            estimate.obstacle = NotAccelerated("join_explodes", detail)

    if None not in straddling:
        estimate.run_ms[ZONEMAP] = zonemap_ms
        estimate.reads_no_rows = not any(straddling)
    if device.runs_kernels:
        estimate.run_ms[KERNEL], estimate.interpreted_ms = kernel_ms, interpreted_ms
    estimate.run_ms[DUCKDB] = duckdb_ms
    estimate.fastest = min(estimate.run_ms, key=estimate.run_ms.__getitem__)
    estimate.by_zones, estimate.prunable_rows = tuple(by_zones), prunable
    estimate.setup_ms = pipelines * fixed.SETUP_MS * slowdown
    estimate.compile_ms = pipelines * (fixed.GPU_COMPILE_MS if device.is_gpu else fixed.CPU_COMPILE_MS)
    return estimate


def straddling_rows(
    fragment: FragmentProgram, tables: Mapping[TableName, ResidentTable], values: ParameterValues
) -> int | None:
    """The rows that zone maps would have to read. None if they cannot serve the fragment from these columns."""
    if fragment.zones is None or not _has_columns(fragment, tables):
        return None
    try:
        return fragment.zones.rows_to_read(tables, values)
    except NotAccelerated:
        return None


def _has_columns(fragment: FragmentProgram, tables: Mapping[TableName, ResidentTable]) -> bool:
    return all(name in tables and columns <= tables[name].columns.keys() for name, columns in fragment.columns.items())


def _zone_rows(fragment: FragmentProgram, facts: TableFacts, device: Device) -> tuple[int | None, int | None]:
    """The rows that zone maps are expected to read, and the fragment's entry in `prunable_rows`."""
    if fragment.zones is None:
        return None, None
    all_rows = sum(facts.statistics.rows(name) for name in fragment.columns)
    if _has_columns(fragment, facts.tables):
        rows = fragment.straddled_rows = straddling_rows(fragment, facts.tables, facts.statistics.values)
        return rows, rows if rows is not None and rows <= SCATTERED_SHARE * all_rows else None
    if not contains(fragment.root, Filter):
        return 0, None
    if fragment.straddled_rows is not None:  # A write seldom changes whether a column is clustered.
        return min(all_rows, max(fragment.straddled_rows, ZONE_ROWS)), None
    # Only loading tells whether a column is clustered. With no kernels to justify that, hope for a range's two ends.
    return all_rows if device.runs_kernels else min(all_rows, 2 * ZONE_ROWS), None


def _add_loads(estimate: CostEstimate, program: QueryProgram, facts: TableFacts, device: Device) -> None:
    conditions = estimate.conditions
    for (name, columns), version in zip(program.columns.items(), conditions.versions, strict=True):
        source, pins, missing = facts.sources[name], facts.pins[name], facts.missing.get(name)
        pinned = pins is not None and columns <= pins
        estimate.pinned &= pinned
        if missing is None:
            continue
        # A bare count(*) has no column to credit, so its table's row count stands in as one with no name.
        exported = (missing.columns or {""}) - missing.cached.nbytes.keys()
        share_ms = fixed_load_ms(source, missing.rows, conditions) / max(len(exported), 1)
        column_ms = {
            each: column_load_ms(source, each, missing.rows, conditions) * missing.weights.get(each, 1.0) + share_ms
            for each in exported
        }
        column_ms |= {
            each: cached_load_ms(nbytes, conditions.rates, conditions.threads)
            for each, nbytes in missing.cached.nbytes.items()
        }
        cached, earned_ms = frozenset(missing.cached.nbytes), sum(missing.cached.credit_ms.values())
        appended = name in facts.tables and missing.rows < facts.statistics.rows(name)
        estimate.missing.append(
            MissingColumns(
                name,
                version,
                column_ms,
                pinned,
                appended,
                source.background,
                cached,
                earned_ms,
                missing.estimated_bytes,
            )
        )
        if not missing.fits:
            detail = "The columns fit neither in memory_limit nor on the host."
            estimate.obstacle = NotAccelerated("over_budget", detail)
    if not device.is_gpu and any(map(facts.would_stream, facts.missing)):
        estimate.obstacle = NotAccelerated("over_budget", "The columns do not fit in memory_limit; raise it.")


def column_load_ms(source: Source, column: str, rows: int, conditions: Conditions) -> float:
    if column not in source.columns and not isinstance(column, DerivedColumn):
        return 0.0
    units = {
        "loaded_string" if source.columns[column].name == "VARCHAR" else "loaded_value": rows,
        "parquet_value" if source.kind == "parquet" else "value": rows,
    }
    return conditions.rates.duckdb_ms(units, rows, conditions.threads) + _deriving_ms(source, column, rows, conditions)


def _deriving_ms(source: Source, column: str, rows: float, conditions: Conditions) -> float:
    """DuckDB's time to compute a derived column, in a load or in a query of its own."""
    if not isinstance(column, DerivedColumn) or not column.calls:
        return 0.0
    units: defaultdict[str, float] = defaultdict(float)
    count_reading(units, source, column.sources, rows)
    units.pop("csv_field", None)
    units["function"] += rows * sum(PARSING_WEIGHT if _PARSES.match(name) else 1 for name in column.calls)
    return conditions.rates.duckdb_ms(units, rows, conditions.threads)


def cached_load_ms(nbytes: int, rates: Rates, threads: int) -> float:
    """The time to read one column from the column cache."""
    threads = min(threads, READER_THREADS, 1 + nbytes // BLOCK_BYTES)
    return fixed.CACHED_COLUMN_MS * rates.fixed_slowdown + nbytes * fixed.CACHED_BYTE_NS / 1e6 / threads


def fixed_load_ms(source: Source, rows: int, conditions: Conditions) -> float:
    """What a load costs however few columns it takes: a CSV file is parsed whole."""
    units: defaultdict[str, float] = defaultdict(float)
    count_reading(units, source, (), rows)
    return fixed.LOAD_MS * conditions.rates.fixed_slowdown + conditions.rates.duckdb_ms(units, rows, conditions.threads)


def _leftover_ms(plan: QueryPlan, sources: Mapping[TableName, Source], rates: Rates, threads: int) -> float:
    """The tables that DuckDB scans on every route, each taken as one side of a join."""
    rows = sum(sources[name].estimated_rows() for name in plan.leftover_tables if name in sources)
    return rates.duckdb_ms({"value": rows, "probed_row": rows}, rows, threads) if rows else 0.0


def _kernel_ms(work: Work, device: Device, rates: Rates, threads: int) -> float:
    launch_ms = (fixed.PROGRAM_MS + (work.pipelines + work.rescans) * fixed.PIPELINE_MS) * rates.fixed_slowdown
    return launch_ms + rates.kernel_ms(work.kernel_units, work.largest_scan, threads, device.name)


def _zone_ms(fragment: FragmentProgram, rows: int, rates: Rates) -> float:
    values = rows * sum(len(columns) for columns in fragment.columns.values())
    read_ms = values * (fixed.ZONE_VALUE_NS / 1e6 + fixed.ZONE_READ_MS / ZONE_ROWS)
    return fixed.ZONE_MS * rates.fixed_slowdown + read_ms * rates.core_slowdown
