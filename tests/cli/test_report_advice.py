"""What `report` advises, on logs that real runs wrote. Each connection is a run of its own."""

import json
import re
import shutil
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import massively_duck
from massively_duck.cli.report import advice, savings
from massively_duck.cli.report.log import Logged, LoggedTable, Missing, read_log
from massively_duck.routing import choice
from massively_duck.routing.admission import PlanningAllowance
from massively_duck.routing.payback import Funds
from massively_duck.session import handover, obstacles, prefetching

LOG = Path("log.jsonl")
QUERY = "select sum(v), max(k), avg(v) from 'big.parquet'"
NO_CACHE = "column_cache would not have helped"


@pytest.fixture(scope="module")
def big(tmp_path_factory):
    path = tmp_path_factory.mktemp("advice") / "big.parquet"
    rows = "select (hash(range) % 9)::int k, (hash(-range) % 1000)::int v, 1 as unread from range(2_000_000)"
    duckdb.connect().sql(rows).write_parquet(str(path))
    return path


@pytest.fixture(autouse=True)
def folder(big, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(big, "big.parquet")


@pytest.fixture
def never_loads(monkeypatch):
    """`auto` plans every statement in the background and loads nothing, however quick this machine is."""
    monkeypatch.setattr(PlanningAllowance, "covers_background", lambda *_: True)
    monkeypatch.setattr(handover, "_may_start", lambda *_: True)
    monkeypatch.setattr(obstacles, "may_wait_for_load", lambda *_: False)
    monkeypatch.setattr(Funds, "runs_until_due", lambda *_, **__: 1000)
    monkeypatch.setattr(choice, "LEAST_GAIN_MS", 0.0)
    monkeypatch.setattr(prefetching, "WORTH_A_PAUSE_MS", float("inf"))


@pytest.fixture
def any_gain(monkeypatch):
    """For loads that are measured, and may be quick."""
    monkeypatch.setattr(savings, "LEAST_GAIN_MS", 0.0)


def connect(**options):
    return massively_duck.connect(config={"threads": 1}, **{"device": "none", "decision_log": LOG, **options})


def ask(con, sql=QUERY):
    """Planning in the background comes after the query's line is written, and before the next query."""
    planner = con._session.database.planner
    with planner._running:
        con.execute(sql).fetchall()
    planner.settle()
    return con.last_decision


def go_without(con, sql=QUERY, extra_ms=200):
    """Repeats a query until it has forgone far more than its load would cost."""
    forgone_ms = 0.0
    for _ in range(1000):
        if (decision := ask(con, sql)).reason == "not_resident":
            estimates = decision.estimates_ms
            forgone_ms += min(decision.elapsed_ms, estimates["duckdb"]) - min(estimates.values())
            if forgone_ms > 4 * decision.upfront_ms + extra_ms:
                return
    pytest.fail(f"the query did not wait for its columns:\n{decision}")


def advised(log=LOG):
    """The parts on pins, the column cache and constructs."""
    decisions, skipped = read_log(log)
    assert skipped == 0
    return advice.advice_section(decisions).parts


def test_the_advised_pin_has_the_first_query_accelerated_and_ends_the_advice(never_loads):
    with connect() as con:
        go_without(con)
    pins, cache, constructs = advised()
    assert (pins.title, pins.code) == ("Pin 1 table", "con.pin('big.parquet', ['k', 'v'])")
    assert (cache.title, constructs.title) == (NO_CACHE, "Nothing to rewrite")
    assert "only one run" in cache.text
    LOG.write_text(re.sub(r'"room": \d+', '"room": 1000', LOG.read_text()))
    assert (advised()[0].title, advised()[0].code) == ("Raise memory_limit", "")

    LOG.unlink()
    with connect() as con:
        exec(pins.code, {"con": con})
        assert ask(con).route == "zonemap"
    assert advised()[0].title == "Nothing to pin"


def test_a_table_that_is_read_once_a_version_is_not_worth_a_pin(never_loads, any_gain):
    with connect() as con:
        for _ in range(4):
            Path("big.parquet").touch()
            ask(con)
    assert sum(miss.forgone_ms > 0 for miss in savings.misses_of(read_log(LOG)[0])) >= 3
    pins = advised()[0]
    assert (pins.title, pins.code) == ("Nothing to pin", "")
    assert "more than it cost" in pins.text


def test_a_join_pays_only_with_all_its_tables_and_a_column_is_charged_once():
    load_ms = {"facts": 1000, "names": 100, "archive": 50_000}

    def miss(forgone_ms, *names, gpu=False, compile_ms=0.0):
        tables = tuple(LoggedTable(name, "table", ("v",), {"v": load_ms[name]}, 10, True, 1, None) for name in names)
        return savings.Miss(Missing(tables, "run", gpu, False, 1, 100, 0.0, compile_ms), forgone_ms, 0.0)

    def due(*misses, room=20):
        return [([name for name, _ in pins.columns], *pins.saving[1:]) for pins in savings.pins_due(misses, room)]

    alone, joined, dear = miss(2000, "facts"), miss(400, "facts", "names"), miss(9000, "facts", "archive")
    assert due(joined, dear) == []
    assert due(alone, joined, dear) == [(["facts", "names"], 2400, 1100)]
    assert due(alone, joined, dear, room=19) == [(["facts"], 2000, 1000)]
    assert due(miss(2000, "facts", compile_ms=500)) == due(miss(2000, "facts", gpu=True)) == []


@pytest.mark.parametrize(
    ("runs", "misses"),
    [
        ("not_resident small_gain not_resident", 2),
        ("not_resident not_resident small_gain", 2),
        ("cheapest small_gain not_resident loading", 2),
        ("not_resident loading cheapest not_resident", 0),
        ("not_resident loading cheapest kernel", 2),
        ("kernel cheapest not_resident", 0),
        ("join_explodes not_resident", 0),
    ],
)
def test_a_statement_goes_without_its_columns_unless_they_turned_out_not_to_help(runs, misses):
    def logged(run):
        route, reason = ("kernel", "cheapest") if run == "kernel" else ("duckdb", run)
        return Logged(QUERY, route, 1.0, 1.0, 0.0, 0.0, reason, "", {}, None, (), None)

    assert len(savings.awaiting_columns([logged(run) for run in runs.split()])) == misses


def test_a_pin_is_not_advised_for_a_derived_column(never_loads):
    with connect() as con:
        con.execute("create table t as select {'v': v} as s from 'big.parquet', range(4)")
        go_without(con, "select sum(s.v), max(s.v) from t")
    pins, cache, _ = advised()
    assert pins.title == "Nothing to pin"
    assert "derived" in pins.text
    assert "no table in memory" in cache.text


@pytest.mark.parametrize(
    ("setup", "source"),
    [
        ("""create schema "a.b"; create table "a.b"."it's ""odd"" " as from frame""", '''"a.b"."it's ""odd"" "'''),
        ('create temp table "select" as from frame', '"select"'),
        ("create table t as from frame; create view w as from t", "w"),
        ("copy frame to 'it''s.parquet'", "'it''*.parquet'"),
        ("copy frame to 'a.txt' (delimiter ';')", "read_csv('a.txt',\n delim = ';')"),
        ("select 1", "frame"),
    ],
)
def test_the_line_to_paste_pins_what_the_query_reads(setup, source):
    frame = pa.table({"v'\"": [1, 2], "unread": [3, 4]})
    sql = f'''select sum("v'""") from {source}'''
    with connect(route="zonemap", strict=True) as con:
        con.execute(setup)
        assert con.execute(sql).fetchall() == [(3,)]
        [table] = read_log(LOG)[0][-1].missing.tables
        assert table.can_pin
        con.unpin()
        exec(advice.pin_line((table.name, table.kind), table.columns), {"con": con, "frame": frame})
        assert con.resident().select('"column", pinned').fetchall() == [("v'\"", True)]
        assert con.execute(sql).fetchall() == [(3,)]
        assert con.last_decision.load_ms == 0


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_frame_is_advised_frozen_only_if_it_is_kept(any_gain, is_kept):
    values = pa.array(np.arange(500_000))
    with connect(route="zonemap", strict=True) as con:
        for number in range(40 if is_kept else 4):
            if not (is_kept and number):
                frame = pa.table({"v": values})
            con.execute("select sum(v) from frame").fetchall()
        lines = [part.code for part in advised() if part.title == "Freeze 1 data frame"]
        assert lines == ["con.pin('frame', ['v'], frozen=True)"] * is_kept
        exec("".join(lines), {"con": con, "frame": frame})
        con.execute("select sum(v) from frame").fetchall()
    assert (read_log(LOG)[0][-1].if_frozen is None) == is_kept


def test_a_frame_with_no_name_has_no_line_to_paste():
    with connect(route="zonemap", strict=True) as con:
        assert con.from_arrow(pa.table({"v": [1, 2]})).sum("v").fetchall() == [(3,)]
    assert not read_log(LOG)[0][-1].missing.tables[0].can_pin


@pytest.mark.parametrize("pins", [False, True])
def test_runs_that_load_the_same_file_are_advised_the_column_cache(any_gain, pins):
    def run(**options):
        with connect(route="zonemap", strict=True, **options) as con:
            if pins:
                con.pin("big.parquet", ["k", "v"])
            ask(con)

    run()
    run()
    nothing, cache, _ = advised()
    assert (nothing.title, cache.title) == ("Nothing to pin", "Turn on column_cache")
    assert cache.text.startswith("1 later run ")
    run(column_cache="columns")
    assert advised()[1].title == "column_cache is on"


def test_runs_that_go_without_are_advised_the_cache_only_if_that_repays_its_start(never_loads, monkeypatch):
    for _ in range(2):
        with connect() as con:
            go_without(con)
    monkeypatch.setattr(savings, "IMPORT_MS", 0.0)
    assert advised()[1].title == "Turn on column_cache"
    monkeypatch.setattr(savings, "IMPORT_MS", 60_000.0)
    assert "no clear gain" in advised()[1].text


@pytest.mark.parametrize("change", ["file", "columns"])
def test_the_column_cache_is_not_advised_for_other_data(any_gain, change):
    for column in ("v", "k" if change == "columns" else "v"):
        if change == "file":
            Path("big.parquet").touch()
        with connect(route="zonemap", strict=True) as con:
            ask(con, f"select sum({column}) from 'big.parquet'")
    cache = advised()[1]
    assert (cache.title, cache.code) == (NO_CACHE, "")
    assert "had not changed" in cache.text


def test_constructs_that_background_planning_declines_are_ranked_by_their_time(never_loads):
    slow, quick = "select entropy(v + random()) from 'big.parquet' where k = 1", "select product(v) from range(9) r(v)"
    with connect(device="cpu") as con:
        details = [ask(con, sql).detail for sql in (quick, slow, slow, QUERY)]
    lines = [json.loads(line) for line in LOG.read_text().splitlines()]
    assert len(lines) == 4
    assert lines[1]["reason"] in savings.UNPLANNED
    rows = advised()[2].table.rows
    assert [row[1:] for row in rows] == [["2", details[1], slow], ["1", details[0], quick]]


def test_time_that_was_never_planned_is_owned_up_to(monkeypatch):
    monkeypatch.setattr(PlanningAllowance, "covers_background", lambda *_: False)
    monkeypatch.setattr(advice, "LEAST_GAIN_MS", 0.0)
    with connect() as con:
        ask(con)
    section = advice.advice_section(read_log(LOG)[0])
    assert [part.title for part in section.parts] == ["Nothing to pin", NO_CACHE, "Nothing to rewrite"]
    assert "leaves out 1 query" in section.notes[0]


def test_a_released_log_gives_the_advice_that_it_can():
    pins, cache, constructs = advised(Path(__file__).parents[1] / "client/released/decisions.jsonl")
    assert (pins.title, cache.title) == ("Nothing to pin", "No verdict on column_cache")
    assert [row[2] for row in constructs.table.rows] == ["The aggregate string_agg() is left to DuckDB."]


def test_lines_that_name_no_tables_give_the_queries_instead(never_loads):
    with connect() as con:
        go_without(con)
        lines = [{"version": 1, **row, "time": 0} for row in con.decisions().to_arrow_table().to_pylist()]
    LOG.write_text("".join(json.dumps(line | {"estimates_ms": dict(line["estimates_ms"])}) + "\n" for line in lines))
    pins, cache, _ = advised()
    assert [row[-1] for row in pins.table.rows] == [QUERY]
    assert (pins.code, cache.title) == ("", "No verdict on column_cache")
