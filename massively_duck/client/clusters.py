"""`local_cluster`. Importing it does not import Dask."""

from __future__ import annotations

from typing import Any


def local_cluster(workers: int | None = None, threads: int | None = None) -> Any:
    """Starts Dask on this machine's loopback interface, and returns its client for `connect(cluster=...)`.

    workers: by default one for each GPU, or one if there is none. More than there are GPUs share them.
    threads: for each worker; by default they share the cores evenly.

    Closing the client stops the workers. They are new processes, so a script must guard its top level with
    `if __name__ == "__main__":`.
    """
    from massively_duck.cluster.local import start

    return start(workers, threads)
