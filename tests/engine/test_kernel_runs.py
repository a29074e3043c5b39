"""What a run does beside giving the right rows: its strategy, what it compiles, and the memory that it holds."""

import gc
import re

import pytest

from massively_duck.engine import fragment_run
from massively_duck.physical import hash_tables
from tests.oracle import Pair

ROWS = 300_000


@pytest.fixture(scope="module")
def pair(device):
    with Pair(device, strict=True) as pair:
        pair.run(f"""create table t as select i, i // 3 as run, hash(i) % 5 as few, hash(i) % 900 as hundreds,
            hash(i) % 100000 as many, hash(i % 300) // 2 as some_sparse,
            hash(i % 150000) // 2 as sparse, (i % 1000)::int as v from range({ROWS}) r(i)""")
        yield pair


@pytest.fixture
def launched(monkeypatch):
    """The name and text of each kernel of each plan that is prepared to run."""
    kernels, make = [], fragment_run.CommandBuffer

    def record(plan, *arguments):
        kernels.extend(plan.kernels)
        return make(plan, *arguments)

    monkeypatch.setattr(fragment_run, "CommandBuffer", record)
    return kernels


@pytest.mark.parametrize(
    ("key", "on_gpu", "on_cores"),
    [
        ("few", "private_slots", "private_slots"),
        ("hundreds", "shared_table", "private_slots"),
        ("many", "global_table", "global_table"),
        ("sparse", "global_table", "global_table"),
        ("run", "segments", "segments"),
    ],
)
def test_the_strategy_follows_the_keys(pair, device, launched, key, on_gpu, on_cores):
    pair.check(f"select {key}, sum(v), count(*) from t group by 1")
    assert launched[0].name == f"aggregate_{on_cores if device == 'cpu' else on_gpu}"
    assert ("Inserter" in launched[0].body) == (key == "sparse")


# From one warp to the next, the share of rows that pass goes from none to all. The last warp is ragged.
THINNING = "(select * from t where v * 37 % 256 < i // 256 % 257)"


@pytest.mark.parametrize(
    ("sql", "deals"),
    [
        (f"select sparse, count(*), sum(i) from {THINNING} group by 1", 1),
        (f"select i from {THINNING} semi join (from t where v < 500) using (sparse) order by 1 limit 90000", 2),
        (f"select i % 2000 + run as k, sum(v) from {THINNING} group by 1 having sum(v) % 3 = 0", 2),
    ],
)
def test_rows_are_dealt_whatever_share_of_them_is_left(pair, device, launched, sql, deals):
    pair.check(sql)
    most = max(kernel.body.count("rows.deal<") for kernel in launched)
    assert most == 0 if device == "cpu" else most >= deals


def test_a_hash_table_that_turns_out_small_moves_to_shared_memory(pair, device, launched):
    for _ in range(2):
        pair.check("select some_sparse, sum(v), count(*) from t group by 1")
    settled = [kernel for kernel in launched if kernel.name.startswith("aggregate")][-1]
    assert settled.name == f"aggregate_{'global_table' if device == 'cpu' else 'shared_table'}"
    assert "Inserter" in settled.body


@pytest.mark.parametrize(
    "aggregates", ["sum(v), count(*)", "count(distinct few), stddev(v)", "median(v), arg_max(v, i)"]
)
def test_a_table_beyond_the_cache_is_filled_in_windows(pair, launched, monkeypatch, aggregates):
    device = pair.ours._engine.device
    monkeypatch.setattr(device, "shape", device.shape._replace(cache_bytes=700_000))
    pair.check(f"select many as beyond, {aggregates} from t group by 1")
    assert "window" in launched[0].body and launched[0] == launched[1] == launched[2]


def test_streamed_columns_are_scanned_once(device, launched, monkeypatch):
    with Pair(device, strict=True, memory_limit="16MB") as pair:
        pair.run("create table t as select hash(i) % 100000 k, hash(i + 1) a, hash(i + 2) b from range(1200000) r(i)")
        on = pair.ours._engine.device
        monkeypatch.setattr(on, "shape", on.shape._replace(cache_bytes=700_000))
        pair.check("select k, max(a), max(b) from t group by 1")
        assert ("streamed",) in pair.ours.resident().select("location").fetchall()
    assert "window" not in launched[0].body


def test_a_new_literal_compiles_nothing_and_a_repeat_plans_nothing(pair, launched):
    query = "select few, sum(v * {}) from t where hundreds between {} and 800 and v <> {} group by 1"
    pair.check(query.format(2, 10, 3))
    first = list(launched)
    assert pair.check(query.format(3, 950, 70_000)).kernels_compiled == 0
    assert launched == first * 2
    pair.check(query.format(3, 950, 70_000))
    assert launched == first * 2


@pytest.mark.parametrize(
    ("window", "spares_rows"),
    [
        ("row_number() over (partition by hundreds order by sparse desc, i)", True),
        ("rank() over (partition by few, nullif(v % 3, 1) order by nullif(many, 7) desc nulls first)", True),
        ("rank() over (partition by hundreds order by few)", True),
        ("row_number() over (order by many::double, i)", True),
        ("row_number() over (partition by run order by sparse, i)", False),
    ],
)
def test_only_rows_that_may_lead_their_partition_are_sorted(pair, launched, window, spares_rows):
    pair.check(f"select i, {window} as place from t where v <> 5 qualify place <= 3")
    assert (launched[0].name == "best_of_partitions") == spares_rows


def test_text_from_a_query_stays_out_of_the_kernel(pair, launched):
    pair.run("""create table "odd*/" as select 'x' || i || repeat('y', 20) as "a;b" from range(100000) r(i)""")
    pair.check("""select count(*) from "odd*/" where "a;b" like '%"); evil%' or "a;b" like 'x7%'""")
    assert not any(text in kernel.source for kernel in launched for text in ("evil", "odd*/", "a;b"))


def test_a_hash_table_that_fills_grows(device, launched, monkeypatch):
    monkeypatch.setattr(hash_tables, "_FIRST_SLOTS_ON_A_GPU", 2**20)
    with Pair(device, strict=True) as pair:
        pair.run("create table t as select hash(i) // 2 as k from range(1200000) r(i)")
        pair.check("select count(*), max(n) from (select k, count(*) n from t group by k)")
    assert sum("Inserter" in kernel.body for kernel in launched) > 1


def test_a_hash_table_that_fills_gives_way_to_a_smaller_dense_one(device):
    with Pair(device, strict=True, memory_limit="16MB") as pair:
        pair.run(f"create table t as select (i * 7919 % {ROWS})::int as k, i % 9 as v from range({ROWS}) r(i)")
        # The filter is expected to leave a small share of the rows, and leaves them all.
        query = "select max(m) from (select k, max(v) m from t where v * v % 11 = v * v % 11 and k % 1 = 0 group by k)"
        assert "hashed slots" in str(pair.ours.explain(query))
        assert f"{ROWS:,} dense slots" in str(pair.check(query))


@pytest.mark.parametrize(
    ("aggregates", "merges"),
    [
        ("min(v), max(v)", ["MAX", "MAX"]),
        ("min(v) filter (few = 1), max(v::double)", ["MAX", "MAX"]),
        ("min(v) filter (few = 1)", ["ADD", "MAX"]),
        ("first(v order by i)", ["MAX"]),
    ],
)
def test_an_extreme_shows_that_its_group_has_rows_without_a_count(pair, launched, aggregates, merges):
    pair.check(f"select many, {aggregates} from t group by 1")
    assert re.findall(r"\b(?:ADD|MAX)\b", launched[0].body) == merges


def test_a_plan_whose_steps_do_not_fit_all_at_once_reuses_their_memory(device):
    """Each eight bytes of the strings take a sort, with 24 bytes a row of its own."""
    with Pair(device, strict=True, memory_limit="28MB") as pair:
        pair.run("create table t as select repeat('x', 150) || hash(i) as s, i from range(20000) r(i)")
        pair.run("insert into t select hash(i)::varchar, i from range(50000) r(i)")
        pair.check("select sum(i * n) from (select i, row_number() over (order by s) n from t)")


def test_groups_that_do_not_fit_are_computed_in_partitions(device):
    with Pair(device, strict=True, memory_limit="12MB") as pair:
        pair.run(f"create table t as select hash(i) // 2 as k, i % 9 as v from range({ROWS}) r(i)")
        decision = pair.check("select k, sum(v), min(v), max(v) from t group by k")
        assert decision.rows_scanned >= 4 * ROWS
        assert pair.ours._engine.device.budget.peak <= 12_000_000


def test_a_table_that_is_let_go_is_freed_without_the_garbage_collector(device):
    with Pair(device, strict=True) as pair:
        pair.run(f"create table t as select hash(i) % 1000 as k, i::double as f from range({ROWS}) r(i)")
        budget = pair.ours._engine.device.budget
        gc.disable()
        try:
            pair.check("select a.k, stddev(a.f), median(b.f) from t a join t b on a.k = b.f group by 1")
            before = budget.used
            pair.ours.unpin("t")
            assert before - budget.used >= 10 * ROWS
            pair.ours.close()
            assert budget.used == 0
        finally:
            gc.enable()


def test_working_memory_is_freed_when_everything_is_unpinned(device):
    with Pair(device, strict=True) as pair:
        pair.run(f"create table t as select hash(i) % 100000 as k from range({ROWS}) r(i)")
        on = pair.ours._engine.device
        for _ in range(2):
            pair.check("select k, count(*) from t group by 1")
            assert on.budget.used > 0
            pair.ours.unpin()
            assert on.budget.used == 0
            assert not on.is_gpu or on.pool.total_bytes() == 0


def test_the_trace_switch_prints_each_kernels_source_time_and_bandwidth(monkeypatch, capsys):
    monkeypatch.setenv("MASSIVELY_DUCK_TRACE", "1")
    with Pair("emulator", strict=True) as pair:
        pair.run("create table t as from range(100) r(i)")
        pair.check("select sum(i) from t")
    printed = capsys.readouterr().err
    assert re.search(r"// aggregate_reduce: [\d.]+ ms, 256 rows, \d+ GB/s", printed)
    assert "KERNEL(aggregate_reduce" in printed
