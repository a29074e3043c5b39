"""The lineitem suite on a frozen Polars frame, warm, beside DuckDB on the same frame."""

import re
from contextlib import closing
from dataclasses import asdict, replace
from statistics import geometric_mean
from typing import Any

import duckdb

import massively_duck
from massively_duck.cli.bench.data import tpch_folder
from massively_duck.cli.bench.measure import Baseline, Measurement, measure_ours, median_run
from massively_duck.cli.bench.options import Options
from massively_duck.cli.bench.queries import suite_queries


def frozen_polars(options: Options) -> dict[str, Any]:
    """The times are geometric means. The frame is registered, which spares DuckDB its conversion for each query."""
    import polars

    queries = suite_queries("lineitem", options.scale, 0)
    columns = sorted({column for query in queries for column in re.findall(r"\bl_[a-z]+", query.sql)})
    path = tpch_folder(options.data, options.scale, ["lineitem"]) / "lineitem.parquet"
    frame = polars.read_parquet(path, columns=columns)
    with duckdb.connect() as plain:
        plain.register("lineitem", frame)
        baselines = [median_run(plain, query.sql, options.runs) for query in queries]
    measured = []
    with closing(massively_duck.connect(device=options.device, memory_limit=options.memory_limit)) as ours:
        ours.register("lineitem", frame).pin("lineitem", frozen=True)
        for query, (run, answer) in zip(queries, baselines, strict=True):
            measured.append(Measurement(query.suite, query.name, query.sql, duckdb_ms=run.ms))
            baseline = Baseline(run.ms, {query.sql: answer})
            measure_ours(ours, query, baseline, replace(options, resident=True), measured[-1], duckdb.connect)
    entries = list(map(asdict, measured))
    return {
        "duckdb_ms": geometric_mean(entry["duckdb_ms"] for entry in entries),
        "ours_ms": geometric_mean(entry["warm_ms"] for entry in entries),
        "statements": len(entries),
        "accelerated": sum(entry["route"] != "duckdb" for entry in entries),
        "match": all(entry["match"] for entry in entries),
        "error": next((f"{entry['name']}: {entry['error']}" for entry in entries if entry["error"]), None),
        "note": "geometric means",
        "queries": entries,
    }
