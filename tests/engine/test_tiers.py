"""Which tier runs: the interpreter at first sight, and compiled kernels for what comes again."""

import os
import subprocess

import pytest

import massively_duck
from massively_duck.cli.bench import measure
from massively_duck.engine.apart import run_apart
from tests.oracle import Pair

CACHE = os.environ["MASSIVELY_DUCK_CACHE"]
TABLE = "create table t as select i % 7 as k, i as v, 'n' || i % 50 as s from range(50000) r(i)"
QUERY = "select k, sum(v * v), count(distinct s) from t where v % 3 > 0 and s like '%1%' group by k"


@pytest.fixture
def pair(device, monkeypatch):
    monkeypatch.delenv("MASSIVELY_DUCK_TIER")
    with Pair(device) as pair:
        pair.run(TABLE)
        pair.ours._engine.executor.interpreter.binary()
        yield pair


def test_a_new_query_is_interpreted_and_its_repeat_compiled(pair, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("massively_duck.codegen.cpp.render", None)
        first = pair.check(QUERY)
    assert (first.tier, first.kernels_compiled, first.compile_ms) == ("interpreted", 0, 0)
    assert "interpreted" in str(first)
    assert [pair.check(QUERY).tier for _ in range(2)] == ["compiled", "compiled"]
    tiers = pair.ours.decisions().select("tier").fetchall()
    assert tiers[-3:] == [("interpreted",), ("compiled",), ("compiled",)]


@pytest.mark.parametrize(
    "sql",
    [
        QUERY,
        "select a.s, max(b.s), avg(a.v) from t a join t b on a.v = b.v * 3 group by 1 order by 3, 1 limit 4",
        "select v * 1000003, min(v / 7) from t where k = 2 group by 1",
    ],
)
def test_scalars_that_are_read_from_a_table_serve_wherever_others_do(pair, sql, monkeypatch):
    monkeypatch.setattr("massively_duck.codegen.builder._MOST_UNSPILLED", 0)
    assert [pair.check(sql).tier for _ in range(2)] == ["interpreted", "compiled"]


def test_only_kernels_have_a_tier(pair):
    pair.ours.configure(route="duckdb")
    assert pair.check(QUERY, "duckdb").tier is None
    pair.ours.configure(route="zonemap")
    assert pair.check("select sum(v) from t", "zonemap").tier is None


def test_without_the_interpreter_a_query_is_compiled_and_does_not_wait_for_it(monkeypatch, tmp_path):
    monkeypatch.delenv("MASSIVELY_DUCK_TIER")
    monkeypatch.setenv("MASSIVELY_DUCK_CACHE", str(tmp_path))
    with Pair("cpu") as pair:
        pair.run(TABLE)
        assert pair.check("select sum(v) from t where k > 2").tier == "compiled"
    assert not any("KERNEL(interpret" in path.read_text() for path in tmp_path.rglob("*.cu"))


def test_one_process_builds_it_for_all(monkeypatch, tmp_path):
    monkeypatch.setenv("MASSIVELY_DUCK_CACHE", str(tmp_path))
    commands, popen = [], subprocess.Popen

    def start(command, **options):
        commands.append(command)
        return popen([command[0], "-c", ""], **options)

    monkeypatch.setattr(subprocess, "Popen", start)
    run_apart("interpreter", "massively_duck.engine.interpreter", "cpu")
    run_apart("interpreter", "massively_duck.engine.interpreter", "cpu")
    assert [command[-2:] for command in commands] == [["massively_duck.engine.interpreter", "cpu"]]
    os.utime(tmp_path / "interpreter.building", (0, 0))
    run_apart("interpreter", "massively_duck.engine.interpreter", "cpu")
    assert len(commands) == 2
    assert popen(commands[0], env={**os.environ, "MASSIVELY_DUCK_CACHE": CACHE}).wait() == 0


def test_doctor_leaves_the_interpreter_and_the_calibration(cli):
    result = cli("doctor", env={"MASSIVELY_DUCK_TIER": "", "MASSIVELY_DUCK_DEVICE": "cpu"})
    assert "built for cpu" in result.stdout
    assert any(name.startswith("calibration") for name in os.listdir(CACHE))


def test_an_unknown_tier_is_named(monkeypatch):
    monkeypatch.setenv("MASSIVELY_DUCK_TIER", "jit")
    with pytest.raises(ValueError, match="MASSIVELY_DUCK_TIER"):
        massively_duck.connect(device="cpu")._engine  # noqa: B018


@pytest.mark.parametrize("device", ["cpu"])
def test_a_benchmarks_warm_runs_are_compiled_though_its_first_is_not(pair):
    pair.run("insert into t select t.* from t, range(20)")
    assert measure.first_run(pair.ours, QUERY, "auto")[0].decision.tier == "interpreted"
    pair.ours.configure(route="auto")
    measure.settle(pair.ours, QUERY)
    tiers = [tier for (tier,) in pair.ours.decisions().select("tier").fetchall() if tier]
    assert tiers[0] == "interpreted" and set(tiers[1:]) == {"compiled"}
