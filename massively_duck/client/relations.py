"""`sql()`: makes a statement's relation, and spares DuckDB's bind where the plan cache knows the query's schema."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from massively_duck import native
from massively_duck.client import native_relation, on_demand
from massively_duck.session.dispatch import Dispatcher
from massively_duck.session.query import UserQuery
from massively_duck.session.text.classify import effect_of

if TYPE_CHECKING:
    from massively_duck.session.cache.protocols import ResultSchema


def relation(dispatcher: Dispatcher, sql: Any, alias: str, parameters: Any) -> Any:
    """None for a statement that returns no rows."""
    session = dispatcher.session
    if isinstance(sql, str):
        if (known := _known_query(dispatcher, sql, parameters)) is not None:
            return native_relation.known_relation(dispatcher, known[0], alias, known[1])
        if not session.has_functions and effect_of(sql).calls_functions:
            dispatcher.install_functions(session)
    bound_under = session.database.freshness.catalog_version
    made = native.CONSTRUCTORS["sql"](native_relation.Seam(dispatcher), sql, alias=alias, params=parameters)
    # Reading back the rows of a statement that has already run is no new query.
    return native_relation.adopt(
        made, dispatcher.unrecorded() if native_relation.is_result(made) else dispatcher, bound_under
    )


def _known_query(dispatcher: Dispatcher, sql: str, parameters: Any) -> tuple[UserQuery, ResultSchema] | None:
    """None unless the plan cache has the query's plan. One that reads a variable is bound, to capture the frame."""
    session, database, text = dispatcher.session, dispatcher.session.database, native.strip_semicolons(sql)
    effect = effect_of(text)
    if effect.kind != "query" or effect.calls_functions or not isinstance(parameters, list | tuple | dict | None):
        return None
    if session.closed or database.forked or not session.tracker.is_in_autocommit:
        return None
    try:
        query = UserQuery(text, native.copied(parameters) if parameters else None)
        if not dispatcher.may_aggregate(query, effect):
            return None
        record = database.workload.find(query)
        if (
            record is None
            or record.bound_under != session.database.freshness.catalog_version
            or not session.tracker.seems_current
        ):
            return None
    except Exception:
        return None  # The usual path meets the same failure, and reports it.
    schema = on_demand.planning().known_schema(session, query)
    return None if schema is None else (query, schema)
