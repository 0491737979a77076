from dataclasses import replace

import pandas as pd
import pytest

from benchmarks.growth import generated
from cry_experiments.config import Config
from cry_experiments.models import load_model
from cry_experiments.splitting.folds import make_folds
from cry_experiments.training.fold_jobs import FoldJob, fit_fold
from cry_experiments.training.variants import Variant, score_variants
from feature_store.runtime.workers import Workers


@pytest.fixture(scope="module")
def table():
    clips, features = generated(300)
    return make_folds(clips, Config()), features[:, :50].copy()


def job_of(model, folds, keep=5):
    return FoldJob(load_model(model, {"select": "anova", "keep": keep}), folds)


def test_each_variant_gets_the_predictions_of_its_jobs(table):
    folds, features = table
    variants = {"all": Variant.of(job_of("linear_svc", folds)), "two": Variant.of(job_of("knn", folds), [2, 1])}
    reported = []
    scored = score_variants(variants, features, Workers(), "", on_scored=lambda name, _: reported.append(name))

    assert list(scored) == reported == ["all", "two"]
    assert list(scored["all"].fits) == folds.numbers
    for name, variant in variants.items():
        expected = pd.concat([fit_fold(job, features).predictions for job in variant.jobs], ignore_index=True)
        pd.testing.assert_frame_equal(scored[name].predictions, expected)
        assert scored[name].assessment.split == folds.kind
        assert not any(fit.predictor.weights for fit in scored[name].fits.values())


def test_variants_with_one_key_reuse_the_first_ones_selection(table):
    folds, features = table
    variants = {
        "first": replace(Variant.of(job_of("linear_svc", folds, keep=5)), preprocessing_key="shared"),
        "reusing": replace(Variant.of(job_of("naive_bayes", folds, keep=9)), preprocessing_key="shared"),
        "alone": Variant.of(job_of("naive_bayes", folds, keep=9)),
    }
    scored = score_variants(variants, features, Workers(), "")

    assert list(scored) == ["first", "alone", "reusing"]
    for fold in folds.numbers:
        kept = {name: list(variant.fits[fold].predictor.columns) for name, variant in scored.items()}
        assert kept["reusing"] == kept["first"]
        assert (len(kept["first"]), len(kept["alone"])) == (5, 9)


def test_no_variants_give_no_results(table):
    _, features = table
    assert score_variants({}, features, Workers(), "") == {}
