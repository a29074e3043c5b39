"""DuckDB's relations, made to run through this library.

A relation is pure Python over a few private methods of its connection. Ours is the same object with the same plain
connection inside, so DuckDB takes it wherever it takes its own; only the methods that run a statement are diverted.
"""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import duckdb
from duckdb import _relation

from massively_duck import native
from massively_duck.client.on_demand import is_frame
from massively_duck.native import BATCH_SIZE, CONSTRUCTORS
from massively_duck.session.callers import callers_variable
from massively_duck.session.query import KnownSchema, UserQuery
from massively_duck.session.results.delivery import ARRAYS, Delivery

if TYPE_CHECKING:
    from massively_duck.session.dispatch import Dispatcher

_PlainRelation: Any = duckdb.DuckDBPyRelation
_FIELDS = tuple(name for name in _PlainRelation.__slots__ if name not in ("__weakref__", "_con"))

_RANDOM_ALIAS = re.compile(r'(?<=")(?:unnamed_relation|JOIN_RELATION|CROSS_PRODUCT_RELATION)_[0-9a-f]{16}(?=")')
_FRAME_ALIAS = re.compile(r'"__duckdb_source\w+" AS ("\w+_[0-9a-f]{16}")')
_HANDLE = re.compile(r'(?<=")__duckdb_source\w+(?=")')


class Seam:
    """What DuckDB's relation code sees as its connection while it may run a statement."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._raw = dispatcher.session.connection.raw

    def __getattr__(self, name: str) -> Any:
        return getattr(self._raw, name)

    def _submit(self, sql: str, values: Any = None, format: str = "rows", batch_size: int = BATCH_SIZE) -> Any:
        return self._dispatcher.submit(UserQuery(sql, values), Delivery(format, batch_size))

    def _prepare_script(self, sql: str, values: Any = None, *, with_statement: bool = False) -> tuple[Any, ...]:
        return self._dispatcher.run_all_but_last(sql, values)[: 4 if with_statement else 3]

    def _bind(self, sql: Any, **options: Any) -> Any:
        frozen, bind = self._dispatcher.session.connection.frozen, partial(self._raw._bind, sql, **options)
        signature = frozen.with_stand_ins(getattr(sql, "query", sql), bind) if frozen else bind()
        if options.get("capture"):
            for name, handle in signature[5]:
                self._remember(handle, callers_variable(name))
        return signature

    def _register_source(self, source: object, name: str | None = None) -> Any:
        hold = self._dispatcher.session.connection.hold
        return self._remember(hold(source) if name is None else self._raw._register_source(source, name), source)

    def _register_map(self, function: Any, schema: object, input_sql: str) -> Any:
        return self._remember_query(self._raw._register_map(function, schema, input_sql), input_sql)

    def _create_view(self, *arguments: Any, **options: Any) -> None:
        self._dispatcher.change_schema(lambda: self._raw._create_view(*arguments, **options))

    def _remember(self, handle: Any, source: Any) -> Any:
        session = self._dispatcher.session
        if (query := native.relation_sql(source, self._raw)) is not None:
            self._remember_query(handle, query)
        elif handle.name not in session.frames and is_frame(source):
            session.remember_frame(handle.name, source)
            weakref.finalize(handle, session.frames.pop, handle.name, None)
        return handle

    def _remember_query(self, handle: Any, sql: str) -> Any:
        queries = self._dispatcher.session.hidden.queries
        queries[handle.name] = sql
        weakref.finalize(handle, queries.pop, handle.name, None)
        return handle


class Relation(duckdb.DuckDBPyRelation):
    __slots__ = ("_bound_under", "_dispatcher", "_query")
    _dispatcher: Dispatcher
    _bound_under: Hashable
    _query: UserQuery | None

    def pl(self, batch_size: int = BATCH_SIZE, *, lazy: bool = False) -> Any:
        """Execute and fetch all rows as a Polars DataFrame, or with `lazy` return a LazyFrame that will."""
        frame = super().pl(batch_size, lazy=lazy)
        if not lazy:
            return frame
        from duckdb.polars_io import duckdb_source

        # DuckDB's frame reads a plain relation. A projection gives ours the same unique names.
        return duckdb_source(self.project("*"), frame.collect_schema())

    def _derive(self, step: Any, *others: Any, **options: Any) -> Any:
        dispatcher = self._dispatcher
        if not dispatcher.accelerates:  # Rows that are only read back, until they are combined with a query's.
            ours = (other._dispatcher for other in others if isinstance(other, Relation))
            dispatcher = next((each for each in ours if each.accelerates), dispatcher)
        return adopt(_PlainRelation._derive(self, step, *others, **options), dispatcher)

    def _submit(self, format: str = "rows", batch_size: int = BATCH_SIZE) -> Any:
        return self._dispatcher.submit(self._query or self._as_query(), Delivery(format, batch_size))

    def arrays(self) -> dict[str, Any]:
        """Runs the query, and gives an array for each column: CuPy's on a CUDA device, and otherwise NumPy's."""
        from massively_duck.client.arrays import of_result  # It imports NumPy and PyArrow.

        return of_result(self._dispatcher.session, self._dispatcher.submit(self._query or self._as_query(), ARRAYS))

    def _as_query(self) -> UserQuery:
        schema = KnownSchema(self._bound_under, *self._schema)
        if type(self._step) is _relation.Sql and not self._captured:
            return UserQuery(self._step.text, self._params, schema)
        sql, values = self._statement()
        if not any(map(_RANDOM_ALIAS.search, schema.names)):
            sql = _with_steady_aliases(sql)
        for number, alias in enumerate(dict.fromkeys(_FRAME_ALIAS.findall(sql))):
            if not any(alias.strip('"') in name for name in schema.names):
                sql = sql.replace(alias, f'"__frame_{number}"')
        handles = () if any(map(_HANDLE.search, schema.names)) else dict.fromkeys(_HANDLE.findall(sql))
        frames = [name for name in handles if name in self._dispatcher.session.frames]
        return UserQuery(sql, values, schema, {f"__duckdb_source_{number}": name for number, name in enumerate(frames)})


def _with_steady_aliases(sql: str) -> str:
    """So that the same chain, built again, finds its plan in the cache."""
    numbers: dict[str, int] = {}
    return _RANDOM_ALIAS.sub(lambda alias: f"__relation_{numbers.setdefault(alias[0], len(numbers))}", sql)


def _diverted(name: str) -> Callable[..., Any]:
    method = getattr(_PlainRelation, name)

    def run(self: Relation, *arguments: Any, **options: Any) -> Any:
        twin = _copy(self, _PlainRelation, Seam(self._dispatcher))
        result = method(twin, *arguments, **options)
        return self if result is twin else adopt(result, self._dispatcher)

    run.__name__, run.__doc__, run.__wrapped__ = name, method.__doc__, method  # type: ignore[attr-defined]
    return run


# Every other method that runs a statement, or makes a relation without deriving it.
DIVERTED = ("_write", "_copy", "insert", "update", "create_view", "to_view", "explain", "query", "materialize", "map")
for _name in DIVERTED:
    setattr(Relation, _name, _diverted(_name))


def _copy(relation: Any, kind: Any, connection: object) -> Any:
    copy = object.__new__(kind)
    for field in _FIELDS:
        setattr(copy, field, getattr(relation, field))
    copy._con = connection
    return copy


def adopt(result: Any, dispatcher: Dispatcher, bound_under: Hashable = None) -> Any:
    """Makes a plain relation ours. `bound_under` is the state of the catalog in which its schema was found."""
    if type(result) is not _PlainRelation:
        return result
    relation = _copy(result, Relation, dispatcher.session.connection.raw)
    relation._dispatcher, relation._bound_under, relation._query = dispatcher, bound_under, None
    return relation


def known_relation(dispatcher: Dispatcher, query: UserQuery, alias: str, schema: tuple[list[str], list[Any]]) -> Any:
    """The relation of a query whose schema is known without a bind. It binds if it is asked for its schema."""
    step = _relation.Sql(query.sql, native.markers(query.sql) if query.parameters else ())
    raw, values = dispatcher.session.connection.raw, query.parameters
    relation: Any = Relation._make(raw, step, alias=alias or None, params=values, schema=(schema[0], schema[1]))
    relation._dispatcher, relation._bound_under, relation._query, relation._version = dispatcher, None, query, -1
    return relation


def captures_of(relation: Any, sql: str) -> tuple[list[str], Any] | None:
    """The variables that the relation of this one query has captured, if any, and its schema."""
    is_of_sql = relation is not None and type(relation._step) is _relation.Sql and relation._step.text == sql
    return ([name for name, _ in relation._captured], relation._schema) if is_of_sql and relation._captured else None


def capture(relation: Any, variables: Mapping[str, object]) -> tuple[tuple[str, str], ...]:
    """Has a known relation read these variables' frames as if a bind had captured them. Returns names and handles."""
    relation._handles = tuple(map(Seam(relation._dispatcher)._register_source, variables.values()))
    relation._captured = tuple((name, handle.name) for name, handle in zip(variables, relation._handles, strict=True))
    return relation._captured  # type: ignore[no-any-return]


def query_of(relation: Relation) -> UserQuery:
    return relation._as_query()


def with_query(relation: Any, query: UserQuery, schema: tuple[list[str], list[Any]]) -> Any:
    relation._query, relation._schema = query, (schema[0], schema[1])
    return relation


def listing(dispatcher: Dispatcher, table: object) -> Any:
    """A relation over an Arrow table of ours. Queries on it are no decisions, and so leave what it lists as it is."""
    raw = dispatcher.session.connection.raw
    return adopt(CONSTRUCTORS["from_arrow"](raw, table), dispatcher.unrecorded())


def is_result(relation: Any) -> bool:
    return relation is not None and isinstance(relation._step, _relation.Held)
