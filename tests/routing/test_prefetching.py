"""Tiers, early loads, loads ahead and pauses, on the real engine."""

import threading
import time

import pytest

from massively_duck.devices.cpu import Cpu
from massively_duck.engine import idle
from massively_duck.engine.command_buffer import CommandBuffer
from massively_duck.engine.prefetcher import Prefetcher
from massively_duck.routing import payback
from massively_duck.routing.cost import estimate, rates
from massively_duck.session import prefetching
from massively_duck.storage.loading.loader import Loader
from tests.oracle import Pair
from tests.routing.workload import GROUPED, decide, resident_columns, run_until, table

WIDE = "create table w as select {}, 'x' || range s from range(1000000)".format(
    ", ".join(f"(hash(range + {number}) % 100)::int c{number}" for number in range(8))
)


@pytest.fixture
def interpreting(monkeypatch):
    """A pair that chooses its own tiers, with an interpreter that is priced as quick."""
    monkeypatch.delenv("MASSIVELY_DUCK_TIER")
    monkeypatch.setattr(rates, "CPU_INTERPRETER_SLOWDOWN", 2.0)
    with Pair("cpu", "auto") as pair:
        pair.run("set threads = 2")
        pair.ours._engine.executor.interpreter.binary()
        pair.ours._engine.executor.interpreter.is_ready = True
        yield pair


def test_a_pinned_tables_new_query_is_interpreted_and_its_repeat_is_compiled(interpreting, monkeypatch):
    pair, compiled, compile = interpreting, [], Cpu.compile
    pair.run(table())
    pair.ours.pin("t")
    monkeypatch.setattr(Cpu, "compile", lambda self, kernel: compiled.append(kernel.name) or compile(self, kernel))
    first = pair.check(GROUPED.format(1), "kernel")
    pair.ours._engine.settle()
    assert (first.tier, first.compile_ms) == ("interpreted", 0)
    assert len(set(compiled)) == 1
    for _ in range(20):
        if decide(pair, GROUPED.format(1)).tier == "compiled":
            break
        pair.ours._engine.settle()
    assert (pair.ours.last_decision.tier, pair.ours.last_decision.compile_ms) == ("compiled", 0)


def test_a_gpu_loads_for_new_queries_and_ahead_of_them(always_planned, interpreting, monkeypatch):
    class AsGpu:
        """What the router sees of the engine and of its device."""

        is_gpu = True

        def __init__(self, real):
            self._real = real

        def __getattr__(self, name):
            return AsGpu(self._real.device) if name == "device" else getattr(self._real, name)

    pair = interpreting
    monkeypatch.setattr(payback, "STALL_MS", 0.01)
    # The gain is a GPU's, however quick DuckDB is on this machine.
    monkeypatch.setattr(payback, "LEVERAGE", 1000.0)
    monkeypatch.setattr(rates.Rates, "kernel_ms", lambda *arguments: 0.01)
    monkeypatch.setattr(rates, "SETUP_MS", 0.01)
    router = pair.ours._session.database.router
    monkeypatch.setattr(router, "engine", AsGpu(router.engine))
    pair.run(WIDE)
    decisions = []
    for number in range(4):
        sql = f"select c{number}, avg(c{number + 1}), max(c{number + 1} * 2) from w group by 1 order by 1"
        decisions.append(pair.check(sql, None))
        assert bool(resident_columns(pair)) == (number > 0), decisions[-1]
    assert resident_columns(pair) == {f"c{number}" for number in range(8)}
    assert pair.ours.explain("select c7, sum(c6) from w group by 1").queries_until_load is None


@pytest.mark.usefixtures("unclocked", "funded", "always_planned")
def test_a_cpu_loads_for_a_new_query_only_while_nothing_else_is_read(interpreting, monkeypatch):
    pair, tasks = interpreting, interpreting.ours._engine.residency.tasks
    monkeypatch.setattr(payback, "LEVERAGE", 1000.0)
    monkeypatch.setattr(rates.Rates, "kernel_ms", lambda *arguments: 0.01)
    monkeypatch.setattr(rates, "SETUP_MS", 0.01)
    pair.run(WIDE)
    seen, new = (f"select c{n}, avg(c{n + 1}), max(c{n + 1} * 2) from w group by 1 order by 1" for n in (0, 2))
    assert pair.check(seen, "duckdb").reason == "not_resident"
    task = tasks.begin(None, lambda: None, background=True)
    is_due_beside_it = [pair.ours.explain(sql).reason != "not_resident" for sql in (seen, new)]
    tasks.end(task)
    assert is_due_beside_it == [True, False]
    assert pair.ours.explain(new).reason != "not_resident"


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr(idle, "PAUSE_SECONDS", 0.05)
    monkeypatch.setattr(prefetching, "WORTH_A_PAUSE_MS", 0.0)


def wait_until(condition):
    deadline = time.monotonic() + 4
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.2)
    return condition()


def is_watching():
    return any(thread.name == "massively-duck-idle" for thread in threading.enumerate())


def test_a_pause_is_used_to_load(pauses, pair):
    pair.ours.explain(GROUPED.format(1))
    assert run_until(pair, "not_resident")
    assert wait_until(lambda: not is_watching())
    assert resident_columns(pair) == {"k", "v"}
    pair.check(GROUPED.format(1), None)


def test_a_busy_process_has_no_pause(pauses, monkeypatch):
    monkeypatch.setattr(idle, "PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr(time, "process_time", time.monotonic)
    tasks, calls = idle.IdleTasks(), []
    tasks.submit(1, lambda: calls.append(1) or True)
    assert wait_until(lambda: not is_watching())
    assert not calls


def test_closing_does_not_wait_for_a_pause(monkeypatch):
    monkeypatch.setattr(idle, "PAUSE_SECONDS", 60)
    tasks, calls, started = idle.IdleTasks(), [], time.monotonic()
    tasks.submit(1, lambda: calls.append(1) or True)
    tasks.close()
    assert time.monotonic() - started < 30
    assert not calls and not is_watching()


def test_kernels_that_prove_slower_than_duckdb_are_dropped_at_once(pair, monkeypatch):
    """Even if something is going on in the background throughout."""
    wait = CommandBuffer.wait

    def slow(self, workspace):
        time.sleep(0.4)
        return wait(self, workspace)[0], 400.0

    pair.ours.pin("t")
    monkeypatch.setattr(CommandBuffer, "wait", slow)
    monkeypatch.setattr(Prefetcher, "is_busy", True)
    assert [decide(pair, GROUPED.format(1)).route for _ in range(5)] == ["kernel"] + ["duckdb"] * 4


def test_a_query_stops_waiting_for_a_growing_folder_that_is_slow_to_load(pair, monkeypatch, tmp_path):
    def add_file(name, rows):
        pair.plain.execute(f"copy (from t limit {rows}) to '{tmp_path}/{name}.parquet'")

    add_file("a", 2_000_000)
    pair.run(f"create view files as from '{tmp_path}/*.parquet'")
    sql, read = "select k, sum(v), avg(v) from files group by k order by k", Loader.read
    pair.ours.configure(route="kernel")
    pair.check(sql)
    pair.ours.configure(route="auto")
    monkeypatch.setattr(Loader, "read", lambda *arguments: time.sleep(0.5) or read(*arguments))
    waited = []
    for turn in range(5):
        add_file(f"b{turn}", 10)
        waited.append(pair.check(sql, None).load_ms > 0)
    assert waited[0] and not any(waited[2:])


def make_a_load_look_free(pair, monkeypatch):
    """Returns a query whose next run waits for a column."""
    sql = "select k, sum(id), avg(id) from t group by k order by k"
    pair.ours.pin("t", ["k", "id"])
    pair.check(sql, "kernel")
    pair.ours.unpin()
    pair.ours.pin("t", ["k"])
    monkeypatch.setattr(estimate, "column_load_ms", lambda *arguments: 0.01)
    monkeypatch.setattr(rates, "LOAD_MS", 0.01)
    assert pair.check(sql, "duckdb").reason == "not_resident"
    return sql


def outlast_a_load(pair, monkeypatch, read):
    """Returns a query that has stopped waiting for a load, which then ends with `read`."""
    sql, may_read = make_a_load_look_free(pair, monkeypatch), threading.Event()
    monkeypatch.setattr(Loader, "read", lambda *arguments: may_read.wait(60) and read(*arguments))
    late = pair.check(sql, "duckdb")
    may_read.set()
    assert (late.reason, "longer than expected" in late.detail) == ("loading", True)
    return sql


def test_a_query_gives_up_on_a_load_that_is_late_and_the_load_goes_on(unclocked, pair, monkeypatch):
    sql = outlast_a_load(pair, monkeypatch, Loader.read)
    assert resident_columns(pair) == {"k", "id"}
    pair.check(sql, "kernel")


@pytest.mark.parametrize(("share_read", "is_awaited"), [(0.3, False), (0.7, True)])
def test_a_late_load_gets_more_time_if_it_is_nearly_read(unclocked, pair, monkeypatch, share_read, is_awaited):
    read, outcomes, load_within = Loader.read, [], Prefetcher.load_within

    def late(self, source, version, wanted, progress, weighed):
        progress(int(100 * share_read), 100)
        time.sleep(1.4)
        return read(self, source, version, wanted, progress, weighed)

    def within_a_second(self, program, wanted, _, check_interrupt):
        outcomes.append(load_within(self, program, wanted, 1000, check_interrupt))
        return outcomes[-1]

    monkeypatch.setattr(Prefetcher, "load_within", within_a_second)
    sql = make_a_load_look_free(pair, monkeypatch)
    monkeypatch.setattr(Loader, "read", late)
    pair.check(sql, "kernel" if is_awaited else "duckdb")
    assert outcomes == [is_awaited]


def test_a_late_load_that_fails_is_not_forgotten(unclocked, pair, monkeypatch):
    def run_out(*_):
        raise MemoryError

    sql = outlast_a_load(pair, monkeypatch, run_out)
    assert resident_columns(pair) == {"k"}
    assert pair.check(sql, "duckdb").reason == "out_of_memory"


@pytest.mark.parametrize(("distinct", "is_dear"), [(9, False), (60_000, True)])
def test_a_load_of_strings_that_proves_far_dearer_stops_and_is_priced_again(unclocked, funded, pair, distinct, is_dear):
    pair.run(f"create table u as select v, repeat('long', 10) || hash(id) % {distinct} s from t limit 1100000")
    sql = "select min(s), max(s), count(*) from u where v > {} group by v % 3"
    before_ms = pair.ours.explain(sql.format(0)).upfront_ms
    run_until(pair, "loading", sql)
    assert resident_columns(pair) == (set() if is_dear else {"s", "v"})
    if is_dear:
        assert pair.ours.explain(sql.format(0)).upfront_ms > before_ms + 100
        pair.ours.pin("u")
        pair.check(sql.format(0), "kernel")
