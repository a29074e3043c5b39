"""A text's bound plan, as DuckDB serialises it, and the sources that its scans read."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.derived import DerivedColumn, stored_columns, stored_table
from massively_duck.plan.names import TableName
from massively_duck.session.binding import providers
from massively_duck.session.binding.placeholders import Placeholders
from massively_duck.session.binding.scope import Scope
from massively_duck.session.binding.syntax import load_json
from massively_duck.session.session import Session
from massively_duck.sources.providers.provider import TableProvider
from massively_duck.sources.providers.table import Table

if TYPE_CHECKING:
    from massively_duck.plan.query import QueryPlan

_FAILED = '{"error":true'
_STRING = r'"(?:[^"\\]|\\.)*+"'
# A sequence has a qualified name too, but under other fields.
_SCANNED = re.compile(rf'"result_ids":\[\],"qualified_name":\{{"path":(\[{_STRING}(?:,{_STRING})*+\])')


class BoundPlan(NamedTuple):
    plan_json: str
    tables: dict[TableName, Table]  # By their names in the plan.
    placeholders: Placeholders
    bound_text: str  # With the placeholders.

    @property
    def renamed(self) -> dict[TableName, TableName]:
        return {name: table.name for name, table in self.tables.items() if name != table.name}

    @property
    def providers(self) -> dict[TableName, TableProvider]:
        return {provider.name: provider for provider in (*self.tables.values(), *self.placeholders.providers)}


def bound_plan(
    session: Session, text: str, scope: Scope, placeholders: Placeholders, expect_placeholders: bool = False
) -> BoundPlan:
    """Raises `NotAccelerated`. Expecting placeholders spares the attempt to bind the text without them."""
    replaced = text
    plan_json = None if expect_placeholders else session.serialiser.plan_of(text)
    if plan_json is None or plan_json.startswith(_FAILED):
        try:
            replaced = placeholders.replace(text)
        except NotAccelerated:
            # The expectation may be wrong, and a text that needs no placeholder must not be declined for their sake.
            if plan_json is None and not placeholders.providers:
                plan_json = session.serialiser.plan_of(text)
            if plan_json is None or plan_json.startswith(_FAILED):
                raise
        if plan_json is None or replaced != text:
            plan_json = session.serialiser.plan_of(replaced)
    placeholders.reject_virtual_columns(plan_json)
    if plan_json.startswith(_FAILED):
        cause = json.loads(plan_json)["error_message"].splitlines()[0].rstrip(".")
        if "serializ" in cause.lower():
            raise NotAccelerated("source", "The query reads something other than tables, Parquet, CSV or data frames.")
        raise NotAccelerated("no_plan", f"DuckDB gave no plan: {cause}.")

    tables, checked_under = {}, scope if session.tracker.sees_committed_catalog else None
    for listed in set(_SCANNED.findall(plan_json)):
        path = tuple(json.loads(listed))
        if len(path) != 3:
            raise NotAccelerated("source", f"{'.'.join(path)} is in a nested schema.")
        tables[TableName(*path)] = providers.table(session, path, checked_under)
    if placeholders.providers:
        plan = load_json(plan_json)
        placeholders.restore(plan)
        plan_json = json.dumps(plan, separators=(",", ":"))
    return BoundPlan(plan_json, tables, placeholders, replaced)


def check_scans(plan: QueryPlan, by_name: Mapping[TableName, TableProvider]) -> None:
    """A foreign connection may have altered a table after our last poll, and before the bind."""
    from massively_duck.plan.operators import Scan
    from massively_duck.plan.traverse import nodes

    for node in (node for fragment in plan.fragments for node in nodes(fragment.root)):
        if isinstance(node, Scan):
            provider = by_name[stored_table(node.table)]
            # A derived column's name holds the types that it was bound for, so under others it is not yet resident.
            own = [(ref, name) for ref, name in node.columns if not isinstance(name, DerivedColumn)]
            is_known = provider.columns.keys() >= set(stored_columns(node.table, [name for _, name in node.columns]))
            if not is_known or any(provider.columns[name] != ref.type for ref, name in own):
                raise NotAccelerated("source_changed", f"{provider.label} was altered while the query was planned.")
