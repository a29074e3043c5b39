"""The choice of a route under `auto`. It changes nothing, so `explain` and a real query share it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from massively_duck.routing.admission import Ledger
from massively_duck.routing.corrections import LOADING, RETRY_AFTER, SAMPLES_KEPT, Corrections, Shape
from massively_duck.routing.decision import DUCKDB, KERNEL, ZONEMAP, Decision, milliseconds
from massively_duck.routing.quote import Prepared, Quote

# A pin promises many queries, so one of them waits for the compiler if this many would repay it, by a clear margin.
QUERIES_PER_PIN = 300
CLEAR_MARGIN = 1.5

# A load is a gamble on estimates, so it is made only for a route that looks faster by a factor and a time.
LOAD_MARGIN, LEAST_GAIN_MS = 1.2, 0.75


# Choosing and learning take some tens of microseconds, which show only in a query as quick as this.
QUICK_MS = 5.0
STANDING_RUNS = 15


class Choice(NamedTuple):
    route: str
    reason: str
    best: str  # The fastest route once everything is in place.
    upfront_ms: float = 0.0
    queries_until_load: int | None = None
    waits: bool = False  # For the compiler, or for appended rows.
    overruled: str | None = None  # A route that only its observed times keep out.


@dataclass(slots=True)
class Standing:
    """A choice and what it was made from. Once settled it stands for some runs, which skip choosing and learning."""

    route: str  # As configured.
    proof_ms: float
    estimates: dict[str, float]
    choice: Choice
    runs_left: int = 0

    def is_settled(self, shape: Shape) -> bool:
        choice = self.choice
        is_plain = choice.route == choice.best and choice.reason in ("cheapest", "requested") and not choice.upfront_ms
        is_known = len(shape.samples.get(choice.route, ())) == SAMPLES_KEPT
        return is_plain and is_known and self.estimates.get(choice.route, math.inf) < QUICK_MS


def corrected(prepared: Prepared, quote: Quote, corrections: Corrections, proof_ms: float) -> dict[str, float]:
    factors, overall = prepared.shape.factors, corrections.overall
    return {
        route: ms * (factors.get(route) or overall[route]) + (0.0 if route == DUCKDB else proof_ms)
        for route, ms in quote.run_ms.items()
    }


def choose(
    prepared: Prepared,
    quote: Quote,
    estimates: dict[str, float],
    proof_ms: float,
    corrections: Corrections,
    ledger: Ledger,
) -> Choice:
    shape, duckdb_ms = prepared.shape, estimates[DUCKDB]
    # No kernel can beat reading nothing, however noisy the observed times.
    if quote.reads_no_rows:
        best = ZONEMAP if estimates[ZONEMAP] < duckdb_ms else DUCKDB
    else:
        best = min(estimates, key=estimates.__getitem__)

    overruled = None
    hoped = ZONEMAP if quote.reads_no_rows else min(quote.run_ms, key=quote.run_ms.__getitem__)
    if hoped not in (best, DUCKDB) and not quote.shortfalls and quote.run_ms[hoped] + proof_ms < estimates[best]:
        overruled = hoped
        loss_ms = max(estimates[hoped] - estimates[best], estimates[best] / 2)
        if shape.passed_over_ms > RETRY_AFTER * loss_ms and (hoped == ZONEMAP or shape.compiled):
            return Choice(hoped, "retry", hoped)

    if best == DUCKDB:
        run_ms = min(ms for route, ms in estimates.items() if route != DUCKDB) - proof_ms
        reason = "proof_too_costly" if run_ms < duckdb_ms / 2 else "cheapest"
        return Choice(DUCKDB, reason, DUCKDB, overruled=overruled)

    saving_ms = duckdb_ms - estimates[best]
    compile_ms = quote.compile_ms if best == KERNEL and not shape.compiled else 0.0
    may_wait = quote.pinned and duckdb_ms > CLEAR_MARGIN * estimates[best] and saving_ms * QUERIES_PER_PIN > compile_ms
    # In the background the compiler takes one core from the queries.
    compile_price_ms = compile_ms / quote.threads

    if quote.shortfalls:
        factor = corrections.overall[LOADING]
        load_ms = factor * sum(shortfall.load_ms for shortfall in quote.shortfalls)
        upfront_ms = load_ms + compile_ms
        if load_ms < saving_ms and (may_wait or not compile_ms) and all(s.appended for s in quote.shortfalls):
            return Choice(best, "cheapest", best, upfront_ms, waits=True)
        if duckdb_ms < LOAD_MARGIN * estimates[best] + LEAST_GAIN_MS and not quote.pinned:
            return Choice(DUCKDB, "small_gain", DUCKDB, upfront_ms)
        price_ms, credit_ms, all_seen = ledger.balance(quote.shortfalls)
        owed_ms = price_ms * factor + compile_price_ms - credit_ms
        # The query at hand is about to go without too, so its saving counts.
        if not price_ms or all(s.pinned for s in quote.shortfalls) or (all_seen and owed_ms <= saving_ms):
            if all(shortfall.background for shortfall in quote.shortfalls):
                return Choice(DUCKDB, "loading", best, upfront_ms, 0)
            return Choice(best, "load_due", best, upfront_ms, 0, waits=True)
        return Choice(DUCKDB, "not_resident", best, upfront_ms, max(math.ceil(owed_ms / saving_ms) - 1, 1))

    if compile_ms and not may_wait:
        owed_ms = compile_price_ms - shape.compile_credit_ms
        if shape.compiling or owed_ms <= saving_ms:
            return Choice(DUCKDB, "compiling", best, compile_ms, 0)
        return Choice(DUCKDB, "not_compiled", best, compile_ms, math.ceil(owed_ms / saving_ms) - 1)

    if best == KERNEL and not prepared.set_up and not may_wait:
        if estimates.get(ZONEMAP, math.inf) < min(duckdb_ms, estimates[KERNEL] + quote.setup_ms - prepared.forgone_ms):
            return Choice(ZONEMAP, "cheapest", best)
        if quote.setup_ms - prepared.forgone_ms > saving_ms:
            return Choice(DUCKDB, "first_run", best)
    return Choice(best, "cheapest", best, compile_ms, None, may_wait, overruled)


_NAMES = {ZONEMAP: "zone maps", KERNEL: "kernels", DUCKDB: "DuckDB"}


def _rival(decision: Decision) -> str:
    others = {route: ms for route, ms in decision.estimates_ms.items() if route != decision.route}
    route = min(others, key=others.__getitem__)
    return f"{milliseconds(others[route])} for {_NAMES[route]}"


def _own(decision: Decision) -> str:
    return f"{milliseconds(decision.estimates_ms[decision.route])} for {_NAMES[decision.route]}"


def _queries(decision: Decision) -> str:
    count = decision.queries_until_load
    return "1 more query like this" if count == 1 else f"{count:,} more queries like this"


WORDING: dict[str, str | Callable[[Decision], str]] = {
    "cheapest": lambda d: f"The estimate is {_own(d)}, against {_rival(d)}.",
    "requested": lambda d: f"route={d.route!r} was asked for.",
    "retry": "This route was slower than estimated before, and is being timed again.",
    "proof_too_costly": "Proving the columns unchanged would cost more than it saves; write through this library.",
    "not_resident": lambda d: f"The columns are not resident; {_queries(d)} would justify loading them, or call pin().",
    "loading": "The columns are being loaded in the background.",
    "small_gain": "The columns are not resident, and would gain too little to be loaded; pin() loads them anyway.",
    "load_due": "Loading has become worth it, and this source cannot be read in the background.",
    "not_compiled": lambda d: f"The kernels are not compiled; {_queries(d)} would justify compiling them.",
    "compiling": "The kernels are being compiled in the background.",
    "first_run": "Setting up a new statement's kernels would cost more than this one run saves.",
}
