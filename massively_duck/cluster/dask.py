"""Dask, which is an optional extra."""

try:
    from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
    from distributed import Client, Future, WorkerPlugin, get_worker
except ImportError as error:
    raise ImportError("A cluster needs Dask: pip install 'massively-duck[dask]'") from error

__all__ = ["Client", "Future", "HighLevelGraph", "MaterializedLayer", "WorkerPlugin", "get_worker"]
