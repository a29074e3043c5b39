import json
import re
import statistics
from datetime import date
from random import Random

import duckdb
import pytest

from massively_duck.cli.bench import measure, residency, results, runner
from massively_duck.cli.bench.data import create_tables
from massively_duck.cli.bench.options import Options
from massively_duck.cli.bench.patterns import draw_values
from massively_duck.cli.bench.queries import Call, Panel, Query, dashboard_panels, suite_queries
from massively_duck.cli.units import format_ratio


@pytest.fixture
def bench(bench_data, tmp_path):
    def run(**given):
        defaults = {"suites": ("lineitem",), "scale": 0.01, "device": "cpu", "route": "kernel", "keep_cache": True}
        defaults |= {"variants": 5, "first_pass": False}
        passed = runner.run(Options(bench_data, runs=3, **{**defaults, **given}), tmp_path / "bench.json")
        document = json.loads((tmp_path / "bench.json").read_text())
        return passed, {entry["name"]: entry for entry in document["queries"]}, document["summary"]

    return run


def test_the_command_measures_from_an_empty_cache(cli, bench_data, tmp_path):
    path = tmp_path / "out" / "bench.json"
    options = ["--scale", 0.01, "--device", "cpu", "--route", "kernel", "--data", bench_data, "--json", path]
    result = cli("bench", "--suite", "tpch,groupby", "--only", "q06,h1", "--warm-only", *options)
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
    assert len(q06["new_literals_runs_ms"]) == 15
    assert q06["new_literals_ms"] == statistics.median(q06["new_literals_runs_ms"][3:])
    assert document["summary"]["tpch"]["new_over_warm"] == pytest.approx(q06["new_literals_ms"] / q06["warm_ms"])
    assert document["summary"]["groupby"]["new_over_warm"] is None


@pytest.mark.parametrize("route", ["kernel", "auto"])
def test_the_dashboard_shares_its_data_and_times_both_forms(bench, tmp_path, capsys, route):
    passed, entries, _ = bench(suites=("dashboard", "lineitem"), only=("revenue", "chosen_*", "minmax"), route=route)
    dashboard = json.loads((tmp_path / "bench.json").read_text())["dashboard"]
    assert passed
    assert list(entries) == ["minmax"]
    assert [(panel["name"], panel["calls"]) for panel in dashboard["panels"]] == [
        ("chosen_suppliers", 4),
        ("revenue", 4),
    ]
    assert route == "auto" or [panel["accelerated"] for panel in dashboard["panels"]] == [4, 4]
    for series in ("text", "parameters", "duckdb_text", "duckdb_parameters"):
        counted = [ms for panel in dashboard["panels"] for ms in panel["runs_ms"][series][3:]]
        assert dashboard["summary"][f"{series}_ms"] == statistics.median(counted)
    assert "2 of 2 panels match; median call" in capsys.readouterr().out


def test_a_wrong_or_failed_call_fails_only_its_panel(bench, tmp_path, monkeypatch):
    total = "select sum(l_tax) + {} from lineitem"
    last_calls = {"wrong": "random() + ?", "broken": "absent + ?", "fine": "?"}
    panels = [
        Panel(
            name, total.format(0), {"text": (Call(total.format(1)),), "parameters": (Call(total.format(last), (2,)),)}
        )
        for name, last in last_calls.items()
    ]
    monkeypatch.setattr(runner, "dashboard_panels", lambda *_: panels)
    passed, _, _ = bench(suites=("dashboard",))
    dashboard = json.loads((tmp_path / "bench.json").read_text())["dashboard"]
    assert not passed
    assert [panel["match"] for panel in dashboard["panels"]] == [False, None, True]
    assert "absent" in dashboard["panels"][1]["error"]
    assert dashboard["summary"]["parameters_ms"] == dashboard["panels"][2]["parameters_ms"]


def test_no_call_of_a_panel_repeats_another():
    panels = dashboard_panels(10)
    assert len(panels) >= 12
    assert panels == dashboard_panels(10)
    for panel in panels:
        assert len({Call(panel.sql), *panel.calls["text"], *panel.calls["parameters"]}) == 31
        assert all(sql.count("?") == len(parameters) > 0 for sql, parameters in panel.calls["parameters"])
    optional = next(panel for panel in panels if panel.name == "optional_filters")
    assert {type(value) for call in optional.calls["parameters"] for value in call.parameters} == {
        type(None),
        str,
        date,
    }


@pytest.mark.parametrize(
    ("pattern", "values"),
    [
        ("{a|b c}-{9..10}", {"a-9", "a-10", "b c-9", "b c-10"}),
        ("null | {0.09..0.11}", {"null", "0.09", "0.10", "0.11"}),
        ("{1993-12..1994-01}-01", {"1993-12-01", "1994-01-01"}),
        ("{1996-02-28..1996-03-01}", {"1996-02-28", "1996-02-29", "1996-03-01"}),
        ("{1..2} of '{x|y}'", {"'x'", "'y'", "'x','y'", "'y','x'"}),
    ],
)
def test_a_pattern_gives_all_its_values_and_no_others(pattern, values):
    random = Random(0)
    assert {",".join(draw_values(pattern, random)) for _ in range(200)} == values


def test_the_residency_suite(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(residency, "suite_queries", lambda *_, **__: suite_queries("tpch", 0.01)[:1])
    passed, _, _ = bench(suites=("residency",))
    figures = json.loads((tmp_path / "bench.json").read_text())["residency"]
    assert passed
    assert figures["peak_bytes"] > figures["resident_bytes"] > 0
    assert (figures["reloads"], len(figures["after_append_ms"])) == (0, 3)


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


def test_resident_queries_share_their_columns_and_have_no_first_run(bench):
    passed, entries, _ = bench(only=("minmax", "sum_decimal"), resident=True)
    assert passed
    assert {(entry["route"], entry["first_ms"], entry["payback"]) for entry in entries.values()} == {
        ("kernel", None, None)
    }
    assert entries["minmax"]["resident_bytes"] == entries["sum_decimal"]["resident_bytes"] > 0


def test_auto_runs_with_no_device(bench):
    passed, entries, _ = bench(only=("group_7",), route="auto", device="none")
    assert passed
    assert entries["group_7"]["route"] == "duckdb"


def test_a_decline_counts_and_a_failure_loses_nothing_else(bench, monkeypatch, capsys):
    texts = {
        "broken": "select sum(absent) from lineitem",
        "declined": "select kurtosis(l_tax) from lineitem",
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
        | {"duckdb_ms": 8, "warm_ms": 8 / speedup}
        for speedup, payback in ((8, 2), (4, 6), (0.25, None))
    ]
    summary = results.summarise(entries)
    assert (summary["median_payback"], summary["slower"]) == (6, 1)
    assert summary["geometric_mean"] == pytest.approx(2)
    assert f"{format_ratio(24 / 35)} in total" in results.summary_sentence(entries)


@pytest.mark.parametrize(("suite", "count"), [("lineitem", 14), ("groupby", 10), ("tpch", 22), ("clicks", 18)])
def test_variants_are_new_texts(suite, count):
    queries = suite_queries(suite, 1)
    assert len(queries) == count
    assert all(len({query.sql, *query.variants}) == 1 + len(query.variants) for query in queries)
    assert all(len(query.variants) >= 12 for query in queries if query.variants)
    assert not any("$" in query.sql for query in queries)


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
