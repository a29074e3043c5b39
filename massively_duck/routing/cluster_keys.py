"""When a query that keeps repartitioning a file's rows should have the workers hold them sharded by that key."""

from __future__ import annotations

import weakref
from typing import NamedTuple

from massively_duck.cluster.cluster import Arrangement, Cluster, ClusterPlan, ClusterProgram, ShardKey
from massively_duck.cluster.planning.stages import moved_bytes
from massively_duck.cluster.tables import Need
from massively_duck.routing.cost.cluster import cluster_ms, load_ms
from massively_duck.routing.cost.estimate import Conditions, MissingColumns
from massively_duck.routing.credits import LoadCredits
from massively_duck.routing.decision import KERNEL
from massively_duck.routing.payback import LEVERAGE, more_runs
from massively_duck.routing.query import PlannedQuery

# Columns are held a second time only for a query that moves this much, and is then this many times as fast.
FEWEST_MOVED_BYTES, LEAST_GAIN = 32 << 20, 1.5

# A worker with one thread would keep the queries waiting while it loads in the background.
FEWEST_THREADS = 2


class _Offer(NamedTuple):
    key: ShardKey
    saving_ms: float


class KeyChooser:
    """It considers a plan from its second run on, so the files have stayed as they were for two queries."""

    def __init__(self, cluster: Cluster, credits: LoadCredits) -> None:
        self._cluster, self._credits = cluster, credits
        self._offers: weakref.WeakKeyDictionary[ClusterPlan, _Offer | None] = weakref.WeakKeyDictionary()

    def due(
        self, query: PlannedQuery, program: ClusterProgram, arrangement: Arrangement, conditions: Conditions
    ) -> Need | None:
        """The shards to load now, which are offered once. A named route is due at once; `auto` earns them first."""
        plan = program.plan
        if plan is None or not plan.has_run or plan.key != arrangement.key:
            return None
        if plan not in self._offers:
            self._offers[plan] = self._best(query, program, plan, arrangement, conditions)
        if (offer := self._offers[plan]) is None:
            return None
        need = arrangement.keyed_need(offer.key)
        names, share = self._cluster.tables.missing(need, arrangement.workers)
        if share and query.route != KERNEL:
            column_ms = {f"{sorted(names)} by {need.key}": share * load_ms(need, names, arrangement, conditions)}
            missing = MissingColumns(need.source.name, need.version, column_ms, False, False, True)
            balance = self._credits.balance([missing])
            if more_runs(
                balance.price_ms / (1.0 if balance.is_wary else LEVERAGE) - balance.credit_ms, offer.saving_ms
            ):
                self._credits.credit([missing], offer.saving_ms)
                return None
            self._credits.buy(missing)
        self._offers[plan], program.shard_key = None, offer.key
        return need

    def _best(
        self,
        query: PlannedQuery,
        program: ClusterProgram,
        plan: ClusterPlan,
        arrangement: Arrangement,
        conditions: Conditions,
    ) -> _Offer | None:
        workers = arrangement.workers
        if query.route != KERNEL and min(each.threads for each in workers) < FEWEST_THREADS:
            return None
        if sum(moved_bytes(each.stages, len(workers)) for each in plan.fragments) < FEWEST_MOVED_BYTES:
            return None
        own_ms = cluster_ms(plan, arrangement, query.sources, conditions)
        plans = self._cluster.keyed_plans(program, plan, arrangement)
        times = {key: cluster_ms(each, arrangement, query.sources, conditions) for key, each in plans.items()}
        offers = (_Offer(key, own_ms - ms) for key, ms in times.items() if ms * LEAST_GAIN < own_ms)
        return max(offers, key=lambda offer: offer.saving_ms, default=None)
