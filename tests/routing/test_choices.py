"""The router's choices, as a user sees them."""

import json
import threading
import time

import pytest

import massively_duck
from massively_duck.devices.memory import CompileFailed, OutOfDeviceMemory
from massively_duck.routing.history import HISTORY_LENGTH
from massively_duck.session import answer
from massively_duck.storage.loading.loader import Loader
from tests.oracle import Pair
from tests.routing.workload import GROUPED, PATIENCE, ROWS, decide, resident_columns, run_until, table

pytestmark = pytest.mark.usefixtures("funded")


def test_repeated_queries_are_loaded_and_compiled_without_waiting(pair):
    decisions = run_until(pair, "kernel")
    assert decisions[0].reason == "not_resident"
    assert "loading" in [decision.reason for decision in decisions]
    assert not any(decision.load_ms or decision.kernels_compiled for decision in decisions)
    assert resident_columns(pair) == {"k", "v"}
    pair.check(GROUPED.format(5))


@pytest.mark.usefixtures("unclocked")
def test_a_statement_is_compiled_when_another_statements_load_brings_its_columns(pair, monkeypatch):
    other, release, read = "select k, min(v), max(v) from t where v > {} group by k", threading.Event(), Loader.read
    monkeypatch.setattr(Loader, "read", lambda *arguments: release.wait(60) and read(*arguments))
    try:
        assert any(decide(pair, GROUPED.format(literal)).reason == "loading" for literal in range(PATIENCE))
        assert {decide(pair, other.format(1)).reason for _ in range(40)} == {"loading"}
    finally:
        release.set()
    for thread in threading.enumerate():
        if thread.name == "massively-duck-load":
            thread.join()
    pair.ours._engine.settle()
    decision = pair.ours.explain(other.format(1))
    assert decision.upfront_ms == 0, decision
    assert decision.reason in ("cheapest", "first_run")


def test_a_table_queried_once_is_never_loaded(pair):
    decision = decide(pair, "select id, median(v), count(distinct k) from t group by id order by 1 limit 1")
    assert decision.route == "duckdb"
    assert not resident_columns(pair)


def test_a_table_rewritten_between_queries_is_never_loaded(pair):
    for turn in range(40):
        pair.ours.execute(f"update t set v = {turn} where id = 1")
        assert decide(pair, GROUPED.format(1)).reason != "loading"
    assert not resident_columns(pair)


def test_pinned_columns_are_used_at_once(pair):
    pair.ours.pin("t")
    decision = pair.check(GROUPED.format(1))
    assert (decision.device, decision.reason, decision.rows_scanned) == ("cpu", "cheapest", ROWS)
    assert decision.estimates_ms["kernel"] < decision.estimates_ms["duckdb"]


def test_a_pin_is_refreshed_after_a_write(unclocked, pair):
    pair.ours.pin("t")
    pair.check(GROUPED.format(1))
    pair.run("insert into t values (-1, 1, 999)")
    pair.check(GROUPED.format(1), route=None)
    pair.run("update t set v = 2 where k = 3")
    assert pair.check(GROUPED.format(1), route="duckdb").reason == "loading"
    assert resident_columns(pair) == {"id", "k", "v"}
    pair.check(GROUPED.format(1))


@pytest.mark.parametrize(
    "sql",
    [
        "select min(v), max(v), count(*) from t",
        "select sum(v) from t",
        "select sum(v) from t where id between 1000 and 1900000",
    ],
)
def test_zone_maps_win_where_they_read_little(pair, sql):
    pair.ours.pin("t")
    assert pair.check(sql, route="zonemap").rows_scanned < ROWS / 10


def test_zone_maps_lose_where_they_would_read_everything(pair):
    pair.ours.pin("t")
    estimates = pair.ours.explain("select sum(v) from t where k < 4").estimates_ms
    assert estimates["kernel"] < estimates["zonemap"]


def test_zone_maps_are_admitted_with_no_device():
    with Pair("none", "auto") as pair:
        pair.run(table(rows=4 * ROWS))  # DuckDB may sum the usual table too quickly for a plan to pay.
        run_until(pair, "zonemap", "select sum(v) from t")
        decision = pair.ours.explain(GROUPED.format(1))
    assert (decision.route, decision.reason) == ("duckdb", "no_device")


def test_each_fragment_takes_its_own_route(pair):
    pair.ours.pin("t")
    decision = pair.check(
        "select sum(v) from t union all select sum(v * k) from t where k <> 3 and v % 7 > 1 order by 1"
    )
    assert decision.rows_scanned <= 2 * ROWS


def test_tiny_tables_are_not_planned_and_start_no_calibration(tmp_path, monkeypatch):
    monkeypatch.setenv("MASSIVELY_DUCK_CACHE", str(tmp_path))
    monkeypatch.setattr(answer, "perf_counter", time.thread_time)  # Waiting for a core does not make a query slow.
    with Pair("cpu", "auto") as pair:
        pair.run(table(rows=100))
        reasons = [decide(pair, GROUPED.format(literal)).reason for literal in range(200)]
    # On a busy machine a query may look slow enough to be planned.
    assert reasons.count("not_worth_planning") > 150
    assert not list(tmp_path.rglob("*.json"))


def test_a_tiny_tables_query_does_as_explained_and_does_not_stay_planned():
    with Pair("cpu", "auto") as pair:
        pair.run(table(rows=100))
        for _ in range(3):
            decide(pair, GROUPED.format(0))
        explained = pair.ours.explain(GROUPED.format(0)).reason
        reasons = [decide(pair, GROUPED.format(0)).reason for _ in range(300)]
    assert reasons[0] == explained != "not_worth_planning"
    assert "not_worth_planning" in reasons


def test_an_exploding_join_is_declined_by_its_estimate(pair):
    pair.ours.pin("t")
    assert pair.ours.explain("select sum(a.v * b.v) from t a join t b using (k)").reason == "join_explodes"


def test_estimates_grow_with_the_work(pair):
    pair.ours.pin("t")
    queries = [
        "select sum(v * k) from t where id < 1000",
        "select sum(v * k) from t",
        "select k, sum(v * k) from t group by k",
        "select id, sum(v * k) from t group by id",
    ]
    for route in ("duckdb", "kernel"):
        estimates = [pair.ours.explain(sql).estimates_ms[route] for sql in queries]
        assert estimates == sorted(set(estimates))


@pytest.mark.parametrize(
    "form", ["select count(distinct {}) from u", "select count(*) from (from u select {} group by 1)"]
)
def test_sparse_keys_cost_the_cpu_far_more_than_dense_ones(pair, form):
    pair.run("create table u as select (hash(id) % 1000000)::bigint dense, (hash(dense) >> 1)::bigint sparse from t")
    pair.ours.pin("u")
    dense, sparse = (pair.ours.explain(form.format(key)).estimates_ms["kernel"] for key in ("dense", "sparse"))
    assert sparse > 3 * dense


def test_a_logarithm_that_is_rounded_costs_the_cpu_more_than_it_costs_duckdb(pair):
    pair.run("create table u as select id / 7 + 1 x, id % 100 + 1 few from t")
    pair.ours.pin("u")
    forms = ("sum(floor(ln(x) * 4))", "sum(ln(x) * 4)", "sum(floor(ln(few) * 4))")
    rounded, summed, tabulated = (pair.ours.explain(f"select {form} from u").estimates_ms for form in forms)
    assert rounded["kernel"] > rounded["duckdb"]
    assert rounded["kernel"] > summed["kernel"] > tabulated["kernel"]
    assert tabulated["kernel"] < tabulated["duckdb"]


def test_files_are_slower_to_scan_than_tables(pair, tmp_path):
    sources = ["t", f"'{tmp_path}/t.parquet'", f"'{tmp_path}/t.csv'"]
    for path in sources[1:]:
        pair.ours.execute(f"copy t to {path}")
    estimates = [pair.ours.explain(f"select sum(v) from {source}").estimates_ms["duckdb"] for source in sources]
    assert estimates == sorted(set(estimates))


def test_explain_counts_down_and_changes_nothing(pair):
    sql = GROUPED.format(1)
    before = [pair.ours.explain(sql) for _ in range(50)]
    assert len({decision.queries_until_load for decision in before}) == 1
    assert before[0].elapsed_ms is None
    for part in ("duckdb [not_resident]", "would justify loading", "estimates", "kernel", "Aggregate".lower()):
        assert part in str(before[0]).lower()
    assert not resident_columns(pair)
    # A run earns by its real time, which may be well under the estimate.
    counts = (decide(pair, sql) and pair.ours.explain(sql).queries_until_load for _ in range(10))
    assert any(count < before[0].queries_until_load for count in counts)


@pytest.mark.parametrize(("stage", "error"), [("allocate", OutOfDeviceMemory), ("compile", CompileFailed)])
def test_a_fault_in_the_background_is_reported_and_not_repeated_at_once(pair, monkeypatch, stage, error):
    def fail(*arguments, **options):
        raise error("injected")

    with monkeypatch.context() as patch:
        patch.setattr(type(pair.ours._engine.device), stage, fail)
        assert run_until(pair, error.reason)[-1].detail == "injected"
    pair.ours.configure(route="kernel")
    pair.check(GROUPED.format(1))
    pair.ours.configure(route="auto")
    pair.check(GROUPED.format(1))


def test_a_named_route_that_cannot_serve_says_why(pair):
    pair.ours.configure(route="zonemap")
    detail = pair.check(GROUPED.format(1), route="duckdb").detail
    pair.ours.configure(strict=True)
    with pytest.raises(massively_duck.NotAccelerated) as refusal:
        pair.ours.execute(GROUPED.format(1)).fetchall()
    assert refusal.value.detail == detail


def test_the_log_and_the_history_hold_the_same_decisions(tmp_path):
    log, sql = tmp_path / "log.jsonl", "select sum(v) from t -- \"é'\n"
    with Pair("none", "zonemap", decision_log=log) as pair:
        pair.run(table(rows=100))
        for _ in range(HISTORY_LENGTH + 5):
            decision = decide(pair, sql)
        history = pair.ours.decisions().to_arrow_table().to_pylist()
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert len(history) == HISTORY_LENGTH < len(lines)
    assert history[-1]["elapsed_ms"] == decision.elapsed_ms > 0
    assert {"version": 1, **decision.as_record()} in lines
    assert (decision.sql, decision.route) == (sql, "zonemap")
