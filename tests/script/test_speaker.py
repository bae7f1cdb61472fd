"""Which rank's values count."""

import random

import pytest

from tune.script.parsing import Reading
from tune.script.speaker import Speaker

PATIENCE = 5


def heard(*rounds):
    """Each round has a list of scores for each rank. The commands have ended in the last."""
    speaker, counted = Speaker("score", len(rounds[0]), PATIENCE), []
    for number, scores in enumerate(rounds, 1):
        readings = [[Reading({"score": score}, "") for score in own] for own in scores]
        counted.append([one.values["score"] for one in speaker.hear(readings, number == len(rounds))])
    return counted


@pytest.mark.parametrize("seed", range(20))
def test_rank_0_counts_however_the_others_run_ahead(seed):
    rng = random.Random(seed)
    rounds = [[[] for _ in range(3)] for _ in range(30)]
    for epoch, at in enumerate(sorted(rng.choices(range(20), k=6))):
        rounds[at + PATIENCE][0].append(epoch)
        for rank in (1, 2):
            rounds[at + rng.randint(0, PATIENCE)][rank].append(100 + epoch)
    assert [score for scores in heard(*rounds) for score in scores] == [*range(6)]


def test_another_rank_counts_once_rank_0_has_had_its_time():
    waiting = [([], [])] * (PATIENCE - 1)
    counted = heard(([], [1]), *waiting, ([], [2]), *waiting, ([], [3]), ([9], [4]), ([], []))
    assert counted == [[]] * (2 * PATIENCE) + [[1, 2, 3], [4], []]


def test_at_the_end_the_first_rank_with_a_value_counts():
    assert heard(([], [], [7]), ([], [1], [])) == [[], [1]]
    assert heard(([], [])) == [[]]


def test_no_evaluation_is_lost_in_the_wait():
    assert heard(([], range(3000)), ([], []), ([], []))[-1] == [*range(3000)]
