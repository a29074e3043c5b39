"""What pins or the column cache would have saved the queries of a log, and what they would have cost."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from massively_duck.cli.report.log import Logged, LoggedTable, Missing
from massively_duck.routing.admission import IMPORT_MS
from massively_duck.routing.cost.estimate import cached_load_ms
from massively_duck.routing.cost.rates import Rates
from massively_duck.routing.decision import DUCKDB
from massively_duck.routing.payback import GPU_START_MS

# A saving that is estimated, not measured, is divided by the margin. A smaller gain would go unnoticed.
MARGIN, LEAST_GAIN_MS = 1.5, 50.0

AWAITING_COLUMNS = ("not_resident", "loading")
UNPLANNED = ("planning", "not_worth_planning")
# These speak of one run. Any other reason for DuckDB to answer shows that resident columns would not help.
_PASSING = (*UNPLANNED, "small_gain", "not_compiled", "compiling", "first_run", "retry", "requested")

TableKey = tuple[str, str]  # a name and a kind
StoredColumn = tuple[str | None, str]  # its table's fingerprint, and its name


class Miss(NamedTuple):
    """A query or a pin that found columns not resident, and either went without or waited for them."""

    missing: Missing
    forgone_ms: float
    waited_ms: float


class Saving(NamedTuple):
    misses: Sequence[Miss]  # those that it would have spared
    saved_ms: float
    cost_ms: float

    @property
    def gain_ms(self) -> float:
        return self.saved_ms - self.cost_ms

    @property
    def is_due(self) -> bool:
        sure_ms = sum(miss.waited_ms + miss.forgone_ms / MARGIN for miss in self.misses)
        return sure_ms > self.cost_ms and self.gain_ms > LEAST_GAIN_MS


class Pins(NamedTuple):
    """Tables that pay only if all are pinned, as in a join."""

    columns: dict[TableKey, list[str]]
    saving: Saving
    nbytes: int  # with the pins before them


def awaiting_columns(decisions: Sequence[Logged]) -> list[Logged]:
    """Those that DuckDB answered for want of columns, less any whose statement turned out not to gain from them."""
    gains: dict[str, bool] = {}
    for each in decisions:
        if each.route != DUCKDB:
            gains[each.sql] = True
        elif each.reason in AWAITING_COLUMNS:
            gains.setdefault(each.sql, True)
        # DuckDB may be the cheapest until a table has grown, so that counts only once a gain has been expected.
        elif each.reason not in _PASSING and (each.reason != "cheapest" or each.sql in gains):
            gains[each.sql] = False
    return [each for each in decisions if each.reason in AWAITING_COLUMNS and gains[each.sql]]


def misses_of(decisions: Sequence[Logged]) -> list[Miss]:
    """In the log's order."""
    awaiting, misses = set(map(id, awaiting_columns(decisions))), []
    for each in decisions:
        misses += [Miss(pin, 0.0, sum(sum(table.load_ms.values()) for table in pin.tables)) for pin in each.pins]
        if each.missing and id(each) in awaiting:
            misses.append(Miss(each.missing, max(each.duckdb_ms - each.missing.resident_ms, 0.0), 0.0))
        elif each.missing and each.route != DUCKDB:
            misses.append(Miss(each.missing, 0.0, each.load_ms))
    return misses


def checksums_of(decisions: Sequence[Logged]) -> list[Miss]:
    """The queries that frozen frames would have made faster."""
    return [
        Miss(each.if_frozen, max(min(each.elapsed_ms, each.predicted_ms) - each.if_frozen.resident_ms, 0.0), 0.0)
        for each in decisions
        if each.if_frozen
    ]


def pins_due(misses: Sequence[Miss], room: float) -> Iterator[Pins]:
    """The best first, as far as they fit in `room` bytes. Each is priced as an addition to those before it."""
    prices, pinned = _PinPrices(misses), set[tuple[TableKey, str]]()
    groups = _worth_compiling(miss for miss in misses if all(table.can_pin for table in miss.missing.tables))

    def pins_of(tables: frozenset[TableKey]) -> Pins:
        spared = [group for group in groups if _tables(group) <= tables]
        wanted = {(_key(t), name) for group in spared for t in group.misses[0].missing.tables for name in t.columns}
        helped = [miss for group in spared for miss in group.misses]
        cost_ms = sum(group.cost_ms for group in spared) + sum(prices.of(*column) for column in wanted - pinned)
        if not pinned:
            cost_ms += GPU_START_MS * len({miss.missing.run for miss in helped if miss.missing.gpu})
        columns = {table: sorted(name for key, name in wanted if key == table) for table in sorted(tables)}
        nbytes = sum(prices.nbytes[column] for column in wanted | pinned)
        return Pins(columns, Saving(helped, sum(group.saved_ms for group in spared), cost_ms), nbytes)

    while due := [
        pins for pins in map(pins_of, dict.fromkeys(map(_tables, groups))) if pins.saving.is_due and pins.nbytes <= room
    ]:
        best = max(due, key=lambda pins: pins.saving.gain_ms)
        yield best
        pinned |= {(table, name) for table, names in best.columns.items() for name in names}
        groups = [group for group in groups if not _tables(group) <= best.columns.keys()]


def cache_saving(misses: Sequence[Miss]) -> Saving:
    """Of the runs without the column cache. A column can come from it in any run after the first that wanted it."""
    first_runs: dict[StoredColumn, str] = {}
    written, repeats = set(), []
    for miss in misses:
        missing, columns = miss.missing, _stored_columns(miss.missing)
        if missing.column_cache:
            continue
        runs = [first_runs.setdefault(column, missing.run) for column in columns]
        if miss.waited_ms:
            written |= {column for column in columns if first_runs[column] == missing.run}
        if runs and missing.run not in runs and all(table.fingerprint for table in missing.tables):
            repeats.append(miss)
    groups = _worth_compiling(repeats)
    helped = [miss for group in groups for miss in group.misses]
    reads: dict[tuple[str, StoredColumn], float] = {}
    fills: dict[StoredColumn, float] = {}
    for missing in (miss.missing for miss in helped):
        for column, table in _stored_columns(missing).items():
            reads[missing.run, column] = cached_load_ms(table.column_bytes, Rates(), missing.threads)
            if column not in written:
                # A query that waited for the end of a background load measured only a part of it.
                fills[column] = max(table.load_ms[column[1]], fills.get(column, 0.0))
    # With the cache on, a run waits for what `auto` otherwise starts in the background, or never.
    starts = {
        m.missing.run: GPU_START_MS if m.missing.gpu else IMPORT_MS for m in helped if m.missing.gpu or m.forgone_ms
    }
    cost_ms = sum(reads.values()) + sum(fills.values()) + sum(starts.values())
    return Saving(helped, sum(group.saved_ms for group in groups), cost_ms + sum(group.cost_ms for group in groups))


class _PinPrices:
    """A pinned column is loaded in each run that reads its table, and again whenever that is rewritten."""

    def __init__(self, misses: Iterable[Miss]) -> None:
        self._loads: defaultdict[TableKey, dict[tuple[str, int], dict[str, float]]] = defaultdict(dict)
        self.nbytes: Counter[tuple[TableKey, str]] = Counter()
        for miss in misses:
            for table in miss.missing.tables:
                known = self._loads[_key(table)].setdefault((miss.missing.run, table.lineage), {})
                known |= {name: max(ms, known.get(name, 0.0)) for name, ms in table.load_ms.items()}
                self.nbytes |= Counter({(_key(table), name): table.column_bytes for name in table.load_ms})

    def of(self, table: TableKey, column: str) -> float:
        """Where no query lacked the column, it is priced as the dearest that one did."""
        return sum(known.get(column, max(known.values(), default=0.0)) for known in self._loads[table].values())


def _worth_compiling(misses: Iterable[Miss]) -> list[Saving]:
    """The misses by the columns that they read, as the router credits compiling, less those that would not repay it."""
    groups: defaultdict[object, list[Miss]] = defaultdict(list)
    for miss in misses:
        groups[frozenset((_key(table), table.columns) for table in miss.missing.tables)].append(miss)
    savings = []
    for group in groups.values():
        # A GPU interprets new kernels meanwhile. Compiled ones are kept on disk for later runs.
        compile_ms = max(m.missing.compile_ms if m.forgone_ms and not m.missing.gpu else 0.0 for m in group)
        savings.append(Saving(group, sum(miss.forgone_ms + miss.waited_ms for miss in group), compile_ms))
    return [saving for saving in savings if saving.gain_ms > 0]


def _key(table: LoggedTable) -> TableKey:
    return table.name, table.kind


def _tables(group: Saving) -> frozenset[TableKey]:
    return frozenset(map(_key, group.misses[0].missing.tables))


def _stored_columns(missing: Missing) -> dict[StoredColumn, LoggedTable]:
    """Each with its table. A bare count(*) stands in as a column with no name, which the cache does not hold."""
    return {(table.fingerprint, name): table for table in missing.tables for name in table.load_ms if name}
