"""A few seeds of `benchmarks.answer_rates`."""

import pytest

from benchmarks import answer_rates


@pytest.mark.slow
@pytest.mark.parametrize("objective", answer_rates.OBJECTIVES, ids=lambda objective: objective.__name__)
def test_hits_are_common_and_false_alarms_rare(objective):
    for name, rate in answer_rates.rates(objective, range(25), sampler="random").items():
        assert rate >= 0.75 if name.startswith("hit") else rate <= 0.12, name


@pytest.mark.slow
def test_a_sampler_that_gathers_its_trials_does_not_mislead():
    inside = answer_rates.rates(answer_rates.optimum_inside, range(8))
    assert inside["hit: the planted parameter ranks first"] == 1
    assert inside["false alarm: a bound is flagged, with the optimum inside"] == 0
    assert list(answer_rates.rates(answer_rates.optimum_beyond, range(4)).values()) == [1]


@pytest.mark.slow
def test_the_audit_reaches_slow_starters_that_the_default_sampler_has_avoided():
    # On these seeds, a sample that is spread evenly has no slow starter that ends well.
    assert list(answer_rates.rates(answer_rates.slow_starters, [7, 9]).values()) == [1, 0]
