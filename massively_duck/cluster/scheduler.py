"""All that is asked of Dask. Requests run on the Dask client's own thread, so the caller stays free to give up."""

from __future__ import annotations

import asyncio
import concurrent.futures
import secrets
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import duckdb

from massively_duck.cluster.dask import Client, Future, HighLevelGraph, MaterializedLayer
from massively_duck.plan.decline import NotAccelerated, cause_of

ANSWER_SECONDS = 5.0

Reply = concurrent.futures.Future[Any]


class Task(NamedTuple):
    """An argument that is another task's key stands for that task's result. It runs on that worker or nowhere."""

    address: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Scheduler:
    def __init__(self, cluster: object) -> None:
        self._owns_client = isinstance(cluster, str)
        self._client: Any = _connect(cluster) if isinstance(cluster, str) else cluster
        self._listing: Reply | None = None
        self._listing_due = 0.0

    def workers(self) -> set[str]:
        """Once the scheduler has failed to answer, nobody waits for it until it answers again. One caller at a time."""
        with self._reachable():
            listing = self._listing
            if listing is None or listing.done():
                has_failed = listing is not None and (listing.cancelled() or listing.exception() is not None)
                self._listing_due = time.monotonic() + (0.0 if has_failed else ANSWER_SECONDS)
                listing = self._listing = self._start(lambda: self._client.nthreads(asynchronous=True))
            return set(listing.result(max(self._listing_due - time.monotonic(), 0.0)))

    def submit(self, task: Task) -> Future[Any]:
        with self._reachable():
            return self._client.submit(task.function, *task.arguments, key=new_key(task), workers=[task.address])

    def submit_graph(self, graph: Mapping[str, Task], wanted: Sequence[str]) -> list[Future[Any]]:
        """The other tasks' results are freed as soon as they have been read."""
        homes = {key: [task.address] for key, task in graph.items()}
        calls = {key: (task.function, *task.arguments) for key, task in graph.items()}
        layers = {"stages": MaterializedLayer(calls, annotations={"workers": homes.get})}
        with self._reachable():
            return list(self._client.get(HighLevelGraph(layers, {"stages": set()}), list(wanted), sync=False))

    def gather(self, futures: Sequence[Future[Any]]) -> Reply:
        return self._start(lambda: self._client.gather(list(futures), asynchronous=True))

    def ask(self, addresses: Collection[str], function: Callable[..., Any], *arguments: Any) -> Reply:
        """Calls a function on these workers, for a dict of its results. That takes a third of the time of a task."""
        return self._start(lambda: self._client.run(function, *arguments, workers=list(addresses)))

    def send(self, address: str, value: object) -> Reply:
        """Puts a value in that worker's memory, for a list of one future."""
        return self._start(lambda: self._client.scatter([value], [address], hash=False, asynchronous=True))

    def cancel(self, futures: Sequence[Future[Any]]) -> None:
        with suppress(NotAccelerated):
            self._start(lambda: self._client.cancel(list(futures), asynchronous=True))

    @staticmethod
    def may_need_this_thread() -> bool:
        """Whether it may be one of Dask's event loops, on which the collector can run but nothing may wait for Dask."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return False
        return threading.current_thread() is not threading.main_thread()

    def close(self) -> None:
        if self._owns_client:
            self._client.close()

    def _start(self, request: Callable[[], Awaitable[Any]]) -> Reply:
        async def reply() -> Any:
            try:
                return await request()
            except (concurrent.futures.CancelledError, asyncio.CancelledError):
                raise OSError("it was cancelled") from None

        with self._reachable():
            return asyncio.run_coroutine_threadsafe(reply(), self._client.loop.asyncio_loop)

    @contextmanager
    def _reachable(self) -> Iterator[None]:
        try:
            if self._client.status != "running":
                raise OSError(f"its client is {self._client.status}")
            yield
        except (OSError, RuntimeError, concurrent.futures.CancelledError) as error:
            cause = cause_of(error) or "it did not answer in time"
            raise NotAccelerated("cluster_unreachable", f"The Dask scheduler cannot be reached: {cause}.") from None


def new_key(task: Task) -> str:
    return f"massively_duck_{task.function.__name__}-{secrets.token_hex(16)}"


def _connect(address: str) -> Any:
    try:
        return Client(address, timeout=ANSWER_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise duckdb.ConnectionException(
            f"Connection Error: No Dask scheduler answers at {address}: {cause_of(error)}. Start one, or unset cluster."
        ) from None
