"""Adapters' limits, made small enough to meet with little data."""

import re
import threading
import time

import duckdb
import pytest

from massively_duck.devices.webgpu import adapters
from massively_duck.devices.webgpu.queue import CommandQueue
from massively_duck.physical import hash_tables
from tests.devices.webgpu.modes import ONE_MODE
from tests.oracle import Pair

one_mode = pytest.mark.parametrize("webgpu", ONE_MODE, indirect=True)


@pytest.fixture
def limit(monkeypatch):
    def limit(**lowered):
        stated = adapters.Adapter.capabilities.fget
        monkeypatch.setattr(adapters.Adapter, "capabilities", property(lambda self: stated(self)._replace(**lowered)))

    return limit


@pytest.fixture
def pace(monkeypatch):
    def pace(**lowered):
        for kind, each in adapters.PACES.items():
            monkeypatch.setitem(adapters.PACES, kind, each._replace(**lowered))

    return pace


def test_columns_tables_and_results_larger_than_a_binding(webgpu, limit):
    limit(binding_bytes=2**18)
    with Pair(webgpu) as pair:
        pair.run("create table t as select hash(i) % 20000 * 1000003 k, hash(i) v, 'n' || i s from range(70000) r(i)")
        pair.check("select k, sum(v), count(*) from t where s like '%9%' group by k")


@one_mode
def test_too_many_bindings_are_declined_before_a_load(webgpu, limit):
    limit(bindings=4)
    with Pair(webgpu) as pair:
        pair.run("create table t as select i % 7 a, i % 11 b, i % 13 c, i % 17 d from range(1000) r(i)")
        decision = pair.check("select sum(a), sum(b), sum(c), sum(d) from t", "duckdb")
        assert (decision.reason, decision.detail) == (
            "too_large",
            "One pipeline needs 6 buffers, and the adapter binds 4.",
        )
        assert pair.ours.resident().fetchall() == []


@one_mode
@pytest.mark.parametrize("options", [{}, {"memory_limit": "300KB"}], ids=["buffer", "memory_limit"])
def test_a_column_that_does_not_fit_is_left_to_duckdb(webgpu, limit, options):
    limit(**({} if options else {"array_bytes": 2**18}))
    with Pair(webgpu, **options) as pair:
        pair.run("create table t as select hash(i) v from range(70000) r(i)")
        assert pair.check("select sum(v) from t", "duckdb").reason in ("out_of_memory", "over_budget")


@one_mode
def test_a_scan_is_cut_into_bounded_submissions(webgpu, pace, monkeypatch):
    pace(rows=2**14)
    submitted, submit = [], CommandQueue.submit
    monkeypatch.setattr(CommandQueue, "submit", lambda self: (submitted.append(self.rows), submit(self)))
    with Pair(webgpu) as pair:
        pair.run("create table t as select i, i % 7 k from range(200000) r(i)")
        for low in (0, 70000, 140000):
            submitted.clear()
            decision = pair.check(f"select k, sum(i) from t where i >= {low} group by k")
            assert max(submitted) <= 2**14 and sum(submitted) >= decision.rows_scanned >= 200000 - low


@one_mode
def test_a_repeat_is_one_submission_that_was_encoded_beforehand(webgpu, monkeypatch):
    with Pair(webgpu) as pair:
        pair.run("create table t as select i, i % 7 k from range(100000) r(i)")
        for low in range(5):
            pair.check(f"select k, sum(i) from t where i >= {low} group by k")
            pair.ours._engine.settle()
        context, calls = pair.ours._engine.device.context, []
        encode, submit = context.native.encode, context.native.submit
        monkeypatch.setattr(context.native, "encode", lambda each: (calls.append(len(each)), encode(each))[1])
        monkeypatch.setattr(context.native, "submit", lambda each: calls.append(submit(each)))
        monkeypatch.setattr(context.device, "create_bind_group", lambda **_: pytest.fail("A bind group was made."))
        pair.check("select k, sum(i) from t where i >= 77 group by k")
        assert calls == [0, None, 4]


@one_mode
def test_a_repeat_in_several_submissions_writes_no_arguments(webgpu, pace, monkeypatch):
    pace(rows=2**15)
    with Pair(webgpu) as pair:
        pair.run("create table t as select i, i % 7 k from range(100000) r(i)")
        for _ in range(2):
            pair.check(sql := "select k, sum(i) from t where i >= 0 group by k")
            pair.ours._engine.settle()
        queue = pair.ours._engine.device.context.device.queue
        monkeypatch.setattr(queue, "write_buffer", lambda *_: pytest.fail("A buffer was written."))
        pair.check(sql)


@one_mode
def test_striped_filters_keep_their_rows_across_zones_and_submissions(webgpu, pace):
    pace(rows=2**15)
    with Pair(webgpu) as pair:
        pair.run("create table t as select i, hash(i)::varchar s from range(150001) r(i)")
        pair.check("select sum(i), count(*) from t where s like '%7%7%7%' and (s like '1%' or i > 0) and i >= 65536")
        pair.check("select i, count(*) from t where i < 5001 or i > 145000 group by i having count(*) + i % 3 = 2")


@one_mode
def test_a_table_beyond_the_assumed_cache_is_filled_by_windows_unless_a_filter_is_heavy(webgpu, monkeypatch):
    monkeypatch.setattr(adapters, "_CACHE_BYTES", 2**17)
    with Pair(webgpu) as pair:
        pair.run("create table t as select (hash(i) % 30000)::int k, hash(i)::varchar s from range(70000) r(i)")
        plain, searched = (
            pair.check(f"select k, count(*) from t {where} group by k") for where in ("", "where s not like '%777%'")
        )
        assert (plain.kernels, searched.kernels) == (5, 2)


@one_mode
@pytest.mark.parametrize("turns", [2**17, 2**32], ids=["the watchdog's share", "lavapipe's own limit"])
def test_a_join_too_long_for_one_thread_is_left_to_duckdb(webgpu, pace, turns):
    pace(turns=turns)
    with Pair(webgpu) as pair:
        if turns == 2**32 and not pair.ours._engine.device.capabilities.cuts_loops_short:
            pytest.skip("This adapter runs loops to their end.")
        pair.run("create table a as select i // 8 k, i from range(30000) r(i)")
        pair.run("create table b as select 0 k, i from range(20000) r(i)")
        decision = pair.check("select sum(a.i * b.i) from a join b on a.k = b.k and a.i + b.i = 77", "duckdb")
        assert decision.reason == "check_failed" and "loop too long" in decision.detail


@one_mode
def test_an_interrupt_ends_a_run_between_submissions(webgpu, pace, monkeypatch):
    pace(rows=2**11)
    with Pair(webgpu) as pair:
        pair.run("create table t as select i, i % 7 k from range(200000) r(i)")
        pair.check(sql := "select k, sum(i) from t where i >= 0 group by k")
        submitted, submit = [], CommandQueue.submit

        def interrupting(self):
            submitted.append(submit(self))
            if len(submitted) == 2:
                threading.Thread(target=pair.ours.interrupt).start()
                time.sleep(0.1)

        with monkeypatch.context() as patch, pytest.raises(duckdb.InterruptException):
            patch.setattr(CommandQueue, "submit", interrupting)
            pair.ours.execute(sql).fetchall()
        assert len(submitted) < 10
        pair.check(sql)


def test_hash_tables_that_fill_grow(webgpu, monkeypatch):
    monkeypatch.setattr(hash_tables, "_FIRST_SLOTS_ON_A_GPU", 2**10)
    with Pair(webgpu) as pair:
        pair.run("create table t as select hash(i % 1500) >> 2 k, hash(i) >> 2 other from range(3000) r(i)")
        sql = "select k, count(*) from t where k not in (select other from t where other % 2 = 0) group by k"
        assert pair.check(sql).kernels >= 3
        slots = [int(each.replace(",", "")) for each in re.findall(r"([\d,]+) (?:hashed )?slots", str(pair.check(sql)))]
        assert len(slots) == 2 and min(slots) > 2**10
