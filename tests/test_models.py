"""The contract that every model and selector keeps."""

import pickle
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest

from cry_experiments.config import Config
from cry_experiments.corpus.exposure import Exposure
from cry_experiments.corpus.rows import Rows
from cry_experiments.corpus.splits import TEST, split_clips
from cry_experiments.job import Job
from cry_experiments.models import load_model
from cry_experiments.selection import load_selector
from cry_experiments.training.classifier import Classifier
from cry_experiments.training.fitting import fit, prepare
from cry_experiments.training.folds import Plan, fit_fold
from feature_store.errors import InputError
from feature_store.plugins import plugin_names
from tests.support import clip_table

MODELS = plugin_names("cry_experiments.models")


def blobs(rows, classes=3, width=40, seed=0):
    """Four informative columns, on scales as uneven as ComParE's."""
    rng = np.random.default_rng(seed)
    labels = np.arange(rows) % classes
    features = rng.normal(size=(rows, width))
    features[:, :4] += 3 * np.eye(4)[labels] + labels[:, None]
    features = (features * np.logspace(-4, 9, width)).astype(np.float32)
    return Rows.of(features, np.array(list("abcd"))[labels], np.arange(rows) // 6)


def quick(name, **settings):
    fields = type(load_model(name, {})).model_fields
    return load_model(name, {key: value for key, value in ({"epochs": 3} | settings).items() if key in fields})


def fitted(model, rows, job=None):
    return fit(model, prepare(model, deepcopy(rows), job or Job()), job or Job())


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", [name for name in MODELS if name != "majority"])
def test_defaults_learn_from_a_hundred_rows(name, classes):
    unseen = blobs(300, classes, seed=1)
    answers = fitted(load_model(name, {}), blobs(100, classes)).probabilities(unseen.features).argmax(axis=1)
    assert (answers == unseen.labels).mean() > 0.8


@pytest.mark.parametrize("fold", [2, TEST])
@pytest.mark.parametrize("name", MODELS)
def test_corrupting_held_out_rows_leaves_the_predictor_unchanged(name, fold):
    rows = blobs(120)
    split = split_clips(
        clip_table(list(zip(map(str, rows.units), map(str, rows.labels), strict=True))), Config(test_size=0.2)
    )
    model = quick(name, select="anova", keep=10, validation_share=0.2, patience=1)

    def learnt(features, split):
        predictor = fit_fold(Plan(model, split, fold), features).predictor
        return pickle.dumps((vars(predictor.preprocessor), predictor.weights, predictor.classes))

    def corrupted(chosen):
        features, clips = rows.features.copy(), split.clips.copy()
        features[chosen] = np.random.default_rng(0).normal(1e6, 1e9, features[chosen].shape)
        clips.loc[chosen, "label"] = "0"
        return features, replace(split, clips=clips)

    unseen = split.clips["fold"].isin([fold, TEST])
    assert learnt(*corrupted(unseen)) == learnt(rows.features, split) != learnt(*corrupted(split.clips["fold"] == 1))


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_model_predicts_the_same_and_holds_no_pickle(name, tmp_path):
    rows = blobs(60)
    predictor = replace(fitted(quick(name), rows), temperature=2.0)
    Classifier(predictor, "egemaps", {}, [], Exposure(), synthetic=True).save(tmp_path / "model")
    restored = Classifier.load(tmp_path / "model").predictor
    np.testing.assert_array_equal(restored.probabilities(rows.features), predictor.probabilities(rows.features))
    np.testing.assert_allclose(
        restored.probabilities(rows.features[:1]), predictor.probabilities(rows.features)[:1], 1e-4
    )
    assert {path.suffix for path in (tmp_path / "model").iterdir()} == {".json", ".safetensors"}


@pytest.mark.parametrize("name", MODELS)
def test_missing_values_and_constant_columns_do_no_harm(name):
    rows = blobs(60)
    rows.features[::5, 0], rows.features[:, 5], rows.features[:, 6] = np.nan, np.nan, 7
    np.testing.assert_allclose(fitted(quick(name), rows).probabilities(rows.features).sum(axis=1), 1)


@pytest.mark.parametrize("name", ["mlp", "tabnet"])
class TestNetworks:
    def test_the_seed_decides_the_result(self, name):
        rows = blobs(60)
        first, same, other = (fitted(quick(name), rows, Job(seed)).probabilities(rows.features) for seed in (1, 1, 2))
        np.testing.assert_array_equal(first, same)
        assert not np.allclose(first, other)

    @pytest.mark.parametrize("rows", [3, 17, 33])
    def test_no_batch_is_left_with_one_row(self, name, rows):
        epochs = []
        fitted(quick(name, batch_size=16, virtual_batch_size=2), blobs(rows), Job(observer=epochs.append))
        assert [epoch.number for epoch in epochs] == [1, 2, 3]

    def test_early_stopping_validates_on_other_subjects_and_keeps_the_best_epoch(self, name):
        rows, epochs = blobs(120), []
        model = quick(name, epochs=200, validation_share=0.25, patience=3, schedule="constant")
        prepared = prepare(model, deepcopy(rows), Job())
        predictor = fit(model, prepared, Job(observer=epochs.append))
        assert set(prepared.train.units).isdisjoint(prepared.validation.units)
        assert len(epochs) == epochs[-1].metrics["best_epoch"] + 3
        held = rows[prepared.validating]
        accuracy = (predictor.probabilities(held.features).argmax(axis=1) == held.labels).mean()
        assert accuracy == epochs[-4].metrics["val_accuracy"]


@pytest.mark.parametrize("name", ["linear_svc", "mlp", "tabnet"])
def test_balanced_weights_give_a_rare_class_its_share_of_answers(name):
    rng = np.random.default_rng(0)
    rows = Rows.of(rng.normal(size=(400, 2)).astype("f"), np.array(["rare"] * 30 + ["usual"] * 370), np.arange(400))
    shares = {
        weight: fitted(quick(name, epochs=15, C=1, class_weight=weight), rows).probabilities(rows.features)[:, 0].mean()
        for weight in ("balanced", "none")
    }
    assert shares["none"] < 0.25 < 0.4 < shares["balanced"]


@pytest.mark.parametrize("name", plugin_names("cry_experiments.selection"))
def test_every_selector_keeps_informative_features(name):
    kept = prepare(load_model("majority", {"select": name, "keep": 6}), blobs(120), Job()).preprocessor.columns
    assert len(set(kept) & {0, 1, 2}) >= 2
    assert list(kept) == sorted(set(kept))


def test_anova_ranks_as_scikit_learn_does():
    from sklearn.feature_selection import SelectKBest

    rows = blobs(90)
    expected = SelectKBest(k=12).fit(rows.features.astype(float), rows.labels).get_support(indices=True)
    np.testing.assert_array_equal(load_selector("anova")(rows, 12, Job()), expected)


def test_a_device_that_is_not_there_is_refused():
    with pytest.raises(InputError, match="not available"):
        load_model("mlp", {}).device("cuda:99")
