from dataclasses import replace

import numpy as np
import pytest

from cry_experiments.evaluation.correction import Correction, compute_correction, count_effective_comparisons
from cry_experiments.evaluation.intervals import SubjectCounts
from tests.evaluation.test_scores import rivals


def best_of(candidates):
    return max(candidates, key=lambda counts: counts.score)


def test_the_best_of_many_guessers_is_corrected_back_to_chance():
    rng = np.random.default_rng(0)
    best = []
    corrected = []
    for _ in range(60):
        candidates = rivals(rng, 60, [1 / 3] * 30)
        winner = best_of(candidates)
        best.append(winner.score)
        corrected.append(compute_correction(winner, candidates).interval(winner))
    assert np.mean(best) > 0.45
    assert np.mean([estimate.value for estimate in corrected]) == pytest.approx(1 / 3, abs=0.02)
    assert np.mean([estimate.low > 1 / 3 for estimate in corrected]) <= 0.05


def test_a_clear_winner_or_a_lone_run_loses_nothing_and_a_better_rival_lends_nothing():
    strong, *weak = rivals(np.random.default_rng(0), 90, [0.9, 0.3, 0.3, 0.3])
    assert compute_correction(strong, weak).optimism == pytest.approx(0)
    assert compute_correction(strong, []).interval(strong) == pytest.approx(strong.interval())
    assert compute_correction(best_of(weak), [strong, *weak]) == compute_correction(best_of(weak), weak)
    assert compute_correction(best_of(weak), weak).optimism > 0


def test_candidates_count_as_one_if_they_err_alike_and_as_many_if_they_err_apart():
    candidates = rivals(np.random.default_rng(0), 600, [0.5] * 10)
    first, hits = candidates[0], [counts.hits for counts in candidates]
    assert count_effective_comparisons(first, [first.hits] * 10) == 1
    assert count_effective_comparisons(first, [first.hits * share for share in (1, 0.9, 0.8)]) == pytest.approx(
        1, abs=0.01
    )
    assert count_effective_comparisons(first, hits) == pytest.approx(10, rel=0.1)
    assert count_effective_comparisons(first, hits[:2] * 5) == pytest.approx(2, rel=0.1)


def test_a_lucky_leader_that_wins_every_draw_must_still_clear_chance_among_all_its_rivals():
    """It is barely above chance alone, and its rivals are so poor that the bootstrap finds no fault in the choice."""
    rng = np.random.default_rng(0)
    leader = min(
        (counts for counts in rivals(rng, 60, [0.55] * 50) if counts.p_value() < 0.05), key=lambda counts: counts.score
    )
    poor = [replace(leader, hits=leader.clips * (rng.random((60, 1)) < 0.1)) for _ in range(8)]
    correction = compute_correction(leader, poor)
    assert Correction(correction.optimism).interval(leader).low > leader.chance > correction.interval(leader).low
    assert correction.interval(leader).value == pytest.approx(leader.score, abs=0.005)


@pytest.mark.parametrize("correction", [Correction(0.05, 1), Correction(0, 6), Correction(0.02, 3)])
def test_the_p_value_agrees_with_the_interval(correction):
    candidates = rivals(np.random.default_rng(0), 60, np.linspace(0.3, 0.9, 60))
    cleared = [correction.interval(counts).low > counts.chance for counts in candidates]
    assert cleared == [correction.p_value(counts) < 0.05 for counts in candidates]
    assert 0 < sum(cleared) < len(cleared)


def test_a_choice_made_on_one_subject_is_corrected_to_the_mean_of_the_candidates():
    candidates = [SubjectCounts(np.array([[4.0, 4.0]]), np.array([hits])) for hits in ([4.0, 3.0], [2.0, 1.0])]
    correction = compute_correction(candidates[0], candidates[1:])
    assert correction.interval(candidates[0]).value == pytest.approx((7 / 8 + 3 / 8) / 2)
    assert correction.p_value(candidates[0]) > 0.05
