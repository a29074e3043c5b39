import json
from xml.etree import ElementTree

import pytest

import massively_duck
from massively_duck.cli.bench import runner
from massively_duck.cli.bench.options import Options
from massively_duck.cli.errors import CommandError
from massively_duck.cli.report.page import write_report

MARKUP = "</td><script>document.title = 1</script><b>{{ 6 * 7 }} $x^$"


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "decisions.jsonl"
    with massively_duck.connect(device="cpu", route="kernel", decision_log=path) as con:
        con.execute("create table t as select i % 2 as k, i as v from range(100) r(i)")
        for _ in range(3):
            con.sql("select k, sum(v) from t group by k").fetchall()
        con.sql(f"select string_agg(v::varchar, '{MARKUP}') from t").fetchall()
    return path


@pytest.fixture(scope="module")
def benchmark(bench_data, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "bench.json"
    suites, only = ("groupby", "cardinality"), ("h1", "h4", "uniform_dense_top_1", "uniform_dense_top_10")
    assert runner.run(
        Options(bench_data, suites, 0.01, "cpu", "kernel", only=only, runs=1, keep_cache=True, first_pass=False), path
    )
    return path


def open_page(browser, path):
    """Checks what holds for every page: it fetches nothing, its charts are drawn, and it fits a phone."""
    page = browser.new_page(offline=True, viewport={"width": 390, "height": 800})
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert complaints == []
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.alt)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    return page


def test_a_log_in_the_browser(cli, log, browser):
    result = cli("report", log)
    assert result.returncode == 0, result.stderr
    page = open_page(browser, log.with_suffix(".html"))
    assert page.locator(".headline strong").all_inner_texts()[:2] == ["4", "75%"]
    assert page.locator("img").count() == 2
    declined = page.locator("section", has_text="What was declined")
    assert "string_agg" in declined.locator("td.text").inner_text()
    assert MARKUP in declined.locator("td.sql").inner_text()
    advice = page.locator("main > section", has_text="What to do next")
    assert advice.locator("h3").all_inner_texts()[0] == "Nothing to pin"
    assert MARKUP in advice.locator("td.sql").inner_text()
    assert page.locator("script, b").count() == 0


def test_a_decision_displays_as_a_table_in_the_notebooks_colours(browser):
    formatter, ink = pytest.importorskip("IPython.core.formatters").DisplayFormatter(), "rgb(240, 240, 240)"
    sql = f"select k as \"{MARKUP}\", sum(v) from t where k::varchar <> '{MARKUP}' group by k"
    with massively_duck.connect(device="emulator", route="kernel", strict=True) as con:
        con.execute("create table t as select i % 2 as k, i as v from range(100) r(i)")
        con.execute("select k, sum(v) from t group by k").fetchall()
        decisions = (
            con.last_decision,
            con.explain(sql),
            con.explain(f'select count(*) from "t" "{MARKUP}" using sample 1'),
        )
        tables = [formatter.format(decision)[0]["text/html"] for decision in decisions]
    page = browser.new_page(offline=True, viewport={"width": 390, "height": 800})
    page.set_content(f'<!doctype html><body style="color: {ink}; background: black">{"".join(tables)}')
    ran, explained, declined = (
        dict(zip(table.locator("th").all_inner_texts(), table.locator("td").all_inner_texts(), strict=True))
        for table in page.locator("table").all()
    )
    assert list(ran) == ["route", "why", "estimates", "took", "query", "plan", "steps of part 1"]
    assert ran["route"] == "kernel on emulator [requested]"
    assert (explained["query"], explained["plan"]) == (sql, decisions[1].describe())
    assert MARKUP in explained["plan"]
    assert (declined["why"], "took" in explained) == (decisions[2].detail, False)
    assert page.locator("script, b").count() == 0
    colours = page.locator("th, td, pre").evaluate_all("cells => cells.map(cell => getComputedStyle(cell).color)")
    assert set(colours) == {ink}
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_benchmark_in_the_browser(benchmark, browser, tmp_path):
    [path] = write_report(benchmark, tmp_path / "page.html", None, "svg")
    page = open_page(browser, path)
    assert page.locator("h2").all_inner_texts() == ["groupby", "cardinality"]
    assert page.locator("img").count() == 2
    assert page.locator("tbody tr").count() == 4
    assert "4 of 4" in page.locator(".headlines").inner_text()


def test_charts_are_saved_with_losses_failures_and_the_crossover(benchmark, tmp_path):
    document = json.loads(benchmark.read_text())
    document["queries"][0].update(name=MARKUP, speedup=0.5)
    document["queries"][1].update(match=None, speedup=None, error="out of luck")
    cell = {"selectivity": 1, "clustered": False, "groups": 1, "ms": {"kernel": 1, "duckdb": 2}, "chosen": "kernel"}
    cells = [{**cell, "rows": rows} for rows in (1000, 10_000)]
    document["routing"] = {"cells": cells, "share_close": 1, "workloads": [], "loops": [], "match": True}
    source = tmp_path / "bench.json"
    source.write_text(json.dumps(document))

    page, *charts = write_report(source, tmp_path / "page.html", tmp_path / "charts", "svg")
    assert [chart.name for chart in charts] == ["groupby.svg", "cardinality.svg", "routing.svg"]
    assert all(ElementTree.parse(chart).getroot().tag.endswith("svg") for chart in charts)
    assert "slower than DuckDB" in charts[0].read_text()
    assert "out of luck" in page.read_text()
    assert write_report(source, page, tmp_path / "charts", "png")[1].read_bytes().startswith(b"\x89PNG")


def test_a_dashboard_is_reported_with_its_failures(bench_data, tmp_path):
    source, only = tmp_path / "bench.json", ("revenue", "order_range")
    options = Options(
        bench_data, ("dashboard",), 0.01, "cpu", "kernel", only=only, keep_cache=True, variants=1, first_pass=False
    )
    assert runner.run(options, source)
    document = json.loads(source.read_text())
    document["dashboard"]["panels"][0].update(match=None, text_ms=None, error="out of luck")
    source.write_text(json.dumps(document))
    page, chart = write_report(source, tmp_path / "page.html", tmp_path / "charts", "svg")
    for text in ("median call with parameters", "1 of 2 panels match", "order_range: out of luck"):
        assert text in page.read_text()
    assert "DuckDB, parameters" in chart.read_text()


def test_a_truncated_line_is_skipped_with_a_warning(log, tmp_path, capsys):
    log.write_bytes(log.read_bytes()[:-40])
    [page] = write_report(log, tmp_path / "page.html", None, "svg")
    assert "skipped line 4" in capsys.readouterr().err
    assert "<strong>3</strong> queries" in page.read_text()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "neither"),
        (b"\xff\xfe\x00", "neither"),
        (b"[1]\n{}\n", "neither"),
        (b'{"version": 2, "queries": []}', "version 1, not 2"),
        (b'{"version": 1, "queries": [{}]}', "not JSON that `bench` wrote"),
    ],
)
def test_another_kind_of_file_is_refused(tmp_path, content, cause):
    (tmp_path / "input").write_bytes(content)
    with pytest.raises(CommandError, match=cause):
        write_report(tmp_path / "input", tmp_path / "page.html", None, "svg")
    assert not (tmp_path / "page.html").exists()


def test_the_page_never_replaces_its_source(log):
    with pytest.raises(CommandError, match="overwrite"):
        write_report(log, log, None, "svg")
