"""Starts the work that the router has found due, beside a query or in the pause after it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from massively_duck.engine.background import DetachedEvaluator
from massively_duck.engine.idle import WORTH_A_PAUSE_MS
from massively_duck.routing.choice import Choice
from massively_duck.routing.cost.estimate import CostEstimate, MissingColumns
from massively_duck.routing.decision import DUCKDB, KERNEL, Decision
from massively_duck.routing.query import PlannedQuery
from massively_duck.routing.router import Router, job_of


def prefetch(router: Router, query: PlannedQuery, estimate: CostEstimate, choice: Choice, *, proves: bool) -> None:
    """Starts whatever `choice` asks for, and leaves the rest for a pause. Only the query's own thread `proves`."""
    _start(router, query, estimate, choice, proves=proves, is_free=False)
    is_wanted = choice.reason == "not_resident" or (choice.is_repeat and not choice.compile_price_ms)
    if is_wanted and choice.forgone_ms >= WORTH_A_PAUSE_MS:
        sources = query.sources.values()
        # A frame that its owner has dropped must be freed at once.
        if all(source.background and source.kind != "frame" for source in sources):
            prefetcher = router.engine.prefetcher
            detached = replace(query, evaluator=DetachedEvaluator(query.evaluator, prefetcher.background))
            task = partial(_in_a_pause, router, detached, estimate.conditions.versions, choice.is_repeat)
            prefetcher.idle.submit(query.prepared, task)


def load_ahead(router: Router, query: PlannedQuery, estimate: CostEstimate) -> None:
    """Queues the columns that later queries are likely to want, of the tables that this one has had loaded."""
    for missing in estimate.missing:
        source = query.sources[missing.name]
        for columns, ms in router.columns_ahead(source, missing, query.prepared.columns[missing.name], estimate):
            router.engine.prefetcher.load_ahead(source, missing.version, columns, ms)


def _start(
    router: Router, query: PlannedQuery, estimate: CostEstimate, choice: Choice, *, proves: bool, is_free: bool
) -> None:
    prefetcher, prepared, learner = router.engine.prefetcher, query.prepared, router.learner
    if choice.starts_device:
        prefetcher.start_device()
    if choice.reason == "loading":
        for missing in estimate.missing:
            if missing.background:
                _load_later(router, query, missing, proves=proves, is_free=is_free)
        load_ahead(router, query, estimate)
    if choice.compile_price_ms and not prefetcher.will_compile(prepared.program):
        learner.buy_kernels(prepared.columns, estimate.missing, choice.compile_price_ms, is_free)
        prefetcher.compile(job_of(query, estimate, choice.best), query.sources)


def _load_later(router: Router, query: PlannedQuery, missing: MissingColumns, *, proves: bool, is_free: bool) -> None:
    engine, learner, prepared = router.engine, router.learner, query.prepared
    if not learner.load_credits.unordered(missing):
        return
    source, columns = query.sources[missing.name], prepared.columns[missing.name]
    if missing.pinned:
        columns |= (engine.residency.pinned(missing.name) or frozenset()) & source.columns.keys()
    # A load checks its version either way. The proof only finds a change sooner.
    version = source.prove(columns) if proves else missing.version
    if version.lineage != missing.version.lineage and not missing.pinned:
        return  # Somebody else has rewritten the table, so its credit was for other rows.
    purchase = learner.buy(missing, is_free=is_free)
    learner.time_load(purchase, engine.prefetcher.load(prepared.program, source, version, columns, purchase.price_ms))


def _in_a_pause(router: Router, query: PlannedQuery, versions: object, is_repeat: bool) -> bool:
    """Loads a query's columns, and compiles it if it has come before. False while it is not known to be served."""
    estimate = router.estimate(query)
    if estimate.conditions.versions != versions:
        return True
    decision = Decision(query.sql, DUCKDB, "", "")
    choice = router.choose(query, estimate, decision)
    if choice.best == DUCKDB or router.learner.load_credits.balance(estimate.missing).is_wary:
        return True
    compiles = is_repeat and choice.best == KERNEL and not query.prepared.program.is_compiled
    price_ms = compiles * estimate.compile_ms / estimate.conditions.threads
    reason = "loading" if estimate.missing else "compiling"
    due = Choice(DUCKDB, reason, choice.best, starts_device=True, compile_price_ms=price_ms, is_repeat=True)
    if router.confirm(query, estimate, due, decision) is not due:
        return False
    _start(router, query, estimate, due, proves=False, is_free=True)
    return True
