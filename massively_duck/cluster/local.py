"""Starts a Dask cluster on this machine."""

from __future__ import annotations

import os
from typing import Any

from massively_duck.cluster.dask import Client, WorkerPlugin
from massively_duck.devices import toolkit
from massively_duck.machine import core_count

LOOPBACK = "127.0.0.1"


class OneGpuEach(WorkerPlugin):  # type: ignore[misc]
    """It runs before anything has opened the driver, in a restarted worker too."""

    def __init__(self, gpus: list[str]) -> None:
        self._gpus = gpus

    def setup(self, worker: Any) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = self._gpus[int(worker.name) % len(self._gpus)]


def start(workers: int | None, threads: int | None) -> Any:
    for name, count in (("workers", workers), ("threads", threads)):
        if count is not None and (type(count) is not int or count < 1):
            raise ValueError(f"{name} must be a positive integer, not {count!r}")
    gpus = toolkit.visible_gpus()
    workers = workers or max(len(gpus), 1)
    return Client(
        n_workers=workers,
        threads_per_worker=threads or max(core_count() // workers, 1),
        processes=True,
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,  # Dask would take resident columns for a leak, and restart the worker.
        plugins=[OneGpuEach(gpus)] if gpus else [],
        set_as_default=False,
    )
