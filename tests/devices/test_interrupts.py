"""An interrupt stops a running kernel, and leaves everything usable."""

import contextlib
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pytest

from massively_duck.codegen.cpp import HEADERS
from massively_duck.devices.choose import open_device
from massively_duck.devices.kernel import Array, Field, Kernel
from massively_duck.engine.command_buffer import CommandBuffer
from massively_duck.storage.residency import Residency
from tests.oracle import Pair

PROMPTLY_S = 0.5

# Each of these joins would take any device many seconds over `big`, whose rows share one key.
ROWS = 2_000_000
RESIDUAL = "a.k = b.k and (a.v * b.v) % 1000003 = 1000003 + a.k"
JOINS = {
    "inner": f"select count(*) from big a join big b on {RESIDUAL}",
    "left": f"select count(b.v) from big a left join big b on {RESIDUAL}",
    "anti": f"select a.v % 1000, count(*) from big a anti join big b on {RESIDUAL} group by 1",
    "sorted": f"select median(a.v) from big a anti join big b on {RESIDUAL}",
}
SHORT = "select a.k, count(*), sum(b.v) from small a join small b on a.k = b.k and a.v < b.v group by 1"

# The scan takes `rounds` turns over one tile, and then leaves a mark.
SPIN = Kernel(
    "spin",
    (HEADERS["scan"],),
    (Field("rounds", "u64", pointer=True), Field("marks", "u32", pointer=True)),
    """KERNEL(spin, THREADS) {
      Tiles tiles(stop, 0, 0, nullptr, nullptr);
      for (u64 round = 0; round < *(volatile u64*)a.rounds * (blockIdx.x == gridDim.x - 1); round++) tiles.advance();
      if (!threadIdx.x && blockIdx.x == gridDim.x - 1) atomicAdd(a.marks, 1u);
    }""",
)


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A process that was started in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="module")
def pair(device):
    with Pair(device, strict=True) as pair:
        rows = ROWS if device == "cuda" else ROWS // 20
        pair.run(f"create table big as select (i = 0)::int as k, i as v from range({rows}) r(i)")
        pair.run("create table small as select i % 7 as k, i as v from range(500) r(i)")
        yield pair


def ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


@contextlib.contextmanager
def stopped_in_a_probe(pair, monkeypatch, stop, error):
    """Calls `stop` once a command buffer that follows a join's chains has run for a while."""
    start, stopped_at = CommandBuffer.start, []
    timer = threading.Timer(0.15, lambda: (stopped_at.append(time.monotonic()), stop()))

    def start_and_time(buffer, *arguments):
        launches = [command.launch for command in buffer._commands if command.launch]
        if any("follow" in launch.compiled.kernel.body for launch in launches) and timer.ident is None:
            timer.start()
        start(buffer, *arguments)

    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(CommandBuffer, "start", start_and_time)
        yield
    assert time.monotonic() - stopped_at[0] < PROMPTLY_S


@pytest.mark.parametrize("join", JOINS)
def test_interrupt_stops_a_probe(pair, monkeypatch, join):
    pair.check(SHORT)
    with stopped_in_a_probe(pair, monkeypatch, pair.ours.interrupt, duckdb.InterruptException):
        pair.ours.execute(JOINS[join]).fetchall()
    pair.check(SHORT)


def test_ctrl_c_stops_a_probe(pair, monkeypatch):
    with stopped_in_a_probe(pair, monkeypatch, ctrl_c, KeyboardInterrupt):
        pair.ours.execute(JOINS["inner"]).fetchall()
    pair.check(SHORT)


def test_another_cursors_queries_go_on(pair, monkeypatch):
    pair.check(SHORT)
    other, done = pair.ours.cursor(), threading.Event()
    right = sorted(other.execute(SHORT).fetchall())

    def repeat():
        while not done.is_set():
            assert sorted(other.execute(SHORT).fetchall()) == right
            assert other.last_decision.route == "kernel"

    def stop():
        repeating.append(pool.submit(repeat))
        time.sleep(0.05)
        pair.ours.interrupt()

    with ThreadPoolExecutor(1) as pool:
        repeating = []
        try:
            with stopped_in_a_probe(pair, monkeypatch, stop, duckdb.InterruptException):
                pair.ours.execute(JOINS["inner"]).fetchall()
        finally:
            done.set()
    repeating[0].result()
    other.close()


@pytest.mark.parametrize("blocks", [1, 2])
def test_a_replay_stops_with_the_launches_behind_it_and_can_be_played_again(device, blocks):
    opened = open_device(device, 2**24)
    stream, compiled = opened.stream(), opened.compile(SPIN).result()
    rounds, no_rounds, marks = opened.allocate(8), opened.allocate(8), opened.allocate(4)
    launches = [
        opened.prepare(compiled, [Array(count, 1), Array(marks, 1)], blocks, opened.shape.threads)
        for count in (rounds, no_rounds)
    ]
    replay = stream.capture(lambda: [stream.launch(launch) for launch in launches])
    stream.fill(no_rounds, 0)

    def play(count, seconds):
        def check_interrupt():
            if time.monotonic() > deadline:
                raise duckdb.InterruptException

        stream.fill(marks, 0)
        stream.upload(rounds, np.array([count], "u8"))
        deadline = time.monotonic() + seconds
        with contextlib.suppress(duckdb.InterruptException), stream.interruptible(check_interrupt):
            stream.run_timed(replay)
        assert time.monotonic() < deadline + PROMPTLY_S
        return stream.download(marks).view("u4")[0]

    assert [play(1000, 10), play(2**27 if opened.is_gpu else 2**33, 0.1), play(1000, 10)] == [2, 0, 2]
    opened.release()


@pytest.mark.parametrize("with_order", [False, True])
def test_a_sort_on_the_cores_stops_half_way(with_order):
    cores, keys = open_device("cpu", 2**28), np.random.default_rng(1).integers(0, 2**63, 2**22, "u8")
    stream, buffer, checks = cores.stream(), cores.allocate(keys.nbytes), iter([False, True])
    stream.upload(buffer, keys)

    def check_interrupt():
        if next(checks):
            raise duckdb.InterruptException

    with pytest.raises(duckdb.InterruptException), stream.interruptible(check_interrupt):
        stream.sort(buffer, keys.dtype, len(keys), cores.allocate(keys.nbytes) if with_order else None)
    left = stream.download(buffer).view("u8")
    assert (left[:-1] > left[1:]).any()


def test_ctrl_c_that_another_thread_receives_stops_the_loads_of_a_join(monkeypatch):
    def load_slowly(residency, source, version, columns, check_interrupt):
        if first.acquire(blocking=False):
            time.sleep(0.2)
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        for _ in range(500):
            check_interrupt()
            time.sleep(0.01)
        timed_out.append(source.name)

    first, timed_out = threading.Lock(), []
    with Pair("cpu", strict=True) as pair:
        pair.run("create table a as from range(9) r(k); create table b as from a")
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Residency, "load", load_slowly)
            pair.ours.execute("select count(*) from a join b using (k)").fetchall()
        assert not timed_out
        pair.check("select count(*) from a join b using (k)")
