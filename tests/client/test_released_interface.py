"""A program written against release d7ea1d3: it uses every name, argument and flag that that release documents.

It imports nothing undocumented, and must keep passing unchanged. The files in released/ were written by that release.
Its recipes for other libraries are run by test_client_libraries.py.
"""

import datetime
import io
import json
import logging
import os
import runpy
import shutil
import subprocess
import sys
import time
from importlib.metadata import entry_points
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

import massively_duck

RELEASED = Path(__file__).parent / "released"

SALES = "create table sales as select i % 2 as region, i as amount from range(10) r(i)"
BY_REGION = "select region, sum(amount) from sales group by all order by all"
TOTALS = [(0, 20), (1, 25)]
TOTAL = "select sum(amount) from sales"
DECLINED = "select string_agg(amount::varchar, '') from sales"

LOGGED_FIELDS = {
    *("time", "sql", "route", "device", "reason", "detail", "estimates_ms"),
    *("elapsed_ms", "load_ms", "compile_ms", "kernel_ms"),
    *("rows_scanned", "bytes_scanned", "kernels", "kernels_compiled"),
}
RESIDENT_FIELDS = ["table", "column", "encoding", "bytes", "location", "pinned", "hits"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def con():
    with massively_duck.connect(device="cpu", route="kernel", strict=True) as connection:
        connection.execute(SALES)
        yield connection


@pytest.fixture
def shop():
    with duckdb.connect("shop.db") as connection:
        connection.execute(SALES)
    return "shop.db"


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `python -m massively_duck` in this process, to spare its imports. Returns what it printed."""

    def run(*arguments, stdin="", status=0):
        monkeypatch.setattr(sys, "argv", ["massively-duck", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        with pytest.raises(SystemExit) as end:
            runpy.run_module("massively_duck", run_name="__main__")
        code, printed = end.value.code, "".join(capsys.readouterr())
        assert (1 if isinstance(code, str) else code or 0) == status, f"{code}\n{printed}"
        return printed

    return run


def resident_columns(connection):
    return {column: pinned for column, pinned in connection.resident().select('"column", pinned').fetchall()}


def assert_holds_all_of(new, old, where="the file"):
    """A format may gain fields, but keeps those it had."""
    if isinstance(old, dict):
        assert old.keys() <= new.keys(), f"{where} has lost {old.keys() - new.keys()}"
        for name, value in old.items():
            assert_holds_all_of(new[name], value, name)
    elif isinstance(old, list) and old and new:
        assert_holds_all_of(new[0], old[0], where)


def test_the_module_offers_all_that_duckdb_does():
    assert [name for name in duckdb.__all__ if not hasattr(massively_duck, name)] == []


def test_connect(shop):
    options = {"device": "cpu", "route": "kernel", "strict": True, "memory_limit": "1.5GiB", "decision_log": "a.jsonl"}
    with (
        massively_duck.connect(shop, True, {"threads": 1}, **options) as first,
        massively_duck.connect(database=shop, read_only=True, config={"threads": 1}, **options) as second,
    ):
        assert first.sql(BY_REGION).fetchall() == TOTALS
        assert resident_columns(second).keys() == {"region", "amount"}
        assert second.sql("select current_setting('threads')").fetchall() == [(1,)]
        with pytest.raises(massively_duck.InvalidInputException, match="read-only"):
            second.execute("delete from sales")
    record = json.loads(Path("a.jsonl").read_text().splitlines()[0])
    assert_holds_all_of(record, json.loads((RELEASED / "decisions.jsonl").read_text().splitlines()[0]))
    assert (record["version"], record["sql"], record["route"]) == (1, BY_REGION, "kernel")
    assert record["time"] == pytest.approx(time.time(), abs=600)


@pytest.mark.parametrize(
    ("options", "route", "device", "reason"),
    [
        ({"device": "cpu", "route": "kernel", "memory_limit": "8GB"}, "kernel", "cpu", "requested"),
        ({"device": "emulator", "route": "kernel", "memory_limit": 2**30}, "kernel", "emulator", "requested"),
        ({"device": "none", "route": "kernel", "strict": False}, "duckdb", None, "no_device"),
        ({"device": "none", "route": "zonemap"}, "zonemap", None, "requested"),
        ({"device": "auto", "route": "duckdb"}, "duckdb", None, "requested"),
        ({"device": "auto", "route": "auto"}, "duckdb", None, "not_worth_planning"),
    ],
)
@pytest.mark.parametrize("given_in", ["arguments", "environment"])
def test_options(options, route, device, reason, given_in, monkeypatch):
    if given_in == "environment":
        for name, value in options.items():
            monkeypatch.setenv(f"MASSIVELY_DUCK_{name.upper()}", str(value))
        options = {}
    with massively_duck.connect(":memory:shop", **options) as connection:
        connection.execute(SALES)
        assert connection.sql(TOTAL).fetchall() == [(45,)]
        decision = connection.last_decision
        connection._engine.settle()  # After a stall the statement is planned in the background.
    assert (decision.route, decision.device, decision.reason) == (route, device, reason)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["auto", "cuda", "cuda:0"])
def test_a_gpu_by_name(name):
    with massively_duck.connect(device=name, route="kernel", strict=True) as connection:
        assert connection.execute(SALES).execute(BY_REGION).fetchall() == TOTALS
        assert connection.last_decision.device.startswith("cuda")


def test_a_missing_device_raises():
    with pytest.raises(Exception, match=r"(?i)nvidia|cuda|gpu"):
        massively_duck.connect(device="cuda:99")


def test_load(shop):
    plain = duckdb.connect(shop, read_only=True)
    options = {"device": "cpu", "route": "kernel", "strict": True, "memory_limit": "1GB", "decision_log": "a.jsonl"}
    loaded = massively_duck.load(connection=plain, **options)
    try:
        assert massively_duck.load(plain) is loaded
        assert plain.sql("select md_sum('sales', 'amount')").fetchall() == [(45,)]
        assert loaded.sql(BY_REGION).fetchall() == TOTALS
        assert loaded.last_decision.route == "kernel"
    finally:
        loaded.close()


def test_module_level_functions_and_the_environment():
    program = f"""
import massively_duck as duckdb
duckdb.execute({SALES!r})
assert duckdb.sql({BY_REGION!r}).fetchall() == {TOTALS}
try:
    duckdb.sql({DECLINED!r}).fetchall()
except duckdb.NotAccelerated:
    print("refused")
other = duckdb.connect()
other.execute("create table sales as select 7 as amount")
duckdb.set_default_connection(other)
assert duckdb.execute({TOTAL!r}).fetchall() == [(7,)]
assert other.last_decision.route == "kernel"
"""
    settings = {"DEVICE": "cpu", "ROUTE": "kernel", "STRICT": "1", "DECISION_LOG": "app.jsonl"}
    settings |= {"TRACE": "1", "CACHE": "cache"}
    environment = os.environ | {f"MASSIVELY_DUCK_{name}": value for name, value in settings.items()}
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "refused" in result.stdout
    assert "GB/s" in result.stdout + result.stderr
    assert BY_REGION in Path("app.jsonl").read_text()
    assert any(Path("cache").iterdir())


def test_strict_mode_and_configure(con):
    with pytest.raises(massively_duck.NotAccelerated) as refusal:
        con.sql(DECLINED).fetchall()
    assert refusal.value.reason == "unsupported_aggregate"
    assert "string_agg" in refusal.value.detail
    cursor = con.cursor()
    con.configure(route="zonemap", strict=False)
    assert cursor.sql(DECLINED).fetchall() == [("0123456789",)]
    assert cursor.sql(TOTAL).fetchall() == [(45,)]
    assert con.last_decision.route == "zonemap"


def test_pins(con):
    con.pin(table="sales", columns=["amount"])
    assert con.resident().columns[: len(RESIDENT_FIELDS)] == RESIDENT_FIELDS
    assert resident_columns(con) == {"amount": True}
    con.unpin(table="sales")
    assert resident_columns(con) == {}

    con.execute("create view recent as from sales; copy sales to 'sales.parquet'; copy sales to 'sales.csv'")
    frame = con.table("sales").df()
    for source in ("sales", "recent", "sales.parquet", "*.parquet", "sales.csv", con.table("sales"), frame, "frame"):
        con.pin(source)
        assert resident_columns(con) == {"region": True, "amount": True}
        con.unpin()
        assert resident_columns(con) == {}


def test_decisions(con, caplog):
    planned = con.explain(sql=f"{TOTAL} where amount > ?", parameters=[3])
    assert isinstance(planned, massively_duck.Decision)
    assert planned.route == "kernel"
    assert "sales" in str(planned)
    assert resident_columns(con) == {}

    with caplog.at_level(logging.DEBUG, logger="massively_duck"):
        con.sql(BY_REGION).fetchall()
    assert any(record.levelno == logging.DEBUG and "kernel" in record.getMessage() for record in caplog.records)
    last = con.last_decision
    assert (last.sql, last.route, last.device, last.reason) == (BY_REGION, "kernel", "cpu", "requested")
    assert (last.rows_scanned, last.queries_until_load) == (10, None)
    assert {"kernel", "duckdb"} <= last.estimates_ms.keys()
    assert min(last.elapsed_ms, last.load_ms, last.kernel_ms, last.bytes_scanned, last.kernels, last.time) > 0
    assert min(last.compile_ms, last.kernels_compiled, last.upfront_ms) >= 0
    assert last.detail

    assert set(con.decisions().columns) >= LOGGED_FIELDS
    [(when,)] = con.decisions().filter("route = 'kernel'").select("time").fetchall()
    assert abs(when.replace(tzinfo=datetime.UTC).timestamp() - time.time()) < 600


def test_arrow_as_in_duckdb_1(con):
    assert con.execute(BY_REGION).fetch_arrow_table().column("region").to_pylist() == [0, 1]
    assert con.execute(BY_REGION).fetch_record_batch().read_all().num_rows == 2


def test_statement_forms_and_sources(con):
    def by_kernel(run):
        before = con.last_decision
        outcome = run()
        assert con.last_decision is not before
        assert con.last_decision.route == "kernel"
        return outcome

    def rows(sql, parameters=None):
        return by_kernel(lambda: con.execute(sql, parameters).fetchall())

    def chain():
        return con.table("sales").aggregate("region, sum(amount) as total").order("region")

    for mark, values in (("?", [7]), ("$1", [7]), ("$least", {"least": 7})):
        assert rows(f"{TOTAL} where amount > {mark}", values) == [(17,)]
    assert by_kernel(lambda: con.executemany(f"{TOTAL} where amount > ?", [[1], [7]]).fetchall()) == [(17,)]
    assert by_kernel(lambda: chain().fetchall()) == TOTALS
    assert rows(f"select 1; {BY_REGION}") == TOTALS
    assert rows("pivot sales on region using sum(amount)") == [(20, 25)]

    rows(f"create table a as {BY_REGION}")
    rows(f"insert into a {BY_REGION}")
    rows(f"copy ({BY_REGION}) to 'a.csv'")
    by_kernel(lambda: chain().create("b"))
    by_kernel(lambda: chain().insert_into("b"))
    by_kernel(lambda: chain().write_csv("b.csv"))
    by_kernel(lambda: chain().write_parquet("b.parquet"))
    assert con.sql("from a").fetchall() == con.sql("from b").fetchall() == TOTALS * 2
    assert con.sql("from 'a.csv'").fetchall() == TOTALS

    frame = pa.table({"total": [20, 25]})
    con.register("registered", frame)
    for source in ("'b.csv'", "read_parquet(['b.parquet'], hive_partitioning = true)", "registered"):
        assert rows(f"select sum(total) from {source}") == [(45,)]
    assert con.sql("select sum(total) from frame").fetchall() == [(45,)]
    assert by_kernel(lambda: con.from_df(frame.to_pandas()).sum("total").fetchall()) == [(45,)]


def test_sql_functions(con):
    reductions = ", ".join(f"md_{name}('sales', 'amount')" for name in ("sum", "avg", "min", "max", "count"))
    assert con.sql(f"select {reductions}").fetchall() == [(45, 4.5, 0, 9, 10)]
    assert con.execute("from md_query(?) order by all", [BY_REGION]).fetchall() == TOTALS
    groups = con.sql("select key, count, sum, min, max, avg from md_group_by('main.sales', 'region', 'amount')")
    assert sorted(groups.fetchall()) == [(0, 5, 20, 0, 8, 4), (1, 5, 25, 1, 9, 5)]
    assert "kernel" in con.execute("select md_explain(?)", [BY_REGION]).fetchall()[0][0]
    assert ("kernel",) in con.sql("select route from md_decisions()").fetchall()
    for unpin in ("md_unpin('sales')", "md_unpin()"):
        assert "sales" in con.sql("select md_pin('sales')").fetchall()[0][0]
        assert con.sql("select pinned from md_resident()").fetchall() == [(True,), (True,)]
        assert con.sql(f"select {unpin}").fetchall()[0][0]
        assert con.sql("from md_resident()").fetchall() == []


def test_commands_and_their_exit_codes(command):
    assert entry_points(group="console_scripts", name="massively-duck")
    for name in ("demo", "shell", "bench", "report", "doctor"):
        assert name in command(name, "--help")
    assert "Trial kernel" in command("doctor")
    assert " yes" in command("demo", "--rows", 1000, "--device", "none")
    command("shell", "-c", "select absent", status=1)
    command("demo", "--rows", "many", status=2)


def test_shell(command, shop):
    flags = ["--read-only", "--device", "cpu", "--route", "kernel", "--strict", "--memory-limit", "1GB"]
    assert "kernel on cpu" in command("shell", shop, *flags, "--decision-log", "shop.jsonl", "-c", BY_REGION)
    assert BY_REGION in Path("shop.jsonl").read_text()
    assert "read-only" in command("shell", shop, *flags, "-c", "delete from sales", status=1)

    def script(*lines):
        return command("shell", shop, "--device", "cpu", stdin="\n".join(lines))

    assert "zonemap" in script(".route zonemap", f".explain {TOTAL}")
    assert "requested" in script(".route zonemap", f"{TOTAL};", ".decisions")
    assert script(".pin sales amount", ".resident").count("amount") == 2
    assert script(".pin sales", ".unpin sales", ".resident", ".pin sales", ".unpin", ".resident").count("amount") == 2
    assert "sales" in script(".tables")
    assert ".quit" in script(".help", ".quit", "select absent;")


def test_the_shell_keeps_its_history(tmp_path):
    pty = pytest.importorskip("pty")
    keyboard, terminal = pty.openpty()
    environment = os.environ | {"MASSIVELY_DUCK_HISTORY": str(tmp_path / "history")}
    with subprocess.Popen(
        [sys.executable, "-m", "massively_duck", "shell", "--device", "none"],
        cwd=Path(massively_duck.__file__).parents[1],
        env=environment,
        stdin=terminal,
        stdout=subprocess.DEVNULL,
    ) as shell:
        try:
            os.write(keyboard, b"select 42;\n.quit\n")
            assert shell.wait(60) == 0
        finally:
            shell.kill()
            os.close(keyboard)
            os.close(terminal)
    assert "select 42;" in (tmp_path / "history").read_text()


@pytest.mark.parametrize(("source", "route"), [("memory", "kernel"), ("parquet", "zonemap"), ("file", "auto")])
def test_bench(command, bench_data, source, route):
    flags = ["--scale", 0.01, "--route", route, "--source", source, "--device", "cpu", "--memory-limit", "1GB"]
    flags += ["--runs", 1, "--data", bench_data, "--json", "bench.json", "--keep-cache"]
    command("bench", "--suite", "lineitem,groupby", "--only", "h1,minm*", *flags)
    document = json.loads(Path("bench.json").read_text())
    assert document["version"] == 1
    assert [(query["name"], query["match"]) for query in document["queries"]] == [("minmax", True), ("h1", True)]
    assert (bench_data / "sf0.01").is_dir()
    old = json.loads((RELEASED / "bench.json").read_text())
    del old["routing"], old["summary"]["cardinality"]
    assert_holds_all_of(document, old)


@pytest.mark.parametrize("suite", ["lineitem", "groupby", "tpch", "clicks", "cardinality", "routing", "all"])
def test_bench_knows_each_suite(command, suite):
    """Stops at the next bad argument, since some suites take long."""
    complaint = command("bench", "--suite", suite, "--scale", 0, status=2)
    assert "--scale" in complaint
    assert "--suite" not in complaint


def test_a_released_decision_log_is_read_and_appended_to(command):
    shutil.copy(RELEASED / "decisions.jsonl", "app.jsonl")
    with massively_duck.connect(device="none", route="zonemap", decision_log="app.jsonl") as connection:
        connection.execute(SALES).execute("select min(amount) as appended from sales").fetchall()
    assert "skipped" not in command("report", "app.jsonl", "--charts", "charts").lower()
    page = Path("app.html").read_text()
    for text in ("select region, sum(amount) from sales group by region", "string_agg() is left to DuckDB", "appended"):
        assert text in page
    assert list(Path("charts").glob("*.svg"))


def test_a_released_benchmark_is_read(command):
    command("report", RELEASED / "bench.json", "-o", "page.html", "--charts", "charts", "--chart-format", "png")
    page = Path("page.html").read_text()
    for text in ("h4", "uniform_dense_top_10", "point lookups"):
        assert text in page
    assert {"groupby.png", "cardinality.png", "routing.png"} <= {path.name for path in Path("charts").iterdir()}
