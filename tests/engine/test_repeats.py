"""What is not done again when a statement comes again."""

import threading

import pytest

from massively_duck.engine import fragment_run
from massively_duck.engine.fragment_run import FragmentRun
from massively_duck.physical import variants
from massively_duck.routing.cost import recent_estimates
from massively_duck.session.cache import plan_cache
from massively_duck.session.results import arrow_scan
from tests.oracle import Pair

TABLES = """create table t as select i, i % 7 as k from range(5000) r(i);
    create table u as select i * 5 // 6 as near, nullif(i // 2 * 9, 0) as sparse, i from range(600) r(i)"""
QUERY = "select k, sum(i) from t group by k"


@pytest.fixture
def pair(monkeypatch):
    monkeypatch.setenv("MASSIVELY_DUCK_TIER", "interpreted")
    with Pair("cpu") as pair:
        pair.run(TABLES)
        yield pair


def calls_of(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or function(*given))
    return calls


def beside_a_run(pair, monkeypatch, sql):
    """Checks QUERY, and has another thread run `sql` while its kernels are queued."""
    finish = FragmentRun.finish

    def finish_later(run, *given):
        monkeypatch.setattr(FragmentRun, "finish", finish)
        thread = threading.Thread(target=lambda: pair.ours.cursor().execute(sql).fetchall())
        thread.start()
        thread.join()
        return finish(run, *given)

    monkeypatch.setattr(FragmentRun, "finish", finish_later)
    pair.check(QUERY)


def test_an_estimate_outlives_loads_of_other_columns(pair, monkeypatch):
    for _ in range(2):
        pair.check(QUERY)
    estimates = calls_of(monkeypatch, recent_estimates, "estimate_cost")
    pair.ours.pin("u")
    pair.check(QUERY)
    assert not estimates
    pair.ours.pin("t")
    pair.check(QUERY)
    assert len(estimates) == 1


def test_a_plan_returns_to_the_workspace_in_which_it_was_set_up(pair, monkeypatch):
    other = "select near, count(*) from u group by near"
    beside_a_run(pair, monkeypatch, other)
    buffers = calls_of(monkeypatch, fragment_run, "CommandBuffer")
    for sql in (other, QUERY, other):
        pair.check(sql)
    assert not buffers


def test_a_run_within_a_longer_query_counts_as_disturbed(pair, monkeypatch):
    pair.check(QUERY)
    learned = calls_of(monkeypatch, pair.ours._router.learner, "learn")
    beside_a_run(pair, monkeypatch, QUERY)
    assert [observation.is_undisturbed for _, observation, *_ in learned] == [False, True]


def test_a_statement_with_markers_is_planned_once(pair, monkeypatch):
    plans = calls_of(monkeypatch, plan_cache, "plan_query")
    for values in ([1, 300], [2, 300], [2, 400], [3, 500]):
        sql = "select k, sum(i) from t where k > ? and i > ? group by k order by k"
        assert pair.ours.execute(sql, values).fetchall() == pair.plain.execute(sql, values).fetchall()
        assert pair.ours.last_decision.route == "kernel"
    assert len(plans) == 1


@pytest.mark.parametrize("key", ["near", "sparse"])
def test_a_join_on_what_is_no_primary_key_is_lowered_once(pair, monkeypatch, key):
    lowerings = calls_of(monkeypatch, variants, "lower")
    pair.check(f"select k, sum(u.i) from t join u on t.i = {key} group by k")
    assert len(lowerings) == 1


def test_a_new_result_of_known_types_needs_no_statement(pair, monkeypatch):
    pair.ours.sql(QUERY).to_arrow_table()
    scans = calls_of(monkeypatch, arrow_scan, "scan_of")
    for names, statements in (("total, k as key", 0), ("k, k", 1), ('"K", k', 2)):
        sql = f"select sum(i) as {names} from t where i = 9 group by t.k"
        assert pair.ours.sql(sql).to_arrow_table() == pair.plain.sql(sql).to_arrow_table()
        assert len(scans) == statements


def test_the_priced_plan_is_lowered_unless_the_statistics_have_changed(pair, monkeypatch):
    again = calls_of(monkeypatch, variants, "specialise")
    sql = "select count(*), sum({}) from t where i not in (select near from u)"
    pair.check(sql.format("k"))
    assert len(again) == 1  # It was priced before its columns were loaded.
    pair.check(sql.format("k + 1"))
    assert len(again) == 1
    pair.run("insert into u values (null, 1, 1)")
    pair.check(sql.format("k + 1"))
    assert len(again) == 2
