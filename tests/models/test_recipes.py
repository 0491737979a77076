"""The networks' defaults follow the data, and TabNet's masks are shown where they are learnt."""

import json
import sqlite3
from contextlib import closing
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import cry_experiments as cry
from benchmarks.syn import FEATURES_THAT_MATTER, syn_table
from cry_experiments.common.progress import FitContext
from cry_experiments.config import PRESETS, Config, resolve_config
from cry_experiments.data.rows import Rows
from cry_experiments.evaluation.task import Classification, Regression
from cry_experiments.models import load_model
from cry_experiments.models.neural.tabnet import with_residual_noise
from cry_experiments.reports.cues import mask_sections
from cry_experiments.training.fitting import fit_predictor
from cry_experiments.training.fold_jobs import load_checkpoint, save_checkpoint
from cry_experiments.training.masks import compute_mean_masks
from cry_experiments.tuning.search import Search
from cry_experiments.tuning.studies import join_study
from tests.rows import blobs, fitted
from tests.support import ROOT, artifact

RELEASED = ROOT / "tests" / "released" / "0.3.0"
SHORT = {"epochs": 12}


def interacting(clips=1200):
    """Rows whose class is the sign of a product, with ten clips for each subject."""
    features = np.random.default_rng(0).normal(size=(clips, 4)).astype("f")
    return Rows.of(features, np.where(features[:, 0] * features[:, 1] > 0, "same", "other"), np.arange(clips) // 10)


def fit(model, rows, context=None):
    return fit_predictor(model, Classification(rows.classes), deepcopy(rows), context or FitContext())


@pytest.fixture(scope="module")
def tall_fit():
    return fit(load_model("tabnet", SHORT), interacting())


@pytest.mark.parametrize(
    ("rows", "features", "rivals"),
    [(999, 11, []), (3000, 4096, []), (1000, 88, ["tall"]), (13_000, 4096, ["wide"])],
)
def test_only_a_large_corpus_tries_learnt_masks(rows, features, rivals):
    found = load_model("tabnet", {}).rivals(rows, features)
    assert list(found) == rivals
    assert all(model.learns_masks and model.n_steps > 1 and model.patience for model in found.values())


def test_a_setting_is_auto_until_it_is_given_and_then_holds_in_every_recipe():
    model = load_model("tabnet", {"n_steps": 1, "validation_share": 0}).changed({"gamma": 2})
    assert (model.settings["n_steps"], model.settings["n_d"]) == (1, "auto")
    (rival,) = model.rivals(10_000, 11).values()
    assert (rival.n_steps, rival.patience, rival.learns_masks) == (1, 0, True)
    assert model.changed({"n_steps": "auto"}).rivals(10_000, 11)["tall"].n_steps == 3


@pytest.mark.parametrize("file", [*PRESETS.glob("mlp/*"), *PRESETS.glob("tabnet/*")], ids=lambda file: file.stem)
def test_a_preset_is_as_published_at_any_size(file):
    model = load_model(file.parent.name, resolve_config(file.parent.name, preset=file.stem).settings)
    assert model.rivals(50_000, 11) == model.rivals(50_000, 6373) == {}


def test_validation_chooses_learnt_masks_where_features_interact(tall_fit):
    rows = interacting()
    assert "chose the tall recipe" in tall_fit.choice
    assert tall_fit.resolved_settings["mask_gain"] == "gradual"
    assert set(rows.groups[tall_fit.validating]).isdisjoint(rows.groups[~tall_fit.validating])
    assert list(tall_fit.curves["val_loss"]) == list(tall_fit.stage("tall")["val_loss"])
    assert (tall_fit.predictor.probabilities(rows.features).argmax(axis=1) == rows.labels).mean() > 0.8


def test_where_the_defaults_win_they_are_fitted_on_all_rows_as_if_there_were_no_choice():
    rows = interacting()
    rows = replace(rows, labels=np.random.default_rng(1).permutation(rows.labels))
    model = load_model("tabnet", {"epochs": 2})
    chosen, plain = fit(model, rows), fit(model.with_recipe(), rows)
    assert "chose the small recipe" in chosen.choice
    assert (plain.choice, chosen.validating.any()) == (None, False)
    np.testing.assert_equal(chosen.predictor.weights, plain.predictor.weights)


def test_altered_copies_dont_make_a_corpus_large():
    rows = replace(interacting(), augmented=np.arange(1200) % 2 == 1)
    assert fit(load_model("tabnet", {"epochs": 1}), rows).choice is None


def test_an_mlp_chooses_its_recipe_for_a_number_too():
    rows = interacting()
    values = rows.features[:, 0] * rows.features[:, 1]
    task = Regression(float(values.mean()))
    found = fit_predictor(load_model("mlp", SHORT), task, task.rows(rows.features, values, rows.groups), FitContext())
    assert "chose the tall recipe" in found.choice


def test_a_checkpoint_keeps_the_recipe_that_was_chosen(tall_fit, tmp_path):
    context = FitContext(checkpoints=tmp_path)
    save_checkpoint(tall_fit, context)
    kept = load_checkpoint(load_model("tabnet", SHORT), tall_fit.predictor.task, context)
    assert (kept.predictor.model, kept.choice) == (tall_fit.predictor.model, tall_fit.choice)


def test_masks_are_shown_for_each_step_and_class_by_name_and_by_family(tall_fit):
    rows, names = interacting(), ["F0final_sma_amean", "jitterLocal_sma_amean", "x2", "x3"]
    masks = compute_mean_masks(tall_fit.predictor, rows.features, pd.Series(np.array(rows.classes)[rows.labels]), names)
    np.testing.assert_allclose(masks.groupby(["step", "class"])["share"].sum(), [1] * 6, atol=1e-4)
    assert set(masks.groupby("feature")["share"].sum().nlargest(2).index) == set(names[:2])
    (section,) = mask_sections(masks)
    assert (len(section.images), len(section.table)) == (2, 6)


def test_flat_masks_are_not_shown():
    rows = blobs(30)
    predictor = fitted(load_model("tabnet", {"epochs": 1}), rows)
    assert (
        mask_sections(compute_mean_masks(predictor, rows.features, pd.Series(rows.labels), list(map(str, range(40)))))
        == []
    )


def test_a_released_config_keeps_its_recipe_for_small_corpora_at_any_size():
    stored = load_model("tabnet", resolve_config(config=RELEASED / "tabnet.yaml").settings)
    assert stored == load_model("tabnet", {"keep": 4096}).with_recipe()
    assert stored.rivals(50_000, 11) == stored.rivals(50_000, 4096) == {}


def test_a_released_study_resumes_with_its_own_settings_and_space(tmp_path):
    with closing(sqlite3.connect(tmp_path / "optuna.db")) as database:
        database.executescript((RELEASED / "studies.sql").read_text())
        query = (
            "SELECT study_name, value_json FROM studies JOIN study_user_attributes USING (study_id) WHERE key = 'cry'"
        )
        began = {name: json.loads(text)["identity"] for name, text in database.execute(query)}
    (name,) = (name for name, identity in began.items() if identity["model"] == "tabnet")
    today = Search.of(load_model("tabnet", {}), Config())
    with join_study(f"sqlite:///{(tmp_path / 'optuna.db').as_posix()}", tmp_path, name, today, seed=0) as study:
        study.restore_old_defaults(Config())
        study.begin({key: text for key, text in study.identity.items() if not key.startswith(("setting ", "search "))})
        assert (study.search.start.unset_settings, study.search.starts) == ([], [])
        assert study.search.describe_space()["n_steps"] == "1 to 2"
        assert 1e-4 <= study.ask(total=99).params["mask_gain"] <= 1e-2


@pytest.mark.slow
def test_a_run_on_syn4_learns_logs_its_choice_and_shows_its_masks(client, experiment):
    run = cry.train("tabnet", data=syn_table(4), folds=1, jobs=1, experiment=experiment)
    assert run.metrics["test_auc"] > 0.79
    assert client.get_run(run.run_id).data.params["resolved/mask_gain"] == "gradual"
    masks = pd.read_csv(artifact(client, run.run_id, "masks.csv"))
    matter = masks["feature"].isin([f"x{column}" for column in FEATURES_THAT_MATTER[4]])
    assert "What each step attends to" in artifact(client, run.run_id, "report.html").read_text(encoding="utf-8")
    assert len(cry.predict(run.model_uri, syn_table(4, rows=5)).table) == 10
    share = masks["share"][matter].sum() / masks["share"].sum()
    assert share > 0.75, "flat masks would give them 7 of 11"
    if share < 0.85:
        pytest.xfail(f"The masks should give 85% to the features that matter, and give {share:.0%}")


def test_residual_noise_lies_along_the_spread_within_classes_and_not_between_them():
    labels, spread = np.arange(400) % 2, np.random.default_rng(0).normal(size=400)
    rows = Rows(np.column_stack([labels, spread, -spread]).astype("f"), labels, np.arange(400), ("a", "b"))
    features = torch.from_numpy(rows.features)
    noise = (with_residual_noise(features.__getitem__, rows, 2)(torch.arange(400)) - features).numpy()
    np.testing.assert_allclose([noise[:, 0], noise[:, 1] + noise[:, 2]], 0, atol=1e-5)
    assert 1 < noise[:, 1].std() < 3
