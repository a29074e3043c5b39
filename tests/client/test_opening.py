"""Opening a database with options, sharing it, and letting go of it."""

import gc
import os
import subprocess
import sys
import threading

import duckdb
import pytest

import massively_duck
from massively_duck.session.options import Options
from tests.client.test_connection import SET_UP, TOTAL


def test_two_connections_to_a_file_share_columns_and_leave_nothing_in_it(tmp_path):
    path, threads = tmp_path / "a.db", set(threading.enumerate())
    with duckdb.connect(path) as plain:
        plain.execute(SET_UP)
    written = path.read_bytes()
    first, second = (massively_duck.connect(path, device="none", route="zonemap") for _ in range(2))
    first.execute(f"FROM md_query('{TOTAL}')").fetchall()
    first.close()
    second.execute(TOTAL).fetchall()
    assert (second.last_decision.route, second.last_decision.load_ms) == ("zonemap", 0)
    budget = second._engine.device.budget
    second.close()
    second.close()
    assert budget.used == 0
    assert not [thread for thread in set(threading.enumerate()) - threads if "Dummy" not in thread.name]
    assert (path.read_bytes(), os.listdir(tmp_path)) == (written, ["a.db"])
    with pytest.raises(duckdb.ConnectionException):
        second.execute(TOTAL)
    duckdb.connect(path, read_only=True).close()  # Refused while any connection to it is open.


def test_dropping_the_last_reference_releases_the_file(tmp_path):
    gc.disable()
    try:
        con = massively_duck.connect(tmp_path / "a.db", device="none", route="zonemap", strict=True)
        for _ in range(3):
            con.execute(SET_UP.replace("CREATE", "CREATE OR REPLACE")).execute(TOTAL).fetchall()
        del con
        duckdb.connect(tmp_path / "a.db", read_only=True).close()
    finally:
        gc.enable()


def test_a_forked_child_and_an_exit_with_everything_open():
    script = f'''
import os, duckdb, massively_duck
plain = duckdb.connect(config={{"threads": 1}})
con = massively_duck.load(plain, device="none", route="zonemap")
con.execute("""{SET_UP}""")
rows = [con.execute("{TOTAL}").fetchall() for _ in range(3)][-1]
plain.execute("SELECT md_sum('t', 'v')").fetchall()
if not os.fork():
    os._exit(con.execute("{TOTAL}").fetchall() != rows or con.last_decision.reason != "forked")
assert os.wait()[1] == 0
'''
    done = subprocess.run([sys.executable, "-W", "ignore", "-c", script], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


def test_options_come_from_the_environment_and_are_checked(monkeypatch):
    monkeypatch.setenv("MASSIVELY_DUCK_STRICT", "yes")
    monkeypatch.setenv("MASSIVELY_DUCK_MEMORY_LIMIT", "1.5 GiB")
    assert Options.resolve(route="kernel") == Options(route="kernel", strict=True, memory_limit=3 << 29)
    assert Options.resolve(strict=False, memory_limit="8GB") == Options(memory_limit=8 * 10**9)
    for option in (
        {"route": "gpu"},
        {"memory_limit": "lots"},
        {"memory_limit": -1},
        {"strict": "maybe"},
        {"device": "tpu"},
        {"decision_log": True},
        {"decision_log": ""},
    ):
        with pytest.raises(ValueError, match=next(iter(option))):
            massively_duck.connect(**option)
    monkeypatch.setenv("MASSIVELY_DUCK_ROUTE", "fast")
    with pytest.raises(ValueError, match="MASSIVELY_DUCK_ROUTE"):
        massively_duck.connect()
