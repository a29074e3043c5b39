"""Whole workloads on simulated machines: a first pass wins on a GPU, and no workload loses much anywhere."""

import random

import pytest

from tests.routing.simulation import H100, TWO_CORES, Query, Simulation

seeds = pytest.mark.parametrize("seed", range(3))
machines = pytest.mark.parametrize("machine", [H100, TWO_CORES], ids=["h100", "two_cores"])


def some_columns(rng, count):
    """Of 24, of which the first are the favourites."""
    return {int(24 * rng.random() ** 2) for _ in range(count)}


def warehouse(machine, seed, scale=1.0):
    """99 different queries, each on a fact table or two and some dimensions."""
    rng, facts = random.Random(seed), {"a": 29e6, "b": 14e6, "c": 7e6, "d": 3e6, "e": 1e6}
    dimensions = {f"d{number}": 10 ** rng.uniform(2, 5.7) for number in range(12)}
    simulation = Simulation(machine, seed, **{name: rows * scale for name, rows in (facts | dimensions).items()})
    for _ in range(99):
        columns = {
            name: some_columns(rng, 5) for name in rng.choices(list(facts), [5, 3, 3, 1, 1], k=rng.randint(1, 2))
        }
        columns |= {name: some_columns(rng, 3) for name in rng.sample(list(dimensions), 3)}
        simulation.run(Query(rng.lognormvariate(4.5, 0.9), 7, **columns))
    return simulation


def dashboard(machine, seed, rows, median_ms):
    rng, simulation = random.Random(seed), Simulation(machine, seed, t=rows)
    panels = [Query(median_ms * rng.lognormvariate(0, 0.6), t=some_columns(rng, 4)) for _ in range(8)]
    for panel in panels * 30:
        simulation.run(panel)
    return simulation


@seeds
def test_a_first_pass_over_a_warehouse_wins_on_a_gpu(seed):
    simulation = warehouse(H100, seed)
    assert simulation.speedup > 1.6
    assert simulation.routes.count("interpreted") > 60
    assert simulation.routes.count("duckdb") < 35


@seeds
def test_a_first_pass_on_two_cores_loses_little(seed):
    assert warehouse(TWO_CORES, seed, scale=0.1).speedup > 1 / 1.1


@seeds
def test_a_second_pass_on_two_cores_does_not_buy_everything_at_once(seed):
    rng, simulation = random.Random(seed), Simulation(TWO_CORES, seed, t=6e6)
    for query in [Query(rng.lognormvariate(5, 0.5), t=some_columns(rng, 3)) for _ in range(20)] * 2:
        simulation.run(query)
    assert simulation.speedup > 1 / 1.3


@seeds
def test_a_short_first_pass_over_one_slow_table_wins_on_a_gpu(seed):
    rng, simulation = random.Random(seed), Simulation(H100, seed, t=60e6)
    for _ in range(20):
        simulation.run(Query(rng.lognormvariate(6, 0.5), t=some_columns(rng, 3)))
    assert simulation.speedup > 1.8


@seeds
def test_a_dashboard_from_cold_is_compiled_and_wins(seed):
    simulation = dashboard(H100, seed, 60e6, 103)
    assert simulation.speedup > 6
    assert set(simulation.routes[-100:]) == {"compiled"}
    assert dashboard(TWO_CORES, seed, 6e6, 120).speedup > 1.2


@seeds
@machines
@pytest.mark.parametrize(("rows", "median_ms"), [(6e4, 3), (6e5, 8), (6e5, 20), (6e6, 25)])
def test_a_dashboard_on_small_tables_loses_little(machine, seed, rows, median_ms):
    assert dashboard(machine, seed, rows, median_ms).speedup > 1 / 1.1


@machines
def test_tables_queried_once_cost_nothing(machine):
    simulation = Simulation(machine, **{f"t{number}": 20e6 for number in range(30)})
    for name in simulation.rows:
        simulation.run(Query(400, **{name: range(3)}))
    assert (simulation.speedup, simulation.loaded_ms) == (1, 0)


@machines
@pytest.mark.parametrize("queries_between", [1, 2, 3, 6])
def test_early_loads_stop_where_writes_undo_them(machine, queries_between):
    simulation, query = Simulation(machine, t=60e6 if machine.is_gpu else 6e6), Query(40, t=range(4))
    for turn in range(300):
        if turn % queries_between == 0:
            simulation.rewrite("t")
        simulation.run(query)
    assert simulation.speedup > 1 / 1.1


def test_early_loads_stop_where_tables_are_left_after_two_queries():
    simulation = Simulation(H100, **{f"t{number}": 30e6 for number in range(400)})
    for name in simulation.rows:
        query = Query(60, **{name: range(4)})
        simulation.run(query)
        simulation.run(query)
    assert simulation.speedup > 1 / 1.15
