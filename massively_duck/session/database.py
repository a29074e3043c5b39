"""One DuckDB database: the parts that all our connections to it share, and their closing."""

from __future__ import annotations

import os
import secrets
import threading
import weakref
from collections.abc import Callable, Collection, Hashable
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import duckdb

from massively_duck.machine import HostLimits
from massively_duck.session.callers import see_through_this_package
from massively_duck.session.catalog.hidden import NameKinds
from massively_duck.session.options import Options
from massively_duck.session.planner_thread import PlannerThread
from massively_duck.session.registry import ProviderRegistry
from massively_duck.session.settings import DefaultSettings
from massively_duck.session.standby import Standby
from massively_duck.session.workload import Workload
from massively_duck.sources.connection import CountedConnection
from massively_duck.sources.freshness.database import Freshness
from massively_duck.sources.freshness.effect import Write
from massively_duck.sources.providers.provider import ProviderContext

if TYPE_CHECKING:
    from massively_duck.cluster.cluster import Cluster
    from massively_duck.engine.engine import Engine
    from massively_duck.plan.functions import FunctionCatalog
    from massively_duck.routing.decision import Decision
    from massively_duck.routing.prepared import Prepared
    from massively_duck.routing.query import PlannedQuery
    from massively_duck.routing.router import Router
    from massively_duck.session.cache.plan_cache import PlanCache
    from massively_duck.session.catalog.names import Macros
    from massively_duck.session.cluster_execution import ClusterExecution
    from massively_duck.session.execution import Execution
    from massively_duck.session.results.udfs import ResultFunctions

_databases: weakref.WeakSet[Database] = weakref.WeakSet()


class Paths(NamedTuple):
    """What can be done with a planned query: see `Execution`, `observe` and `Router.explain`."""

    start: Callable[[PlannedQuery], Execution | ClusterExecution]
    observe: Callable[[PlannedQuery, float | None], Decision]
    explain: Callable[[PlannedQuery], Decision]


class Database:
    """The router, the engine and the plan cache are made at first use, since importing them is slow."""

    def __init__(
        self,
        root: duckdb.DuckDBPyConnection,
        options: Options,
        *,
        is_private: bool,
        is_shared: bool,
        background: bool = True,
    ) -> None:
        """`root` is ours alone and outlives the users' connections. See `Freshness` and `ProviderContext`."""
        try:
            self._standby = Standby(options, HostLimits.of(root))
        except BaseException:
            root.close()
            raise
        self.gate: Standby | Router = self._standby  # Says what is worth planning, and records decisions.
        self.forked = False
        self.is_shut_down = False  # At exit its connections outlive this, and other `atexit` handlers may use them.
        self.options = options
        self.freshness = Freshness(root, is_private=is_private, is_shared=is_shared)
        self.expects_arrays = False  # The result of an `execute` has been fetched with `arrays()`.
        self.has_udfs = False  # Those of the SQL functions.
        self.before_transaction: Callable[[Database], None] = lambda _: None
        self.sessions: weakref.WeakSet[object] = weakref.WeakSet()  # Those that are open.
        self.lock = threading.RLock()
        self.closed = False

        self.providers = ProviderRegistry(ProviderContext(self.freshness, background), self._standby)
        self.defaults = DefaultSettings(self.freshness, self._standby.host)
        self.planner = PlannerThread()
        self.stand_in: tuple[tuple[str, ...], Any] | None = None  # The planner's session, after its SET statements.
        self.polled_schema: Hashable = None  # The schema's version when a poll was last made for the planner.
        self.workload = Workload()
        self.macros: Macros | None = None
        self.name_kinds = NameKinds()  # As its plain cursors see them.
        self.function_host = self.freshness.open_cursor()  # Creates the SQL functions' UDFs.
        self.function_prefix = f"massively_duck_{secrets.token_hex(4)}"  # Of their names.

        self._shut_down = weakref.finalize(
            self, _shut_down, weakref.ref(self), self._standby, self.planner, self.freshness.root, os.getpid()
        )
        _databases.add(self)
        if options.column_cache and options.route != "duckdb":
            self._start_if_columns_are_cached()

    def _start_if_columns_are_cached(self) -> None:
        """Imports the planner and starts the device in the background, since the first query is likely to want them."""
        from massively_duck.storage.column_cache.folder import holds_columns

        if holds_columns(self.options.column_cache):
            self.planner.submit(partial(_start_device, weakref.ref(self)))

    @cached_property
    def router(self) -> Router:
        router = self.gate = self._standby.start()
        router.engine.settle_planning = self.planner.settle
        return router

    @cached_property
    def engine(self) -> Engine:
        return self.router.engine

    @property
    def cluster(self) -> Cluster | None:
        """None also while nothing has been planned."""
        return self._standby.cluster

    @cached_property
    def paths(self) -> Paths:
        """Importing them is slow, so that waits for the first planned query."""
        from massively_duck.session.execution import Execution, observe

        router = self.router
        if self.cluster is None:
            return Paths(partial(Execution, router), partial(observe, router), router.explain)
        from massively_duck.routing.cluster_choice import ClusterRouter
        from massively_duck.session.cluster_execution import ClusterExecution, explain_on_cluster, observe_on_cluster

        spread = ClusterRouter(router, self.cluster)
        paths = Paths(
            partial(ClusterExecution, spread), partial(observe_on_cluster, spread), partial(explain_on_cluster, spread)
        )
        return vars(self).setdefault("paths", paths)  # type: ignore[no-any-return]

    @cached_property
    def plans(self) -> PlanCache[Prepared]:
        # Not at the top, since a program that plans nothing should not wait for the planner.
        from massively_duck.session.cache.plan_cache import PlanCache

        see_through_this_package()  # The modules just imported will lie between the caller and DuckDB's binder.
        return PlanCache(self.router.prepare)

    @cached_property
    def function_catalog(self) -> FunctionCatalog:
        from massively_duck.plan.functions import FunctionCatalog

        return vars(self).setdefault("function_catalog", FunctionCatalog())  # type: ignore[no-any-return]

    @cached_property
    def results(self) -> ResultFunctions:
        from massively_duck.session.results.udfs import ResultFunctions

        # Two threads may be here at once, and must get the same.
        return vars(self).setdefault("results", ResultFunctions(self.freshness.root))  # type: ignore[no-any-return]

    def forget_plans(self) -> None:
        if "plans" in vars(self):
            self.plans.clear()

    def stop_loads(self, background_only: bool) -> None:
        """Returns once their reads, which would hold up a write or a checkpoint, have ended."""
        if not background_only:
            self.planner.pause()
        if self._standby.router is not None:
            self._standby.router.engine.residency.stop_loads(background_only=background_only)

    def stop_loads_before(self, writes: Collection[Write]) -> None:
        """Stops background loads. An open read does not hold up an append, so that stops only its own table's."""
        if (router := self._standby.router) is None:
            return
        if self.freshness.log.has_triggers or any(write.kind != "append" for write in writes):
            self.stop_loads(background_only=True)
        else:
            router.engine.residency.stop_background_loads_of([write.table for write in writes])

    def close(self, last: CountedConnection) -> None:
        """`last` is the user's last connection, which is about to close."""
        if not self.forked:
            self.planner.close()
            # Others may keep the database open, and each opening of ours would leave more UDFs in it.
            last.remove_udfs()
            self.function_host.remove_udfs()
            if "results" in vars(self):
                self.results.remove()
        self.closed = True
        self._shut_down()
        self.stand_in = None
        self.providers.clear()
        self.freshness.frozen.clear()
        self.forget_plans()


def _start_device(reference: weakref.ref[Database]) -> None:
    """A failure here comes again, and is reported, when a query needs the engine."""
    if (database := reference()) is not None:
        with suppress(Exception):
            database.engine.prefetcher.start_device()


def _shut_down(
    reference: weakref.ref[Database], standby: Standby, planner: PlannerThread, root: CountedConnection, opened_by: int
) -> None:
    if (database := reference()) is not None:
        database.is_shut_down = True
    if os.getpid() != opened_by:
        return

    def close() -> None:
        planner.close()
        standby.close()
        with suppress(duckdb.Error):
            root.close()

    if database is None and standby.members is not None and standby.members.scheduler.may_need_this_thread():
        threading.Thread(target=close, name="massively-duck-close").start()
    else:
        close()


def _after_fork() -> None:
    """A thread of the parent may have held these locks."""
    for database in _databases:
        database.lock = threading.RLock()
        database.providers.lock = threading.RLock()
        database._standby.after_fork()
        database.forked = True
        database.freshness.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
