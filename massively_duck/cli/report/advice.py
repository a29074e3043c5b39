"""The section of a decision log's page that says what to do next."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

from massively_duck.cli.report.content import MOST_ROWS, Section, Table, shortened
from massively_duck.cli.report.log import Logged, grouped, total_ms
from massively_duck.cli.report.savings import (
    LEAST_GAIN_MS,
    UNPLANNED,
    Miss,
    Saving,
    TableKey,
    awaiting_columns,
    cache_saving,
    checksums_of,
    misses_of,
    pins_due,
)
from massively_duck.cli.units import format_bytes, format_duration
from massively_duck.routing.decision import DUCKDB

# With those that begin `unsupported_`, the reasons that come of how a query is written or what it reads.
_CONSTRUCTS = (
    *("check_failed", "inexact_function", "join_explodes", "not_zone_shaped", "source", "statement"),
    *("too_deep", "too_large", "unnamed_column"),
)
# Below this share of a log's time, the queries that it knows nothing of are not worth a note.
_NOTABLE_SHARE = 0.1


def advice_section(decisions: Sequence[Logged]) -> Section:
    declines = {each.sql: each for each in decisions if _is_declined(each)}
    # A statement that has been declined is not planned each time that it comes again.
    declined = [
        each._replace(reason=declines[each.sql].reason, detail=declines[each.sql].detail)
        if each.reason in UNPLANNED
        else each
        for each in decisions
        if _is_declined(each) or (each.reason in UNPLANNED and each.sql in declines)
    ]
    unplanned = [each for each in decisions if each.reason in UNPLANNED and each.sql not in declines]
    notes = []
    if total_ms(unplanned) > max(LEAST_GAIN_MS, _NOTABLE_SHARE * total_ms(decisions)):
        notes.append(
            f"This leaves out {_count(len(unplanned), 'query', 'queries')} ({format_duration(total_ms(unplanned))}) "
            "for which the log has no plan. Under MASSIVELY_DUCK_ROUTE=kernel every query is planned."
        )
    misses = misses_of(decisions)
    parts = [
        _pins(decisions, misses),
        *_frozen_frames(decisions),
        _column_cache(decisions, misses),
        _constructs(declined),
    ]
    text = "Savings are estimates, each for that step alone."
    return Section("What to do next", text, notes=notes, parts=parts)


def pin_line(table: TableKey, columns: Sequence[str], freezes: bool = False) -> str:
    name, kind = table
    source = f"con.sql({'FROM ' + name!r})" if kind == "reader" else repr(name)
    return f"con.pin({source}, {list(columns)!r}{', frozen=True' * (freezes and kind == 'frame')})"


def _pins(decisions: Sequence[Logged], misses: Sequence[Miss]) -> Section:
    columns, saving, notes = _best_pins(misses)
    if not columns and notes:
        return Section("Raise memory_limit", notes[0])
    if not columns:
        return _unnamed_pins(decisions) or Section("Nothing to pin", _why_no_pin(misses))
    return Section(
        f"Pin {_count(len(columns), 'table', 'tables')}",
        f"{_count(len(saving.misses), 'query', 'queries')} found these columns not resident. Pinning them before the "
        f"first would have saved {_balance(saving)}.",
        code="\n".join(pin_line(table, sorted(names)) for table, names in columns.items()),
        notes=notes,
    )


def _frozen_frames(decisions: Sequence[Logged]) -> Iterator[Section]:
    columns, saving, notes = _best_pins(checksums_of(decisions))
    if columns:
        yield Section(
            f"Freeze {_count(sum(kind == 'frame' for _, kind in columns), 'data frame', 'data frames')}",
            f"That spares the check for changes, so {_count(len(saving.misses), 'query', 'queries')} would have saved "
            f"{_balance(saving)}. Freeze only a frame that never changes in place, or answers may be stale.",
            code="\n".join(pin_line(table, sorted(names), freezes=True) for table, names in columns.items()),
            notes=notes,
        )


def _best_pins(misses: Sequence[Miss]) -> tuple[dict[TableKey, set[str]], Saving, list[str]]:
    """The columns to pin, what that saves, and a note if more would pay than the latest run had room for."""
    room = misses[-1].missing.room if misses else 0
    due, notes = list(islice(pins_due(misses, math.inf), MOST_ROWS)), []
    if due and due[-1].nbytes > room:
        notes.append(
            f"Pins of about {format_bytes(due[-1].nbytes)} would pay, but memory_limit leaves {format_bytes(room)}."
        )
        due = list(islice(pins_due(misses, room), MOST_ROWS))
    columns: dict[TableKey, set[str]] = {}
    for pins in due:
        for table, names in pins.columns.items():
            columns.setdefault(table, set()).update(names)
    helped = [miss for pins in due for miss in pins.saving.misses]
    saving = Saving(helped, sum(pins.saving.saved_ms for pins in due), sum(pins.saving.cost_ms for pins in due))
    return columns, saving, notes


def _why_no_pin(misses: Sequence[Miss]) -> str:
    if not any(miss.forgone_ms for miss in misses):
        return "No query is known to have lost time in DuckDB for want of resident columns."
    if not any(miss.forgone_ms and all(table.can_pin for table in miss.missing.tables) for miss in misses):
        return "The columns that queries lacked were pinned already, appended to, derived, or of a frame with no name."
    return "Some queries went without resident columns, but a pin would not clearly have saved more than it cost."


def _unnamed_pins(decisions: Sequence[Logged]) -> Section | None:
    """For lines that have estimates but name no table, as an earlier release wrote them."""
    rows = []
    unnamed = (each for each in awaiting_columns(decisions) if each.missing is None and len(each.estimates_ms) > 1)
    for sql, group in grouped(unnamed, lambda each: each.sql).items():
        saved_ms = sum(max(each.duckdb_ms - min(each.estimates_ms.values()), 0.0) for each in group)
        if len(group) > 1 and saved_ms > LEAST_GAIN_MS:
            rows.append([f"{len(group):,}", format_duration(saved_ms), shortened(sql)])
    if not rows:
        return None
    return Section(
        "Try pinning the tables of these queries",
        "They came again while their columns were not resident. Their lines name no tables and no cost of loading, so "
        "the savings leave that out. A new log would give the lines to paste.",
        table=Table([("Runs", "number"), ("Saving", "number"), ("Query", "sql")], rows[:MOST_ROWS]),
    )


def _column_cache(decisions: Sequence[Logged], misses: Sequence[Miss]) -> Section:
    saving, without = cache_saving(misses), [miss.missing for miss in misses if not miss.missing.column_cache]
    if misses and misses[-1].missing.column_cache:
        return Section("column_cache is on", "The latest run that needed columns had it.")
    if saving.is_due:
        runs = _count(len({miss.missing.run for miss in saving.misses}), "later run", "later runs")
        return Section(
            "Turn on column_cache",
            f"{runs} needed the same columns of unchanged files. Keeping them on disk would have saved "
            f"{_balance(saving)}. Pass column_cache=True to connect(), or set:",
            code="export MASSIVELY_DUCK_COLUMN_CACHE=1",
        )
    if not without and (awaiting_columns(decisions) or any(each.load_ms for each in decisions)):
        return Section("No verdict on column_cache", "These lines do not name their tables. A new log would.")
    if not without:
        why = "No query is known to have lacked columns."
    elif not any(table.fingerprint for missing in without for table in missing.tables):
        why = "It keeps no data frame, no table in memory, and no table of a database that the program writes to."
    elif len({missing.run for missing in without}) == 1:
        why = "It serves later runs, and only one run needed columns. Run the program again with the same log to tell."
    elif not saving.misses:
        why = "No run lost time on columns that an earlier one had needed, of files that had not changed."
    else:
        why = f"It would have saved {_balance(saving)}, which is no clear gain."
    return Section("column_cache would not have helped", why)


def _constructs(declined: Sequence[Logged]) -> Section:
    groups = grouped((each for each in declined if each.elapsed_ms), lambda each: each.detail)
    if not groups:
        return Section("Nothing to rewrite", "No query is known to have lost time to a construct that is declined.")
    rows = [
        [format_duration(total_ms(group)), f"{len(group):,}", detail, shortened(_slowest(group).sql)]
        for detail, group in islice(groups.items(), MOST_ROWS)
    ]
    return Section(
        "Declined constructs, costliest first",
        "DuckDB's time on the queries that hold each, which is the most that rewriting them could save.",
        table=Table([("Time", "number"), ("Queries", "number"), ("Construct", "text"), ("Slowest", "sql")], rows),
    )


def _is_declined(decision: Logged) -> bool:
    return decision.route == DUCKDB and (decision.reason.startswith("unsupported_") or decision.reason in _CONSTRUCTS)


def _slowest(decisions: Sequence[Logged]) -> Logged:
    return max(decisions, key=lambda each: each.elapsed_ms)


def _balance(saving: Saving) -> str:
    return f"about {format_duration(saving.saved_ms)}, for {format_duration(saving.cost_ms)} of loading and setting up"


def _count(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"
