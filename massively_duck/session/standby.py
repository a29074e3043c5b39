"""Takes the router's place until a query is worth planning: importing the planner and the kernels is slow."""

from __future__ import annotations

import sys
import threading
from collections import deque
from functools import cache
from typing import TYPE_CHECKING

from massively_duck.machine import HostLimits
from massively_duck.plan.decline import NotAccelerated
from massively_duck.routing.admission import PlanningAllowance, Runs
from massively_duck.routing.cost.rates import Rates
from massively_duck.routing.decision import DUCKDB, HISTORY_LENGTH, Decision
from massively_duck.session.options import Options

if TYPE_CHECKING:
    from logging import Logger

    from massively_duck.cluster.cluster import Cluster
    from massively_duck.cluster.members import Members
    from massively_duck.routing.router import Router

_INHERITED: list[object] = []


class Standby:
    """Admits statements to planning and records decisions, as the router does, until `start` has made that."""

    def __init__(self, options: Options, host: HostLimits) -> None:
        self.members: Members | None = None
        self.cluster: Cluster | None = None
        if options.cluster is not None:
            from massively_duck.cluster.members import Members

            self.members = Members(options.cluster, options.device, options.memory_limit)
        elif options.device != "auto":
            from massively_duck.devices.choose import open_device

            open_device(options.device, options.memory_limit)  # Raises if it is missing.
        self.router: Router | None = None
        self.lock = threading.RLock()
        self.host = host
        self._options = options
        self.allowance, self._rates = PlanningAllowance(0, host), Rates()
        self._finished: deque[tuple[Decision, float | None]] = deque(maxlen=HISTORY_LENGTH)

    def start(self) -> Router:
        """Makes the engine and the router, once, and passes on the decisions made so far."""
        from massively_duck.engine.engine import Engine
        from massively_duck.routing.router import Router

        with self.lock:
            if self.router is None:
                engine = Engine(*self._options.local_device, self.host, self._options.column_cache)
                if self.members is not None:
                    from massively_duck.cluster.cluster import Cluster

                    self.cluster = Cluster(self.members, engine)
                self.router = Router(engine, self._options.decision_log, self.host)
            while self._finished:
                self.router.finish(*self._finished.popleft())
            return self.router

    def after_fork(self) -> None:
        """The cluster stays the parent's. Its objects are kept, since freeing them would wait for absent threads."""
        self.lock = threading.RLock()
        _INHERITED.append((self.members, self.cluster))
        self.members = self.cluster = None

    def close(self) -> None:
        if self.router is not None:
            self.router.engine.close()
        if self.cluster is not None:
            self.cluster.close()
        if self.members is not None:
            self.members.close()

    def worth_planning(self, runs: Runs | None, largest_table_rows: int) -> bool:
        if self.router is not None:
            return self.router.worth_planning(runs, largest_table_rows)
        return self.allowance.covers(runs, largest_table_rows, self._rates, 0)

    def decline(self, sql: str, refusal: NotAccelerated) -> Decision:
        return Decision(sql, DUCKDB, refusal.reason, refusal.detail)

    def finish(self, decision: Decision, elapsed_ms: float | None) -> None:
        decision.elapsed_ms = elapsed_ms
        self._finished.append((decision, elapsed_ms))
        if self.router is not None or self._options.decision_log or _is_debugging():
            self.start()


def _is_debugging() -> bool:
    logging = sys.modules.get("logging")  # Without it no level has been set.
    return logging is not None and _logger().isEnabledFor(logging.DEBUG)


@cache
def _logger() -> Logger:
    import logging

    return logging.getLogger("massively_duck")
