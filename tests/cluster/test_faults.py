"""Whatever happens to a cluster, an answer is DuckDB's, and what went wrong is said once and clearly."""

import asyncio
import gc
import os
import signal
import socket
import threading
import time
import warnings

import duckdb
import pytest
from distributed import Client, LocalCluster

import massively_duck
from massively_duck.cluster import members, scheduler
from tests.cluster import on_workers
from tests.cluster.conftest import WORKERS, eventually
from tests.oracle import Pair

TABLE = "create table t as select i, hash(i) % 500 as k from range(30000) r(i)"
SCAN, EXCHANGE = "select sum(i) from t", "select count(*) from (select k from t group by k having sum(i) > 9)"


@pytest.fixture
def in_process():
    """A cluster that costs no process, for the tests that take one apart."""
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, processes=False, scheduler_kwargs={"dashboard": False}, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_workers_that_leave_and_join_between_queries(in_process, monkeypatch):
    monkeypatch.setenv("MASSIVELY_DUCK_TIER", "interpreted")
    with Pair(cluster=in_process) as pair:
        pair.run(TABLE)
        for count in (2, 1, 3):
            in_process.cluster.scale(count)
            eventually(lambda count=count: pair.check(SCAN).workers == count)
            eventually(lambda: pair.ours.resident().sum("bytes").fetchall() == [(60000,)])
        in_process.cluster.scale(0)
        assert eventually(lambda: pair.check(SCAN, None).reason == "no_workers")


def test_a_scheduler_that_goes_away_is_reported_once(in_process, monkeypatch, caplog):
    monkeypatch.setenv("MASSIVELY_DUCK_TIER", "interpreted")
    with Pair(cluster=in_process) as pair:
        pair.run(TABLE)
        pair.check(SCAN)
        in_process.close()
        assert {pair.check(SCAN, "duckdb").reason for _ in range(3)} == {"cluster_unreachable"}
    assert sum("scheduler cannot be reached" in record.message for record in caplog.records) == 1


def test_only_one_query_waits_for_a_scheduler_that_is_silent(in_process, monkeypatch):
    monkeypatch.setenv("MASSIVELY_DUCK_TIER", "interpreted")
    handlers, asked, answers = in_process.cluster.scheduler.handlers, [], threading.Event()
    ncores = handlers["ncores"]

    async def silent(workers=None):
        asked.append(workers)
        await asyncio.to_thread(answers.wait, 60)
        return ncores(workers)

    with Pair(cluster=in_process) as pair:
        pair.run(TABLE)
        pair.check(SCAN)
        monkeypatch.setitem(handlers, "ncores", silent)
        monkeypatch.setattr(members, "FRESH_SECONDS", 0.0)
        with monkeypatch.context() as briefly:
            briefly.setattr(scheduler, "ANSWER_SECONDS", 0.1)
            assert pair.check(SCAN, "duckdb").reason == "cluster_unreachable"
        assert {pair.check(SCAN, "duckdb").reason for _ in range(3)} == {"cluster_unreachable"}
        assert len(asked) == 1
        answers.set()
        eventually(lambda: pair.check(SCAN, None).workers)


def test_an_address_with_no_scheduler(monkeypatch):
    monkeypatch.setattr(scheduler, "ANSWER_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(duckdb.ConnectionException, match=f"No Dask scheduler answers at {address}"):
            massively_duck.connect(cluster=address)


@pytest.mark.parametrize("value", [4, " ", object()])
def test_what_is_no_cluster(value):
    with pytest.raises(ValueError, match=r"cluster must be a distributed\.Client or a scheduler's address"):
        massively_duck.connect(cluster=value)


@pytest.mark.parametrize("value", [0, -1, 1.5, "2"])
def test_what_is_no_number_of_workers(value):
    with pytest.raises(ValueError, match="workers must be a positive integer"):
        massively_duck.local_cluster(value)


def test_a_worker_with_another_version_or_no_such_device(client, open_pair):
    with pytest.raises(duckdb.ConnectionException, match=r"cannot be used: device must be"):
        open_pair(device="abacus")
    address = max(client.nthreads())
    client.run(on_workers.patch, "massively_duck.cluster.tasks.versions", on_workers.other_duckdb, workers=[address])
    with pytest.raises(duckdb.ConnectionException, match=rf"{address} cannot be used: it has DuckDB 0\.9\.9, and the"):
        massively_duck.connect(cluster=client, device="cpu")
    assert not any(client.run(on_workers.engines).values())


def test_a_path_that_a_worker_cannot_read(client, open_pair, tmp_path, caplog):
    pair, address = open_pair(), max(client.nthreads())
    pair.plain.execute(f"copy (from range(9000) r(i)) to '{tmp_path}/t.parquet' (row_group_size 2048)").fetchall()
    client.run(on_workers.hide_files, workers=[address])
    for _ in range(2):
        decision = pair.check(f"select sum(i) from '{tmp_path}/t.parquet'", "duckdb")
    assert decision.reason == "worker_cannot_read"
    assert f"{address}: {tmp_path}/t.parquet cannot be read: Permission denied" in decision.detail
    assert sum(decision.detail in record.message for record in caplog.records) == 1


def test_a_worker_that_runs_out_of_memory(open_pair):
    """Columns can be streamed and groups computed in partitions, but a window's rows must fit on the device."""
    sql = "select i, k, i + k, rank() over (partition by i order by k) from t order by i"
    roomy, cramped = open_pair(), open_pair(memory_limit="200KB")  # A worker has 10,000 rows of 32 bytes or more.
    for pair in (roomy, cramped):
        pair.run(TABLE)
    assert roomy.check(sql).workers == WORKERS
    decision = cramped.check(sql, "duckdb")
    assert decision.reason == "out_of_memory" and "On the worker at" in decision.detail
    assert len(cramped.ours.resident().select("worker").distinct().fetchall()) == WORKERS  # The loads did fit.


@pytest.mark.parametrize("sql", [SCAN, EXCHANGE])
@pytest.mark.parametrize("how", ["ctrl_c", "interrupt"])
def test_an_interrupt_stops_the_workers(client, pair, as_if_large, sql, how):
    pair.run(TABLE)
    pair.check(sql)
    client.run(on_workers.stall_until_cancelled)

    def events():
        return list(client.run(on_workers.get_events).values())

    def stop():
        eventually(lambda: events() == [["began"]] * WORKERS)
        os.kill(os.getpid(), signal.SIGINT) if how == "ctrl_c" else pair.ours.interrupt()

    stopper = threading.Thread(target=stop)
    stopper.start()
    with pytest.raises(KeyboardInterrupt if how == "ctrl_c" else duckdb.InterruptException):
        pair.ours.sql(sql).fetchall()
    stopper.join()
    eventually(lambda: events() == [["began", "ended"]] * WORKERS, seconds=20)
    client.run(on_workers.reset, "interpreted")
    assert pair.check(sql).workers == WORKERS


def test_closing_frees_the_workers(client, pair):
    pair.run(TABLE)
    pair.check(SCAN)
    assert all(used > 0 for (used,) in client.run(on_workers.engines).values())
    pair.ours.close()
    assert not any(client.run(on_workers.engines).values())
    assert client.status == "running"


def test_a_connection_that_is_collected_on_dasks_own_thread_does_not_block_it(client, open_pair):
    async def collect():
        started = time.monotonic()
        kept.clear()
        gc.collect()
        return time.monotonic() - started

    open_pair().close()
    kept = [massively_duck.connect(cluster=client.scheduler.address, device="cpu")]
    assert client.sync(collect) < scheduler.ANSWER_SECONDS
    eventually(lambda: not any(client.run(on_workers.engines).values()))


def test_a_forked_child_leaves_the_cluster_to_its_parent(open_pair):
    pair = open_pair()
    pair.run(TABLE)
    pair.check(SCAN)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            started = time.monotonic()
            pair.ours.execute("update t set i = 0").fetchall()
            is_right = pair.ours.sql(SCAN).fetchall() == [(0,)] and not pair.ours.resident().fetchall()
            os._exit(not (is_right and time.monotonic() - started < scheduler.ANSWER_SECONDS))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert not pair.check(SCAN).load_ms


def test_a_worker_that_exits_first_waits_for_its_engines_to_close(client, pair):
    assert set(client.run(on_workers.threads_after_exit_hook).values()) == {0}


def test_a_client_that_vanishes_frees_them_too(client, open_pair):
    with Client(client.scheduler.address, set_as_default=False) as own:
        open_pair(cluster=own)
        assert all(client.run(on_workers.engines).values())
    eventually(lambda: not any(client.run(on_workers.engines).values()))
