"""A few seeds of `benchmarks.answer_rates`."""

import pytest

from benchmarks import answer_rates


@pytest.mark.slow
@pytest.mark.parametrize("objective", answer_rates.OBJECTIVES, ids=lambda objective: objective.__name__)
def test_under_the_default_sampler_hits_are_common_and_false_alarms_rare(objective):
    for name, rate in answer_rates.rates(objective, range(8)).items():
        assert rate >= 0.75 if name.startswith("hit") else rate <= 0.125, name
