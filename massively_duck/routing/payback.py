"""When work beside the queries is due: starting the device, loading columns, compiling kernels.

Strict rent or buy pays for each load twice, and loses as much as the load if the queries stop just then. So work is
bought early while there are funds to risk, and late where it would take many queries to pay.
"""

from __future__ import annotations

import math

# Work that may never pay takes at most this share of the queries' time, beside whatever such work has saved.
RISK_SHARE = 0.08
# A GPU gains so much that it may risk this much more: about what loading ten tables of 20M rows takes on 16 cores.
GPU_OPENING_MS = 4000.0
# Old savings do not excuse a workload that has turned bad for long.
MOST_FUNDS_MS = 30_000.0

# With funds, work is bought when its credit is this many times less than its price.
LEVERAGE = 8.0
# Work that so many runs would repay needs no funds once its credit is earned.
QUICK_PAYBACK_RUNS = 12.0
# On a CPU such work takes the queries' cores, so it may overdraw the funds only by this time and this share of theirs.
OVERDRAFT_MS, OVERDRAFT_SHARE = 500.0, 0.15

# Starting a GPU takes a second, and holds the GIL for much of it: each query meanwhile stalls for about `STALL_MS`.
GPU_START_MS, STALL_MS = 1000.0, 20.0
# The weight of the latest query in the typical saving.
RECENCY = 0.25


class Funds:
    """The time that one database may risk on work that has not paid yet. Threads may race: it is only an estimate."""

    __slots__ = ("_device_credit_ms", "_typical_saving_ms", "ms", "query_ms")

    def __init__(self) -> None:
        self.ms = 0.0  # Earned less spent.
        self.query_ms = 0.0  # Of all planned queries.
        self._device_credit_ms = self._typical_saving_ms = 0.0

    def add_queries(self, ms: float) -> None:
        self.query_ms += ms
        self.ms += RISK_SHARE * ms

    def spend(self, ms: float) -> None:
        self.ms = min(self.ms, MOST_FUNDS_MS) - ms

    def available_ms(self, is_gpu: bool) -> float:
        return min(self.ms, MOST_FUNDS_MS) + GPU_OPENING_MS * is_gpu

    def runs_until_due(
        self, price_ms: float, credit_ms: float, saving_ms: float, run_ms: float, is_gpu: bool, is_wary: bool = False
    ) -> int:
        """How many more queries like the one at hand would justify some work: none if it is due.

        Each takes `run_ms`, of which the work would save `saving_ms`. Work that has failed to pay before `is_wary`.
        """
        earned, unfunded_ms = more_runs(price_ms - credit_ms, saving_ms), price_ms - self.available_ms(is_gpu)
        early = earned if is_wary else more_runs(price_ms / LEVERAGE - credit_ms, saving_ms)
        funded = max(early, more_runs(unfunded_ms, RISK_SHARE * run_ms))
        if price_ms > QUICK_PAYBACK_RUNS * saving_ms:
            return funded
        excess_ms = 0.0 if is_gpu else unfunded_ms - OVERDRAFT_MS - OVERDRAFT_SHARE * self.query_ms
        return min(max(earned, more_runs(excess_ms, (RISK_SHARE + OVERDRAFT_SHARE) * run_ms)), funded)

    def credit_device(self, saving_ms: float) -> None:
        self._device_credit_ms += saving_ms
        self._typical_saving_ms = self._typical(saving_ms)

    def runs_until_device(self, saving_ms: float) -> int:
        """How many more queries would justify starting a GPU. Slow ones hardly notice the start, and quick ones do."""
        typical_ms = self._typical(saving_ms)
        price_ms = GPU_START_MS * STALL_MS / (STALL_MS + typical_ms)
        due_ms = price_ms / LEVERAGE if typical_ms > STALL_MS else price_ms / RISK_SHARE
        return more_runs(due_ms - self._device_credit_ms, saving_ms)

    def _typical(self, saving_ms: float) -> float:
        before_ms = self._typical_saving_ms or saving_ms
        return before_ms + RECENCY * (saving_ms - before_ms)


def more_runs(owed_ms: float, each_ms: float) -> int:
    """The query at hand is about to go without too, so it counts."""
    return max(math.ceil(owed_ms / each_ms) - 1, 0)
