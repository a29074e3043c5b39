"""What the router keeps with a plan: estimates for changing constants, the physical plan, and declines."""

import pytest

from massively_duck.engine.executor import Executor
from massively_duck.routing.cost import recent_estimates
from massively_duck.routing.cost.rates import Rates
from tests.oracle import Pair
from tests.routing.workload import GROUPED, ROWS, decide, run_until

# Kernels compute a logarithm exactly only from a value table, and `f` has too many values for one.
DECLINED = "select log10(f), count(distinct f) from wide group by 1"
WIDE = "create table wide as select 1 + hash(range) % 1000000 / 7 f from range(1000000)"

pytestmark = pytest.mark.usefixtures("funded")


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(1) or original(*arguments))
    return calls


def test_constants_of_like_selectivity_share_an_estimate(pair, monkeypatch):
    pair.ours.pin("t")
    for low in range(100, 106):
        pair.ours.explain(GROUPED.format(low))
    made = count_calls(monkeypatch, recent_estimates, "estimate_cost")
    common = {pair.ours.explain(GROUPED.format(low)).estimates_ms["duckdb"] for low in range(200, 400, 10)}
    assert (len(made), len(common)) == (0, 1)
    for low in (997, 300, 996, 301):
        is_rare = pair.ours.explain(GROUPED.format(low)).estimates_ms["duckdb"] < min(common)
        assert is_rare == (low > 900)
    assert len(made) == 1


def test_constants_that_read_no_rows_do_not_speak_for_those_that_straddle_every_zone(pair):
    pair.ours.pin("t")
    form = "select sum(v), count(*) from t where v < {}"
    for high in range(2000, 2008):
        assert pair.check(form.format(high), route="zonemap").rows_scanned == 0
    for high in (900, 800):
        assert pair.check(form.format(high)).rows_scanned == ROWS


def test_a_moving_range_on_a_clustered_key_reads_few_rows(unclocked, pair):
    pair.ours.pin("t")
    for low in range(100_000, 900_000, 77_777):
        decision = pair.check(f"select sum(v) from t where id between {low} and {low + 1_000_000}", route=None)
        assert decision.route != "duckdb"
        assert decision.rows_scanned < ROWS * 0.6


def test_a_key_that_was_clustered_is_expected_to_be_so_after_a_write(pair):
    sql = "select count(*), sum(v), min(v), max(v), avg(k) from t where id < 1900000"
    unknown_ms = pair.ours.explain(sql).estimates_ms["zonemap"]
    pair.ours.pin("t")
    assert pair.ours.explain(sql).estimates_ms["zonemap"] < unknown_ms / 4
    pair.ours.unpin("t")
    pair.run("update t set v = 500 where id < 10")
    assert pair.ours.explain(sql).estimates_ms["zonemap"] < unknown_ms / 4


def test_a_statement_that_has_a_new_plan_every_time_still_earns_its_kernels(pair):
    form = "select k, sum(v) as total_{0}, count(*) from t where v > {0} group by k"
    assert run_until(pair, "kernel", form)[-1].kernels_compiled == 0


def test_explain_and_decisions_show_the_physical_plan_of_resident_columns(pair):
    pair.ours.pin("t")
    for decision in (pair.ours.explain(GROUPED.format(1)), pair.check(GROUPED.format(1))):
        assert "steps of part 1\n  1. scan t -> filter -> aggregate" in str(decision)
        assert "not resident yet" not in str(decision)
    assert "steps of part 1\n  1. add up the zone maps" in str(pair.ours.explain("select sum(v) from t"))


def test_explain_compiles_nothing_and_uses_no_column(pair, monkeypatch):
    pair.ours.pin("t")
    before, compiled = (
        pair.ours.resident().fetchall(),
        count_calls(monkeypatch, type(pair.ours._engine.device), "compile"),
    )
    assert pair.ours.explain(GROUPED.format(1)).route == "kernel"
    assert not compiled
    assert pair.ours.resident().fetchall() == before


@pytest.mark.parametrize("route", ["auto", "kernel"])
@pytest.mark.parametrize("first", ["explain", "run"])
def test_a_decline_is_the_same_in_explain_and_is_lowered_once(monkeypatch, route, first):
    lowered = count_calls(monkeypatch, Executor, "plan")
    with Pair("cpu", route) as pair:
        pair.run(WIDE)
        pair.ours.pin("wide")
        decisions = [pair.ours.explain(DECLINED)] if first == "explain" else []
        decisions += [*(decide(pair, DECLINED) for _ in range(8)), pair.ours.explain(DECLINED)]
    ((route, reason),) = {(decision.route, decision.reason) for decision in decisions}
    assert route == "duckdb"
    assert reason not in ("compiling", "not_compiled", "cheapest")
    assert len(lowered) == 1


def test_a_decline_goes_with_the_columns_that_caused_it():
    with Pair("cpu", "kernel") as pair:
        pair.run("create table s as select 1 + range * range n from range(300000)")
        pair.ours.pin("s")
        sql = "select log10(n), count(*) from s group by 1"
        pair.check(sql, route="duckdb")
        pair.run("update s set n = 1 + n % 7")
        pair.check(sql)


def test_kernels_scan_again_for_each_32_aggregates(monkeypatch):
    scanned = []
    monkeypatch.setattr(Rates, "kernel_ms", lambda self, units, *rest: scanned.append(units["byte"]) or 1.0)
    with Pair("none", "zonemap") as pair:
        pair.run("create table t as select range i from range(1000)")
        for count in (1, 32, 33, 65):
            pair.ours.explain(f"select {', '.join(f'max(i % {n + 2})' for n in range(count))} from t")
    assert [amount / scanned[0] for amount in scanned] == [1, 1, 2, 3]
