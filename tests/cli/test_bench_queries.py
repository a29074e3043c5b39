"""`bench --queries`, the first pass and the workloads suite."""

import json
import os
from pathlib import Path

import duckdb
import pytest
from typer.testing import CliRunner

from massively_duck.cli.bench import first_pass, fresh, measure
from massively_duck.cli.bench.compare import Answer
from massively_duck.cli.bench.data import Database
from massively_duck.cli.bench.options import Options
from massively_duck.cli.bench.ties import Verdict, judge
from massively_duck.cli.bench.user_queries import read_queries
from massively_duck.cli.bench.workloads import cold
from massively_duck.cli.bench.workloads.suite import WORKLOADS
from massively_duck.cli.errors import CommandError
from massively_duck.cli.main import app
from massively_duck.cli.report.page import write_report

TABLE = "create table t as select i % 3 as k, i as v from range(9) r(i)"


def test_a_folder_gives_its_reads_however_they_were_saved(tmp_path):
    (tmp_path / "q10.SQL").write_text("select 'é'", encoding="utf-16")
    (tmp_path / "q2.sql").write_bytes(b"\xef\xbb\xbf-- a; b\r\nselect ';';\r\n/* c; */ from t -- d\r\n;;\r\nselec 1")
    (tmp_path / "q3.sql").write_bytes(b"select '\xe9'")
    (tmp_path / "notes.txt").write_text("select 0")
    (tmp_path / "more").mkdir()
    (tmp_path / "more" / "mixed.sql").write_text("""
        .timer on
        delete from t; copy t to 'out.csv'; set threads = 1; select ?; select ';';
        with gone as (delete from t returning *) select count(*) from gone;
        create table u as pivot t on k using sum(v);
        pivot t on k using sum(v)""")
    reads, skipped = read_queries(tmp_path)
    assert [(query.name, query.sql) for query in reads] == [
        ("q2.1", "select ';'"),
        ("q2.2", "from t -- d"),
        ("q2.3", "selec 1"),
        ("q10", "select 'é'"),
        ("more/mixed.9", "pivot t on k using sum(v)"),
    ]
    causes = ["UTF-8", "shell", "DELETE", "COPY", "SET", "parameters", "repeats q2.1", "DELETE", "not a read"]
    assert all(cause in entry["why"] for cause, entry in zip(causes, skipped, strict=True))


def test_an_execute_stands_for_what_was_prepared(tmp_path):
    (tmp_path / "q.sql").write_text(
        "execute p(0); prepare p as select $1; execute p(1); execute p; prepare p as delete from t; execute p;"
    )
    reads, skipped = read_queries(tmp_path / "q.sql")
    assert [(read.name, duckdb.sql(read.sql).fetchall()) for read in reads] == [("q.3", [(1,)])]
    causes = ("earlier PREPARE", "not a read", "arguments that fit", "not a read", "not a read (DELETE)")
    assert all(cause in entry["why"] for cause, entry in zip(causes, skipped, strict=True))


def test_a_decision_log_gives_its_reads(tmp_path):
    texts = ["select 1", "insert into t select 1", "select 1", "set threads = 1; select 2"]
    (tmp_path / "log").write_text("".join(json.dumps({"version": 1, "sql": sql}) + "\n" for sql in texts) + '{"vers')
    reads, skipped = read_queries(tmp_path / "log")
    assert [query.sql for query in reads] == ["select 1", "select 2"]
    assert [entry["name"] for entry in skipped] == ["line2", "line3", "line4.1", "line5"]


@pytest.mark.parametrize(
    ("sql", "given", "right"),
    [
        ("select v from t limit 2", [8, 5], True),
        ("select v from t limit 2", [8, 8], False),
        ("select v from t limit 2", [8, 9], False),
        ("select v from t order by k limit 4", [6, 0, 3, 7], True),
        ("select v from t order by k limit 4", [6, 0, 7, 3], False),
        ("select v from t order by k limit 4", [6, 0, 3, 8], False),
        ("select v from t order by k desc limit 2 offset 2", [8, 4], True),
        ("select v from t order by k desc limit 2 offset 2", [8, 5], False),
        ("select v from t order by t.k", [6, 3, 0, 7, 4, 1, 8, 5, 2], True),
        ("select v from t order by v limit 2", [0, 2], False),
        ("select v from t order by all limit 2", [1, 0], False),
        ("select v from t group by v order by count(*) desc limit 1", [7], True),
        ("select v / 2 from t order by k limit 1", [3.0000000000001], True),
        ("select v / 2 from t order by k limit 1", [3.5], False),
    ],
)
def test_any_answer_that_the_query_allows_is_right(sql, given, right):
    with duckdb.connect() as plain:
        plain.execute(TABLE).fetchall()
        expected = Answer.of(plain.sql(sql))
        table = expected.table.from_pydict({expected.names[0]: given}, expected.table.schema)
        verdict = judge(plain.cursor, sql, expected, Answer(expected.names, expected.types, table), "kernel")
    assert not verdict.varies
    assert (verdict.difference is None) == right


def test_an_answer_that_duckdb_does_not_repeat_is_not_called_wrong():
    with duckdb.connect() as plain:
        one, other = (Answer.of(plain.sql("select random()")) for _ in range(2))
        assert judge(plain.cursor, "select random()", one, other, "kernel") == Verdict(varies=True)


def test_the_command_runs_only_reads_and_goes_on_after_a_failure(cli, tmp_path):
    database, queries, path = tmp_path / "my.db", tmp_path / "my.sql", tmp_path / "out.json"
    with duckdb.connect(database) as connection:
        connection.execute(TABLE).fetchall()
    before = database.read_bytes()
    queries.write_text("drop table t; from absent; select k, sum(v) from t group by k; select sum(v), random() from t")
    flags = ["--device", "cpu", "--route", "kernel", "--runs", 1, "--keep-cache", "--json", path]
    result = cli("bench", "--queries", queries, "--database", database, *flags)
    assert result.returncode == 1, result.stderr
    assert "Skipped my.1: it is not a read (DROP)." in result.stdout
    assert database.read_bytes() == before
    document = json.loads(path.read_text())
    measured = document["first_pass"]["queries"]
    for entries in (document["queries"], measured["queries"]):
        assert [(entry["match"], entry["varies"]) for entry in entries] == [(None, False), (True, False), (True, True)]
        assert "absent" in entries[0]["error"]
    assert document["queries"][1]["route"] == "kernel"
    times = [entry["first"]["ms"] for entry in measured["queries"][1:]]
    assert measured["first_ms"] == pytest.approx(measured["connect_ms"] + sum(times))
    write_report(path, tmp_path / "page.html", None, "svg")
    assert all(text in (tmp_path / "page.html").read_text() for text in ("queries, first pass", "Skipped my.1"))


def test_a_first_pass_finds_a_wrong_answer(tmp_path, monkeypatch):
    def fetch(connection, sql):
        if not hasattr(connection, "last_decision"):
            return measure.fetch(connection, sql)
        connection.configure(route="kernel", strict=True)
        return measure.fetch(connection, sql.replace("+ 1", "+ 2"))

    monkeypatch.setattr(first_pass, "fetch", fetch)
    (tmp_path / "setup.sql").write_text(TABLE)
    options = Options(tmp_path, device="cpu", setup=tmp_path / "setup.sql")
    texts = {"wrong": "select sum(v + 1) as s from t", "right": "select sum(v + 3) from t"}
    measured = first_pass.measure(options, Database((), False), texts)
    assert [entry["match"] for entry in measured["queries"]] == [False, True]
    assert (measured["match"], measured["first_accelerated"], measured["second_accelerated"]) == (False, 2, 2)


def test_a_failing_setup_names_its_statement(tmp_path):
    (tmp_path / "setup.sql").write_text(f"{TABLE}; {TABLE}")
    with pytest.raises(CommandError, match=r"Statement 2 of .*already exists"):
        Database((), False).open(Options(tmp_path, setup=tmp_path / "setup.sql"))


@pytest.mark.parametrize(
    "flags",
    [
        f"--queries {__file__} --database {__file__} --setup {__file__}",
        f"--database {__file__}",
        "--first-pass-only --warm-only",
        "--first-pass-only --suite routing",
    ],
)
def test_options_that_do_not_go_together(flags):
    assert CliRunner().invoke(app, ["bench", *flags.split()]).exit_code == 2


def look_and_litter(_options):
    cache = Path(os.environ["MASSIVELY_DUCK_CACHE"])
    found = sorted(path.name for path in cache.iterdir())
    (cache / "litter").touch()
    return os.getpid(), found


def test_each_fresh_process_finds_only_what_doctor_left(tmp_path, monkeypatch):
    def doctor(*_, **__):
        Path(os.environ["MASSIVELY_DUCK_CACHE"]).mkdir()
        Path(os.environ["MASSIVELY_DUCK_CACHE"], "calibration").touch()

    options = Options(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(fresh.subprocess, "run", doctor)
        fresh.run_doctor(options)
    processes, found = zip(*(fresh.in_fresh_process(options, look_and_litter) for _ in range(2)), strict=True)
    assert len({os.getpid(), *processes}) == 3
    assert found == (["calibration"], ["calibration"])


def test_the_dashboard_from_cold_makes_240_different_calls():
    assert len(set(cold.refreshes(10, Options.variants).values())) == 240


@pytest.mark.parametrize("name", ["unseen", "dashboard_threads", "load_strings", "script_again", "growing_folder"])
def test_a_workload_times_both_engines(name, bench_data, monkeypatch):
    monkeypatch.setattr("massively_duck.cli.bench.workloads.replays.FIRST_FILES", 3)
    entry = WORKLOADS[name](Options(bench_data, scale=0.01, device="none", variants=1))
    assert entry["match"]
    assert min(entry["duckdb_ms"], entry["ours_ms"], entry["statements"]) > 0


def test_the_workloads_of_arrays_and_frames_are_accelerated(bench_data):
    tensors = WORKLOADS["to_tensor"](Options(bench_data, scale=0.01, device="cpu", route="kernel"))
    assert tensors["match"] and tensors["note"] == "10,000 groups to NumPy, kept on the device in 5 runs"
    frames = WORKLOADS["frozen_polars"](Options(bench_data, scale=0.01, device="none", route="zonemap", runs=1))
    assert frames["match"] and frames["statements"] == 14 and frames["accelerated"] > 0


def test_only_selects_among_the_workloads(cli, bench_data, tmp_path):
    flags = ["--scale", 0.01, "--device", "none", "--data", bench_data, "--keep-cache", "--json", tmp_path / "out.json"]
    result = cli("bench", "--suite", "workloads", "--only", "loop_i*", *flags)
    assert result.returncode == 0, result.stderr
    assert "loop_inserts: " in result.stdout
    [entry] = json.loads((tmp_path / "out.json").read_text())["workloads"]
    assert (entry["name"], entry["statements"], entry["match"]) == ("loop_inserts", 20, True)
    write_report(tmp_path / "out.json", tmp_path / "page.html", None, "svg")
    assert "loop_inserts" in (tmp_path / "page.html").read_text()
