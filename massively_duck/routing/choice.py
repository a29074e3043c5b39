"""The choice of a route under `auto`. It changes nothing, so `explain` and a real query share it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from massively_duck.engine.outcome import INTERPRETED
from massively_duck.routing.cost.estimate import CostEstimate
from massively_duck.routing.cost.table_facts import Columns
from massively_duck.routing.credits import CompileCredits, LoadCredits
from massively_duck.routing.decision import CLUSTER, DUCKDB, KERNEL, ZONEMAP, Decision, milliseconds
from massively_duck.routing.feedback import LOADING, SETUP, Corrections, RouteFeedback
from massively_duck.routing.payback import GPU_START_MS, LEVERAGE, RISK_SHARE, Funds

# A pin promises many queries, so one of them waits for the compiler if this many would repay it, by a clear margin.
QUERIES_PER_PIN = 300
CLEAR_MARGIN = 1.5

# A load is a gamble on estimates, so it is made only for a route that looks faster by a factor and a time.
LOAD_MARGIN, LEAST_GAIN_MS = 1.2, 0.75

# A load in the background takes about this share of its time from the queries beside it, since both want every core.
# So only the rest counts against waiting for a load that is due anyway.
STOLEN_SHARE = 0.5

# A load that a query waits for is given this many times DuckDB's time, since its estimate may be far too low.
PATIENCE, LEAST_PATIENCE_MS = 2.0, 100.0

# An estimate may be out by this factor, so DuckDB is timed once if a route has been no further ahead of it.
DOUBT, LEAST_DOUBTED_MS = 2.0, 20.0


class Choice(NamedTuple):
    """The route of one run, and what is to be prefetched beside it. The reason `loading` asks for the columns."""

    route: str
    reason: str
    best: str  # The fastest route once everything is in place.
    upfront_ms: float = 0.0
    queries_until_load: int | None = None
    waits_for_columns: bool = False
    waits_for_compiler: bool = False
    overruled: str | None = None  # A route that only its observed times keep out.
    starts_device: bool = False
    compile_price_ms: float = 0.0  # If not zero, the kernels are to be compiled in the background, for this credit.
    is_repeat: bool = False  # An earlier query read the same columns. Known only while something is not in place.
    forgone_ms: float = 0.0  # What `best` would save over this run.
    loaded_ms: float = math.inf  # What this run would take, had only its columns been resident.
    patience_ms: float = math.inf  # After so long a wait for columns DuckDB answers, and their load goes on.


class Readiness(NamedTuple):
    """How far a plan's kernels, the device and the loads under way have come."""

    is_compiled: bool
    has_run: bool
    is_compiling: bool = False
    interprets: bool = False  # Or is expected to, once the device has started.
    is_gpu: bool = False
    has_device: bool = True  # It has been asked to start, or needs no start.
    backlog_ms: float = 0.0  # Before a load of the missing columns could begin; infinite until the device is ready.
    is_reading: bool = False  # Some table is being loaded or measured in the background.


class _Case(NamedTuple):
    """One query whose `best` route is not yet in place."""

    feedback: RouteFeedback
    columns: Columns
    estimate: CostEstimate
    readiness: Readiness
    best: str
    best_ms: float
    duckdb_ms: float
    compile_ms: float  # Zero if nothing is to be compiled.
    compile_credit_ms: float | None  # None at first sight.
    quick: str  # The fastest accelerated route that needs no compiler.
    quick_ms: float  # With its set-up. Infinite if there is none, or it does not clearly beat DuckDB.

    @property
    def compile_price_ms(self) -> float:
        """In the background the compiler takes one core from the queries."""
        return self.compile_ms / self.estimate.conditions.threads

    @property
    def may_wait_for_compiler(self) -> bool:
        is_repaid = (self.duckdb_ms - self.best_ms) * QUERIES_PER_PIN > self.compile_ms
        is_clear = self.duckdb_ms > CLEAR_MARGIN * self.best_ms and is_repaid
        return self.estimate.pinned and is_clear and not (self.readiness.interprets and self.compile_ms)

    def choice(self, route: str, reason: str, run_ms: float, upfront_ms: float) -> Choice:
        is_repeat, forgone_ms = self.compile_credit_ms is not None, run_ms - self.best_ms
        return Choice(route, reason, self.best, upfront_ms, is_repeat=is_repeat, forgone_ms=forgone_ms)


class Chooser:
    """Weighs a cost estimate against the feedback, the credit and the funds that earlier queries left."""

    def __init__(
        self, corrections: Corrections, load_credits: LoadCredits, compile_credits: CompileCredits, funds: Funds
    ) -> None:
        self._overall = corrections.overall
        self._load_credits, self._compile_credits, self._funds = load_credits, compile_credits, funds

    def corrected(self, feedback: RouteFeedback, estimate: CostEstimate, proof_ms: float) -> dict[str, float]:
        """Each route's expected time. The accelerated ones include `proof_ms`, for proving the columns fresh."""
        factors, times = self._overall | feedback.factors, {}
        for route, ms in estimate.run_ms.items():
            times[route] = ms * factors[route] + (0.0 if route == DUCKDB else proof_ms)
        return times

    def choose(
        self,
        feedback: RouteFeedback,
        columns: Columns,
        estimate: CostEstimate,
        times: dict[str, float],
        proof_ms: float,
        kernels: Readiness,
    ) -> Choice:
        """`times` are the `corrected` ones."""
        duckdb_ms, run_ms = times[DUCKDB], estimate.run_ms
        # No kernel can beat reading nothing, however noisy the observed times.
        if estimate.reads_no_rows:
            best, hoped = ZONEMAP if min(times.values()) < duckdb_ms else DUCKDB, ZONEMAP
        else:
            best, hoped = min(times, key=times.__getitem__), estimate.fastest

        overruled = None
        if hoped not in (best, DUCKDB) and not estimate.missing and run_ms[hoped] + proof_ms < times[best]:
            overruled = hoped
            # Kernels that only their own times keep out have run before, though perhaps for another plan.
            may_retry = hoped == ZONEMAP or kernels.is_compiled or self._compile_credits.has_bought(columns)
            if feedback.is_retry_due(times[hoped], times[best]) and may_retry:
                return Choice(hoped, "retry", hoped)

        if best == DUCKDB:
            rival_ms = min(ms for route, ms in times.items() if route != DUCKDB) - proof_ms
            reason = "proof_too_costly" if rival_ms < duckdb_ms / 2 else "cheapest"
            return Choice(DUCKDB, reason, DUCKDB, overruled=overruled)

        if estimate.missing:
            case = self._case(feedback, columns, estimate, times, proof_ms, kernels, best)
            return self._go_on_from_earlier_processes(case) or self._load_or_go_without(case)
        if is_doubted(feedback, best, times[best], duckdb_ms):
            return Choice(DUCKDB, "retry", DUCKDB)
        if best == KERNEL and not (kernels.is_compiled and kernels.has_run):
            return self._compile_or_go_without(self._case(feedback, columns, estimate, times, proof_ms, kernels, best))
        may_wait = estimate.pinned and duckdb_ms > CLEAR_MARGIN * times[best] and not kernels.interprets
        return Choice(best, "cheapest", best, 0.0, None, False, may_wait, overruled)

    def interpreted_ms(self, feedback: RouteFeedback, estimate: CostEstimate) -> float:
        return estimate.interpreted_ms * feedback.factors.get(INTERPRETED, self._overall[INTERPRETED])

    def _case(
        self,
        feedback: RouteFeedback,
        columns: Columns,
        estimate: CostEstimate,
        times: dict[str, float],
        proof_ms: float,
        readiness: Readiness,
        best: str,
    ) -> _Case:
        duckdb_ms, kernel_ms = times[DUCKDB], math.inf
        if best == KERNEL and readiness.is_compiled:
            kernel_ms = times[KERNEL]
        elif best == KERNEL and readiness.interprets:
            kernel_ms = self.interpreted_ms(feedback, estimate) + proof_ms
            # On a CPU it is about as fast as DuckDB, so an error in either estimate would make it a loss.
            is_trusted = readiness.is_gpu or estimate.pinned or INTERPRETED in feedback.factors
            if not is_trusted and duckdb_ms < CLEAR_MARGIN * kernel_ms:
                kernel_ms = math.inf
        if not readiness.has_run and kernel_ms < duckdb_ms:
            # Set-up is paid once, so what has been forgone for its sake counts against it.
            kernel_ms += max(estimate.setup_ms * self._overall[SETUP] - feedback.forgone_ms, 0.0)
        quick_ms, quick = min((kernel_ms, KERNEL), (times.get(ZONEMAP, math.inf), ZONEMAP))
        compile_ms = estimate.compile_ms if best == KERNEL and not readiness.is_compiled else 0.0
        credit_ms, quick_ms = self._compile_credits.balance(columns), quick_ms if quick_ms < duckdb_ms else math.inf
        return _Case(
            feedback, columns, estimate, readiness, best, times[best], duckdb_ms, compile_ms, credit_ms, quick, quick_ms
        )

    def _compile_or_go_without(self, case: _Case) -> Choice:
        """The choice for resident columns, where kernels are best and have not yet run compiled."""
        if case.may_wait_for_compiler:
            return Choice(KERNEL, "cheapest", KERNEL, case.compile_ms, waits_for_compiler=True)
        run_ms = min(case.quick_ms, case.duckdb_ms)
        runs = self._runs_until_compile(case, run_ms) if case.compile_ms else None
        if run_ms < case.duckdb_ms:
            choice = case.choice(case.quick, "cheapest", run_ms, case.compile_ms)
        else:
            reason = "first_run" if runs is None else "not_compiled" if runs else "compiling"
            choice = case.choice(DUCKDB, reason, run_ms, case.compile_ms)._replace(queries_until_load=runs)
        return choice._replace(compile_price_ms=case.compile_price_ms) if runs == 0 else choice

    def _runs_until_compile(self, case: _Case, run_ms: float) -> int:
        """`run_ms` is the query's time without its compiled kernels."""
        price_ms, saving_ms = case.compile_price_ms, max(run_ms - case.best_ms, 1e-3)
        is_repeat, is_left_to_duckdb = case.compile_credit_ms is not None, run_ms >= case.duckdb_ms
        if case.readiness.is_compiling or price_ms <= RISK_SHARE * saving_ms:
            return 0
        is_promised = case.estimate.pinned and saving_ms * QUERIES_PER_PIN > price_ms
        if is_promised and (is_repeat or is_left_to_duckdb):
            return 0
        credit_ms = case.compile_credit_ms or 0.0
        runs = self._funds.runs_until_due(price_ms, credit_ms, saving_ms, run_ms, case.readiness.is_gpu)
        return max(runs, 0 if is_repeat else 1)

    def _go_on_from_earlier_processes(self, case: _Case) -> Choice | None:
        """The choice where the column cache holds the missing columns, or credit that buys them. Otherwise None."""
        missing, backlog_ms, duckdb_ms = case.estimate.missing, case.readiness.backlog_ms, case.duckdb_ms
        earned_ms = sum(table.earned_ms for table in missing)
        if not (earned_ms or any(table.cached for table in missing)):
            return None
        if duckdb_ms < LOAD_MARGIN * case.best_ms + LEAST_GAIN_MS or self._load_credits.balance(missing).is_wary:
            return None
        export_ms = self._overall[LOADING] * sum(table.export_ms for table in missing)
        load_ms = export_ms + sum(table.load_ms - table.export_ms for table in missing)
        is_starting = backlog_ms == math.inf
        # With no quicker route, the kernels are expected on disk too. If they are not, DuckDB answers after all.
        route, run_ms = (case.quick, case.quick_ms) if case.quick_ms < duckdb_ms else (case.best, case.best_ms)
        ready_ms = run_ms + (GPU_START_MS if is_starting else backlog_ms)
        waiting = case.choice(route, "cheapest", run_ms, load_ms)._replace(waits_for_columns=True)
        if ready_ms + load_ms + (DOUBT - 1) * export_ms < duckdb_ms:
            return waiting
        if export_ms > LEVERAGE * earned_ms:
            return None
        # A script may end before a load in the background does, and would then never have these columns.
        in_background = all(table.background for table in missing)
        if (export_ms and (not is_starting or ready_ms < duckdb_ms)) or not (in_background or is_starting):
            waits = case.quick_ms > duckdb_ms
            return waiting._replace(reason="load_due", queries_until_load=0, waits_for_compiler=waits)
        if not in_background:
            return None
        return case.choice(DUCKDB, "loading", duckdb_ms, load_ms)._replace(queries_until_load=0, starts_device=True)

    def _load_or_go_without(self, case: _Case) -> Choice:
        """The choice for a query whose `best` route needs columns that are not resident."""
        estimate, readiness, duckdb_ms = case.estimate, case.readiness, case.duckdb_ms
        missing, factor = estimate.missing, case.feedback.factors.get(LOADING, self._overall[LOADING])
        balance = self._load_credits.balance(missing)
        upfront_ms = factor * sum(table.load_ms for table in missing) + case.compile_ms
        wait_ms = readiness.backlog_ms + factor * balance.load_ms
        # A table that is joined to a known one is loaded at first sight, unless it is the larger part of the price.
        is_known = balance.any_seen or len(missing) < len(case.columns) or any(table.appended for table in missing)
        unseen_ms, seen_ms = factor * balance.unseen_ms, factor * (balance.price_ms - balance.unseen_ms)
        has_evidence = is_known and unseen_ms <= max(duckdb_ms - case.best_ms, seen_ms)
        is_repeat = case.compile_credit_ms is not None
        if not (readiness.is_gpu or case.feedback.forgone_ms):  # Another query of the same columns is no repeat.
            # Without statistics a join's estimate may be far too high, and a CPU's gain leaves no room for that.
            has_evidence &= seen_ms + unseen_ms <= self._funds.available_ms(is_gpu=False)
            # The price may be far too low, so the funds learn what one load has cost before they cover the next.
            has_evidence &= not readiness.is_reading

        waiting = case.choice(case.quick, "cheapest", case.quick_ms, upfront_ms)._replace(waits_for_columns=True)
        is_appended = all(table.appended for table in missing)
        in_background = all(table.background for table in missing)
        if in_background and not is_appended:
            waiting = waiting._replace(patience_ms=max(PATIENCE * duckdb_ms, LEAST_PATIENCE_MS))
        if is_appended and case.may_wait_for_compiler and wait_ms + case.best_ms < duckdb_ms:
            return Choice(case.best, "cheapest", case.best, upfront_ms, None, True, True)
        if is_appended or (has_evidence and not balance.is_wary):
            if wait_ms + case.quick_ms < duckdb_ms:
                return waiting
        elif readiness.is_gpu and not balance.is_wary and DOUBT * (wait_ms + case.quick_ms) < duckdb_ms:
            return waiting
        if duckdb_ms < LOAD_MARGIN * case.best_ms + LEAST_GAIN_MS and not estimate.pinned:
            return Choice(DUCKDB, "small_gain", DUCKDB, upfront_ms)

        # Where the compiler would bring most of the gain, it is part of the price, and only a repeat can earn it.
        needs_compiler = bool(case.compile_ms) and case.quick_ms > (duckdb_ms + case.best_ms) / 2
        loaded_ms = case.best_ms if needs_compiler or case.quick_ms > duckdb_ms else case.quick_ms
        saving_ms, compile_price_ms = max(duckdb_ms - loaded_ms, 1e-3), needs_compiler * case.compile_price_ms
        device_runs = 0 if readiness.has_device else self._funds.runs_until_device(saving_ms)
        is_pinned = all(table.pinned for table in missing)
        if is_pinned or not balance.price_ms:
            runs = 0
            if needs_compiler and not is_pinned and self._runs_until_compile(case, duckdb_ms):
                compile_price_ms = 0.0
        else:
            price_ms = factor * balance.price_ms + compile_price_ms
            is_wary = balance.is_wary or not in_background
            runs = self._funds.runs_until_due(
                price_ms, balance.credit_ms, saving_ms, duckdb_ms, readiness.is_gpu, is_wary
            )
            runs = max(runs, device_runs, 0 if has_evidence and (is_repeat or not needs_compiler) else 1)

        if not runs and (1 - STOLEN_SHARE) * wait_ms + case.quick_ms < duckdb_ms:
            return waiting._replace(reason="load_due", queries_until_load=0)
        if not runs and not in_background:
            return Choice(case.best, "load_due", case.best, upfront_ms, 0, True, needs_compiler)
        return case.choice(DUCKDB, "not_resident" if runs else "loading", duckdb_ms, upfront_ms)._replace(
            queries_until_load=runs,
            starts_device=not runs or (readiness.is_gpu and is_known and not device_runs),
            compile_price_ms=0.0 if runs else compile_price_ms,
            loaded_ms=loaded_ms if is_repeat or not needs_compiler else case.quick_ms,
        )


def is_doubted(feedback: RouteFeedback, route: str, own_ms: float, duckdb_ms: float) -> bool:
    """Whether the route's own times come so near DuckDB's estimate that DuckDB is worth timing."""
    is_close = LEAST_DOUBTED_MS < duckdb_ms < DOUBT * own_ms
    return is_close and route in feedback.samples and DUCKDB not in feedback.samples


_NAMES = {ZONEMAP: "zone maps", KERNEL: "kernels", DUCKDB: "DuckDB", CLUSTER: "the cluster"}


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
    "retry": "Another route was slower than estimated, or hardly faster than this one, which is being timed.",
    "proof_too_costly": "Proving the columns unchanged would cost more than it saves; write through this library.",
    "not_resident": lambda d: f"The columns are not resident; {_queries(d)} would justify loading them, or call pin().",
    "loading": "The columns are being loaded in the background.",
    "small_gain": "The columns are not resident, and would gain too little to be loaded; pin() loads them anyway.",
    "load_due": "Loading has become worth it, and waiting is about as quick, or the source cannot be read later.",
    "not_compiled": lambda d: f"The kernels are not compiled; {_queries(d)} would justify compiling them.",
    "compiling": "The kernels are being compiled in the background.",
    "first_run": "Setting up a new statement's kernels would cost more than this one run saves.",
}

# Until its route is known to serve the query, nobody is advised to pin its columns.
UNCHECKED_WORDING: dict[str, str | Callable[[Decision], str]] = {
    "not_resident": lambda d: f"The columns are not resident; {_queries(d)} would justify loading them.",
    "small_gain": "The columns are not resident, and would gain too little to be loaded.",
}
