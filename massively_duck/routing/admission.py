"""Admission to planning: a statement is planned only while planning pays, or costs a small share of DuckDB's time."""

from __future__ import annotations

import math
from typing import NamedTuple

from massively_duck.machine import HostLimits
from massively_duck.routing.cost.rates import PLANNING_MS, RETURN_MS, Rates

# Planning that has shown no gain may take this share of DuckDB's time, and the first few plans come free.
PLANNING_SHARE = 0.03
# With a GPU at work it may take this share, since a load is then often quicker than one slow statement.
GPU_PLANNING_SHARE = 0.1
OPENING_PLANS = 2
PLANS_AFTER_LOAD = 20
MOST_PLANS = 200
PLAINLY_SLOW_MS = 5 * PLANNING_MS  # A statement that took this long and comes again is always planned.

# One run is charged no more than this, since the first plans pay one-off costs, and a debt grows no larger.
MOST_CHARGE_MS = 30.0
# A slow statement is planned in the background while the debt is less than this share of its own time.
SLOW_SHARE = 0.1

PLANNING_MS_A_CHARACTER = 0.015  # Beyond PLANNING_MS; measured on TPC-H and TPC-DS.

IMPORT_MS = 500.0  # Of one core, for NumPy, PyArrow, the planner and the engine.
# What that import takes from queries may be this share of their time: more if they are plainly slow, and more again
# if much is to be gained soon, which on a CPU only a statement that repeats can.
IMPORT_SHARE, SLOW_IMPORT_SHARE, PROMISING_IMPORT_SHARE = 0.04, 0.08, 0.25
GIL_WAIT_MS = 1.0  # What a statement loses in all while another thread runs Python.

# A row of a heavy aggregate, for judging a statement by nothing but the size of the largest table.
HEAVY_ROW = {"value": 4.0, "key": 2.0, "grouped_update": 4.0, "missed_row": 0.25}


class Runs(NamedTuple):
    """DuckDB's runs of one statement."""

    times: int = 0
    last_ms: float = math.inf
    before_ms: float = math.inf

    @property
    def least_ms(self) -> float:
        """The quicker of the last two runs: a slow one counts if it recurs, and a fast one until the table grows."""
        return min(self.last_ms, self.before_ms)

    def with_another(self, ms: float) -> Runs:
        return Runs(self.times + 1, ms, self.last_ms)


class PlanningAllowance:
    """A budget of time for planning, which savings refill. Threads may race: it is only an estimate."""

    def __init__(self, generation: int, host: HostLimits) -> None:
        self._ms = OPENING_PLANS * PLANNING_MS
        self._generation = generation
        self._host = host
        self._has_planned = False

    def earn(self, ms: float) -> None:
        if ms > 0 and self._ms < MOST_PLANS * PLANNING_MS:
            self._ms = min(self._ms + ms, MOST_PLANS * PLANNING_MS)

    def charge(self, ms: float) -> None:
        """Takes the time for which a caller waited."""
        if ms > 0:
            self._ms = max(self._ms - min(ms, MOST_CHARGE_MS), -MOST_CHARGE_MS)

    def charge_background(self, cpu_ms: float, duckdb_ms: float | None) -> None:
        """Takes what a thread's work costs statements that take DuckDB this long. The first plan is free."""
        if self._has_planned:
            self.charge(cpu_ms * self._crowding(duckdb_ms or math.inf))
        self._has_planned = True

    def covers_background(self, runs: Runs) -> bool:
        """Whether to plan a statement in the background."""
        if runs.least_ms > PLAINLY_SLOW_MS:
            return runs.times > 1 or self._ms + runs.least_ms * SLOW_SHARE > 0
        return self._ms > 0 and _may_repay(runs, _DEFAULT_RATES)

    def covers_import(self, runs: Runs, earlier_ms: float, expects_gpu: bool) -> bool:
        """Whether statements like this one, which have taken `earlier_ms` so far, justify importing the planner."""
        share = IMPORT_SHARE
        if runs.least_ms > PLAINLY_SLOW_MS:
            share = PROMISING_IMPORT_SHARE if expects_gpu or runs.times > 1 else SLOW_IMPORT_SHARE
        return earlier_ms * share > IMPORT_MS * self._crowding(runs.least_ms)

    def covers(self, runs: Runs | None, rows: int, rates: Rates, generation: int) -> bool:
        """Whether a caller is to wait for planning, given the earlier `runs`, or else the largest table's `rows`."""
        if runs is None:
            if is_tiny(rows):
                return False
            may_gain = rates.duckdb_ms(HEAVY_ROW, rows, self._host.threads) * rows > PLANNING_MS
        elif runs.least_ms > PLAINLY_SLOW_MS:
            return True
        else:
            may_gain = _may_repay(runs, rates)
        if generation != self._generation:
            self._generation = generation
            self._ms = max(self._ms, PLANS_AFTER_LOAD * PLANNING_MS)
        return may_gain and self._ms >= PLANNING_MS

    def _crowding(self, duckdb_ms: float) -> float:
        """The share of its speed that a statement loses to a busy thread: a core, and its turns at the GIL."""
        return min(1 / self._host.threads + GIL_WAIT_MS / duckdb_ms, 1.0)


def _may_repay(runs: Runs, rates: Rates) -> bool:
    """Whether these runs could have saved what planning costs."""
    return runs.times * (runs.least_ms - 2 * RETURN_MS * rates.fixed_slowdown - rates.statement_ms) > PLANNING_MS


def is_negligible(sql: str, duckdb_ms: float, uses_gpu: bool) -> bool:
    """Whether planning would take no more than its share of so slow a statement."""
    share = GPU_PLANNING_SHARE if uses_gpu else PLANNING_SHARE
    return PLANNING_MS + len(sql) * PLANNING_MS_A_CHARACTER < duckdb_ms * share


def is_tiny(rows: int) -> bool:
    """Whether an aggregate over this many rows surely takes less time than planning it."""
    return rows * _HEAVY_ROW_MS_BOUND < PLANNING_MS


_DEFAULT_RATES = Rates()
# Lets tiny tables out in one multiplication: no machine takes longer than this for a heavy row.
_HEAVY_ROW_MS_BOUND = 2 * _DEFAULT_RATES.duckdb_ms(HEAVY_ROW, 1, 1)
