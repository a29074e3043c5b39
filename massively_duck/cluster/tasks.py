"""The functions that Dask calls on a worker. The scheduler imports this file too, so each imports the rest itself.

Their requests come pickled, so that Dask does not search them for keys. It supplies `dask_worker` itself.
"""

from __future__ import annotations

import asyncio
import hashlib
import pickle
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from massively_duck.cluster.dask import get_worker
from massively_duck.cluster.reasons import NOT_HELD
from massively_duck.plan.decline import NotAccelerated

if TYPE_CHECKING:
    import pyarrow as pa

    from massively_duck.cluster.messages import Loaded, RowsOrRefusal
    from massively_duck.cluster.worker.host import Host

_CLOSED = NOT_HELD, "A worker has freed this connection's columns."

_hosts: dict[tuple[str, str], Host] = {}  # By worker too, since several may share a process.


@cache
def versions() -> dict[str, str]:
    """Plans travel as pickles of this package's classes, so its very source must be the same."""
    digest, package = hashlib.sha256(), Path(__file__).parents[1]
    for path in sorted(package.rglob("*.py")):
        digest.update(path.read_bytes())
    return {"massively_duck": f"source {digest.hexdigest()[:12]}", "DuckDB": duckdb.__version__}


def open_engine(token: str, wanted: Mapping[str, str], device: str, memory_limit: int | None) -> dict[str, Any]:
    """It takes and returns only plain values, which any other version can read."""
    for name, version in wanted.items():
        if (own := versions()[name]) != version:
            return {"error": f"it has {name} {own}, and the client has {version}. Install the same on both."}
    from massively_duck.cluster.worker.host import Host
    from massively_duck.devices.memory import DeviceError

    worker = get_worker()
    key = worker.address, token
    try:
        host = _hosts[key] = Host(worker, device, memory_limit, lambda: _hosts.pop(key, None))
    except (DeviceError, ValueError) as error:
        return {"error": str(error)}
    return {"device": host.device, "threads": worker.state.nthreads}


def load(token: str, request: bytes, rows: pa.Table | None) -> Loaded | NotAccelerated:
    worker = get_worker()
    if (host := _hosts.get((worker.address, token))) is None:
        return NotAccelerated(*_CLOSED)
    shard, columns, pins = pickle.loads(request)
    with host.running(worker.get_current_task()) as cancellation:
        return host.load(shard, columns, pins, rows, cancellation)


def run(token: str, request: bytes, *received: RowsOrRefusal) -> RowsOrRefusal:
    """`request` has the task, and for each of `received` the number of the stage that made it."""
    worker = get_worker()
    if (host := _hosts.get((worker.address, token))) is None:
        return NotAccelerated(*_CLOSED)
    task, origins = pickle.loads(request)
    with host.running(worker.get_current_task()) as cancellation:
        return host.run(task, origins, received, cancellation)


def pick(rows: RowsOrRefusal, partition: int) -> RowsOrRefusal:
    """Runs where the rows are, so that only one partition's share travels to it."""
    return rows if isinstance(rows, NotAccelerated) else type(rows)([rows.tables[partition]], rows.reports)


async def run_at_once(token: str, key: str, requests: bytes, dask_worker: Any) -> list[RowsOrRefusal]:
    """`requests` has each worker's tasks, none of which reads another's rows. `interrupt` stops them by the `key`."""
    own = pickle.loads(requests)[dask_worker.address]
    if (host := _hosts.get((dask_worker.address, token))) is None:
        return [NotAccelerated(*_CLOSED)] * len(own)
    with host.running(key) as cancellation:
        in_a_thread = asyncio.get_running_loop().run_in_executor
        return [await in_a_thread(dask_worker.executor, host.run, task, (), (), cancellation) for task in own]


def interrupt(token: str, key: str, dask_worker: Any) -> None:
    if (host := _hosts.get((dask_worker.address, token))) is not None:
        host.cancel(key)


async def free(token: str, names: bytes, dask_worker: Any) -> None:
    if (host := _hosts.get((dask_worker.address, token))) is not None:
        await asyncio.to_thread(host.engine.free, pickle.loads(names))


def resident(token: str, dask_worker: Any) -> list[Any]:
    host = _hosts.get((dask_worker.address, token))
    return [] if host is None else [tuple(row) for row in host.engine.resident()]


async def close_engine(token: str, dask_worker: Any) -> None:
    if (host := _hosts.get((dask_worker.address, token))) is not None:
        await asyncio.to_thread(host.close)
