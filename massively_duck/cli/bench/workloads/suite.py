"""The workloads, by name. Each gives `duckdb_ms`, `ours_ms`, `statements`, `accelerated`, `match` and a `note`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from massively_duck.cli.bench.fresh import in_fresh_process
from massively_duck.cli.bench.options import Options
from massively_duck.cli.bench.workloads import cold, frames, loading, replays, scripts, tensors, threads

WORKLOADS: dict[str, Callable[[Options], dict[str, Any]]] = {
    "unseen": cold.unseen_queries,
    "dashboard_cold": cold.dashboard,
    "dashboard_threads": threads.dashboard,
    "load_numbers": partial(loading.load, columns="l_quantity, l_extendedprice, l_discount, l_shipdate"),
    "load_strings": partial(loading.load, columns="l_returnflag, l_linestatus, l_shipmode, l_shipinstruct"),
    "to_tensor": tensors.to_tensor,
    "frozen_polars": frames.frozen_polars,
    "script_again": scripts.third_run,
    "script_once": scripts.one_query,
    **{f"dashboard_sf{scale:g}": partial(cold.dashboard, scale=scale) for scale in (0.01, 0.1, 1)},
    "tables_once": replays.each_table_once,
    "writes": replays.write_before_every_query,
    "growing_folder": replays.growing_folder,
    **{f"loop_{loop}": partial(replays.small_statements, loop=loop) for loop in replays.LOOPS},
}


def run(name: str, options: Options) -> dict[str, Any]:
    """An entry of the JSON's `workloads`."""
    blank = dict.fromkeys(("duckdb_ms", "ours_ms", "statements", "accelerated", "match", "note", "error"))
    try:
        return {**blank, **in_fresh_process(options, WORKLOADS[name]), "name": name}
    except Exception as error:  # One workload's failure must not cost the others' results.
        return {**blank, "name": name, "error": f"{type(error).__name__}: {error}"}
