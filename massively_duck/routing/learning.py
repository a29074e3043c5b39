"""What a finished query teaches: feedback on the estimates, and credit for what it saved or would have."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

from massively_duck.engine.engine import Engine
from massively_duck.engine.outcome import INTERPRETED
from massively_duck.routing.admission import PlanningAllowance
from massively_duck.routing.choice import Choice
from massively_duck.routing.cost.calibration import Calibrator
from massively_duck.routing.cost.estimate import CostEstimate, MissingColumns
from massively_duck.routing.cost.table_facts import Columns
from massively_duck.routing.credits import CompileCredits, LoadCredits
from massively_duck.routing.decision import DUCKDB, KERNEL, Decision
from massively_duck.routing.feedback import LOADING, RETRY_AFTER, SAMPLES_KEPT, SETUP, Corrections
from massively_duck.routing.payback import LEVERAGE, Funds
from massively_duck.routing.prepared import Prepared

# A statement's first run is compared with its estimate only beyond this many times the expected set-up.
SETUP_SLACK = 4.0

# One run earns no more credit than this many times its estimate, so that a hiccup buys nothing.
OUTLIER = 2.0

# Background work makes a query at most about this many times slower.
CROWDING = 2.0
# A statement in DuckDB takes the GIL back a few times, and Python hands it over within 5 ms.
GIL_WAITS_MS = 15.0

# A first run whose kernels alone lose to DuckDB by this much more than crowding explains need not recur to be believed.
PLAIN_LOSS_MS = 100.0

# Learning takes some tens of microseconds, which show only in a query as quick as this. Of such runs that take as long
# as expected, one in so many is learned from, and counts for all.
QUICK_MS, SAMPLING = 5.0, 16


@dataclass(slots=True)
class Observation:
    """One run of a chosen route, which is learned from once its result is out."""

    prepared: Prepared
    estimate: CostEstimate
    choice: Choice
    started: float  # By `perf_counter`, once the columns were proved fresh.
    is_undisturbed: bool  # No load, compilation or longer query shared its time.
    is_first: bool = False  # It set up its kernels' launches.


class Purchase(NamedTuple):
    """A load that has been ordered."""

    missing: MissingColumns
    price_ms: float
    is_free: bool  # It began in a pause, or was pinned.
    query_ms: float  # `Funds.query_ms` when it began.


class _Load(NamedTuple):
    purchase: Purchase
    took_ms: Future[float | None]


class Learner:
    """Owns all that is learned across plans. Threads may race: it is only ever an estimate."""

    def __init__(self, engine: Engine, allowance: PlanningAllowance) -> None:
        self.corrections = Corrections()
        self.load_credits = LoadCredits(engine.residency.tasks.awaited)
        self.compile_credits = CompileCredits()
        self.funds = Funds()
        self.calibrator = Calibrator(engine)
        self._residency, self._allowance = engine.residency, allowance
        self._device = engine.device
        self._loads: tuple[_Load, ...] = ()

    def buy(self, missing: MissingColumns, *, is_free: bool = False) -> Purchase:
        """Charges a load at its expected cost."""
        price_ms = self.load_credits.buy(missing, self.corrections.overall[LOADING])
        is_free |= missing.pinned
        self.funds.spend(0.0 if is_free else price_ms)
        return Purchase(missing, price_ms, is_free, self.funds.query_ms)

    def buy_kernels(self, columns: Columns, missing: Sequence[MissingColumns], price_ms: float, is_free: bool) -> None:
        """Charges a compile. One that comes with a load was earned by the tables, whose credit must not buy twice."""
        self.compile_credits.buy(columns, price_ms)
        if not is_free:
            self.load_credits.spend(missing, price_ms)
            self.funds.spend(price_ms)

    def time_load(self, purchase: Purchase, took_ms: Future[float | None]) -> None:
        """Has a background load compared with its estimate once it ends."""
        self._loads += (_Load(purchase, took_ms),)

    def settle_loads(self, purchases: Sequence[Purchase], took_ms: float) -> None:
        """Corrects the charge for loads that ran alone, and the estimates of later ones."""
        estimated_ms = sum(purchase.missing.load_ms for purchase in purchases)
        self.funds.spend(sum(took_ms / len(purchases) - each.price_ms for each in purchases if not each.is_free))
        largest = max(purchases, key=lambda purchase: purchase.price_ms).missing
        if not any(purchase.missing.cached for purchase in purchases):
            self.corrections.vote((largest.name, frozenset(largest.column_ms)), LOADING, took_ms / estimated_ms)

    def learn(self, decision: Decision, observation: Observation, elapsed_ms: float | None, share: float = 1.0) -> None:
        """Without a time, the estimate stands in for it. Only `share` of it was this query's, and the rest others'."""
        prepared, choice = observation.prepared, observation.choice
        feedback, route = prepared.feedback, choice.route
        spent_ms = decision.estimates_ms.get(route, 0.0)
        if decision.tier == INTERPRETED:
            route, factor = INTERPRETED, feedback.factors.get(INTERPRETED, self.corrections.overall[INTERPRETED])
            spent_ms = observation.estimate.interpreted_ms * factor
        if elapsed_ms is not None and choice.route in decision.estimates_ms:
            # The caller's time includes planning; ours may include the wait for a lazy result to be fetched.
            observed_ms = share * min(elapsed_ms, (perf_counter() - observation.started) * 1e3)
            if (
                observed_ms < OUTLIER * spent_ms < OUTLIER * QUICK_MS
                and feedback.unsampled_runs < SAMPLING - 1
                and route == choice.best != DUCKDB
                and choice.reason != "retry"
                and prepared.program.failure is None
                and len(feedback.samples.get(route, ())) == SAMPLES_KEPT
            ):
                feedback.unsampled_runs += 1
                return
            self._allowance.charge(share * (elapsed_ms - decision.load_ms) - observed_ms)
            spent_ms = self._observe(observation, decision, route, observed_ms, spent_ms, share)
        runs = 1
        if route != DUCKDB:
            runs, feedback.unsampled_runs = 1 + feedback.unsampled_runs, 0
        self._count_towards_retries(observation, spent_ms, runs)
        self._credit(observation, decision, spent_ms, runs)
        if self._loads:
            self._observe_loads()
        self.funds.add_queries(spent_ms * runs)
        self.calibrator.measure_if_due(self.funds.query_ms)

    def _observe(
        self,
        observation: Observation,
        decision: Decision,
        route: str,
        observed_ms: float,
        expected_ms: float,
        share: float,
    ) -> float:
        """Corrects the estimate of a route or of the interpreted tier. Returns the time that the run counts as."""
        estimate, feedback = observation.estimate, observation.prepared.feedback
        is_undisturbed = observation.is_undisturbed and not (decision.compile_ms or decision.load_ms)
        if decision.load_ms and estimate.missing and not estimate.needs_new_columns:
            # A plan that waits for appended rows does so again and again, so it needs a correction of its own.
            ratio = decision.load_ms / sum(missing.load_ms for missing in estimate.missing)
            self.corrections.observe(feedback, LOADING, ratio, typical=False)
        if observation.is_first and estimate.setup_ms:
            if is_undisturbed:
                setup_ms = observed_ms - max(decision.kernel_ms, min(expected_ms, observed_ms))
                self.corrections.vote(feedback.serial, SETUP, setup_ms / estimate.setup_ms)
            slack_ms = SETUP_SLACK * estimate.setup_ms * max(self.corrections.overall[SETUP], 1.0)
            observed_ms = min(observed_ms, max(expected_ms, observed_ms - slack_ms, decision.kernel_ms))
        counted_ms, is_telling = observed_ms, True
        if not is_undisturbed:
            # Waits for the GIL add any amount of time, so only work done without it can show the estimate too low.
            counted_ms = max(observed_ms / CROWDING, min(observed_ms, expected_ms))
            unhindered_ms = observed_ms - GIL_WAITS_MS if route == DUCKDB else share * decision.kernel_ms
            observed_ms = max(unhindered_ms / CROWDING, min(observed_ms, expected_ms))
            is_telling = observed_ms != expected_ms or (route == DUCKDB and decision.reason == "retry")
        if is_telling:
            ratio = observed_ms / (estimate.interpreted_ms if route == INTERPRETED else estimate.run_ms[route])
            self.corrections.observe(feedback, route, ratio, typical=not estimate.missing)
            lost_ms = decision.kernel_ms - CROWDING * decision.estimates_ms[DUCKDB]
            if lost_ms > PLAIN_LOSS_MS and len(feedback.samples[route]) == 2:
                self.corrections.observe(feedback, route, ratio, typical=False)
        return min(counted_ms, expected_ms * OUTLIER)

    def _count_towards_retries(self, observation: Observation, spent_ms: float, runs: int) -> None:
        choice, feedback, program = observation.choice, observation.prepared.feedback, observation.prepared.program
        if (failure := program.failure) is not None:
            feedback.since_failure_ms += spent_ms
            if choice.route != DUCKDB or feedback.since_failure_ms >= RETRY_AFTER * failure.wasted_ms:
                program.failure, feedback.since_failure_ms = None, 0.0
        if choice.overruled is not None:
            feedback.passed_over_ms += spent_ms * runs
        elif choice.reason == "retry" and choice.route != DUCKDB:
            feedback.forget(choice.route)

    def _credit(self, observation: Observation, decision: Decision, spent_ms: float, runs: int) -> None:
        prepared, choice, missing = observation.prepared, observation.choice, observation.estimate.missing
        estimates, is_interpreted = decision.estimates_ms, decision.tier == INTERPRETED
        noise_ms = self.calibrator.rates.statement_ms  # A smaller gain is too uncertain to fund more planning.
        if choice.route == KERNEL and observation.is_first and not is_interpreted:
            self.compile_credits.buy(prepared.columns, 0.0)
        if choice.route != DUCKDB and (saving_ms := (estimates[DUCKDB] - spent_ms) * runs) > 0:
            self._allowance.earn(saving_ms - noise_ms * runs)
            funds_ms = saving_ms
            if observation.is_first:  # DuckDB's time is then only an estimate, which for joins may be far too high.
                funds_ms = min(saving_ms, spent_ms * (LEVERAGE if self._device.is_gpu else 1.0))
            self.funds.ms += funds_ms
            for name, columns in prepared.columns.items():
                self._residency.credit(name, columns, saving_ms)
                self.load_credits.repay(name, saving_ms)
        if choice.route == choice.best and not is_interpreted:
            return
        forgone_ms = max(spent_ms - estimates[choice.best], 0.0) * runs
        prepared.feedback.forgone_ms += forgone_ms
        self.compile_credits.credit(prepared.columns, forgone_ms)
        if choice.route == DUCKDB:
            if not missing or self.load_credits.balance(missing).any_seen:
                self._allowance.earn(forgone_ms - noise_ms)
            if missing:
                saving_ms = max(spent_ms - choice.loaded_ms, 0.0)
                self.load_credits.credit(missing, saving_ms)
                self._credit_next_process(missing, forgone_ms)
                self.funds.credit_device(saving_ms)

    def _credit_next_process(self, tables: Sequence[MissingColumns], saving_ms: float) -> None:
        """Shares a saving among the columns that the column cache lacks, by what each costs."""
        cache, total_ms = self._residency.column_cache, sum(missing.export_ms for missing in tables)
        if cache is not None and total_ms and saving_ms:
            for missing in tables:
                lacking = missing.column_ms.keys() - missing.cached - {""}
                shares = {column: saving_ms * missing.column_ms[column] / total_ms for column in lacking}
                cache.earn(missing.name, missing.version, shares)

    def _observe_loads(self) -> None:
        loads, self._loads = self._loads, ()
        for load in loads:
            if not load.took_ms.done():
                self._loads += (load,)
            elif (wall_ms := load.took_ms.result()) is not None:
                # It shared the cores with whatever queries ran meanwhile.
                alone_ms = max(wall_ms - (self.funds.query_ms - load.purchase.query_ms) / 2, wall_ms / 2)
                self.settle_loads([load.purchase], alone_ms)
