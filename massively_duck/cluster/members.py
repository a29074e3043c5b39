"""The workers that have an engine for this database, and the partitions that each of them holds."""

from __future__ import annotations

import logging
import math
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import suppress
from typing import Any, NamedTuple

import duckdb

from massively_duck.cluster import tasks
from massively_duck.cluster.dask import Future
from massively_duck.cluster.reasons import WORKER_LOST
from massively_duck.cluster.scheduler import ANSWER_SECONDS, Reply, Scheduler, Task
from massively_duck.plan.decline import NotAccelerated, cause_of

logger = logging.getLogger("massively_duck")

# How long connecting waits for the workers to start their engines. Any that takes longer joins later.
OPENING_SECONDS = 60.0
# The list of workers is asked for again when it is this old, between queries and while one waits.
FRESH_SECONDS = 0.5
POLL_SECONDS = 0.02


class Worker(NamedTuple):
    address: str
    device: str
    threads: int


class Members:
    """Tasks are tied to their workers, so that shards stay. One whose worker has gone is noticed by `wait`."""

    def __init__(self, cluster: object, device: str, memory_limit: int | None) -> None:
        self.scheduler = Scheduler(cluster)
        self.token = secrets.token_hex(8)  # Names this database's engine on each worker.
        self._opening = self.token, tasks.versions(), device, memory_limit
        self._lock = threading.RLock()
        self._leases: dict[str, Future[Any]] = {}  # Each keeps one worker's engine open.
        self._workers: dict[str, Worker] = {}
        self._errors: dict[str, str] = {}
        self._slots: tuple[str, ...] = ()
        self._asked_at = -math.inf
        try:
            self._open_all()
        except BaseException:
            self.close()
            raise

    def slots(self) -> tuple[Worker, ...]:
        """The worker of each partition. A departed one's partitions go to the others, until a new one takes them."""
        with self._lock:
            self._refresh()
            if not self._workers:
                detail = next(iter(self._errors.values()), "The cluster has no worker that is ready.")
                raise NotAccelerated("no_workers", detail)
            self._slots = rebalanced(self._slots, list(self._workers))
            return tuple(self._workers[address] for address in self._slots)

    def addresses(self) -> list[str]:
        with self._lock:
            self._refresh()
            return list(self._workers)

    def wait(self, reply: Reply, needed: Collection[str], check_interrupt: Callable[[], None]) -> Any:
        """Its result. Raises `NotAccelerated` as soon as one of the `needed` workers has gone."""
        while not wait([reply], POLL_SECONDS).done:
            check_interrupt()
            if gone := set(needed).difference(self.addresses()):
                raise NotAccelerated(WORKER_LOST, f"The worker at {min(gone)} was lost during the query.")
        try:
            return reply.result()
        except Exception as error:
            cause = f"{type(error).__name__}: {cause_of(error)}"
        self._wait_for_a_departure(needed, check_interrupt)
        raise NotAccelerated(WORKER_LOST, f"A worker was lost during the query: {cause}.")

    def gather(
        self, futures: Sequence[Future[Any]], needed: Collection[str], check_interrupt: Callable[[], None]
    ) -> list[Any]:
        """As `wait`, for tasks. They are cancelled if it fails."""
        try:
            return list(self.wait(self.scheduler.gather(futures), needed, check_interrupt))
        except BaseException:
            self.scheduler.cancel(futures)
            raise

    def ask_all(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """The answers of this database's engines, or none if they take too long or a worker is lost meanwhile."""
        with suppress(Exception):
            if addresses := self.addresses():
                return dict(self.scheduler.ask(addresses, function, self.token, *arguments).result(ANSWER_SECONDS))
        return {}

    def close(self) -> None:
        """Returns once the workers have freed their memory."""
        self.ask_all(tasks.close_engine)
        self._leases.clear()
        self._workers.clear()
        self.scheduler.close()

    def _wait_for_a_departure(self, needed: Collection[str], check_interrupt: Callable[[], None]) -> None:
        """A request can fail before the scheduler knows why, and another attempt would then fail alike."""
        deadline = time.monotonic() + FRESH_SECONDS
        while time.monotonic() < deadline:
            self._asked_at = -math.inf
            if set(needed).difference(self.addresses()):
                return
            check_interrupt()
            time.sleep(POLL_SECONDS)

    def _open_all(self) -> None:
        """The workers that are there at first must all be usable, so that a fault of the set-up shows at once."""
        deadline = time.monotonic() + OPENING_SECONDS
        try:
            self._refresh(warns=False)
            while self._opening_workers() and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS / 4)
                self._refresh(warns=False)
        except NotAccelerated as refusal:
            raise duckdb.ConnectionException(f"Connection Error: {refusal.detail}") from None
        if self._errors:
            raise duckdb.ConnectionException(f"Connection Error: {next(iter(self._errors.values()))}")

    def _opening_workers(self) -> list[str]:
        return sorted(self._leases.keys() - self._workers.keys() - self._errors.keys())

    def _refresh(self, warns: bool = True) -> None:
        if time.monotonic() - self._asked_at > FRESH_SECONDS:
            present = self.scheduler.workers()
            self._asked_at = time.monotonic()
            for address, lease in list(self._leases.items()):
                # A worker that has been restarted at the same address has lost the lease's result.
                if address not in present or (address in self._workers and lease.status != "finished"):
                    self._forget(address)
            for address in sorted(present - self._leases.keys()):
                self._leases[address] = self.scheduler.submit(Task(address, tasks.open_engine, self._opening))
        for address in self._opening_workers():
            if self._leases[address].done():
                self._admit(address, warns)

    def _admit(self, address: str, warns: bool) -> None:
        try:
            facts = self._leases[address].result(ANSWER_SECONDS)
        except (TimeoutError, CancelledError):
            self._forget(address)
            return
        except Exception as error:
            facts = {"error": f"{type(error).__name__}: {cause_of(error)}. Install the client's massively-duck there."}
        if "error" not in facts:
            self._workers[address] = Worker(address, facts["device"], facts["threads"])
            return
        self._errors[address] = f"The worker at {address} cannot be used: {facts['error']}"
        if warns:
            logger.warning("%s", self._errors[address])

    def _forget(self, address: str) -> None:
        for known in (self._leases, self._workers, self._errors):
            known.pop(address, None)


def rebalanced(slots: tuple[str, ...], addresses: Sequence[str]) -> tuple[str, ...]:
    """Moves as few partitions as it can. There are more of them only when there are more workers than partitions."""
    if set(slots) == set(addresses):
        return slots
    placed: list[str | None] = [address if address in addresses else None for address in slots]
    placed += [None] * (len(addresses) - len(slots))
    while True:
        held = Counter(placed)
        idlest, busiest = min(addresses, key=held.__getitem__), max(addresses, key=held.__getitem__)
        if None not in placed and held[busiest] - held[idlest] < 2:
            return tuple(filter(None, placed))
        placed[placed.index(None if None in placed else busiest)] = idlest
