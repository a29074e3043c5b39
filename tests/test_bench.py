import json
import re

import duckdb
import pytest

from massively_duck.cli.bench import measure, results, runner
from massively_duck.cli.bench.data import create_tables
from massively_duck.cli.bench.options import Options
from massively_duck.cli.bench.queries import Query, suite_queries


@pytest.fixture
def bench(bench_data, tmp_path):
    def run(**given):
        defaults = {"suites": ("lineitem",), "scale": 0.01, "device": "cpu", "route": "kernel", "keep_cache": True}
        passed = runner.run(Options(bench_data, runs=3, **{**defaults, **given}), tmp_path / "bench.json")
        document = json.loads((tmp_path / "bench.json").read_text())
        return passed, {entry["name"]: entry for entry in document["queries"]}, document["summary"]

    return run


def test_the_command_measures_from_an_empty_cache(cli, bench_data, tmp_path):
    path = tmp_path / "out" / "bench.json"
    options = ["--scale", 0.01, "--device", "cpu", "--route", "kernel", "--data", bench_data, "--json", path]
    result = cli("bench", "--suite", "tpch,groupby", "--only", "q06,h1", *options)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"q06 +kernel .* yes", result.stdout)
    document = json.loads(path.read_text())
    assert document["version"] == 1
    q06, h1 = document["queries"]
    assert (q06["match"], h1["match"], h1["new_literals_ms"]) == (True, True, None)
    assert q06["first_ms"] > q06["first_compile_ms"] > q06["warm_ms"] > q06["kernel_ms"] > 0
    assert q06["speedup"] == pytest.approx(q06["duckdb_ms"] / q06["warm_ms"])
    assert q06["new_literals_kernels_compiled"] == 0
    assert q06["peak_bytes"] >= q06["resident_bytes"] > 0


@pytest.mark.parametrize("source", ["memory", "parquet", "file"])
def test_each_source_runs_kernels_and_each_query_loads_its_own_columns(bench, source):
    passed, entries, _ = bench(suites=("lineitem", "groupby"), only=("minmax", "sum_decimal", "h1"), source=source)
    assert passed
    assert [entry["route"] for entry in entries.values()] == ["kernel"] * 3
    assert all(entry["first_load_ms"] > 0 for entry in entries.values())


def test_joins_are_loaded_afresh_for_each_query(bench):
    passed, entries, _ = bench(suites=("tpch",), only=("q02", "q05", "q11"))
    assert passed
    assert [entry["route"] for entry in entries.values()] == ["kernel"] * 3


def test_auto_runs_with_no_device(bench):
    passed, entries, _ = bench(only=("group_7",), route="auto", device="none")
    assert passed
    assert entries["group_7"]["route"] == "duckdb"


def test_a_decline_counts_and_a_failure_loses_nothing_else(bench, monkeypatch, capsys):
    texts = {
        "broken": "select sum(absent) from lineitem",
        "declined": "select list(l_tax order by l_tax)[1] from lineitem",
        "wrong": "select sum(l_tax), random() from lineitem",
        "fine": "select sum(l_tax * l_discount) from lineitem",
    }
    queries = [Query("lineitem", name, sql, ()) for name, sql in texts.items()]
    monkeypatch.setattr(runner, "suite_queries", lambda *_: queries)
    passed, entries, summary = bench()
    assert not passed
    assert [entry["match"] for entry in entries.values()] == [None, True, False, True]
    assert "absent" in entries["broken"]["error"]
    assert re.search(r"declined +declined", capsys.readouterr().out)
    mean = (entries["declined"]["speedup"] * entries["fine"]["speedup"]) ** 0.5
    assert summary["lineitem"]["geometric_mean"] == pytest.approx(mean)


def test_a_query_that_never_pays_back_counts_in_the_median():
    entries = [
        vars(measure.Measurement("s", "q", "", route="kernel", match=True, speedup=speedup, payback=payback))
        for speedup, payback in ((8, 2), (4, 6), (0.25, None))
    ]
    summary = results.summarise(entries)
    assert (summary["median_payback"], summary["slower"]) == (6, 1)
    assert summary["geometric_mean"] == pytest.approx(2)


@pytest.mark.parametrize(("suite", "count"), [("lineitem", 14), ("groupby", 10), ("tpch", 22), ("clicks", 18)])
def test_variants_are_new_texts(suite, count):
    queries = suite_queries(suite, 1)
    assert len(queries) == count
    assert all(len({query.sql, *query.variants}) == 1 + len(query.variants) for query in queries)


def test_generated_tables_have_their_stated_shape(bench_data):
    with duckdb.connect() as con:
        create_tables(con, ["uniform_sparse", "skewed_dense", "clicks"], Options(bench_data, scale=0.01))
        distinct = con.sql("select count(distinct columns('^k')) from uniform_sparse").fetchall()
        [(hot_share,)] = con.sql("select avg((k6000 = 0)::int) from skewed_dense").fetchall()
        [(rows, largest_user)] = con.sql("select count(*), max(user_id) from clicks").fetchall()
    assert distinct == [(1, 10, 1000, 60_000)]
    assert hot_share == pytest.approx(0.9, abs=0.01)
    assert rows == 50_000
    assert largest_user > 2**62
    assert max(query.sweep["groups"] for query in suite_queries("cardinality", 10)) == 60_000_000
