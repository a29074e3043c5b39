"""Loads columns and compiles kernels in the background, for queries that DuckDB answers meanwhile."""

from __future__ import annotations

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial

from massively_duck.engine.background import Background, DetachedEvaluator
from massively_duck.engine.executor import Executor, Tables
from massively_duck.engine.faults import Faults, without_traceback
from massively_duck.engine.idle import IdleTasks
from massively_duck.engine.program import QueryProgram
from massively_duck.engine.query_run import Job, QueryRun
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.names import TableName
from massively_duck.sources.source import Source, Version
from massively_duck.storage.loading.tasks import POLL_SECONDS, LoadTask
from massively_duck.storage.residency import Residency

BACKGROUND_THREADS = 4
# Of the queries that come while their columns load, this many of the latest are compiled afterwards.
MOST_AWAITING = 32
# A load that is so far along is nearer its end than its start, and DuckDB would only be slowed beside it.
NEARLY_READ = 0.5


class Prefetcher:
    """It decides nothing: it is told what to fetch. A failure is left in the program that asked."""

    def __init__(self, residency: Residency, executor: Executor, faults: Faults) -> None:
        device = self._device = executor.device
        self.background = Background(lambda: min(BACKGROUND_THREADS, device.budget.host.cores))
        self.idle = IdleTasks()
        self.has_started_device = self.is_device_warm = False
        self._residency, self._executor, self._faults = residency, executor, faults
        self._loading: frozenset[TableName] = frozenset()
        self._expected: dict[TableName, tuple[float, float]] = {}  # When a table's loads began, and should end.
        self._ahead: deque[tuple[Source, Version, frozenset[str], float]] = deque()
        self._ahead_lock = threading.Lock()
        self._awaiting: dict[QueryProgram, tuple[Job, Mapping[TableName, Source]]] = {}

    @property
    def is_busy(self) -> bool:
        """Whether background work may be slowing queries down."""
        if self._loading:
            self._loading = frozenset(filter(self._residency.loading, self._loading))
        return bool(self._loading or self.background.working or self._ahead)

    def start_device(self) -> None:
        """A failure here comes again, and is reported, when a query needs the device."""
        if not self.has_started_device:
            self.has_started_device = True
            self.background.submit(self._warm_up)

    def backlog_ms(self, name: TableName) -> float:
        """How much longer the table's background loads are expected to take. One that is late may be much later."""
        if not self._residency.loading(name):
            return 0.0
        now = time.perf_counter()
        began, ends = self._expected.get(name, (now, now))
        return max(ends - now, (now - began) / 2) * 1e3

    def load(
        self, program: QueryProgram, source: Source, version: Version, columns: frozenset[str], expected_ms: float
    ) -> Future[float | None]:
        """Starts a load. The future gives its milliseconds, or None if it failed or other background work slowed it."""
        took: Future[float | None] = Future()
        is_alone, started = not self.is_busy, time.perf_counter()

        def ended(error: BaseException | None) -> None:
            if not took.done():
                took.set_result((time.perf_counter() - started) * 1e3 if is_alone and error is None else None)
            if error is not None:
                self._record_failure(program, error, started)

        self._load(source, version, columns, expected_ms, ended)
        return took

    def load_within(
        self,
        program: QueryProgram,
        wanted: Sequence[tuple[Source, Version, frozenset[str]]],
        ms: float,
        check_interrupt: Callable[[], None],
    ) -> bool:
        """Starts these loads and waits for them. False if they are late, and so go on.

        They have `ms`, and as long again if they are nearly read by then. Raises `NotAccelerated` if one fails.
        """
        started = time.perf_counter()
        endings: queue.SimpleQueue[NotAccelerated | None] = queue.SimpleQueue()

        def ended(error: BaseException | None) -> None:
            endings.put(None if error is None else self._record_failure(program, error, started))

        def is_late() -> bool:
            is_near = all(task.share_read >= NEARLY_READ or task.ended.is_set() for task in tasks)
            return (time.perf_counter() - started) * 1e3 > (2 * ms if is_near else ms)

        tasks = [self._load(*want, ms, ended) for want in wanted]
        loading = len(tasks)
        while loading and not is_late():
            check_interrupt()
            with suppress(queue.Empty):
                if (refusal := endings.get(timeout=POLL_SECONDS)) is not None:
                    raise without_traceback(refusal)
                loading -= 1
        return not loading

    def load_ahead(self, source: Source, version: Version, columns: frozenset[str], expected_ms: float) -> None:
        """Queues a load that no query has asked for. Such loads run one at a time, and only while no other does."""
        self._ahead.append((source, version, columns, expected_ms))
        self._load_next_ahead()

    def cancel(self) -> None:
        """Forgets the loads that have not begun."""
        self.idle.clear()
        with self._ahead_lock:
            self._ahead.clear()

    def will_compile(self, program: QueryProgram) -> bool:
        return program.is_compiling or program in self._awaiting

    def compile(self, job: Job, sources: Mapping[TableName, Source]) -> None:
        """Compiles a query's kernels as soon as its columns are resident, whichever query asked for those."""
        if not job.program.is_compiling:
            detached = replace(job, evaluator=DetachedEvaluator(job.evaluator, self.background))
            self._awaiting[job.program] = detached, sources
            for program in list(self._awaiting)[:-MOST_AWAITING]:
                self._awaiting.pop(program, None)
            self._compile_awaiting()

    def compile_over(self, job: Job, tables: Tables) -> None:
        """Compiles a query's kernels for these columns. Its evaluator must outlast the query."""
        job.program.is_compiling = True
        self.start_device()
        self.background.submit(partial(self._rehearse, job, tables))

    def settle(self) -> None:
        """Waits until nothing is left to do."""
        while self.is_busy:
            self.background.join()
            time.sleep(0.001)

    def close(self) -> None:
        self.idle.close()
        self._ahead.clear()
        self._residency.stop_loads()
        self.background.close()

    def _warm_up(self) -> None:
        self._device.warm_up()
        self._executor.interpreter.look()
        self.is_device_warm = True

    def _load(
        self,
        source: Source,
        version: Version,
        columns: frozenset[str],
        expected_ms: float,
        ended: Callable[[BaseException | None], None],
    ) -> LoadTask:
        def finish(error: BaseException | None) -> None:
            ended(error)
            if error is not None:
                self._ahead.clear()  # A write or a lack of memory would stop those too.
            self._compile_awaiting()
            self._load_next_ahead()

        now, backlog_ms = time.perf_counter(), self.backlog_ms(source.name)
        expected = {name: times for name, times in self._expected.items() if self._residency.loading(name)}
        self._expected = expected | {source.name: (now, now + (backlog_ms + expected_ms) / 1e3)}
        task = self._residency.load_later(source, version, columns, lambda _: finish(None), finish)
        self._loading |= {source.name}
        return task

    def _load_next_ahead(self) -> None:
        with self._ahead_lock, suppress(IndexError):  # Another thread may empty the queue.
            if not any(map(self._residency.loading, self._loading)):
                self._load(*self._ahead.popleft(), lambda _: None)

    def _compile_awaiting(self) -> None:
        """Compiles the queries whose columns have come, and forgets those whose columns are not coming."""
        for program, (job, sources) in self._awaiting.copy().items():
            is_coming = any(map(self._residency.loading, program.columns))
            tables = self._resident(program, sources)
            if tables is None and is_coming:
                continue
            taken = self._awaiting.pop(program, None)  # Another thread may have been first.
            if taken is not None and tables is not None:
                self.compile_over(job, tables)

    def _resident(self, program: QueryProgram, sources: Mapping[TableName, Source]) -> Tables | None:
        tables = {}
        for name, columns in program.columns.items():
            # The result is discarded, so the version needs no proof.
            table = self._residency.find(name, sources[name].last_version(), columns)
            if table is None:
                return None
            tables[name] = table
        return tables

    def _rehearse(self, job: Job, tables: Tables) -> None:
        """Runs the query and discards its rows: a run may find that a guard fails, and need further kernels."""
        started = time.perf_counter()
        try:
            QueryRun(self._executor, job, tables, True).finish()
        except Exception as error:
            self._record_failure(job.program, error, started)
        finally:
            job.program.is_compiling = False

    def _record_failure(self, program: QueryProgram, error: BaseException, started: float) -> NotAccelerated:
        refusal = self._faults.refusal(error)
        program.record_failure(refusal, started)
        return refusal
