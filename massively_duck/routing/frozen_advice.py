"""Suggests `pin(frame, frozen=True)` in a decision whose time goes to a data frame's checksum."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from massively_duck.routing.decision import DUCKDB, Decision, milliseconds

if TYPE_CHECKING:
    from collections.abc import Callable

    from massively_duck.routing.query import PlannedQuery

# Of the quickest accelerated route's estimate.
LARGE_SHARE = 0.25

_TOO_COSTLY = "Proving the columns unchanged would cost more than it saves."


def suggest_freezing(decision: Decision, query: PlannedQuery) -> float | None:
    """Only where the query would then beat DuckDB, or is kept from it anyway. If so, returns its time then."""
    sources = ((query.sources[name], columns) for name, columns in query.prepared.columns.items())
    checksum_ms = sum(source.proof_ms(columns) for source, columns in sources if source.kind == "frame")
    times = decision.estimates_ms
    ours_ms = min(ms for route, ms in times.items() if route != DUCKDB)
    if checksum_ms > LARGE_SHARE * ours_ms and (decision.route != DUCKDB or ours_ms - checksum_ms < times[DUCKDB]):
        # That reason's own advice is for tables.
        first = _TOO_COSTLY if decision.reason == "proof_too_costly" else decision.wording
        decision.wording = partial(_with_advice, first, checksum_ms)
        return ours_ms - checksum_ms
    return None


def _with_advice(first: str | Callable[[Decision], str], checksum_ms: float, decision: Decision) -> str:
    return (
        f"{first if isinstance(first, str) else first(decision)} Checking that the data frame is unchanged takes about "
        f"{milliseconds(checksum_ms)} a query; if it never changes in place, call pin(frame, frozen=True)."
    )
