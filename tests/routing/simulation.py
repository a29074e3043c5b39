"""A simulated machine and clock around the real chooser and learner. Nothing is loaded, compiled or run."""

import math
import random
from collections import defaultdict
from types import SimpleNamespace
from typing import NamedTuple

from massively_duck.machine import HostLimits
from massively_duck.routing.admission import PlanningAllowance
from massively_duck.routing.ahead import columns_ahead
from massively_duck.routing.choice import Chooser, Readiness
from massively_duck.routing.cost.estimate import Conditions, CostEstimate, MissingColumns
from massively_duck.routing.cost.rates import Rates
from massively_duck.routing.decision import Decision
from massively_duck.routing.feedback import RouteFeedback
from massively_duck.routing.learning import Learner, Observation
from massively_duck.sources.source import Version


class Machine(NamedTuple):
    is_gpu: bool
    cores: int
    start_ms: float
    load_ns: float  # For one value.
    compile_ms: float  # For one kernel, on one core.
    speedup: float  # Of compiled kernels over DuckDB.
    interpreter_slowdown: float
    stolen: float  # The share of a load's time that a query in DuckDB beside it loses.


H100 = Machine(True, 16, 1000, 1.25, 140, 100, 6, 0.6)
TWO_CORES = Machine(False, 2, 0, 8, 300, 4, 4, 1.0)

STALL_MS = 20  # What a query loses while the device starts.
RETURN_MS, SETUP_MS = 2.0, 3.0  # For a run, and for each kernel in a first run.


class Query:
    """One plan. Running the same object again is a repeat."""

    def __init__(self, duckdb_ms, kernels=2, **columns):
        self.duckdb_ms, self.kernels, self.feedback = duckdb_ms, kernels, RouteFeedback()
        self.columns = {name: frozenset(map(str, each)) for name, each in columns.items()}
        self.program = SimpleNamespace(failure=None, has_run=False, is_compiled=False, is_compiling=False)


class Simulation:
    """`rows` gives each table's size. DuckDB's estimates are off by up to a factor of 1.5 either way."""

    def __init__(self, machine, seed=0, **rows):
        self.machine, self.rows, self.random = machine, rows, random.Random(seed)
        self.total_ms = self.duckdb_ms = self.loaded_ms = 0.0
        self.routes, self.lineages, self.resident = [], defaultdict(int), defaultdict(set)
        self.loads, self.ahead, self.compiles = [], [], []  # Each is [ms left, ...].
        self.starting_ms = None if machine.is_gpu else 0.0
        residency = SimpleNamespace(column_cache=None, tasks=SimpleNamespace(awaited=self._awaited))
        residency.credit = lambda *arguments: None
        engine = SimpleNamespace(residency=residency, device=machine, asked_device="auto", prefetcher=None)
        self.learner = learner = Learner(engine, PlanningAllowance(0, HostLimits()))
        learner.calibrator.measure_if_due = lambda query_ms: None
        self.chooser = Chooser(learner.corrections, learner.load_credits, learner.compile_credits, learner.funds)

    @property
    def speedup(self):
        return self.duckdb_ms / self.total_ms

    def rewrite(self, name):
        self.lineages[name] += 1
        self.resident[name], self.loads, self.ahead = set(), [], []

    def run(self, query):
        machine, program, estimate = self.machine, query.program, self._estimate(query)
        is_ready, has_device = self.starting_ms == 0, self.starting_ms is not None
        backlog_ms = sum(ms for ms, name, _ in self.loads if name in [table.name for table in estimate.missing])
        state = program.is_compiled, program.has_run, program.is_compiling, True, machine.is_gpu, has_device
        times = self.chooser.corrected(query.feedback, estimate, 0.0)
        readiness = Readiness(*state, backlog_ms if is_ready else math.inf)
        choice = self.chooser.choose(query.feedback, query.columns, estimate, times, 0.0, readiness)
        decision = Decision("", choice.route, choice.reason, "", times)
        is_first, is_alone = choice.route == "kernel" and not program.has_run, not (self.loads or self.compiles)
        if choice.route == "duckdb":
            self._prefetch(query, estimate, choice)
            work_ms = sum(each[0] for each in (*self.loads, *self.ahead, *self.compiles))
            ms = (
                query.duckdb_ms + machine.stolen * min(work_ms, 2 * query.duckdb_ms) + STALL_MS * bool(self.starting_ms)
            )
            self._pass(ms)
        else:
            assert is_ready and not choice.waits_for_compiler and (choice.waits_for_columns or not estimate.missing)
            self._wait_for(estimate.missing, backlog_ms)
            decision.tier = "compiled" if program.is_compiled else "interpreted"
            ms = estimate.run_ms["kernel"] if program.is_compiled else estimate.interpreted_ms
            ms += is_first * estimate.setup_ms + (not machine.is_gpu) * sum(each[0] for each in self.compiles)
            program.has_run = True
            self._pass(ms)
            self._prefetch(query, estimate, choice)
        self.learner.learn(decision, Observation(query, estimate, choice, -math.inf, is_alone, is_first), ms)
        self.duckdb_ms += query.duckdb_ms
        self.routes.append(decision.tier or choice.route)

    def _awaited(self, name):
        return frozenset(column for _, table, columns in self.loads if table == name for column in columns)

    def _column_ms(self, name):
        return 0.5 + self.rows[name] * self.machine.load_ns / 1e6

    def _estimate(self, query):
        machine, kernel_ms = self.machine, query.duckdb_ms / self.machine.speedup
        query.error = getattr(query, "error", None) or 1.5 ** self.random.uniform(-1, 1)
        run_ms = {"kernel": RETURN_MS + kernel_ms, "duckdb": query.duckdb_ms * query.error}
        estimate = CostEstimate(Conditions([], 0, Rates(), machine.cores, False), run_ms, pinned=False)
        estimate.interpreted_ms = RETURN_MS + kernel_ms * machine.interpreter_slowdown
        estimate.setup_ms, estimate.compile_ms = query.kernels * SETUP_MS, query.kernels * machine.compile_ms
        estimate.fastest = min(run_ms, key=run_ms.get)
        for name, columns in query.columns.items():
            if column_ms := dict.fromkeys(columns - self.resident[name], self._column_ms(name)):
                version = Version(self.lineages[name])
                estimate.missing.append(MissingColumns(name, version, column_ms, False, False, True))
        return estimate

    def _wait_for(self, tables, backlog_ms):
        self._pass(backlog_ms)
        for missing in tables:
            self.learner.buy(missing)
            ms = len(missing.column_ms.keys() - self.resident[missing.name]) * self._column_ms(missing.name)
            self.resident[missing.name] |= missing.column_ms.keys()
            self.total_ms, self.loaded_ms = self.total_ms + ms, self.loaded_ms + ms

    def _prefetch(self, query, estimate, choice):
        credits = self.learner.load_credits
        if choice.starts_device and self.starting_ms is None:
            self.starting_ms = self.machine.start_ms
        for missing in estimate.missing if choice.reason == "loading" or choice.waits_for_columns else ():
            name = missing.name
            if choice.route == "duckdb" and (columns := credits.unordered(missing)):
                self.learner.buy(missing)
                self.loads.append([len(columns) * self._column_ms(name), name, columns])
            if self.starting_ms == 0 and self.machine.is_gpu:
                others = dict.fromkeys(set(map(str, range(24))) - self.resident[name], self._column_ms(name))
                account = credits.account(name, self.lineages[name])
                batches = columns_ahead(account, self.learner.funds, others, (), 0.0)
                self.ahead += [[ms, name, columns] for columns, ms in batches]
        if choice.compile_price_ms and not query.program.is_compiling:
            self.learner.buy_kernels(query.columns, estimate.missing, choice.compile_price_ms, is_free=False)
            query.program.is_compiling = True
            self.compiles.append([choice.compile_price_ms, query.program])

    def _pass(self, ms):
        """Time goes by, and with it the device's start, then loads, then compiles."""
        self.total_ms += ms
        if self.starting_ms:
            self.starting_ms, ms = max(self.starting_ms - ms, 0), max(ms - self.starting_ms, 0)
        while ms > 0 and (self.loads or self.ahead or self.compiles):
            if self.ahead and not self.loads:
                self.loads.append(self.ahead.pop(0))
            queue = self.loads or self.compiles
            step = min(ms, queue[0][0])
            ms, queue[0][0] = ms - step, queue[0][0] - step
            self.loaded_ms += step * (queue is self.loads)
            if not queue[0][0] and queue is self.loads:
                _, name, columns = queue.pop(0)
                self.resident[name] |= columns
            elif not queue[0][0]:
                program = queue.pop(0)[1]
                program.is_compiled, program.is_compiling = True, False
