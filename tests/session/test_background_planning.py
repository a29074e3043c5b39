"""Under `auto`, a statement whose columns are not resident goes to DuckDB at once and is planned on another thread."""

import gc
import sys
import threading
import time
import weakref

import pytest

import massively_duck
from massively_duck.routing.admission import PlanningAllowance, Runs
from massively_duck.session import background_planning, obstacles, planning, workload
from massively_duck.session.cache import plan_cache
from massively_duck.session.catalog.serialiser import Serialiser

TABLE = "CREATE {} AS SELECT range AS id, range % 9 AS k, range % 1000 AS v FROM range(1000000)"
QUERY = "SELECT k, sum(v) AS total{} FROM t WHERE v % 7 > 1 GROUP BY k ORDER BY k"


@pytest.fixture
def con(monkeypatch):
    """Whatever the machine's speed and load, every statement is worth planning, and none so slow as to wait for it."""
    monkeypatch.setattr(PlanningAllowance, "covers_background", lambda *_: True)
    monkeypatch.setattr(PlanningAllowance, "covers", lambda *_: True)
    monkeypatch.setattr(obstacles, "is_negligible", lambda *_: False)
    with massively_duck.connect(device="cpu") as con:
        con.execute(TABLE.format("TABLE t"))._engine.settle()
        yield con


@pytest.fixture
def steps(monkeypatch):
    """Each bind and each plan that was made, and whether the caller's thread made it."""
    seen = []

    def watch(owner, name, step):
        function = getattr(owner, name)

        def watched(*arguments):
            seen.append((step, threading.current_thread() is threading.main_thread()))
            return function(*arguments)

        monkeypatch.setattr(owner, name, watched)

    watch(Serialiser, "plan_of", "bind")
    watch(plan_cache, "plan_query", "plan")
    return seen


def decide(con, sql):
    con.execute(sql).fetchall()
    con._engine.settle()
    return con.last_decision


def test_a_query_is_answered_when_no_thread_can_be_started(con, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert con.execute("SELECT max(v) FROM t").fetchall() == [(999,)]


def test_the_caller_neither_binds_nor_waits_and_the_decision_is_completed(con, steps, monkeypatch):
    release, bind = threading.Event(), planning.bind
    monkeypatch.setattr(background_planning, "bind", lambda *arguments: release.wait(30) and bind(*arguments))
    interval = sys.getswitchinterval()
    try:
        assert len(con.execute(QUERY.format(0)).fetchall()) == 9
        assert (con.last_decision.route, con.last_decision.reason) == ("duckdb", "planning")
    finally:
        release.set()
    con._engine.settle()
    assert steps == [("bind", False), ("plan", False)]
    assert "kernel" in con.last_decision.estimates_ms
    assert con.decisions().select("reason").fetchall() == [(con.last_decision.reason,)] != [("planning",)]
    assert sys.getswitchinterval() == interval


def test_only_the_bind_is_the_callers_when_another_table_is_resident(con, steps):
    con.execute(TABLE.format("TABLE other")).pin("other")
    steps.clear()
    assert decide(con, QUERY.format(0)).estimates_ms
    assert steps == [("bind", True), ("bind", False), ("plan", False)]


def test_a_gpu_that_holds_columns_lets_a_caller_wait_for_the_plan_of_a_quicker_statement(monkeypatch):
    with massively_duck.connect(device="cpu") as con:
        con.execute(TABLE.format("TABLE t"))
        con.explain(QUERY.format(0))

        def waits(is_gpu):
            record = workload.TemplateRecord(Runs(1, 80.0))
            with monkeypatch.context() as patched:
                patched.setattr(con._engine.device, "is_gpu", is_gpu)
                return obstacles.may_wait_for_load(con._session, QUERY, record)

        assert not waits(is_gpu=True)
        con.pin("t", ["k"])
        assert waits(is_gpu=True) and not waits(is_gpu=False)


def test_a_statement_on_resident_columns_is_planned_at_first_sight(con, steps):
    con.pin("t", ["v"])
    assert decide(con, "SELECT sum(v) FROM t").route == "zonemap"
    assert ("plan", True) in steps


def test_a_quick_statement_on_a_tiny_table_is_planned_once_and_earns_nothing(con, steps, monkeypatch):
    monkeypatch.setattr(workload, "SLOW_MS", float("inf"))
    con.execute("CREATE TABLE tiny AS FROM t LIMIT 100")
    assert {decide(con, f"SELECT sum(v) FROM tiny WHERE k > {n}").reason for n in range(20)} == {"not_worth_planning"}
    assert steps == [("bind", False), ("plan", False)]


def test_a_quick_statement_on_a_large_file_is_planned_though_no_table_is_large(con, tmp_path, monkeypatch):
    monkeypatch.setattr(workload, "SLOW_MS", float("inf"))
    con.execute(f"COPY t TO '{tmp_path}/t.parquet'").execute("DROP TABLE t")
    assert decide(con, f"SELECT max(v) FROM '{tmp_path}/t.parquet' WHERE id < 5").estimates_ms


def test_a_decline_is_reported(con):
    assert decide(con, "SELECT len(list(v)) FROM t").reason == "unsupported_aggregate"


def test_the_callers_search_path_is_followed(con):
    con.execute("CREATE SCHEMA s").execute(TABLE.format("TABLE s.u")).execute("USE s").explain("SELECT sum(v) FROM u")
    assert "Scan u" in decide(con, "SELECT max(v) FROM u").describe()


def test_temporary_tables_come_to_be_planned_by_their_own_connection(con, steps):
    con.execute(TABLE.format("TEMP TABLE own"))
    assert decide(con, "SELECT sum(v) FROM own").reason == "not_worth_planning"
    assert decide(con, "SELECT max(v) FROM own").estimates_ms
    assert [step for step in steps if step[0] == "plan"] == [("plan", True)]


def test_a_plan_for_a_table_that_a_temporary_one_hides_gives_no_answer(con):
    con.execute("CREATE TEMP TABLE t AS SELECT 1 AS v")
    con.cursor().pin("t")
    for _ in range(4):
        assert con.execute("SELECT sum(v) FROM t").fetchall() == [(1,)]
        con._engine.settle()


def test_a_statement_planned_after_a_rewrite_earns_no_credit(con, monkeypatch):
    release, bind = threading.Event(), planning.bind
    monkeypatch.setattr(background_planning, "bind", lambda *arguments: release.wait(30) and bind(*arguments))
    try:
        decision = con.execute(QUERY.format(0)).last_decision
        con.execute("UPDATE t SET v = 0 WHERE id = 1")
    finally:
        release.set()
    con._engine.settle()
    assert decision.reason == "source_changed"


def test_a_statement_whose_table_is_rewritten_each_time_is_planned_ever_less_often(con):
    def reason(n):
        return decide(con.execute(f"UPDATE t SET v = {n} WHERE id = 1"), QUERY.format(0)).reason

    assert sum(reason(n) != "not_worth_planning" for n in range(30)) <= 6
    assert any(decide(con, QUERY.format(0)).estimates_ms for _ in range(background_planning.LONGEST_REST + 1))


@pytest.mark.parametrize("step", ["background_planning.bind", "execution.observe"])
def test_closing_during_planning_is_no_failure(con, monkeypatch, step):
    begun, closing = threading.Event(), con._session.database.planner.closing

    def interrupted(*_):
        begun.set()
        closing.wait(30)
        raise massively_duck.InterruptException("The connection is closing.")

    monkeypatch.setattr(f"massively_duck.session.{step}", interrupted)
    con.execute(QUERY.format(0)).fetchall()
    decision = con.last_decision
    assert begun.wait(30)
    con.close()
    assert decision.reason == "planning"


def test_closing_drops_what_is_waiting(con, monkeypatch):
    planned, closing = [], con._session.database.planner.closing
    monkeypatch.setattr(background_planning, "advance", lambda each: planned.append(closing.wait(30)))
    for number in range(5):
        con.execute(QUERY.format(number)).fetchall()
    started = time.monotonic()
    con.close()
    assert planned == [True] and time.monotonic() - started < 10
    assert "massively-duck-planner" not in [thread.name for thread in threading.enumerate()]


def test_planning_does_not_keep_a_database_alive(con):
    other = massively_duck.connect(device="none")
    assert decide(other.execute(TABLE.format("TABLE t")), "SELECT sum(v) FROM t").estimates_ms
    database = weakref.ref(other._session.database)
    gc.disable()
    try:
        del other
        assert database() is None
    finally:
        gc.enable()
