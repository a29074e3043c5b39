"""The loads that are under way, and how they are stopped."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import TypeVar

import duckdb

from massively_duck.plan.names import TableName
from massively_duck.sources.source import Reading, SourceChanged

# How long a waiting load goes without looking for an interrupt.
POLL_SECONDS = 0.01

T = TypeVar("T")


def once_done(future: Future[T], check_interrupt: Callable[[], None] = lambda: None) -> Future[T]:
    """Polls, since a wait with no timeout sleeps through a Ctrl-C that came just before it, or to another thread."""
    while not future.done():
        check_interrupt()
        wait([future], POLL_SECONDS)
    return future


class LoadTask:
    """One request for columns, which another thread may stop."""

    def __init__(self, table: TableName | None, check_interrupt: Callable[[], None], background: bool) -> None:
        self.table = table  # None for a read that loads nothing.
        self.background = background
        self.thread = None if background else threading.current_thread()
        self.columns: frozenset[str] = frozenset()  # Known only of a load in the background.
        self.reading: Reading | None = None
        self.share_read = 0.0  # Of the rows that are expected.
        self.priced_weights: Mapping[tuple[TableName, str], float] = {}  # As the loader knew them when it was asked.
        self.ended = threading.Event()
        self._check_interrupt = check_interrupt
        self._stopped = False

    def check(self) -> None:
        """Raises if the query was interrupted or the task was stopped."""
        self._check_interrupt()
        if self._stopped:
            raise SourceChanged("The load was stopped.")

    def stop(self) -> None:
        self._stopped = True
        if (reading := self.reading) is not None:
            # The read may have just ended and closed its cursor.
            with suppress(duckdb.Error):
                reading.interrupt()


class LoadTasks:
    """The running load tasks of one database. One task at a time loads each table."""

    def __init__(self) -> None:
        self.closed = False
        self._changed = threading.Condition()
        self._tasks: list[LoadTask] = []
        self._loading: set[TableName | None] = set()
        self._threads: list[threading.Thread] = []

    def begin(self, table: TableName | None, check_interrupt: Callable[[], None], background: bool = False) -> LoadTask:
        task = LoadTask(table, check_interrupt, background)
        with self._changed:
            self._tasks.append(task)
            if self.closed:
                task.stop()
        return task

    def end(self, task: LoadTask) -> None:
        with self._changed:
            if task in self._tasks:
                self._tasks.remove(task)
        task.ended.set()

    @contextmanager
    def turn(self, task: LoadTask) -> Iterator[None]:
        """Waits for the table's other task, whose columns may well be the ones wanted."""
        mine = False
        try:
            with self._changed:
                task.check()
                while task.table in self._loading:
                    self._changed.wait(POLL_SECONDS)
                    task.check()
                mine = True
                self._loading.add(task.table)
            yield
        finally:
            if mine:
                with self._changed:
                    self._loading.discard(task.table)
                    self._changed.notify_all()

    def launch(self, task: LoadTask, work: Callable[[], None]) -> None:
        """Runs `work`, which must end the task, on a thread of its own."""
        # A daemon, since the interpreter would otherwise wait for the whole load before the exit hook could stop it.
        task.thread = threading.Thread(target=work, name="massively-duck-load", daemon=True)
        with self._changed:
            try:
                task.thread.start()
            except RuntimeError:
                self.end(task)
                raise
            self._threads = [*(thread for thread in self._threads if thread.is_alive()), task.thread]

    def background_loads(self, table: TableName) -> list[LoadTask]:
        return [task for task in self._tasks[:] if task.background and task.table == table]

    def awaited(self, table: TableName) -> frozenset[str]:
        """The columns that its background loads want. Any load also gives the number of rows, which has no name."""
        loads = [task.columns for task in self.background_loads(table)]
        return frozenset({""}).union(*loads) if loads else frozenset()

    def any_in_background(self) -> bool:
        return any(task.background for task in self._tasks[:])

    def stop(self, chosen: Callable[[LoadTask], bool]) -> None:
        """Stops the chosen tasks, and waits until those of other threads have ended."""
        if not self._tasks:
            return
        me = threading.current_thread()
        tasks = [task for task in self._tasks[:] if chosen(task)]
        for task in tasks:
            task.stop()
        for task in tasks:
            # DuckDB forgets an interrupt that comes just before a read starts.
            while task.thread is not me and not task.ended.wait(POLL_SECONDS):
                task.stop()

    def close(self) -> None:
        with self._changed:
            self.closed = True
        self.stop(lambda _: True)
        for thread in self._threads[:]:
            if thread is not threading.current_thread():
                thread.join()
