import numpy as np
import pandas as pd
from scipy.special import expit

from cry_experiments.evaluation.ensembles import average_predictions, choose_members
from cry_experiments.evaluation.task import score_predictions

TRUTH = np.arange(200) // 2 % 2


def member(rng, skill, sureness=1):
    logits = sureness * (skill * (2 * TRUTH - 1) + rng.normal(size=200))
    names, subjects = np.array(["a", "b"]), np.arange(200) // 10
    answers = {"predicted": names[(logits > 0).astype(int)], "p_a": expit(-logits), "p_b": expit(logits)}
    folds = {"group": subjects, "unit": "clip", "part": "cv", "fold": 1 + subjects % 5}
    return pd.DataFrame({**folds, "label": names[TRUTH], **answers})


def score(members):
    return score_predictions(average_predictions(members)).counts.score


def corrected_score(model_families, size):
    chosen, correction = choose_members(model_families, size)
    return score([model_families[model_family][variant] for model_family, variant in chosen]) - correction.optimism


def test_a_member_counts_by_its_skill_and_not_by_how_sure_it_sounds():
    tables = [
        [member(np.random.default_rng(0), 1, 0.1), member(np.random.default_rng(1), 0.3, sureness)]
        for sureness in (1, 20)
    ]
    np.testing.assert_allclose(average_predictions(tables[0])["p_a"], average_predictions(tables[1])["p_a"], atol=1e-3)
    assert score(tables[1]) > score(tables[1][1:]) + 0.15


def test_members_are_the_best_of_each_family_that_is_near_the_best():
    rng = np.random.default_rng(0)
    model_families = [[member(rng, skill) for skill in skills] for skills in ([0, -1], [0.1, 0.8], [0.8, 0], [0.8])]
    chosen, correction = choose_members(model_families)
    assert sorted(chosen) == [(1, 1), (2, 0), (3, 0)]
    assert correction.optimism < 0.03


def test_a_guesser_is_no_member_even_where_the_best_is_often_wrong():
    rng = np.random.default_rng(0)
    model_families = [[member(rng, skill)] for skill in (0.45, 0, 0.45)]
    assert 1 - score(model_families[1]) < 1.75 * (1 - max(map(score, model_families)))
    assert sorted(choose_members(model_families)[0]) == [(0, 0), (2, 0)]


def test_choosing_among_guessers_earns_nothing_once_it_is_corrected():
    corpora = [[[member(rng, 0) for _ in range(4)] for _ in range(4)] for rng in map(np.random.default_rng, range(4))]
    assert (
        np.mean(
            [
                max(score([variant]) for model_family in model_families for variant in model_family)
                for model_families in corpora
            ]
        )
        > 0.55
    )
    for size in (1, 3, None):
        assert np.mean([corrected_score(model_families, size) for model_families in corpora]) < 0.515
