import pytest

from massively_duck.routing.admission import PlanningAllowance
from massively_duck.routing.payback import Funds
from massively_duck.routing.router import Router
from tests.oracle import Pair
from tests.routing.workload import table


@pytest.fixture
def funded(monkeypatch):
    """Spares a test the seconds of queries that would earn the funds for a load and a compile."""
    monkeypatch.setattr(Funds, "available_ms", lambda self, is_gpu: 10_000.0)


@pytest.fixture
def always_planned(monkeypatch):
    """Admits a statement to planning however quick DuckDB is on this machine."""
    monkeypatch.setattr(Router, "worth_planning", lambda *arguments: True)
    monkeypatch.setattr(PlanningAllowance, "covers_background", lambda *arguments: True)


@pytest.fixture
def pair():
    with Pair("cpu", "auto") as pair:
        pair.run(f"set threads = 2; {table()}")
        yield pair
