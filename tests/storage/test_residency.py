"""What stays resident under a budget, and how loads start, join and stop."""

import io
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import duckdb
import pytest

from massively_duck.devices.choose import open_device
from massively_duck.devices.memory import OutOfDeviceMemory
from massively_duck.plan.decline import NotAccelerated
from massively_duck.sources.source import SourceChanged
from massively_duck.storage.encoding import copy_streams, placement
from massively_duck.storage.loading import loader, progress
from massively_duck.storage.residency import Residency
from massively_duck.storage.table_loader import PinTooLarge
from tests.storage.table_source import TableSource, decode

ROWS = 100_000
COLUMN_BYTES = 4 * ROWS


def uninterrupted():
    pass


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    monkeypatch.setattr(loader, "SLAB_ROWS", 20_000)
    monkeypatch.setattr(loader, "POOLED_FROM_VALUES", 0)


@pytest.fixture
def open_store():
    stores = []

    def opened(limit=None, device="cpu"):
        stores.append(Residency(open_device(device, limit)))
        return stores[-1]

    yield opened
    for store in stores:
        store.close()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("massively-duck-encode")]


def table(name="t", kind=TableSource):
    connection = duckdb.connect()
    columns = ", ".join(f"(hash(i + {salt}) % 1000000)::int {column}" for salt, column in enumerate("abcd"))
    connection.execute(f"create table {name} as select {columns} from range({ROWS}) r(i)")
    return kind(connection, name, batch_rows=10_000)


def held(store):
    return {f"{row.table}.{row.column}" for row in store.rows()}


def assert_values(source, resident, device):
    for name, column in resident.columns.items():
        assert decode(column, device).equals(
            source.connection.table(source.label).to_arrow_table()[name].combine_chunks()
        )


class Gated(TableSource):
    """Its reads wait after their first batch, until the gate opens or they are interrupted."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.started, self.gate, self.open_reads = threading.Event(), threading.Event(), 0

    def __iter__(self):
        for batch in self.reading:
            yield batch
            self.started.set()
            assert self.gate.wait(30)

    def interrupt(self):
        self.gate.set()

    @contextmanager
    def read(self, *args):
        self.open_reads += 1
        try:
            with super().read(*args) as self.reading:
                yield self
        finally:
            self.open_reads -= 1


def test_find_needs_the_version_and_every_column(open_store):
    store, source = open_store(), table()
    first = source.version
    assert store.missing(source, first, "ab").rows == ROWS
    loaded = source.load(store, ["a", "b"])
    assert store.find(source.name, first, ["a"]).columns["a"] is loaded.columns["a"]
    assert store.find(source.name, first, ["a", "c"]) is None
    assert store.missing(source, first, ["a", "c"]).columns == {"c"}
    assert [(row.column, row.bytes, row.hits) for row in store.rows()] == [
        ("a", COLUMN_BYTES, 2),
        ("b", COLUMN_BYTES, 1),
    ]

    source.append("from t limit 10")
    assert store.find(source.name, source.version, ["a"]) is None
    missing = store.missing(source, source.version, ["a"])
    assert (missing.rows, missing.estimated_bytes, missing.streamed) == (10, 40, False)
    assert source.load(store, ["a"]).columns["a"].data is loaded.columns["a"].data
    assert store.find(source.name, source.version, ["b"]) is None
    assert store.find(source.name, first, ["b"]) is None
    with pytest.raises(SourceChanged):
        store.load(source, first, ["a"], uninterrupted)
    assert_values(source, source.load(store), store.device)
    assert source.reads[-2:] == [({"b"}, ROWS), ({"c", "d"}, 0)]

    source.rewrite("delete from t where a % 2 = 0")
    assert_values(source, source.load(store, ["c"]), store.device)
    assert held(store) == {"t.c"}


def test_rows_are_counted_without_columns(open_store):
    store, source = open_store(), table()
    assert source.load(store, []).rows == ROWS
    source.append("from t limit 3")
    assert source.load(store, []).rows == ROWS + 3
    assert source.reads == [(set(), 0), (set(), ROWS)]


def test_the_path_that_a_gpu_takes_through_staging_and_blocks(open_store, monkeypatch):
    monkeypatch.setattr(placement, "BLOCK_BYTES", 400_000)
    monkeypatch.setattr(copy_streams, "STAGING_BYTES", 30_000)
    monkeypatch.setattr(copy_streams, "STAGED_FROM_BYTES", 1_000)
    store, source = open_store(), table()
    store.device.view, store.device.is_gpu = lambda buffer: None, True
    source.rewrite("alter table t add column e varchar; update t set e = nullif(a % 5000, 7)")
    assert_values(source, source.load(store), store.device)
    assert store.device.budget.used < sum(row.bytes for row in store.rows()) + 10_000


def test_eviction_takes_the_least_benefit_and_spares_pins_and_leases(open_store):
    store, source, other = open_store(int(5.6 * COLUMN_BYTES)), table(), table("u")
    store.pin(source, ["a"], uninterrupted)
    leased = source.load(store, ["b"])
    source.load(store, ["c"])
    source.load(store, ["d"])
    store.credit(source.name, ["c"], 50.0)
    other.load(store, ["a"])
    assert held(store) == {"t.a", "t.b", "t.c", "u.a"}

    working = store.device.allocate(3 * COLUMN_BYTES)
    assert held(store) == {"t.a", "t.b"}
    del leased, working
    store.device.allocate(4 * COLUMN_BYTES)
    assert held(store) == {"t.a"}


@pytest.mark.parametrize("share", [0.25, 0.7, 0.0001])
def test_columns_past_the_budget_stream(open_store, share):
    limit, source = int(4 * COLUMN_BYTES * share), table()
    store = open_store(limit)
    assert store.missing(source, source.version, "abcd").streamed
    assert_values(source, source.load(store), store.device)
    source.append("select -a, null, c, d from t limit 5000")
    assert_values(source, source.load(store), store.device)
    assert store.device.budget.peak <= limit
    assert {row.location for row in store.rows()} == ({"cpu", "streamed"} if share == 0.7 else {"streamed"})


def test_columns_that_just_fit_are_not_left_streamed_by_their_chunks(open_store):
    store, source = open_store(int(5.1 * COLUMN_BYTES)), table()
    assert_values(source, source.load(store), store.device)
    assert {row.location for row in store.rows()} == {"cpu"}


def test_nothing_streams_without_kernels(open_store):
    store = open_store(COLUMN_BYTES, "none")
    with pytest.raises(OutOfDeviceMemory, match="memory_limit"):
        table().load(store)
    assert held(store) == set()


@pytest.mark.parametrize("device", ["cpu", "none"])
def test_a_pin_that_cannot_fit_says_what_would(open_store, device):
    store, source = open_store(2 * COLUMN_BYTES, device), table()
    with pytest.raises(PinTooLarge, match=r"Pinning t needs [\d,]+ bytes") as raised:
        store.pin(source, None, uninterrupted)
    assert (held(store), store.pinned(source.name), store.device.budget.used) == (set(), None, 0)
    needed = int(str(raised.value).split()[3].replace(",", ""))
    assert needed < 5.1 * COLUMN_BYTES
    open_store(needed, device).pin(source, None, uninterrupted)


def test_a_pin_far_too_large_stops_early(open_store, monkeypatch):
    monkeypatch.setattr("massively_duck.storage.table_loader.PIN_OVERSHOOT_BYTES", 0)
    monkeypatch.setattr(loader, "QUEUED_SLABS", 0)
    with pytest.raises(PinTooLarge, match="needs about 2,000,0"):
        open_store(1000).pin(table(), None, uninterrupted)


def test_pins_hold_across_writes(open_store):
    store, source = open_store(), table()
    store.pin(source, ["a"], uninterrupted)
    source.rewrite("update t set a = a + 1")
    assert_values(source, source.load(store, ["a", "b"]), store.device)
    assert [(row.column, row.pinned) for row in store.rows()] == [("a", True), ("b", False)]
    store.unpin(source.name)
    assert (held(store), store.pinned(source.name), store.device.budget.used) == (set(), None, 0)


def test_pins_name_the_column_that_is_wrong(open_store):
    store, source = open_store(), table()
    source.rewrite("alter table t add column e int[]")
    for column, cause in ("z", "no column named 'z'"), ("e", r"INTEGER\[\]"):
        with pytest.raises(NotAccelerated, match=cause):
            store.pin(source, [column], uninterrupted)
    store.pin(source, None, uninterrupted)
    assert store.pinned(source.name) == set("abcd")


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_pin_shows_progress_only_at_a_terminal(open_store, monkeypatch, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "SHOWN_AFTER_SECONDS", 0)
    open_store().pin(table(), None, uninterrupted)
    assert ("Pinning t [####  " in screen.getvalue()) if terminal else screen.getvalue() == ""


def test_a_load_joins_the_one_in_progress_while_other_tables_load(open_store):
    store, source, done = open_store(), table(kind=Gated), []
    store.load_later(source, source.version, ["a"], done.append)
    assert source.started.wait(30) and store.loading(source.name)
    with ThreadPoolExecutor(1) as pool:
        joined = pool.submit(source.load, store, ["a"])
        assert table("u").load(store).rows == ROWS
        source.gate.set()
        column = joined.result().columns["a"]
    store.close()
    assert len(source.reads) == 1
    assert done[0].columns["a"] is column


@pytest.mark.parametrize("stop", [Residency.stop_loads, Residency.close])
def test_stopping_ends_the_read_and_frees_its_chunks(open_store, stop):
    store, source, failures = open_store(), table(kind=Gated), []
    store.load_later(source, source.version, "abcd", failed=failures.append)
    assert source.started.wait(30)
    stop(store)
    assert (source.open_reads, held(store), store.device.budget.used) == (0, set(), 0)
    store.close()
    assert [type(error) for error in failures] == [SourceChanged]
    assert "massively-duck-load" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("error", [KeyboardInterrupt, duckdb.InterruptException])
def test_an_interrupted_load_can_be_repeated(open_store, error):
    store, source, checks = open_store(), table(), iter(range(6, -100, -1))

    def check_interrupt():
        if next(checks) <= 0:
            raise error("stop")

    with pytest.raises(error) as raised:
        store.load(source, source.version, "abcd", check_interrupt)
    assert raised.traceback and (held(store), store.device.budget.used) == (set(), 0)
    assert_values(source, source.load(store), store.device)


def test_rows_read_during_a_write_are_discarded(open_store):
    store, source = open_store(), table()
    stale = source.version
    source.rewrite("update t set a = 0")
    with pytest.raises(SourceChanged):
        store.load(source, stale, ["a"], uninterrupted)
    assert store.peek(source.name) is None


ENDLESS_LOAD = """
import os, duckdb, threading, warnings
from tests.storage.table_source import TableSource
from massively_duck.devices.choose import open_device
from massively_duck.storage.residency import Residency

connection = duckdb.connect()
connection.execute("create table t as select 1::bigint a")
source = TableSource(connection, "t")
connection.execute("drop table t; create view t as select range % 2 a from range(1000000000000)")
store = Residency(open_device("none", None))
store.load_later(source, source.version, ["a"])
while not store.device.budget.used:
    threading.Event().wait(0.005)
warnings.simplefilter("ignore", DeprecationWarning)
if os.fork() == 0:
    store.stop_loads()
    store.close()
    os._exit(0)
assert os.wait()[1] == 0 and store.loading(source.name)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_and_exit_do_not_wait_for_a_load():
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", ENDLESS_LOAD], env=environment, capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
