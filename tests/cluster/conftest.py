import os
import time

import dask
import pytest

import massively_duck
from massively_duck.cluster import cluster
from massively_duck.cluster.planning import distribute, joins, selection
from tests.cluster import on_workers
from tests.oracle import Pair

WORKERS = 3


@pytest.fixture(scope="package")
def client():
    """Real worker processes, over loopback. Even idle they take a fifth of a core, so they end with this folder."""
    # Dask gives a worker up for good if it is down 15 s after any of its deaths, and the tests kill them often.
    patience = dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with patience, massively_duck.local_cluster(WORKERS, 1) as client:
        yield client


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def open_pair(client, device, monkeypatch):
    """Pairs on the whole cluster. Unless asked, they interpret, since each worker's columns need their own kernels."""
    pairs = []

    def open_pair(route="kernel", tier="interpreted", **options):
        monkeypatch.setenv("MASSIVELY_DUCK_TIER", tier)
        restore(client)
        pairs.append(Pair(**{"device": device, "route": route, "cluster": client, **options}))
        return pairs[-1]

    yield open_pair
    for pair in pairs:
        pair.close()


@pytest.fixture
def pair(open_pair):
    return open_pair(strict=True)


@pytest.fixture
def as_if_large(monkeypatch):
    """Has small tables sharded and their rows repartitioned, as large ones are."""
    monkeypatch.setattr(cluster, "COPIED_ROWS", 0)
    monkeypatch.setattr(distribute, "GATHERED_BYTES", 0)
    monkeypatch.setattr(distribute, "SELECTED_FROM_ROWS", 0)
    monkeypatch.setattr(joins, "EXCHANGE_BYTES", 0)
    for module in (distribute, selection):
        monkeypatch.setattr(module, "BUCKETS", 8)


def restore(client):
    """Waits for killed workers to be replaced, and has all take the test's tier."""
    client.wait_for_workers(WORKERS, timeout=120)
    client.run(on_workers.reset, os.environ["MASSIVELY_DUCK_TIER"])


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return result
