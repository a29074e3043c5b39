"""`arrays()` of a relation and of a connection: from the device if the rows are there, and otherwise uploaded."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import duckdb
import pyarrow as pa

from massively_duck.devices.memory import DeviceError, OutOfDeviceMemory
from massively_duck.session.dispatch import Dispatcher
from massively_duck.session.results.arrays import Description, DeviceResult, host_arrays, require_numbers
from massively_duck.session.session import Session


def of_result(session: Session, result: Any) -> dict[str, Any]:
    if isinstance(result, DeviceResult):
        return result.arrays()
    description = result.description
    return _uploaded(session, result.arrow_table(), description)


def of_execute(
    dispatcher: Dispatcher, description: Description | None, fetch_arrow: Callable[[], pa.Table | None]
) -> dict[str, Any] | None:
    """None once the rows have been fetched. It has later calls of `execute` leave their rows on the device."""
    session, held = dispatcher.session, dispatcher.held
    require_numbers(description or ())
    session.database.expects_arrays = True
    if dispatcher.executed is not None and (prepared := session.result_scan.executed) is not None:
        prepared.expects_arrays = True
    if held is not None and not held.is_fetched and isinstance(held.result, DeviceResult):
        arrays, held.is_fetched = held.result.arrays(), True
        return arrays
    table = fetch_arrow()
    return None if table is None else _uploaded(session, table, description or ())


def _uploaded(session: Session, table: pa.Table, description: Description) -> dict[str, Any]:
    arrays = host_arrays(table, description)
    try:
        return {name: session.database.engine.device.adopt_array(array) for name, array in arrays.items()}
    except OutOfDeviceMemory as error:
        raise duckdb.OutOfMemoryException(f"Out of Memory Error: The arrays do not fit. {error}") from error
    except DeviceError as error:
        raise duckdb.IOException(f"IO Error: The arrays cannot be put on the GPU; use fetchnumpy(). {error}") from error
