"""A short soak. Its caches are made small, so that they are full, and memory flat, within a few hundred statements."""

import pytest

from massively_duck.routing import history
from massively_duck.session import registry
from massively_duck.session.cache import plan_cache
from tests.generated import soak

# Plans that were never let go would leave, for each statement, about 280. Other bounded maps take 20.
MOST_BLOCKS_A_STATEMENT = 120


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_answers_are_right_and_memory_is_flat(device, monkeypatch):
    monkeypatch.setenv("MASSIVELY_DUCK_TIER", "interpreted")
    for module, name in [
        (plan_cache, "MOST_PLANS"),
        (plan_cache, "MOST_VARIANTS"),
        (history, "HISTORY_LENGTH"),
        (registry, "MOST_RECENT"),
        (registry, "REVIEW_AFTER"),
    ]:
        monkeypatch.setattr(module, name, 8)
    problems, endings, memory = soak.run(soak.parse(["--device", device, "--statements", "320", "--rounds", "5"]))
    assert problems == []
    assert endings["kernel"] > endings.total() / 2, endings
    early, late = (min(rounds, key=lambda each: each.python_blocks) for rounds in (memory[:2], memory[-2:]))
    assert late.python_blocks - early.python_blocks < MOST_BLOCKS_A_STATEMENT * (late.statements - early.statements)
