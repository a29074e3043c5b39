"""Runs docs/examples as a user does. In strict mode a query that kernels do not answer raises."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
ROWS = 5000


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def environment(request, tmp_path):
    options = {"DEVICE": request.param, "ROUTE": "kernel", "STRICT": "1", "DECISION_LOG": str(tmp_path / "log.jsonl")}
    return os.environ | {f"MASSIVELY_DUCK_{name}": value for name, value in options.items()}


def logged(environment):
    return [json.loads(line) for line in Path(environment["MASSIVELY_DUCK_DECISION_LOG"]).read_text().splitlines()]


def test_the_notebook(environment):
    command = [sys.executable, EXAMPLES / "notebook.py"]
    done = subprocess.run(command, env=environment | {"ROWS": str(ROWS)}, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    queries = [line for line in logged(environment) if "group by hour" in line["sql"]]
    assert [(line["route"], line["rows_scanned"]) for line in queries] == [("kernel", ROWS)] * 2
    hours = f"select hash(3 * i) % 24 from range({ROWS}) t(i) where hash(3 * i + 1) % 250 < 50"
    [(busiest,)] = duckdb.connect().sql(f"{hours} group by 1 order by count(*) desc, 1 limit 1").fetchall()
    assert done.stdout.endswith(f"Busiest hour: {busiest}\n")


@pytest.fixture
def dashboard(environment):
    command = [sys.executable, EXAMPLES / "dashboard.py", "--rows", str(ROWS)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0]
        finally:
            server.terminate()


def test_a_selection_in_the_dashboard_filters_the_other_charts(dashboard, environment, browser):
    example = runpy.run_path(str(EXAMPLES / "dashboard.py"))
    example["con"].close()
    charts, plain = example["CHARTS"], duckdb.connect()
    plain.execute(example["SALES"], {"rows": ROWS, "region": charts["region"], "category": charts["category"]})
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.set_default_timeout(120_000)
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))

    def check(**conditions):
        page.wait_for_selector("main[aria-busy=false]")
        for column, values in charts.items():
            where = " and ".join(["true", *(sql for other, sql in conditions.items() if other != column)])
            totals = dict(plain.sql(f"select {column}, sum(amount) from sales where {where} group by 1").fetchall())
            shown = page.locator(f"#{column} button").evaluate_all("bars => bars.map(bar => bar.title)")
            assert shown == [f"{totals.get(value, 0):,.2f}" for value in values]
            assert re.fullmatch(r"kernel on .+, [\d.]+ ms", page.locator(f"#{column} .route").inner_text())

    page.goto(dashboard)
    check()
    for bar in ("#region [value=south]", "#region [value=west]", "#month [value='6']"):
        page.click(bar)
    check(region="region in ('south', 'west')", month="month = 6")
    page.click("#region [value=west]")
    check(region="region = 'south'", month="month = 6")
    assert page.locator("[aria-pressed=true]").count() == 2
    page.click("#clear")
    check()
    assert complaints == []
    assert all(url.startswith(dashboard) for url in requests)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

    refused = page.request.get(f"{dashboard}charts", params={"region": "it's"})
    assert (refused.status, refused.text()) == (400, 'There is no region "it\'s".')
    queries = [line for line in logged(environment) if line["sql"].startswith("select")]
    assert {line["route"] for line in queries} == {"kernel"}
    assert len({line["sql"] for line in queries}) == len(charts)
