"""Calibration, corrections and admission, with times that the tests choose."""

import time
from types import SimpleNamespace

import pytest

from massively_duck.devices.choose import open_device
from massively_duck.machine import HostLimits
from massively_duck.plan.names import TableName
from massively_duck.routing.admission import OPENING_PLANS, PlanningAllowance, Runs
from massively_duck.routing.choice import Chooser, Readiness
from massively_duck.routing.cost import calibration
from massively_duck.routing.cost.estimate import Conditions, CostEstimate, MissingColumns
from massively_duck.routing.cost.rates import DUCKDB_NS, PLANNING_MS, Rates
from massively_duck.routing.credits import CompileCredits, LoadCredits
from massively_duck.routing.feedback import RETRY_AFTER, Corrections, RouteFeedback
from massively_duck.routing.payback import Funds
from massively_duck.sources.source import Version
from massively_duck.storage.loading.tasks import LoadTasks
from tests.oracle import Pair

TABLE = TableName("memory", "main", "t")


def missing_columns(lineage=1, **column_ms):
    return MissingColumns(TABLE, Version(lineage), column_ms, pinned=False, appended=False, background=True)


class Statement:
    """A compiled statement that is estimated at 10 ms on DuckDB and 1 ms as kernels."""

    def __init__(self, *missing):
        self.corrections, self.credits, self.feedback = Corrections(), LoadCredits(lambda name: set()), RouteFeedback()
        self.funds, self.compile_credits = Funds(), CompileCredits()
        self.chooser = Chooser(self.corrections, self.credits, self.compile_credits, self.funds)
        conditions = Conditions([], 0, Rates(), 1, False)
        self.estimate = CostEstimate(conditions, {"kernel": 1.0, "duckdb": 10.0}, list(missing), pinned=False)
        self.estimate.fastest = "kernel"

    def choice(self, proof_ms=0.0):
        times = self.chooser.corrected(self.feedback, self.estimate, proof_ms)
        columns = {missing.name: frozenset(missing.column_ms) for missing in self.estimate.missing}
        return self.chooser.choose(self.feedback, columns, self.estimate, times, proof_ms, Readiness(True, True))

    def observe(self, *kernel_ms):
        for ms in kernel_ms:
            self.corrections.observe(self.feedback, "kernel", ms)


def test_one_slow_run_changes_nothing_and_two_do():
    statement = Statement()
    statement.observe(500)
    assert statement.choice().route == "kernel"
    statement.observe(500)
    assert statement.choice().route == "duckdb"


def test_a_route_that_was_slow_is_tried_again():
    statement = Statement()
    statement.observe(30, 30)
    assert statement.choice().overruled == "kernel"
    statement.feedback.passed_over_ms = RETRY_AFTER * 20 + 1
    assert statement.choice()[:2] == ("kernel", "retry")


def test_many_plans_correct_a_new_one_and_one_plan_does_not():
    corrections, looped = Corrections(), RouteFeedback()
    for _ in range(100):
        corrections.observe(looped, "duckdb", 3.0)
    assert corrections.overall["duckdb"] == 1.0
    for _ in range(4):
        corrections.observe(RouteFeedback(), "duckdb", 3.0)
    assert corrections.overall["duckdb"] == 3.0


def test_a_costly_proof_sends_the_query_to_duckdb():
    assert Statement().choice(proof_ms=12.0)[:2] == ("duckdb", "proof_too_costly")


def test_columns_are_bought_when_the_rent_has_reached_their_price():
    missing = missing_columns(a=30.0, b=60.0)
    statement = Statement(missing)
    for remaining in range(9, 0, -1):
        choice = statement.choice()
        assert (choice.reason, choice.queries_until_load) == ("not_resident", remaining)
        statement.credits.credit([missing], 9.0)
        statement.compile_credits.credit({TABLE: frozenset("ab")}, 9.0)
        statement.feedback.forgone_ms += 9.0
    assert statement.choice().reason == "loading"
    statement.feedback = RouteFeedback()
    assert statement.choice().reason == "not_resident", "with no funds, a CPU loads only for a query that repeats"


def test_even_a_free_load_waits_for_a_second_query():
    assert Statement(missing_columns(a=0.001)).choice().reason == "not_resident"


def test_with_funds_columns_are_bought_at_a_tables_second_query():
    statement = Statement(missing_columns(a=30.0, b=60.0))
    statement.funds.ms = 90.0
    assert statement.choice().reason == "not_resident"
    statement.credits.credit([missing_columns(c=50.0)], 9.0)
    assert statement.choice().reason == "loading"


def test_a_load_that_is_quicker_than_duckdb_is_waited_for():
    statement = Statement(missing_columns(a=5.0))
    statement.credits.credit([missing_columns(c=50.0)], 0.0)
    assert statement.choice().route == "duckdb", "on a CPU a new query's estimate alone buys nothing"
    statement.funds.ms = 5.0
    assert statement.choice().route == "kernel" and statement.choice().waits_for_columns


def test_credit_goes_to_the_table_and_is_cancelled_by_a_rewrite():
    credits = LoadCredits(lambda name: set())
    credits.credit([missing_columns(a=10.0, b=30.0)], 8.0)
    assert credits.balance([missing_columns(c=10.0)]) == (10.0, 10.0, 8.0, 0.0, True, False)
    assert credits.balance([missing_columns(lineage=2, a=10.0)]) == (10.0, 10.0, 0.0, 10.0, False, False)


def test_credit_that_has_bought_kernels_buys_no_load():
    credits, missing = LoadCredits(lambda name: set()), missing_columns(a=10.0)
    credits.credit([missing], 50.0)
    credits.spend([missing], 45.0)
    assert credits.balance([missing]).credit_ms == 5.0


def test_a_column_whose_load_was_given_up_has_its_price_again_while_others_load():
    tasks = LoadTasks()
    credits, missing = LoadCredits(tasks.awaited), missing_columns(url=900.0)
    given_up, other = (tasks.begin(TABLE, lambda: None, background=True) for _ in range(2))
    credits.buy(missing)
    given_up.columns, other.columns = frozenset({"url"}), frozenset({"day"})
    assert credits.balance([missing]).price_ms == 0
    tasks.end(given_up)
    assert credits.balance([missing]).price_ms == 900


@pytest.mark.parametrize("kernel_ms", [1.0, 70.0])
def test_duckdb_is_timed_once_when_a_route_has_been_hardly_faster_than_its_estimate(kernel_ms):
    statement = Statement()
    statement.estimate.run_ms |= {"kernel": kernel_ms, "duckdb": 100.0}
    assert statement.choice().route == "kernel"
    statement.observe(70 / kernel_ms, 70 / kernel_ms)
    assert statement.choice()[:2] == ("duckdb", "retry")
    statement.corrections.observe(statement.feedback, "duckdb", 0.3)
    assert statement.choice()[:2] == ("duckdb", "cheapest")


def test_loads_that_never_pay_get_dearer():
    credits = LoadCredits(lambda name: set())
    for lineage in range(4):
        credits.buy(missing_columns(lineage, a=10.0))
    assert credits.balance([missing_columns(4, a=10.0)]).price_ms == 80.0
    credits.repay(TABLE, 100.0)
    credits.buy(missing_columns(4, a=10.0))
    assert credits.balance([missing_columns(5, a=10.0)]).price_ms == 10.0


def test_planning_that_gains_nothing_stops_until_it_is_earned():
    allowance = PlanningAllowance(0, HostLimits(threads=2))
    assert not allowance.covers(None, 1000, Rates(), 0)
    for _ in range(OPENING_PLANS):
        assert allowance.covers(None, 10**8, Rates(), 0)
        allowance.charge(PLANNING_MS)
    assert not allowance.covers(None, 10**8, Rates(), 0)
    assert allowance.covers(Runs(1, 50.0), 10**8, Rates(), 0)
    allowance.earn(10.0)
    assert allowance.covers(None, 10**8, Rates(), 0)


def test_new_queries_on_two_cores_put_off_the_import_longer_than_repeats_or_a_gpu_do():
    covers, new = PlanningAllowance(0, HostLimits(threads=2)).covers_import, Runs(1, 100.0)
    assert covers(new.with_another(100.0), 1500.0, False) and covers(new, 1500.0, True)
    assert not covers(new, 1500.0, False) and covers(new, 4000.0, False)


def test_a_quick_statement_is_planned_only_once_its_repeats_could_have_paid():
    allowance = PlanningAllowance(0, HostLimits(threads=2))
    assert not allowance.covers(Runs(6, 1.2), 0, Rates(), 0)
    assert allowance.covers(Runs(60, 1.2), 0, Rates(), 0)
    assert not allowance.covers(Runs(1, 1.2).with_another(40.0), 0, Rates(), 0)
    assert allowance.covers(Runs(20, 0.3).with_another(40.0).with_another(40.0), 0, Rates(), 0)


@pytest.mark.parametrize("damage", [b"", b"[1]", b'{"scan": 1}', b"\xff", None])
def test_calibration_is_quick_kept_on_disk_and_redone_if_damaged(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("MASSIVELY_DUCK_CACHE", str(tmp_path))
    start = time.thread_time()
    measured = calibration.host_rates(Rates(), lambda: None)
    assert time.thread_time() - start < 1.0
    assert measured != Rates()
    (path,) = tmp_path.glob("calibration-*.json")
    if damage is None:
        assert calibration.host_rates(Rates(), lambda: pytest.fail("measured again")) == measured
    else:
        path.write_bytes(damage)
        assert calibration.host_rates(Rates(), lambda: None) not in (Rates(), measured)
        assert path.read_bytes() != damage


def test_calibration_works_where_cpu_time_has_coarse_ticks(tmp_path, monkeypatch):
    monkeypatch.setenv("MASSIVELY_DUCK_CACHE", str(tmp_path))
    fine, tick = time.thread_time, 1 / 64
    monkeypatch.setattr(time, "thread_time", lambda: fine() // tick * tick)
    monkeypatch.setattr(time, "perf_counter", fine)  # A wall clock that other processes do not disturb.
    assert calibration.host_rates(Rates(), lambda: None).duckdb_ns != DUCKDB_NS


def test_a_small_card_has_its_memory_bus_and_fp64_priced_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("MASSIVELY_DUCK_CACHE", str(tmp_path))
    monkeypatch.setattr(calibration, "measure_gpu", lambda device: {"copy": 35.0, "bus": 4.0, "fp64": 400.0})
    rates = calibration.gpu_rates(Rates(), SimpleNamespace(name="cuda:0", description="a small card"))
    for unit, slowdown in (("byte", 35), ("streamed_byte", 4), ("fp64", 400)):
        ours, reference = (each.kernel_ms({unit: 1e9}, 1e9, 1, "cuda:0") for each in (rates, Rates()))
        assert ours == pytest.approx(slowdown * reference)


@pytest.mark.parametrize(
    ("aggregate", "steps"), [("sum(i * i)", 0), ("sum(f)", 1), ("sum(f * f)", 2), ("max(f / f)", 11), ("var_pop(i)", 4)]
)
def test_arithmetic_on_doubles_is_counted(monkeypatch, aggregate, steps):
    counted = []
    monkeypatch.setattr(Rates, "kernel_ms", lambda self, units, *rest: counted.append(units.get("fp64", 0)) or 1.0)
    with Pair("none", "zonemap") as pair:
        pair.run("create table t as select i, i / 3 f from range(1000) r(i)")
        pair.ours.explain(f"select {aggregate} from t")
    assert steps * 1000 <= counted[-1] <= steps * 4000


def test_the_probes_of_a_gpu_run(device):
    opened = open_device(device, 2**31)
    slowdowns = calibration.measure_gpu(opened)
    assert set(slowdowns) == {"copy", "bus", "fp64"}
    assert min(slowdowns.values()) > 0.1
    if "H100" in opened.description:
        assert max(slowdowns.values()) < 3, "the reference card should measure as itself"
