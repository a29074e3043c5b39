import pytest

from massively_duck.session.recent import Recent


@pytest.mark.parametrize("capacity", [1, 4, 64, 512])
def test_a_full_map_stays_nearly_full_of_the_newest(capacity):
    recent = Recent(capacity)
    for key in range(3 * capacity):
        recent.keep(key, key)
        assert list(recent) == list(range(key + 1 - len(recent), key + 1))
        assert min(key + 1, capacity - capacity // 16) <= len(recent) <= capacity
