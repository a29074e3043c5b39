"""`column_cache` as users meet it: one process after another. Each reports the sources that DuckDB exported."""

import json
import os
import subprocess
import sys
import time
from typing import NamedTuple

import duckdb
import pytest

import massively_duck

SCRIPT = """
import json, sys
import massively_duck
from massively_duck.sources.snapshot import QuerySource

exported, read = set(), QuerySource.read
QuerySource.read = lambda self, *arguments: exported.add(self.label) or read(self, *arguments)
options, statements = json.loads(sys.argv[1])
connection = massively_duck.connect(**options)
answers, routes = [], []
for statement in statements:
    if statement.startswith("!"):
        exec(statement[1:])
    elif statement.startswith("SELECT"):
        answers.append(connection.execute(statement).fetchall())
        routes.append(connection.last_decision.route)
    else:
        connection.execute(statement)
print(json.dumps([answers, routes, sorted(exported)]))
"""

# On a busy machine a large column may take longer to write than an exit waits.
SETTLE = "!connection._engine.settle()"

ROWS = "SELECT i % 3 AS k, 'w' || i % 2 AS word, i + {} AS v FROM range(1000) AS numbers(i)"


class Run(NamedTuple):
    answers: list
    routes: list
    exported: list


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MASSIVELY_DUCK_COLUMN_CACHE", str(tmp_path / "columns"))
    return tmp_path / "columns"


def start(*statements, **options):
    options = {"device": "none", "route": "zonemap", "strict": True, **options}
    command = [sys.executable, "-c", SCRIPT, json.dumps([options, statements])]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    output, errors = process.communicate(timeout=120)
    assert (process.returncode, errors) == (0, "")
    return Run(*json.loads(output))


def run(*statements, **options):
    return finish(start(*statements, **options))


def write(path, add=0):
    with duckdb.connect(path if path.endswith(".duckdb") else ":memory:") as connection:
        template = "CREATE OR REPLACE TABLE t AS {}" if path.endswith(".duckdb") else f"COPY ({{}}) TO '{path}'"
        connection.execute(template.format(ROWS.format(add)))
    time.sleep(0.06)


def total(add=0):
    return [[499_500 + 1000 * add]]


def test_kernels_run_on_cached_columns_of_every_kind_of_file(device):
    for path in ("a.parquet", "a.csv", "a.duckdb"):
        write(path)
    queries = [
        f"SELECT word, k, sum(v) FROM {each} GROUP BY ALL ORDER BY ALL" for each in ("'a.parquet'", "'a.csv'", "t")
    ]
    answer = [list(row) for row in duckdb.sql(queries[0]).fetchall()]
    options = {"database": "a.duckdb", "device": device, "route": "kernel"}
    assert run(*queries, **options) == ([answer] * 3, ["kernel"] * 3, ["a.csv", "a.parquet", "t"])
    assert run(*queries, **options) == ([answer] * 3, ["kernel"] * 3, [])


def test_under_auto_a_script_earns_its_columns_then_buys_them_and_then_starts_from_them(cache):
    duckdb.execute("COPY (SELECT i % 1000 AS a, i % 777 AS b FROM range(6_000_000) AS numbers(i)) TO 'a.parquet'")
    queries = [f"SELECT sum({name}), min({name}), max({name}) FROM 'a.parquet'" for name in "ab"]
    answers = [[list(row) for row in duckdb.sql(query).fetchall()] for query in queries]
    script = "SET threads = 1", queries[0]
    assert run(*script, route="auto") == (answers[:1], ["duckdb"], [])
    assert [path.suffix for path in cache.iterdir()] == [".credit"]
    assert run(*script, SETTLE, route="auto") == (answers[:1], ["zonemap"], ["a.parquet"])
    assert run(*script, route="auto") == (answers[:1], ["zonemap"], [])
    assert [json.loads(path.read_text()) for path in cache.glob("*.credit")] == [{}]
    assert run("SET threads = 1", queries[1], route="auto").routes == ["duckdb"]


def test_under_auto_kernels_on_disk_serve_cached_columns_at_first_sight():
    duckdb.execute("COPY (SELECT i % 7 AS k, i % 777 AS v FROM range(6_000_000) AS numbers(i)) TO 'a.parquet'")
    query = "SELECT k, sum(v) FROM 'a.parquet' GROUP BY k ORDER BY k"
    answer = [list(row) for row in duckdb.sql(query).fetchall()]
    run("SET threads = 1", query, SETTLE, device="cpu", route="kernel")
    assert run("SET threads = 1", query, device="cpu", route="auto") == ([answer], ["kernel"], [])


def test_the_device_starts_at_connect_only_if_the_cache_holds_columns():
    write("a.parquet")
    check = "!connection._engine.settle(); assert connection._engine.prefetcher.has_started_device == {}"
    run(check.format(False), "SELECT sum(v) FROM 'a.parquet'")
    run(check.format(True), route="auto")


def test_a_changed_file_is_read_again_even_with_its_old_size_and_time():
    queries = "SELECT sum(v) FROM 'a.csv'", "SELECT sum(v) FROM '*.parquet'"
    write("a.csv", 1000)
    write("a.parquet")
    run(*queries)
    before = os.stat("a.csv")
    write("a.csv", 2000)
    os.utime("a.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.stat("a.csv").st_size == before.st_size
    write("b.parquet")
    assert run(*queries).answers == [total(2000), [[2 * 499_500]]]
    assert run(*queries) == ([total(2000), [[2 * 499_500]]], ["zonemap"] * 2, [])


def test_options_and_settings_are_part_of_the_key(tmp_path):
    (tmp_path / "a.csv").write_text("at,v\n2024-01-01 10:00:00,1\n2024-01-01 20:00:00,7\n")
    late = "SELECT count(*) FROM read_csv('a.csv', types={'at': 'TIMESTAMPTZ'}) WHERE \"at\" > '2024-01-01 15:00:00+00'"
    nulls = "SELECT sum(v) FROM read_csv('a.csv', nullstr='{}')"
    assert run("SET TimeZone = 'UTC'", late, nulls.format(1)).answers == [[[1]], [[7]]]
    assert run("SET TimeZone = 'Asia/Tokyo'", late, nulls.format(7)).answers == [[[0]], [[1]]]
    assert run("SET TimeZone = 'UTC'", late, nulls.format(1)) == ([[[1]], [[7]]], ["zonemap"] * 2, [])


def test_writes_to_a_database_are_seen_wherever_they_lie():
    query, database = "SELECT sum(v) FROM t", {"database": "a.duckdb"}
    write("a.duckdb")
    run(query, **database)
    rolled_back = run("BEGIN", "UPDATE t SET v = 0", "ROLLBACK", query, **database)
    assert rolled_back == ([total()], ["zonemap"], [])
    leaves_a_log = "PRAGMA disable_checkpoint_on_shutdown"
    assert run(query, leaves_a_log, "UPDATE t SET v = v + 1", query, **database).answers == [total(), total(1)]
    assert os.path.getsize("a.duckdb.wal")
    assert run(query, **database, read_only=True) == ([total(1)], ["zonemap"], ["t"])
    assert run("UPDATE t SET v = v + 1", "CHECKPOINT", query, **database) == ([total(2)], ["zonemap"], ["t"])
    assert run(query, **database) == ([total(2)], ["zonemap"], ["t"])
    appended = run(query, "INSERT INTO t VALUES (0, 'w0', 1000)", query, **database)
    assert appended.answers == [total(2), total(3)]


def test_the_log_of_a_database_with_a_question_mark_in_its_name_is_found():
    query, database = "SELECT sum(v) FROM t", {"database": "why?.duckdb"}
    write("why?.duckdb")
    assert run(query, SETTLE, "UPDATE t SET v = v + 1", query, **database).answers == [total(), total(1)]


def test_a_script_that_ends_while_the_planner_is_imported_ends_quietly(cache):
    write("a.parquet")
    run("SELECT sum(v) FROM 'a.parquet'", SETTLE)
    assert list(cache.glob("*.column"))
    # The planner's thread is held until the main one has ended, and the exit until the planner is imported.
    script = """
import threading, massively_duck
from massively_duck.session.planner_thread import PlannerThread as Planner, is_planner_imported
load = Planner._import_planner
Planner._import_planner = lambda self: (threading.main_thread().join(), load(self))
connection = massively_duck.connect(device="none")
def outlast():
    connection._session.database.planner.settle()
    print(is_planner_imported())
threading.Thread(target=outlast).start()
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (ended.stdout, ended.stderr) == ("True\n", "")


def test_a_database_without_a_log_is_not_taken_for_its_file():
    query = "SELECT sum(v) FROM other.t"
    write("a.duckdb")
    run("ATTACH 'a.duckdb' AS other (READ_ONLY)", query)
    assert run("ATTACH 'a.duckdb' AS other (READ_ONLY)", query).exported == []
    attach = "ATTACH 'a.duckdb' AS other (RECOVERY_MODE no_wal_writes)"
    assert run(attach, "UPDATE other.t SET v = v + 1", query).answers == [total(1)]


def test_a_database_whose_folder_was_replaced_is_not_cached_as_the_new_one():
    for name, add in (("now", 0), ("next", 1)):
        os.mkdir(name)
        write(f"{name}/a.duckdb", add)
    query, database = "SELECT sum(v) FROM t", {"database": "now/a.duckdb", "read_only": True}
    assert run("!import os; os.rename('now', 'old'); os.rename('next', 'now')", query, **database).answers == [total()]
    assert run(query, **database).answers == [total(1)]


def test_memory_temporary_tables_and_frames_stay_off_the_disk(cache):
    write("a.duckdb")
    rows = ROWS.format(0)
    made = [f"CREATE TEMP TABLE scratch AS {rows}", "ATTACH ':memory:' AS m", f"CREATE TABLE m.held AS {rows}"]
    made.append(f'!frame = connection.sql("{rows}").to_arrow_table()')
    queries = [f"SELECT sum(v) FROM {name}" for name in ("scratch", "m.held", "frame")]
    assert run(*made, *queries, database="a.duckdb") == ([total()] * 3, ["zonemap"] * 3, ["frame", "held", "scratch"])
    assert not list(cache.iterdir())


def test_encrypted_data_stays_off_the_disk(cache):
    key = "PRAGMA add_parquet_key('key', '0123456789112345')"
    attach = "ATTACH 'a.duckdb' AS locked (ENCRYPTION_KEY 'open sesame'{})"
    with duckdb.connect(config={"force_mbedtls_unsafe": True}) as connection:
        connection.execute(f"{key}; COPY ({ROWS.format(0)}) TO 'a.parquet' (ENCRYPTION_CONFIG {{footer_key: 'key'}})")
        connection.execute(f"{attach.format('')}; CREATE TABLE locked.t AS {ROWS.format(0)}")
    time.sleep(0.06)
    parquet = "SELECT sum(v) FROM read_parquet('a.parquet', ENCRYPTION_CONFIG = {footer_key: 'key'})"
    seen = run(key, attach.format(", READ_ONLY"), parquet, "SELECT sum(v) FROM locked.t")
    assert seen == ([total()] * 2, ["zonemap"] * 2, ["a.parquet", "t"])
    assert not list(cache.iterdir())


def test_processes_share_the_folder_at_once(cache):
    write("a.parquet")
    query = "SELECT sum(v), max(word) FROM 'a.parquet'"
    processes = [start(query) for _ in range(3)]
    assert [finish(process).answers for process in processes] == [[[[499_500, "w1"]]]] * 3
    assert [path.suffix for path in cache.iterdir()] == [".column"] * 2
    assert run(query).exported == []


def test_it_is_off_unless_asked_for_and_the_command_lists_and_clears_it(cache, cli, tmp_path, monkeypatch):
    home, query = tmp_path / "home", "SELECT sum(v) FROM 'a.parquet'"
    monkeypatch.setenv("MASSIVELY_DUCK_CACHE", str(home))
    write("a.parquet")
    run(query, column_cache=False)
    monkeypatch.delenv("MASSIVELY_DUCK_COLUMN_CACHE")
    run(query)
    assert not list(tmp_path.rglob("*.column"))
    run(query, column_cache=True)
    run(query, column_cache=str(cache))
    (home / "kernels").mkdir(exist_ok=True)
    own = [home / "kernels" / f"{'a' * 32}-{'b' * 12}.bin", home / f"calibration-{'c' * 16}.json"]
    own.append(cache / f"{'d' * 16}-{'e' * 32}.credit")
    others = [home / "notes.json", home / "kernels" / "mine.cu", cache / "a.column", cache / "work.tmp"]
    for path in own + others:
        path.write_text("x")
    listed = cli("cache", "--column-cache", cache).stdout
    assert [line.split()[0] for line in listed.splitlines()[2:-1]] == [
        "calibration",
        "columns",
        "columns",
        "credit",
        "kernels",
    ]
    assert listed.count("a.parquet") == 2
    (home / "interpreter.building").touch()
    assert "Deleted" in cli("cache", "--clear", env={"MASSIVELY_DUCK_COLUMN_CACHE": str(cache)}).stdout
    assert {path for folder in (home, cache) for path in folder.rglob("*") if path.is_file()} == set(others)


@pytest.mark.parametrize("value", ["", 7, 2.5, b"columns", ["columns"], "a\0b", "s3://bucket/columns", __file__])
def test_a_bad_value_is_refused(value):
    with pytest.raises(ValueError, match="column_cache must be"):
        massively_duck.connect(column_cache=value)
