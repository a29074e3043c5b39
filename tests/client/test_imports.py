"""What a program does not use, it does not wait for. Each test has an interpreter of its own."""

import json
import subprocess
import sys

SLOW = ("cupy", "pandas", "rich", "numpy", "pyarrow", "logging", "json")
PLANNER = tuple(
    f"massively_duck.{name}"
    for name in ("devices", "codegen", "physical", "engine.executor", "plan.query", "plan.expressions")
)


def run(script):
    """Returns the names of the modules that were imported."""
    script = f"import sys, massively_duck\n{script}\nprint(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return set(done.stdout.split())


def test_connecting_writing_and_small_queries_import_no_planner():
    imported = run("""
con = massively_duck.connect()
con.execute("CREATE TABLE t AS FROM range(10)").execute("DELETE FROM t WHERE range = 1").checkpoint()
assert con.execute("FROM t WHERE range = 2").fetchall() == [(2,)]
assert con.last_decision.reason == "no_aggregate"
assert con.sql("SELECT sum(range) FROM t").fetchall() == [(44,)]
assert con.last_decision.reason == "not_worth_planning"
con.close()
""")
    assert imported.isdisjoint(SLOW + PLANNER)


def test_one_slow_query_imports_no_planner_and_a_second_has_it_imported_in_the_background():
    script = """
from massively_duck.routing import admission
admission.IMPORT_MS = 1.0
con = massively_duck.connect()
for _ in range({}):
    assert con.execute("SELECT count(DISTINCT range % 100000) FROM range(5000000)").fetchall() == [(100000,)]
"""
    assert run(script.format(1)).isdisjoint(SLOW + PLANNER)
    assert run(script.format(2) + "con._session.database.planner.settle()").issuperset(PLANNER)
    run(script.format(2))  # It exits cleanly, though the import may be under way.


def test_the_sql_functions_work_in_a_transaction_that_is_their_first_use():
    run("""
con = massively_duck.connect(device="none")
con.execute("CREATE TABLE t AS FROM range(10)").execute("SELECT 1; BEGIN").execute("FROM t").fetchall()
assert con.execute("SELECT md_pin('t')").fetchall() == [("pinned 1 columns of t",)]
""")


def test_a_callers_frame_is_found_by_parts_that_are_imported_late():
    run("""
import pyarrow
frame = pyarrow.table({"v": [1, 2]})
con = massively_duck.connect(device="none", route="zonemap", strict=True)
assert con.explain("SELECT sum(v) FROM frame").route == "zonemap"
assert con.sql("SELECT sum(v) FROM frame").fetchall() == con.execute("SELECT sum(v) FROM frame").fetchall() == [(3,)]
""")


def test_the_first_plan_imports_the_planner_and_keeps_earlier_decisions():
    imported = run("""
con = massively_duck.connect(device="none")
con.execute("CREATE TABLE t AS FROM range(10)").execute("SELECT min(range) FROM t").fetchall()
con.configure(route="zonemap").execute("SELECT max(range) FROM t").fetchall()
assert con.decisions().select("route").fetchall() == [("duckdb",), ("zonemap",)]
assert massively_duck.execute("SELECT 1").fetchall() == [(1,)]
""")
    assert imported.issuperset(PLANNER)


def test_an_accelerated_query_does_not_import_pandas():
    imported = run("""
con = massively_duck.connect(device="emulator", route="kernel", strict=True)
con.execute("CREATE TABLE t AS SELECT range AS v, (range % 3)::VARCHAR AS k FROM range(100)")
query = "SELECT k, sum(v) FROM t WHERE k <> '1' GROUP BY k ORDER BY k"
for _ in range(2):
    assert con.execute(query).fetchall() == [("0", 1683), ("2", 1650)]
    assert con.sql(query).to_arrow_table().num_rows == 2
""")
    assert "pandas" not in imported


def test_a_query_that_is_never_planned_is_in_the_log(tmp_path):
    log = tmp_path / "log.jsonl"
    run(f"massively_duck.connect(decision_log={str(log)!r}).execute('SELECT sum(1)').fetchall()")
    assert json.loads(log.read_text())["reason"] == "not_worth_planning"


def test_a_pause_after_one_slow_query_imports_the_planner_and_loads():
    run("""
import time
con = massively_duck.connect(device="cpu", config={"threads": 1})
con.execute("CREATE TABLE t AS SELECT hash(range) % 50000 AS k, range AS v FROM range(6000000)")
con.execute("SELECT k, sum(v), avg(v), max(v) FROM t GROUP BY k ORDER BY 2 LIMIT 1").fetchall()
assert "massively_duck.routing.router" not in sys.modules
for _ in range(60):
    time.sleep(0.5)
    if "massively_duck.routing.router" in sys.modules and con._engine.device.budget.used:
        break
con._engine.settle()
assert len(con.resident().fetchall()) == 2, con.last_decision
""")
