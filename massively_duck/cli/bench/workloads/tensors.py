"""A group-by with a million groups for each unit of scale, from SQL text to tensors on the device."""

import importlib
import statistics
from collections.abc import Callable
from contextlib import closing
from importlib.util import find_spec
from time import perf_counter
from typing import Any, NamedTuple

import duckdb
import numpy as np

import massively_duck
from massively_duck.cli.bench.measure import device_of, eager_route
from massively_duck.cli.bench.options import Options

SQL = "select k, sum(v)::bigint as total, count(*) as n from events group by k"
_ROWS_A_GROUP, _RUNS = 6, 5
# A prime, so that multiplying by it visits every key equally often, in scattered order.
_STRIDE = 2_654_435_761


class _Consumer(NamedTuple):
    """The library that takes the result."""

    name: str
    upload: Callable[[Any], Any]
    take: Callable[[Any], Any]
    wait: Callable[[], None]
    download: Callable[[Any], Any]


def to_tensor(options: Options) -> dict[str, Any]:
    """The median of five runs on each side. DuckDB's are `fetchnumpy` and an upload."""
    groups, name = max(round(1_000_000 * options.scale), 1), ":memory:to_tensor"
    with duckdb.connect(name) as plain:
        plain.execute(
            f"""create temp table numbers as from range({groups * _ROWS_A_GROUP}) r(i);
            create table events as select i * {_STRIDE} % {groups} as k, (hash(i) % 1000)::int as v from numbers"""
        ).fetchall()
        with closing(massively_duck.connect(device=options.device)) as probe:
            device_of(probe).warm_up()
            consumer = _consumer(device_of(probe).name)
        theirs, expected = _timed(lambda: plain.sql(SQL).fetchnumpy(), consumer.upload, consumer)
        ours: Any = massively_duck.connect(name, device=options.device, memory_limit=options.memory_limit)
    with closing(ours):
        ours.pin("events").configure(route=eager_route(ours))
        for _ in range(3):  # The second compiles, and the third may be planned again for the number of groups.
            ours.sql(SQL).arrays()
        ours.configure(route=options.route)
        decisions = []

        def fetch() -> Any:
            arrays = ours.sql(SQL).arrays()
            decisions.append(ours.last_decision)
            return arrays

        runs, actual = _timed(fetch, consumer.take, consumer)
    decisions = decisions[-_RUNS:]
    kept = sum(decision.rows_on_device for decision in decisions)
    is_same = expected.keys() == actual.keys() and all(np.array_equal(expected[key], actual[key]) for key in expected)
    return {
        "duckdb_ms": statistics.median(theirs),
        "ours_ms": statistics.median(runs),
        "statements": _RUNS,
        "accelerated": sum(decision.route != "duckdb" for decision in decisions),
        "match": is_same,
        "note": f"{len(expected['k']):,} groups to {consumer.name}, kept on the device in {kept} runs",
        "runs_ms": {"duckdb": theirs, "ours": runs},
    }


def _timed(
    fetch: Callable[[], dict[str, Any]], convert: Callable[[Any], Any], consumer: _Consumer
) -> tuple[list[float], dict[str, Any]]:
    """The times after one run to warm up, and the last run's tensors on the host, in the order of their keys."""
    times = []
    for _ in range(1 + _RUNS):
        tensors = {}  # Or freeing the last run's would be timed.
        started = perf_counter()
        tensors.update({name: convert(array) for name, array in fetch().items()})
        consumer.wait()
        times.append((perf_counter() - started) * 1000)
    order = np.argsort(consumer.download(tensors["k"]))
    return times[1:], {name: consumer.download(tensor)[order] for name, tensor in tensors.items()}


def _consumer(device: str) -> _Consumer:
    if not device.startswith("cuda"):
        return _Consumer("NumPy", np.asarray, np.from_dlpack, lambda: None, np.asarray)
    if find_spec("torch") and (torch := importlib.import_module("torch")).cuda.is_available():
        return _Consumer(
            "PyTorch",
            lambda array: torch.from_numpy(array).to(device),
            torch.from_dlpack,
            lambda: torch.cuda.synchronize(device),
            lambda tensor: tensor.cpu().numpy(),
        )
    cupy = importlib.import_module("cupy")
    gpu = cupy.cuda.Device(int(device.partition(":")[2]))
    gpu.use()
    return _Consumer("CuPy", cupy.asarray, cupy.from_dlpack, gpu.synchronize, cupy.asnumpy)
