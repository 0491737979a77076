"""The CNN, GMM-UBM, i-vectors and Fisher vectors, beyond the contract of every model."""

import json
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.linalg import subspace_angles
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal
from sklearn.metrics import precision_recall_fscore_support
from sklearn.mixture import GaussianMixture

import cry_experiments as cry
from cry_experiments.common.progress import FitContext
from cry_experiments.config import resolve_config
from cry_experiments.models import load_model
from cry_experiments.models.neural._resnet import mask_stripes
from cry_experiments.models.neural._training import epoch_scores
from cry_experiments.models.speaker import Background, em_step
from cry_experiments.tracking.models import load_pipeline
from feature_store.errors import InputError
from tests.rows import fitted, spectrograms
from tests.support import load_corpus


def test_em_never_lowers_the_likelihood_and_recovers_a_known_subspace():
    rng = np.random.default_rng(0)
    background = Background(np.full(4, 0.25), 30 * np.eye(4, 6), rng.uniform(0.5, 2, (4, 6)))
    truth = 0.5 * rng.normal(size=(4, 6, 3))

    def clip():
        gaussians = rng.integers(4, size=rng.integers(30, 90))
        shifts = (truth @ rng.normal(size=3))[gaussians] + rng.normal(size=(len(gaussians), 6))
        return background.means[gaussians] + background.deviations[gaussians] * shifts

    counts, offsets = map(np.stack, zip(*(background.statistics(clip()) for _ in range(600)), strict=True))
    matrix, likelihoods = 0.1 * rng.normal(size=truth.shape), []
    for _ in range(15):
        matrix, likelihood = em_step(matrix, counts, offsets)
        likelihoods.append(likelihood)
    assert all(later >= earlier - 1e-6 for earlier, later in pairwise(likelihoods))
    assert likelihoods[-1] >= em_step(truth, counts, offsets)[1] > 1.5 * likelihoods[0]
    assert np.degrees(subspace_angles(matrix.reshape(24, 3), truth.reshape(24, 3))).max() < 3


def test_the_likelihood_of_em_is_that_of_the_marginal_gaussian():
    rng = np.random.default_rng(0)
    matrix, frames = rng.normal(size=(1, 2, 2)), rng.normal(size=(3, 2))
    loadings = np.tile(matrix[0], (3, 1))
    varied, fixed = (
        multivariate_normal(cov=np.eye(6) + extra).logpdf(frames.ravel()) for extra in (loadings @ loadings.T, 0)
    )
    assert em_step(matrix, np.array([[3.0]]), frames.sum(axis=0)[None, None])[1] == pytest.approx(varied - fixed)


def test_the_background_scores_frames_as_scikit_learn_does():
    frames = np.random.default_rng(0).normal(size=(300, 3)) ** 3
    mixture = GaussianMixture(4, covariance_type="diag", random_state=0).fit(frames)
    background = Background(mixture.weights_, mixture.means_, mixture.covariances_**0.5)
    np.testing.assert_allclose(background.log_likelihoods(frames, background.means), mixture.score_samples(frames))


def test_fisher_gradients_are_those_of_the_log_likelihood():
    rng = np.random.default_rng(0)
    background = Background(np.array([0.3, 0.7]), rng.normal(size=(2, 3)), rng.uniform(0.5, 2, (2, 3)))
    frames, units = rng.normal(size=(50, 3)), np.hstack([background.deviations, background.deviations / 2**0.5])

    def likelihood(values):
        means, deviations = np.hsplit(values.reshape(2, 6), 2)
        return Background(background.shares, means, deviations).log_likelihoods(frames, means).mean()

    numeric = approx_fprime(np.hstack([background.means, background.deviations]).ravel(), likelihood).reshape(2, 6)
    expected = numeric * units / background.shares[:, None] ** 0.5
    np.testing.assert_allclose(background.gradients(frames), expected, atol=1e-5)


def test_map_moves_a_mean_half_way_with_as_many_frames_as_the_relevance():
    rows = spectrograms(12, classes=2)
    frames = np.concatenate(rows.features[rows.labels == 0])
    weights = fitted(
        load_model("gmm_ubm", {"gaussians": 1, "relevance": len(frames), "class_weight": "none"}), rows
    ).weights
    np.testing.assert_allclose(weights["class_means"][0], (weights["means"] + frames.mean(axis=0)) / 2, atol=1e-4)


def test_epoch_scores_are_scikit_learns():
    labels, predicted = np.array([0, 0, 0, 2, 2, 3]), np.array([0, 1, 2, 2, 4, 0])
    expected = precision_recall_fscore_support(labels, predicted, labels=[0, 2, 3], average="macro", zero_division=0)
    assert list(epoch_scores("val", labels, predicted).values()) == pytest.approx([2 / 6, *expected[:3]])


def cnn(backbone, preset=None, **settings):
    return load_model(
        "cnn",
        resolve_config("cnn", preset=preset, settings={"backbone": backbone, "image_size": 32} | settings).settings,
    )


def curves(model, rows):
    epochs = []
    fitted(model, rows, FitContext(observer=epochs.append))
    return pd.DataFrame([epoch.metrics for epoch in epochs if epoch.metrics])


def test_one_cycle_is_two_cycles_and_the_second_goes_on_from_the_first(tiny_resnet):
    found = curves(cnn(tiny_resnet, "one-cycle", batch_size=8, dropout=0, pooled_stages=4), spectrograms(96))
    assert (found["learning_rate"][:5].idxmax(), found["learning_rate"][5:].idxmax()) == (1, 6)
    assert (found["learning_rate"][1], found["learning_rate"][6]) == pytest.approx((3e-3, 1e-3), rel=0.1)
    assert (found["momentum"].min(), found["momentum"].max()) == pytest.approx((0.85, 0.95), abs=0.01)
    assert found["train_loss"][5] < found["train_loss"][2:5].mean() + 0.05 < found["train_loss"][0]


@pytest.mark.parametrize(("preset", "trunk_learns"), [(None, False), ("transfer", True), ("scratch", True)])
def test_only_the_default_leaves_the_trunk_as_it_was(tiny_resnet, preset, trunk_learns):
    model, layer = cnn(tiny_resnet, preset, epochs=2), "trunk.encoder.stages.3.layers.0.layer.0.convolution.weight"
    pretrained = cnn(tiny_resnet).build(1, 3).state_dict()[layer].numpy()
    change = np.abs(fitted(model, spectrograms(12), FitContext(seed=1)).weights[layer] - pretrained).max()
    assert (change > 0, change > 0.1) == (trunk_learns, preset == "scratch")


def test_mixed_precision_learns_as_full_precision_does(tiny_resnet):
    models = (
        cnn(tiny_resnet, frozen_share=0, epochs=6, batch_size=8, mixed_precision=mixed) for mixed in (True, False)
    )
    half, full = (curves(model, spectrograms(32))["train_loss"] for model in models)
    assert 0 < (half - full).abs().max() < 0.3
    assert half.iloc[-1] < half.iloc[0]


def test_masks_are_stripes_and_never_reach_a_prediction(tiny_resnet):
    image = torch.rand(40, 40)
    changed = mask_stripes(image, 0.2, 0, torch.Generator().manual_seed(0)) != image
    assert 0 < changed.all(dim=1).sum() == changed.any(dim=1).sum() <= 16
    rows = spectrograms(12)
    weights = fitted(cnn(tiny_resnet, masked_copies=1, epochs=2), rows).weights
    np.testing.assert_array_equal(
        *(cnn(tiny_resnet, time_mask=share).logits(weights, rows.features) for share in (0, 0.9))
    )


@pytest.mark.parametrize("stage", [{"masked_copies": 1}, {"frozen_share": 0}])
@pytest.mark.parametrize("change", [{"time_mask": 0.6}, {"learning_rate": 0.1}])
def test_masks_and_the_rate_act_on_the_head_alone_and_on_the_whole_network(tiny_resnet, stage, change):
    usual, changed = (
        fitted(cnn(tiny_resnet, epochs=2, **stage, **settings), spectrograms(12)) for settings in ({}, change)
    )
    assert not np.array_equal(usual.weights["head.2.weight"], changed.weights["head.2.weight"])


def assert_registered_models_agree_with_their_stored_features(cries, runs):
    uris = [
        f"models:/frames-{number}/{cry.register(run.run_id, name=f'frames-{number}').version}"
        for number, run in enumerate(runs)
    ]
    script = """
import sys, pathlib, mlflow
for uri in sys.argv[2:]:
    answer = mlflow.pyfunc.load_model(uri).predict({"audio": [pathlib.Path(sys.argv[1]).read_bytes()]})
    print(answer.to_json(orient="records", double_precision=15))
"""
    path = load_corpus(cries).clips["path"].iloc[0]
    printed = subprocess.check_output([sys.executable, "-c", script, path, *uris], text=True).splitlines()
    for uri, line in zip(uris, printed, strict=True):
        classifier = load_pipeline(uri)
        corpus = load_corpus(cries, classifier.spec.framewise, features=classifier.spec.features)
        expected = classifier.predictor.answers(corpus.features, corpus.clips.index[:1].to_numpy())
        expected = expected.drop(columns="how_often_right")  # the verdict decides whether it is given
        pd.testing.assert_frame_equal(pd.DataFrame(json.loads(line))[expected.columns], expected, atol=1e-6)


@pytest.mark.slow
def test_registered_models_of_frames_and_embeddings_take_a_raw_file_in_a_new_process(
    cries, client, tiny_resnet, tiny_whisper
):
    options = {"data": cries, "folds": 1, "jobs": 1}
    runs = [
        cry.train("cnn", settings={"backbone": tiny_resnet, "image_size": 32, "epochs": 3}, **options),
        cry.train("linear_svc", features=f"compare13,whisper:{tiny_whisper}", **options),
    ]
    for curve in ("train_loss", "batch_precision", "batch_recall", "batch_f1", "learning_rate", "fold1/momentum"):
        assert [point.step for point in client.get_metric_history(runs[0].run_id, curve)] == [1, 2, 3]
    assert_registered_models_agree_with_their_stored_features(cries, runs)


@pytest.mark.slow
def test_real_weights_tell_the_generated_classes_apart(cries, experiment):
    options = {"data": cries, "folds": 3, "jobs": 1, "experiment": experiment}
    runs = [
        cry.train("cnn", settings={"backbone": "resnet18"}, **options),
        cry.train("linear_svc", features="whisper:openai/whisper-tiny", **options),
    ]
    assert min(run.metrics["cv_uar"] for run in runs) > 0.7
    assert_registered_models_agree_with_their_stored_features(cries, runs)


def test_a_preset_may_name_the_backbone_that_a_stored_model_has_pinned():
    stored = cnn("microsoft/resnet-50@1234")
    assert stored.for_further_training({"backbone": "resnet50", "epochs": 3}) == stored.changed({"epochs": 3})
    with pytest.raises(InputError, match="need backbone"):
        stored.for_further_training({"backbone": "resnet18"})
