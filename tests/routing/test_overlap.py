import pytest

from massively_duck.routing.learning import Learner
from massively_duck.routing.overlap import Overlap
from tests.routing.workload import GROUPED


def test_a_query_is_charged_its_share_of_the_time():
    overlap = Overlap()
    assert [overlap.share(start, start + 1) for start in (10, 11, 13)] == [1, 1, 1]
    assert [overlap.share(20, 24) for _ in range(3)] == pytest.approx([1, 1 / 2, 1 / 3])
    assert overlap.share(23, 26) == pytest.approx(1 / 2)


def test_the_router_learns_from_that_share(pair, monkeypatch):
    observed, observe = [], Learner._observe
    pair.ours.pin("t")
    monkeypatch.setattr(Overlap, "share", lambda *arguments: 0.25)
    monkeypatch.setattr(Learner, "_observe", lambda *arguments: observed.append(arguments[4]) or observe(*arguments))
    decision = pair.check(GROUPED.format(1), "kernel")
    assert len(observed) == 1 and 0 < observed[0] <= decision.elapsed_ms / 4
