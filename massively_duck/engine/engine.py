"""The engine: one database's device, resident columns and executor. It loads and runs what it is told to."""

from __future__ import annotations

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb

from massively_duck.devices.choose import open_device
from massively_duck.engine.background import DetachedEvaluator
from massively_duck.engine.executor import Executor, Tables
from massively_duck.engine.faults import CLOSED, FORKED, Faults, without_traceback
from massively_duck.engine.feasibility import Feasibility, FeasibilityChecker
from massively_duck.engine.prefetcher import Prefetcher
from massively_duck.engine.program import QueryProgram
from massively_duck.engine.query_run import Job, QueryRun
from massively_duck.machine import HostLimits
from massively_duck.physical.plan import PhysicalPlan
from massively_duck.plan.names import TableName
from massively_duck.sources.source import Source, Version
from massively_duck.storage.column import ResidentTable
from massively_duck.storage.loading.tasks import once_done
from massively_duck.storage.residency import Residency

PARALLEL_LOADS = 4

_engines: weakref.WeakSet[Engine] = weakref.WeakSet()


class Engine:
    """One for each database, shared by its cursors and safe from any thread."""

    def __init__(
        self, device_name: str, memory_limit: int | None, host: HostLimits, column_cache: Path | bool = False
    ) -> None:
        self.asked_device = device_name
        self.device = open_device(device_name, memory_limit, host)
        self.residency = Residency(self.device, column_cache)
        self.executor = Executor(self.device)
        self.faults = Faults()
        self.checker = FeasibilityChecker(self.device, self.residency, self.executor.value_tables)
        self.prefetcher = Prefetcher(self.residency, self.executor, self.faults)
        self.settle_planning: Callable[[], None] = lambda: None  # Set by whoever plans in the background.
        self._is_open = True
        _engines.add(self)

    def load(
        self, wanted: Sequence[tuple[Source, Version, frozenset[str]]], check_interrupt: Callable[[], None]
    ) -> dict[TableName, ResidentTable]:
        """Loads these columns while the caller waits, several tables at a time."""
        if len(wanted) == 1:
            source, version, columns = wanted[0]
            return {source.name: self.residency.load(source, version, columns, check_interrupt)}
        abandoned = threading.Event()

        def check_both() -> None:
            if abandoned.is_set():
                raise duckdb.InterruptException("The query has ended.")
            check_interrupt()

        with ThreadPoolExecutor(min(PARALLEL_LOADS, self.device.budget.host.cores), "massively-duck-load") as pool:
            try:
                loads = {want[0].name: pool.submit(self.residency.load, *want, check_both) for want in wanted}
                return {name: once_done(load).result() for name, load in loads.items()}
            finally:
                abandoned.set()

    def start(self, job: Job, tables: Tables, wait_for_compiler: bool) -> QueryRun:
        """Starts a run. A plan's first one does not wait for the compiler if it can be interpreted.

        With neither the wait nor the interpreter, a kernel that is not compiled raises `NotAccelerated("compiling")`.
        """
        if not job.program.is_compiled and not all(job.by_zones) and self.executor.interpreter.look():
            wait_for_compiler &= job.program.has_run
        return QueryRun(self.executor, job, tables, wait_for_compiler)

    @property
    def is_device_ready(self) -> bool:
        """Whether a load or a run would find the device started."""
        return not self.device.is_gpu or self.prefetcher.is_device_warm or self.device.budget.used > 0

    @property
    def can_interpret(self) -> bool:
        """It does not start the device, so it is False until something else has."""
        interpreter = self.executor.interpreter
        return interpreter.is_ready or (self.is_device_ready and interpreter.look())

    def lower(self, job: Job) -> list[PhysicalPlan] | None:
        """The plans that the job's kernels would start with, or None if a column is not resident.

        Raises the `NotAccelerated` that a run would. Nothing is compiled, run or counted as used.
        """
        tables = self._peek(job.program)
        if tables is None:
            return None
        fragments = (each for each, zones in zip(job.program.fragments, job.by_zones, strict=True) if not zones)
        return [
            each.lower(self.executor, tables, job.values, job.evaluator, job.priced.get(each)) for each in fragments
        ]

    def predict(self, job: Job, sources: Mapping[TableName, Source], *, with_steps: bool = False) -> Sequence[str]:
        """Raises the `NotAccelerated` that the job is expected to meet, without loading any column.

        With `with_steps` it returns each fragment's expected physical plan, as text.
        """
        verdict = self.checker.check(_feasibility(job), sources, job.values, job.evaluator, with_steps=with_steps)
        if verdict.decline is not None:
            raise without_traceback(verdict.decline)
        return verdict.steps

    def predict_later(self, job: Job, sources: Mapping[TableName, Source]) -> bool:
        """As `predict`, but it never waits. False until the answer, which is sought in the background, has come."""
        evaluator = DetachedEvaluator(job.evaluator, self.prefetcher.background)
        verdict = self.checker.check_later(_feasibility(job), sources, job.values, evaluator)
        if verdict is not None and verdict.decline is not None:
            raise without_traceback(verdict.decline)
        return verdict is not None

    def is_compiled(self, job: Job) -> bool:
        """Whether the job could start without the compiler. It lowers, and raises as `lower` does."""
        plans = self.lower(job)
        return plans is not None and all(self.device.is_loaded(kernel) for plan in plans for kernel in plan.kernels)

    def unpin(self, name: TableName | None) -> None:
        """Frees one table, or all of them and the working memory too, for other programs to use."""
        self.prefetcher.cancel()
        self.residency.unpin(name)
        if name is None:
            self.executor.free_idle_memory()
        if self.faults.fatal is None:
            self.device.trim()

    def settle(self) -> None:
        """Waits for whatever is being planned, checked, loaded, compiled or calibrated in the background."""
        self.settle_planning()
        while self.checker.is_busy:
            time.sleep(0.001)
        self.prefetcher.settle()
        self.residency.settle()

    def close(self) -> None:
        if self._is_open:
            self._is_open, self.faults.fatal = False, CLOSED
            self.prefetcher.close()
            self.residency.close()
            self.executor.close()
            self.device.release()

    def _peek(self, program: QueryProgram) -> Mapping[TableName, ResidentTable] | None:
        tables = {}
        for name, wanted in program.columns.items():
            held = self.residency.peek(name)
            if held is None or not wanted <= held.columns.keys():
                return None
            columns = {column: held.columns[column] for column in wanted}
            if any(column.rows != held.rows for column in columns.values()):
                return None
            tables[name] = ResidentTable(name, held.rows, columns)
        return tables


def _feasibility(job: Job) -> Feasibility:
    return job.program.zone_feasibility if all(job.by_zones) else job.program.feasibility


def _disown_all() -> None:
    """A forked child has none of its parent's threads, and must not touch its GPU, even to close it."""
    for engine in _engines:
        engine._is_open, engine.faults.fatal = False, FORKED


@atexit.register
def _close_all() -> None:
    for engine in list(_engines):
        engine.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
