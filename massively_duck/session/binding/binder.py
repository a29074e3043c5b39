"""Answers the plan cache's questions about one query, by DuckDB's binder on the caller's own connection."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from massively_duck.plan.bound.document import has_collation, has_heavy_operator
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.derived import stored_columns, stored_table
from massively_duck.plan.functions import BUILT_IN, FunctionCatalog, Signatures
from massively_duck.session.binding import syntax
from massively_duck.session.binding.bound_plan import BoundPlan, bound_plan, check_scans
from massively_duck.session.binding.naming import reject_leaked_names
from massively_duck.session.binding.placeholders import Placeholders
from massively_duck.session.binding.scope import names_of, scope_of, signatures_of
from massively_duck.session.cache.assumptions import Assumptions
from massively_duck.session.cache.protocols import ResultSchema, Serialised
from massively_duck.session.cache.scans import Scans
from massively_duck.session.catalog import overloads
from massively_duck.session.catalog.names import may_read_clock, texts_behind
from massively_duck.session.obstacles import NO_AGGREGATE
from massively_duck.session.query import UserQuery
from massively_duck.session.session import Session
from massively_duck.session.text.classify import effect_of
from massively_duck.sources.providers.frame import Frame

if TYPE_CHECKING:
    from massively_duck.plan.operators import Node
    from massively_duck.plan.query import QueryPlan
    from massively_duck.session.binding.kernels import StatementKernels
    from massively_duck.sources.providers.provider import TableProvider

# Listing the macros costs about as much as this many binds, so after a change it waits until they have been spent.
BINDS_PER_LISTING = 16

_SET_DIFFERENCE = re.compile('"LOGICAL_(EXCEPT|INTERSECT)"')


class SessionBinder:
    """Implements the cache's `Binder`. The query's frames can be read for as long as it lives."""

    # Defaults are on the class, since a hit in the cache leaves them as they are.
    _placeholders: tuple[Placeholders, ...] = ()  # Of each text that was bound.
    _signatures: Mapping[str, Signatures] = MappingProxyType({})  # Of the functions that any of them calls.
    _over_files: Mapping[str, BoundPlan] = MappingProxyType({})  # By text, those with placeholders for files alone.
    _leaves_frame = False
    held: tuple[object, ...] = ()  # The handles through which DuckDB reads variables' frames.
    expects_files = False
    admit: Callable[[BoundPlan], None] | None = None  # Sees the first bound plan, and may raise `NotAccelerated`.

    def __init__(self, session: Session, query: UserQuery) -> None:
        self.session, self.database, self.query = session, session.database, query
        self.evaluator = session.settings.evaluator()
        self.own_scope = scope_of(session, self.evaluator)
        self.scope = self.own_scope if session.tracker.sees_committed_catalog else None

    # On a hit

    def still_holds(self, assumptions: Assumptions) -> bool:
        files, frames, signatures, _, is_checkable = assumptions
        if not is_checkable or (signatures and signatures != signatures_of(self.session, set(signatures))):
            return False
        if files and any(each.poll().lineage != version.lineage for each, version in files.items()):
            return False
        if frames:
            placeholders = self._new_placeholders()
            if not all(map(placeholders.finds_again, frames)):
                return False
            self.held += tuple(placeholders.held)
        return True

    def suits(self, plan: QueryPlan) -> bool:
        return not plan.narrow_columns or not self.database.engine.checker.has_widened(plan.narrow_columns)

    def result_schema(self, text: str) -> ResultSchema:
        query, known = self.query, self.query.schema
        reads_only_tables = bool(self._placeholders) and not any(
            each.providers or each.reads_relation for each in self._placeholders
        )
        if known and self.scope and known.catalog_version == self.scope.catalog_version and reads_only_tables:
            return ResultSchema(known.names, known.types)
        if query.execute is not None and query.has_values:
            return ResultSchema(*self.session.prepared.result_schema(query.sql, query.execute))
        if query.parameters or query.handles:
            return ResultSchema(*self.session.connection.bind(query.sql, query.parameters or None))
        if text in self._over_files:
            return self._schema_over_files(text, self._over_files[text])
        return ResultSchema(*self.session.connection.bind(text, None))

    def _schema_over_files(self, text: str, bound: BoundPlan) -> ResultSchema:
        """A bind reads the files' footers. So once DuckDB has accepted these files, their placeholders stand in."""
        connection, accepted = self.session.connection, names_of(self.session, self.own_scope).bound_files
        scans = bound.placeholders.file_scans
        if all(accepted.get(name) == scan for name, scan in scans.items()):
            schema = ResultSchema(*connection.bind(bound.bound_text, None))
            if not any("select" in name.lower() for name in schema.names):  # A subquery is named after its text.
                return schema
        schema = ResultSchema(*connection.bind(text, None))
        for name, scan in scans.items():
            accepted.keep(name, scan)
        return schema

    def is_timeless(self, text: str) -> bool:
        """False also while finding out would not pay."""
        names = names_of(self.session, self.own_scope)
        if names.macros.follows_change and names.macros.listed is None:
            names.repeats += 1
            if names.repeats < BINDS_PER_LISTING:
                return False
        return not may_read_clock(text, self._definitions())

    def texts_behind(self, text: str) -> list[str]:
        return texts_behind(text, self._definitions())

    # On a miss

    @property
    def functions(self) -> FunctionCatalog:
        return replace(self.database.function_catalog, overloaded=overloads.overloaded(self._signatures))

    @staticmethod
    def unsupported(node: Node) -> NotAccelerated | None:
        """Static, since planning leaves reference cycles that would otherwise keep the connection open."""
        # Not at the top, since a program that plans nothing should not wait for it.
        from massively_duck.physical.support import unsupported

        return unsupported(node)

    def kernels(self, bound: Serialised) -> StatementKernels:
        from massively_duck.session.binding.kernels import StatementKernels

        return StatementKernels(self.session, self.evaluator, bound.providers)

    def parse(self, text: str) -> list[dict[str, Any]]:
        return syntax.statements(self.session, text)

    def serialise_plainly(self, text: str) -> str:
        return self.session.serialiser.plan_of(text)

    def serialise(self, text: str) -> BoundPlan:
        session, query, placeholders = self.session, self.query, self._new_placeholders()
        is_expected = self.expects_files or bool(query.handles) or any(each.providers for each in self._placeholders)
        if accepted := names_of(session, self.own_scope).bound_files:
            is_expected = is_expected or any(map(partial(syntax.mentions, text.lower()), accepted))
        self._placeholders += (placeholders,)
        try:
            bound = bound_plan(session, text, self.own_scope, placeholders, is_expected)
        except NotAccelerated:
            # A cursor of ours cannot look into the caller's temporary views and macros.
            if effect_of(query.sql).may_aggregate or session.is_ours or self._hides_aggregate():
                raise
            raise NotAccelerated(NO_AGGREGATE.reason, NO_AGGREGATE.detail) from None
        plan_json = bound.plan_json
        if not has_heavy_operator(plan_json):
            raise NotAccelerated(NO_AGGREGATE.reason, NO_AGGREGATE.detail)
        if (admit := self.admit) is not None:
            self.admit = None
            admit(bound)
        default_collation = self.evaluator.environment.values["default_collation"]
        if default_collation and has_collation(plan_json):
            # What is rendered back to SQL would be bound under the default again.
            raise NotAccelerated(
                "unsupported_collation", "The query has a collation of its own beside default_collation."
            )
        if default_collation and '"VARCHAR"' in plan_json and _SET_DIFFERENCE.search(plan_json):
            raise NotAccelerated(
                "unsupported_collation", "EXCEPT or INTERSECT under default_collation is not supported."
            )
        if query.has_values or placeholders.providers:
            reject_leaked_names(session, query.sql, placeholders.inlined, plan_json, bool(placeholders.providers))
        if not self.database.freshness.is_private or session.overloads.were_created:
            self._signatures = {**signatures_of(session, overloads.called_in(plan_json)), **self._signatures}
        if placeholders.file_scans and not (
            placeholders.frames or placeholders.reads_relation or placeholders.renames_columns
        ):
            self._over_files = {**self._over_files, text: bound}
        return bound

    def scans(self, bound: Serialised, plan: QueryPlan) -> Scans:
        providers = bound.providers
        if not self.database.freshness.is_private:
            check_scans(plan, providers)
        # The remainder would name the frame by a handle that ends with this query.
        left, connection = (providers[name] for name in plan.leftover_tables), self.session.connection
        frames = {each.name: each.access(connection).from_item for each in left if isinstance(each, Frame)}
        self._leaves_frame = bool(frames)
        scanned = {name: providers[stored_table(name)] for fragment in plan.fragments for name in fragment.columns}
        needs: dict[TableProvider, frozenset[str]] = {}
        for name, columns in (each for fragment in plan.fragments for each in fragment.columns.items()):
            needs[scanned[name]] = needs.get(scanned[name], frozenset()).union(stored_columns(name, columns))
        scans = Scans.of(plan, {**providers, **scanned})
        return scans._replace(needs=needs, from_items={**scans.from_items, **frames})

    def assumptions(self) -> Assumptions:
        bound, signatures = self._placeholders, {} if self.database.freshness.is_private else self._signatures
        # A foreign overload may have come between the bind and our look at the signatures.
        is_overloaded = bool(overloads.overloaded(signatures))
        reads_unlisted = self.evaluator.environment.values["python_scan_all_frames"] == "true" or any(
            each.reads_relation for each in bound
        )
        return Assumptions(
            {files: version for each in reversed(bound) for files, version in each.file_versions.items()},
            tuple(dict.fromkeys(scan for each in bound for scan in each.frames)),
            signatures,
            calls_foreign_function=is_overloaded or not BUILT_IN.issuperset(signatures),
            is_checkable=not (is_overloaded or reads_unlisted or self._leaves_frame),
        )

    def _new_placeholders(self) -> Placeholders:
        return Placeholders(self.session, names_of(self.session, self.own_scope), self.query.handles)

    def _hides_aggregate(self) -> bool:
        session, sql = self.session, self.query.sql
        return session.may_hide_aggregate(sql) and session.hidden.is_in(sql, self._definitions())

    def _definitions(self) -> list[tuple[str, str]]:
        names = names_of(self.session, self.own_scope)
        return [*names.definitions, *names.macros.definitions(self.session.connection)]
