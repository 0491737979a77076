"""The contract that every model keeps."""

from copy import deepcopy
from dataclasses import replace
from functools import partial

import joblib
import numpy as np
import pytest
import torch

from cry_experiments.common.progress import FitContext
from cry_experiments.config import Config
from cry_experiments.data.feature_spec import TABLE, FeatureSpec
from cry_experiments.data.rows import Rows
from cry_experiments.models import load_model, model_names
from cry_experiments.pipeline.pipeline import Pipeline, TrainingProvenance
from cry_experiments.pipeline.storage import read_pipeline, save_pipeline
from cry_experiments.splitting.folds import TEST, make_folds
from cry_experiments.training.fitting import prepare_training_data
from cry_experiments.training.fold_jobs import FoldJob, fit_fold
from feature_store.errors import InputError
from tests.rows import blobs, fitted, spectrograms
from tests.support import clip_table

MODELS = model_names()
TABULAR = [name for name in MODELS if not load_model(name, {}).frames]
LOWER_ACCURACIES = {"knn": 0.7, "cnn": 0.6}
"""Noise dilutes the distances of the one, and the other's trunk is random."""


@pytest.fixture
def small(tiny_resnet):
    """Makes a model with those of the settings that it has, and no need of a download."""

    def make(name, **settings):
        wanted = {"backbone": str(tiny_resnet), "image_size": 32, "gaussians": 2} | settings
        return load_model(name, {key: value for key, value in wanted.items() if key in load_model(name, {}).settings})

    return make


@pytest.fixture
def quick(small):
    return partial(small, epochs=3)


def rows_for(name, *shape, **options):
    return (blobs if name in TABULAR else spectrograms)(*shape, **options)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", [name for name in MODELS if name != "majority"])
def test_defaults_learn_from_a_hundred_rows(name, classes, small):
    unseen = rows_for(name, 300, classes, seed=1)
    answers = fitted(small(name), rows_for(name, 100, classes)).probabilities(unseen.features).argmax(axis=1)
    assert (answers == unseen.labels).mean() > LOWER_ACCURACIES.get(name, 0.8)


@pytest.mark.parametrize("fold", [2, TEST])
@pytest.mark.parametrize("name", MODELS)
def test_corrupting_held_out_rows_leaves_the_predictor_unchanged(name, fold, quick):
    rows = rows_for(name, 120)
    split = make_folds(
        clip_table(list(zip(map(str, rows.groups), map(str, rows.labels), strict=True))), Config(test_size=0.2)
    )
    model = quick(name, select="anova", keep=10, frozen_share=0.7, masked_copies=1, validation_share=0.2, patience=1)

    def learnt(features, split):
        predictor = fit_fold(FoldJob(model, split, fold), features).predictor
        return joblib.hash((vars(predictor.preprocessor), predictor.weights, predictor.task))

    def corrupted(chosen):
        features, clips = rows.features.copy(), split.clips.copy()
        for row in np.flatnonzero(chosen):
            features[row] = np.random.default_rng(row).normal(1e3, 1e6, features[row].shape).astype("f")
        clips.loc[chosen, "label"] = "0"
        return features, replace(split, clips=clips)

    unseen = split.clips["fold"].isin([fold, TEST])
    assert learnt(*corrupted(unseen)) == learnt(rows.features, split) != learnt(*corrupted(split.clips["fold"] == 1))


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_model_predicts_the_same_and_holds_no_pickle(name, tmp_path, quick):
    rows = rows_for(name, 60)
    predictor = replace(fitted(quick(name), rows), temperature=2.0)
    save_pipeline(Pipeline(FeatureSpec(TABLE), predictor, TrainingProvenance()), tmp_path / "model")
    restored = read_pipeline(tmp_path / "model").predictor
    np.testing.assert_array_equal(restored.probabilities(rows.features), predictor.probabilities(rows.features))
    np.testing.assert_allclose(
        restored.probabilities(rows.features[:1]), predictor.probabilities(rows.features)[:1], 1e-4
    )
    assert {path.suffix for path in (tmp_path / "model").iterdir()} <= {".json", ".safetensors", ".skops"}


@pytest.mark.parametrize("name", TABULAR)
def test_missing_values_and_constant_columns_do_no_harm(name, quick):
    rows = blobs(60)
    rows.features[::5, 0], rows.features[:, 5], rows.features[:, 6] = np.nan, np.nan, 7
    np.testing.assert_allclose(fitted(quick(name), rows).probabilities(rows.features).sum(axis=1), 1)


@pytest.mark.parametrize("name", ["cnn", "mlp", "tabnet"])
class TestNetworks:
    def test_the_seed_decides_the_result(self, quick, name):
        rows = rows_for(name, 60)
        first, same, other = (
            fitted(quick(name), rows, FitContext(seed)).probabilities(rows.features) for seed in (1, 1, 2)
        )
        np.testing.assert_array_equal(first, same)
        assert not np.allclose(first, other)

    @pytest.mark.parametrize("rows", [3, 17, 33])
    def test_no_batch_is_left_with_one_row(self, quick, name, rows):
        epochs = []
        fitted(
            quick(name, batch_size=16, virtual_batch_size=2), rows_for(name, rows), FitContext(observer=epochs.append)
        )
        assert [epoch.number for epoch in epochs if epoch.metrics] == [1, 2, 3]

    def test_early_stopping_validates_on_other_subjects_and_keeps_the_best_epoch(self, quick, name):
        rows, epochs = rows_for(name, 120), []
        model = quick(name, epochs=200, validation_share=0.25, patience=3, schedule="constant")
        _, prepared, validating = prepare_training_data(model, deepcopy(rows), FitContext())
        predictor = fitted(model, rows, FitContext(observer=epochs.append))
        epochs = [epoch for epoch in epochs if epoch.metrics]
        assert set(prepared.train.groups).isdisjoint(prepared.validation.groups)
        assert len(epochs) == epochs[-1].metrics["best_epoch"] + 3
        held = rows[validating]
        accuracy = (predictor.probabilities(held.features).argmax(axis=1) == held.labels).mean()
        assert accuracy == epochs[-4].metrics["val_accuracy"]

    def test_an_interrupted_fit_goes_on_from_its_last_epoch_to_the_same_weights(
        self, quick, name, tmp_path, monkeypatch
    ):
        monkeypatch.setattr("cry_experiments.models.neural._lightning._SECONDS_BETWEEN_CHECKPOINTS", 0)
        model, rows, epochs = quick(name, epochs=6, frozen_share=0.3, mixup=0.2), rows_for(name, 40), []

        def interrupt(epoch):
            if epoch.metrics and epoch.number == 4:
                raise InterruptedError

        with pytest.raises(InterruptedError):
            fitted(model, rows, FitContext(observer=interrupt, checkpoints=tmp_path))
        expected, steps, step = fitted(model, rows), [], torch.optim.AdamW.step
        monkeypatch.setattr(torch.optim.AdamW, "step", lambda optimizer: steps.append(1) or step(optimizer))
        resumed = fitted(model, rows, FitContext(observer=epochs.append, checkpoints=tmp_path))
        np.testing.assert_equal(resumed.weights, expected.weights)
        assert [epoch.number for epoch in epochs if epoch.metrics] == [1, 2, 3, 4, 5, 6]
        assert len(steps) == 2 * len(model.batch_sizes(40))


@pytest.mark.parametrize(
    "name", ["linear_svc", "mlp", "tabnet", "naive_bayes", "patternnet", "logistic", "kernel_ridge"]
)
def test_balanced_weights_give_a_rare_class_its_share_of_answers(name, quick):
    rng = np.random.default_rng(0)
    rows = Rows.of(rng.normal(size=(400, 2)).astype("f"), np.array(["rare"] * 30 + ["usual"] * 370), np.arange(400))
    shares = {
        weight: fitted(quick(name, epochs=15, C=1, validation_share=0, class_weight=weight), rows)
        .probabilities(rows.features)[:, 0]
        .mean()
        for weight in ("balanced", "none")
    }
    assert shares["none"] < 0.25 < 0.4 < shares["balanced"]


def test_a_device_that_is_not_there_is_refused():
    with pytest.raises(InputError, match="not available"):
        load_model("mlp", {}).device("cuda:99")


def test_a_model_of_frames_has_no_settings_for_tables():
    assert "select" not in load_model("gmm_ubm", {}).model_dump()
    with pytest.raises(InputError, match="Unknown setting 'select'"):
        load_model("gmm_ubm", {"select": "anova"})


def test_unit_scaling_gives_rows_of_about_length_one():
    scaled = prepare_training_data(load_model("majority", {"scale": "unit", "clip": 0}), blobs(60), FitContext())[
        1
    ].train.features
    assert (scaled**2).sum(axis=1).mean() == pytest.approx(1, abs=1e-4)
