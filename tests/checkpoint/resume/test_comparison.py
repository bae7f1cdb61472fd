"""The resume check's arithmetic: noise raises no alarm, and a real difference does."""

import math
import random
from dataclasses import replace

import pytest

from tune.checkpoint.resume.comparison import compare
from tune.protocol.messages import Observed

EPOCH = Observed(2, {"loss": 0.5}, [1.0, 2.0], update=1.0)


def decide(first, repeat):
    repeats = [repeat()]
    while (comparison := compare(first, repeats)) is None:
        repeats.append(repeat())
    return comparison, len(repeats)


def noisy(rng, size, noise, shift=0.0):
    each = noise / math.sqrt(size)
    weights = [rng.gauss(shift / math.sqrt(size), each) for _ in range(size)]
    accuracy = round(0.9 + rng.gauss(0, noise / 20), 3)
    return replace(EPOCH, weights=weights, values={"accuracy": accuracy})


def test_the_same_epoch_or_one_within_rounding_takes_one_repeat():
    for again in (EPOCH, replace(EPOCH, weights=[1.0, 2.000001])):
        comparison, repeats = decide(EPOCH, lambda again=again: again)
        assert (comparison.same, repeats) == (True, 1)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"weights": [1.0, 2.001]}, "epoch 2 gave other weights"),
        ({"weights": [1.0, math.nan]}, "epoch 2 gave other weights"),
        ({"weights": [1.0]}, "epoch 2 gave other weights"),
        ({"values": {"loss": 0.501}}, "epoch 2 gave another loss"),
        ({"values": {}}, "epoch 2 gave another loss"),
    ],
)
def test_a_small_difference_that_repeats_exactly_is_real(change, reason):
    comparison, _ = decide(EPOCH, lambda: replace(EPOCH, **change))
    assert (comparison.same, comparison.reason) == (False, reason)


@pytest.mark.parametrize("size", [2, 500])
@pytest.mark.parametrize("noise", [1e-7, 1e-4, 1e-2, 0.5])
def test_noise_of_any_size_raises_no_alarm_and_hides_no_larger_difference(size, noise):
    rng = random.Random(0)
    alarms = [
        not decide(noisy(rng, size, noise), lambda: noisy(rng, size, noise))[0].same for _ in range(100)
    ]
    assert not any(alarms)
    shift = 0.05 + 50 * noise
    for _ in range(20):
        assert not decide(noisy(rng, size, noise), lambda: noisy(rng, size, noise, shift))[0].same


def test_kernels_that_each_process_picks_for_itself_are_noise_even_if_the_repeats_agree():
    first = replace(EPOCH, autotuned=True)
    assert decide(first, lambda: replace(first, weights=[1.0, 2.001], values={"loss": 0.501}))[0].same
    assert not decide(first, lambda: replace(first, weights=[1.0, 2.1]))[0].same
