"""DuckDB's module-level functions, on our default connection or the one given as `connection`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from massively_duck import original
from massively_duck.client import native_relation
from massively_duck.client.connection import Connection
from massively_duck.client.opening import chosen_default, connect, default_connection, load, set_default_connection


def _given_connection(options: dict[str, Any]) -> Any:
    connection = options.pop("connection", None)
    return default_connection() if connection is None else connection


def _method(name: str) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        member = getattr(_given_connection(options), name)
        return member if name in ("description", "rowcount") else member(*arguments, **options)

    call.__name__, call.__doc__ = name, original.FUNCTIONS[name].__doc__
    return call


def _csv_reader(name: str) -> Callable[..., Any]:
    """These alone also take the connection as `conn`."""
    method = _method(name)

    def call(*arguments: Any, connection: Any = None, conn: Any = None, **options: Any) -> Any:
        return method(*arguments, **options, connection=conn if connection is None else connection)

    call.__name__, call.__doc__ = name, method.__doc__
    return call


def _plain_method(name: str) -> Callable[..., Any]:
    """One that our connection only passes on, such as `list_type`, need not wait for the default to be wrapped."""
    function = original.FUNCTIONS[name]

    def call(*arguments: Any, connection: Any = None, **options: Any) -> Any:
        connection = chosen_default() if connection is None else connection
        plain = connection._raw if type(connection) is Connection else connection
        return function(*arguments, **options, connection=plain)

    call.__name__, call.__doc__ = name, function.__doc__
    return call


def _over_a_frame(name: str) -> Callable[..., Any]:
    function = original.FUNCTIONS[name]

    def call(*arguments: Any, **options: Any) -> Any:
        connection = _given_connection(options)
        if type(connection) is not Connection:
            return function(*arguments, **options, connection=connection)
        if name == "df" and not arguments and "df" not in options:
            return connection.df(**options)
        made = function(*arguments, **options, connection=native_relation.Seam(connection._dispatcher))
        return native_relation.adopt(made, connection._dispatcher)

    call.__name__, call.__doc__ = name, function.__doc__
    return call


INTERFACE: dict[str, Any] = {
    **{name: _method(name) if name in vars(Connection) else _plain_method(name) for name in original.METHODS},
    **{name: _csv_reader(name) for name in ("read_csv", "from_csv_auto")},
    **{name: _over_a_frame(name) for name in original.OVER_A_FRAME},
    **{member.__name__: member for member in (Connection, connect, default_connection, load, set_default_connection)},
}
