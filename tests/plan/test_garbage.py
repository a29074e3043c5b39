import gc

import pytest

from massively_duck.plan.garbage import with_deferred_collection


@pytest.fixture(autouse=True)
def _threshold():
    before = gc.get_threshold()
    gc.set_threshold(700, 11, 12)
    yield
    gc.set_threshold(*before)


def test_nothing_is_collected_within_a_stage():
    def collections_during_allocation():
        before = gc.get_stats()
        held = [[] for _ in range(20_000)]
        return len(held), gc.get_stats() != before

    assert collections_during_allocation() == (20_000, True)
    assert with_deferred_collection(collections_during_allocation)() == (20_000, False)


def test_the_thresholds_return_after_nested_stages_and_an_error():
    inner = with_deferred_collection(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        with_deferred_collection(inner)()
    assert gc.get_threshold() == (700, 11, 12)


@pytest.mark.parametrize("threshold", [0, 50, 10**6])
def test_the_programs_own_threshold_stands(threshold):
    with_deferred_collection(gc.set_threshold)(threshold)
    with_deferred_collection(int)()
    assert gc.get_threshold() == (threshold, 11, 12)
