"""Verdicts from paired trials."""

import random

import pytest

from rex_captum.shortcuts.evidence import Evidence, weigh


def pairs(rng, count, flips, control):
    return [(rng.random() < flips, rng.random() < control) for _ in range(count)]


@pytest.mark.parametrize(
    ("flips", "control", "count"), [(0.6, 0.1, 24), (0.05, 0, 48), (1, 0.5, 16)]
)
def test_the_interval_holds_the_true_effect(flips, control, count):
    rng = random.Random(0)
    intervals = [Evidence.of(pairs(rng, count, flips, control)).interval for _ in range(1000)]
    assert sum(low <= flips - control <= high for low, high in intervals) >= 930


@pytest.mark.parametrize(
    ("evidence", "tests", "verdict"),
    [
        (Evidence(25, 16, 0, 0), 10, "confirmed"),
        (Evidence(20, 6, 0, 0), 1, "confirmed"),
        (Evidence(20, 6, 0, 0), 10, "inconclusive"),  # one of ten tests may do so well by chance
        (Evidence(16, 0, 0, 16), 1, "cleared"),
        (Evidence(48, 10, 0, 0), 1, "inconclusive"),
        (Evidence(7, 0, 0, 0), 1, "untested"),
        (Evidence(0, 0, 0, 0), 1, "untested"),
    ],
)
def test_verdicts(evidence, tests, verdict):
    assert evidence.verdict(0.25, tests) == verdict


@pytest.mark.parametrize(("flips", "verdict"), [(0.3, "confirmed"), (0.65, "cleared")])
def test_stopping_early_rarely_gives_the_wrong_verdict(flips, verdict):
    rng = random.Random(0)
    trials = [weigh(lambda count: pairs(rng, count, flips, 0.3), 0.25) for _ in range(500)]
    assert [each.verdict(0.25) for each in trials].count(verdict) <= 15


@pytest.mark.parametrize(("flips", "control"), [(0.25, 0), (0.3, 0.05), (0.4, 0)])
def test_the_interval_holds_the_true_effect_though_trials_stop_early(flips, control):
    rng = random.Random(0)
    trials = [weigh(lambda count: pairs(rng, count, flips, control), 0.25) for _ in range(1000)]
    assert sum(x.interval[0] <= flips - control <= x.interval[1] for x in trials) >= 950


def test_a_clear_trial_stops_early():
    assert weigh(lambda count: [(False, False)] * count, 0.25).pairs == 16
