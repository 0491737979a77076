import numpy as np
import pandas as pd
import pytest

from benchmarks.false_verdicts import LOPSIDED_SITES, TWO, Shape, beats_all_permutations, random_corpus
from cry_experiments.config import Config
from cry_experiments.splitting.folds import make_folds
from cry_experiments.training.cross_validation import permute_folds
from tests.support import clip_table

ROWS = [(f"s{number}", "ab"[number % 2]) for number in range(20) for _ in range(1 + number % 3)]


def permuted(folds):
    return permute_folds(folds, np.random.default_rng(0)).clips


@pytest.mark.parametrize("options", [{}, {"folds": 1}, {"folds": 3}, {"folds": "loo"}], ids=str)
@pytest.mark.parametrize("numeric", [False, True])
def test_permuted_labels_get_the_folds_that_a_corpus_with_those_labels_would(options, numeric):
    clips, config = clip_table(ROWS), Config.parse(options)
    if numeric:
        clips["label"] = clips["subject"].str[1:].astype(float)
    shuffled = permuted(make_folds(clips, config))
    assert not shuffled["label"].equals(clips["label"])
    assert shuffled["fold"].equals(make_folds(clips.assign(label=shuffled["label"]), config).clips["fold"])


@pytest.mark.parametrize("column", ["fold", "outer_group"])
def test_a_corpus_own_folds_and_its_sites_keep_their_mix_of_labels(column):
    clips = clip_table([(f"s{number}", "ab"[number % 3 == 0]) for number in range(40)])
    clips[column] = (clips.index // 10).astype(str)
    shuffled = permuted(make_folds(clips, Config()))
    assert not shuffled["label"].equals(clips["label"])
    assert pd.crosstab(clips[column], shuffled["label"]).equals(pd.crosstab(clips[column], clips["label"]))
    assert shuffled.groupby(clips[column])["fold"].nunique().max() == 1


def test_sites_that_are_nearly_of_one_class_swap_labels_as_wholes():
    folds, _ = random_corpus(LOPSIDED_SITES, np.random.default_rng(0))
    assert permuted(folds).groupby([folds.clips["outer_group"], folds.clips["label"]])["label"].nunique().max() == 1


@pytest.mark.slow
def test_coin_toss_labels_on_wide_noise_seldom_beat_their_permutations():
    shape = Shape(20, TWO, features=1000, one_clip=True)
    assert np.mean([beats_all_permutations(shape, seed) for seed in range(100)]) <= 0.1
