"""Serves one client database on a worker, and watches for its cancelled tasks and its departure."""

from __future__ import annotations

import atexit
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from massively_duck.cluster.arrow_sql import TaskSql
from massively_duck.cluster.messages import Loaded, Pins, Rows, RowsOrRefusal, Shard, StageTask, joined
from massively_duck.cluster.worker.engine import WorkerEngine
from massively_duck.plan.decline import NotAccelerated

WATCH_SECONDS = 0.05

_watching: dict[threading.Thread, Host] = {}


class Cancellation:
    """Dask marks a running task as cancelled, and leaves it to stop by itself."""

    def __init__(self) -> None:
        self.is_cancelled = False
        self.interrupt: Callable[[], None] = lambda: None

    def check(self) -> None:
        if self.is_cancelled:
            raise duckdb.InterruptException("INTERRUPT Error: Interrupted!")


class Host:
    """It is made by a task, and lasts while the client keeps that task's future. So a client's crash frees it too."""

    def __init__(self, worker: Any, device: str, memory_limit: int | None, on_close: Callable[[], object]) -> None:
        self.engine = WorkerEngine(device, memory_limit, worker.state.nthreads)
        self.device = self.engine.engine.device.name
        self._worker, self._lease, self._on_close = worker, worker.get_current_task(), on_close
        self._running: dict[str, Cancellation] = {}
        self._closing, self._is_open = threading.Lock(), True
        thread = threading.Thread(target=self._watch, name="massively-duck-watch", daemon=True)
        thread.start()
        _watching[thread] = self

    @contextmanager
    def running(self, key: str) -> Iterator[Cancellation]:
        self._running[key] = cancellation = Cancellation()
        try:
            yield cancellation
        finally:
            del self._running[key]

    def load(
        self, shard: Shard, columns: Collection[str], pins: Pins, rows: pa.Table | None, cancellation: Cancellation
    ) -> Loaded | NotAccelerated:
        try:
            return self.engine.load(shard, columns, rows, pins, cancellation.check)
        except Exception as error:
            return self._refusal(error)

    def run(
        self, task: StageTask, origins: Sequence[int], received: Sequence[RowsOrRefusal], cancellation: Cancellation
    ) -> RowsOrRefusal:
        if refusal := next((each for each in received if isinstance(each, NotAccelerated)), None):
            return refusal
        inputs, reports = joined(origins, received)
        sql = TaskSql(self.engine.database, task.settings, cancellation.check)
        cancellation.interrupt = sql.interrupt
        try:
            cancellation.check()
            tables, reports[task.key, task.partition] = self.engine.run(task, inputs, sql)
        except Exception as error:
            return self._refusal(error)
        return Rows(tables, reports)

    def cancel(self, key: str) -> None:
        if (cancellation := self._running.get(key)) is not None:
            cancellation.is_cancelled = True
            cancellation.interrupt()

    def close(self) -> None:
        with self._closing:
            if self._is_open:
                self._is_open = False
                self._on_close()
                while keys := list(self._running):
                    for key in keys:
                        self.cancel(key)
                    time.sleep(WATCH_SECONDS)
                self.engine.close()

    def _refusal(self, error: Exception) -> NotAccelerated:
        refusal = self.engine.engine.faults.refusal(error)
        return NotAccelerated(refusal.reason, f"On the worker at {self._worker.address}: {refusal.detail}")

    def _watch(self) -> None:
        while self._is_open:
            time.sleep(WATCH_SECONDS)
            # DuckDB forgets an interrupt that comes just before a statement starts, so each is repeated.
            for key, cancellation in list(self._running.items()):
                if cancellation.is_cancelled or self._state(key) == "cancelled":
                    self.cancel(key)
            if self._state(self._lease) not in ("executing", "memory"):
                self.close()
        self.close()  # Waits for another thread's.
        _watching.pop(threading.current_thread(), None)

    def _state(self, key: str) -> str | None:
        task = self._worker.state.tasks.get(key)
        return None if task is None else str(task.state)


@atexit.register
def _close_all() -> None:
    """The process would abort if it ended while a thread was closing an engine's database."""
    for thread, host in _watching.copy().items():
        host.close()
        thread.join()
