"""Comparing, registering, predicting and evaluating."""

import json
import re
import shutil

import mlflow
import numpy as np
import pandas as pd
import pytest

import cry_experiments as cry
from cry_experiments.data.named.synthetic import write_wav
from cry_experiments.tracking.client import find_local_database
from cry_experiments.tracking.history import find_run
from cry_experiments.tracking.models import load_pipeline
from cry_experiments.tracking.registry import read_card
from feature_store.audio import decode, find_audio
from feature_store.errors import InputError
from tests.support import artifact, manifest_of, mlflow_run, predictions_of, run_cry, runs_in

FIRST_INFANTS = "subject < 'infant10'"


@pytest.fixture(scope="module")
def runs(cries, cueless_cries, tmp_path_factory):
    """One experiment, from its oldest run to its newest."""
    real = manifest_of(cries, tmp_path_factory.mktemp("ward") / "manifest.csv")
    asked = {
        "cueless": ("linear_svc", {"data": cueless_cries}),
        "good": ("linear_svc", {}),
        "weaker": ("linear_svc", {"settings": {"select": "anova", "keep": 3}}),
        "majority": ("majority", {}),
        "leaky": ("linear_svc", {"split": "clip"}),
    }
    common = {"data": real, "experiment": "ward", "jobs": 1, "folds": 3, "augment": "none"}
    return {name: cry.train(model, **common | options) for name, (model, options) in asked.items()}


@pytest.fixture(scope="module")
def half_model(cries, tmp_path_factory):
    half = manifest_of(cries, tmp_path_factory.mktemp("half") / "m.csv", lambda table: table.query(FIRST_INFANTS))
    return cry.train("mlp", data=half, jobs=1, folds=2, settings={"hidden": 16, "epochs": 30})


def test_compare_ranks_with_paired_differences(runs, client):
    comparison = cry.compare(*(runs[name].run_id[:6] for name in ("majority", "good", "weaker")))
    best, weaker, majority = comparison.runs
    assert [run["run_id"] for run in comparison.runs] == [runs[name].run_id for name in ("good", "weaker", "majority")]
    assert (best["difference_low"], best["difference_high"]) == (0, 0)
    assert weaker["difference"] == pytest.approx(weaker["cv_uar"] - best["cv_uar"])
    assert majority["difference_low"] < majority["difference"] < majority["difference_high"] < 0
    assert best["cv_uar_low"] == runs["good"].metrics["cv_uar_low"]
    assert "answers a single class: 'hunger'" in comparison.notes[-1]
    assert artifact(client, comparison.run_id, "leaderboard.png").exists()
    report = artifact(client, comparison.run_id, "report.html").read_text(encoding="utf-8")
    assert f"No loss was logged by {majority['name']}" in report
    assert f"/runs/{best['run_id']}?" in client.get_run(comparison.run_id).data.tags["mlflow.note.content"]


def test_only_the_same_corpus_and_folds_are_ranked_together(runs):
    comparison = cry.compare(experiment="ward")
    assert [run["run_id"] for run in comparison.runs] == [runs["leaky"].run_id]
    assert "4 runs on other corpora or folds" in comparison.notes[0]
    for other, cause in {"leaky": "folds", "cueless": "corpora"}.items():
        with pytest.raises(InputError, match=f"different {cause}"):
            cry.compare(runs["good"].run_id, runs[other].run_id)


def test_register_asks_which_of_the_runs_that_cannot_be_compared(runs):
    with pytest.raises(InputError, match="can't be compared") as refusal:
        cry.register(experiment="ward")
    assert {name for name, run in runs.items() if run.run_id in str(refusal.value)} == {"good", "cueless"}


def test_register_picks_the_best_sound_run_once_and_writes_its_card(runs, client):
    client.delete_run(runs["cueless"].run_id)
    first, second = cry.register(experiment="ward"), cry.register(experiment="ward")
    client.restore_run(runs["cueless"].run_id)
    assert first == second
    assert (first.name, first.version, first.run_id) == ("cry-classifier", 1, runs["good"].run_id)
    assert first.aliases == ["champion"]
    card = client.get_model_version("cry-classifier", "1").description
    assert all(f"### {heading}" in card for heading in ("Data", "Protocol", "Scores", "Limits", "Licence"))


def test_a_logged_model_has_a_dataset_and_one_link_to_its_version(runs, client, experiment):
    run_id = runs["good"].run_id
    for _ in range(2):
        cry.register(run_id, name=experiment)
    model = client.get_logged_model(client.get_run(run_id).data.tags["cry.model_id"])
    assert json.loads(model.tags["mlflow.modelVersions"]).count({"name": experiment, "version": 1}) == 1
    assert [bool(metric.dataset_name) for metric in model.metrics if metric.key == "cv_uar"] == [True]
    assert load_pipeline(f"runs:/{run_id}/model").predictor.model.name == "linear_svc"


def test_mlflow_takes_a_runs_model_by_the_usual_uri(runs, experiment):
    run = runs["good"]  # one of several in its experiment, whose models have one name
    uri = f"runs:/{run.run_id}/model"
    assert mlflow.pyfunc.load_model(uri).metadata.run_id == run.run_id
    version = mlflow.register_model(uri, experiment)
    assert (version.source, version.run_id) == (run.model_uri, run.run_id)
    assert load_pipeline(f"models:/{experiment}/1").predictor.model.name == "linear_svc"


def test_the_card_says_where_its_calls_work(runs, client, experiment):
    card = client.get_model_version(experiment, cry.register(runs["good"].run_id, name=experiment).version).description
    assert f"that was {find_local_database().parent}. In any other folder, set MLFLOW_TRACKING_URI to sqlite:" in card
    assert "mlflow.db" not in read_card(f"models:/{experiment}/1").text, "an exported card names no folder of the lab"


def test_a_run_and_a_comparison_lead_with_their_report_and_have_a_score_for_the_table(runs):
    run = runs["good"]
    score = "{cv_uar:.3f} ({cv_uar_low:.2f} to {cv_uar_high:.2f})".format(**run.metrics)
    comparison = cry.compare(run.run_id, runs["majority"].run_id)
    for run_id, name in {run.run_id: "cv_uar", comparison.run_id: "best cv_uar"}.items():
        logged = find_run(run_id)
        assert logged.tags.score == f"{score} {name}"
        assert re.match(rf"\[Report\]\(#/experiments/\d+/runs/{run_id}/artifacts/report.html", logged.description)
    assert comparison.sentence.endswith("Its lead over every other run is beyond luck.")


def test_the_champion_has_to_be_earned(runs, half_model, experiment):
    def register(run, **options):
        return cry.register(run.run_id, name=experiment, **options)

    assert "not shown to be above chance" in register(runs["majority"]).objection
    assert register(runs["weaker"]).aliases == ["champion"]
    assert register(runs["good"]).aliases == ["champion"]
    demoted = register(runs["weaker"])
    assert (demoted.aliases, "version 3, is better" in demoted.objection) == ([], True)
    assert register(runs["cueless"], force=True).aliases == ["champion"]
    assert "another corpus" in register(runs["good"]).objection


def test_synthetic_models_go_apart_and_leaky_ones_nowhere(runs):
    registration = cry.register(runs["cueless"].run_id)
    assert (registration.name, registration.aliases) == ("cry-demo", [])
    with pytest.raises(InputError, match="both sides"):
        cry.register(runs["leaky"].run_id)
    with pytest.raises(InputError, match="no run 'abc'"):
        cry.register("abc")


def test_predict_goes_on_after_a_bad_file_and_gives_silence_no_label(runs, client, cries, tmp_path):
    clip = find_audio(cries / "pain")[0]
    shutil.copy(clip, tmp_path / "a.WAV")
    write_wav(tmp_path / "b.wav", np.zeros(8000))
    (tmp_path / "notes.doc").write_text("not audio")
    (tmp_path / "empty").mkdir()
    result = run_cry("predict", runs["good"].model_uri, tmp_path, tmp_path / "notes.doc", tmp_path / "empty", "--json")
    good, *bad = json.loads(result.stdout)
    assert (result.returncode, good["label"]) == (0, "pain")
    causes = zip(["silent", "corrupt", "no audio"], bad, strict=True)
    assert [(entry["label"], cause in entry["error"]) for cause, entry in causes] == [(None, True)] * 3
    uncalibrated = predictions_of(client, runs["good"].run_id).query(f"part == 'train' and clip == '{clip}'")
    assert good["probabilities"]["pain"] > uncalibrated["p_pain"].item() + 0.05
    assert cry.predict(f"runs:/{runs['good'].run_id}/model", tmp_path / "b.wav").exit_status == 2


def test_evaluate_leaves_out_what_the_model_was_trained_on(half_model, cries, client):
    result = cry.evaluate(half_model.model_uri, data=cries, jobs=1)
    table = pd.read_csv(cries / "manifest.csv")
    assert set(predictions_of(client, result.run_id)["clip"]) == set(table.query(f"not {FIRST_INFANTS}")["file"])
    assert len(pd.read_csv(artifact(client, result.run_id, "skipped.csv"))) == len(table.query(FIRST_INFANTS))
    assert result.verdict == "above_chance"


@pytest.mark.slow
def test_equal_ids_can_be_other_infants_but_a_near_copy_gives_its_subject_away(
    half_model, cries, cueless_cries, tmp_path
):
    def scored(**options):
        return cry.evaluate(half_model.model_uri, jobs=1, **options).report.assessment.predictions

    known = set(pd.read_csv(cries / "manifest.csv").query(FIRST_INFANTS)["subject"])
    infants = set(pd.read_csv(cueless_cries / "manifest.csv")["subject"])
    assert set(scored(data=cueless_cries)["subject"]) == infants - known != infants
    write_wav(tmp_path / "copy.wav", 0.5 * decode(find_audio(cries / "pain")[0])[600:])
    copy = pd.DataFrame([{"file": tmp_path / "copy.wav", "label": "pain", "subject": "infant19"}])
    with_copy = manifest_of(cueless_cries, tmp_path / "m.csv", lambda table: pd.concat([table, copy]))
    assert set(scored(data=with_copy, distinct_subjects=True)["subject"]) == infants - {"infant19"}


@pytest.mark.slow
def test_training_further_starts_from_the_stored_loss_and_scores_no_known_subject(half_model, cries, client):
    further = {"from_model": half_model.model_uri, "jobs": 1, "folds": 2, "settings": {"epochs": 2}}
    same_data = client.get_run(half_model.run_id).data.params["data"]
    again = cry.train("mlp", data=same_data, **further)
    assert again.metrics["start_log_loss"] == pytest.approx(half_model.metrics["train_log_loss"], rel=1e-3)
    first, last = client.get_metric_history(again.run_id, "train_loss")[0], client.get_run(half_model.run_id)
    assert first.value < last.data.metrics["train_loss"] + 0.2
    assert (again.verdict, "cv_uar" in again.metrics) == ("unverified", False)

    more = cry.train("mlp", data=cries, **further)
    table = predictions_of(client, more.run_id)
    assert table.query("part == 'cv'")["subject"].min() >= "infant10"
    assert len(table.query("part == 'train'")) == 102
    with pytest.raises(InputError, match="stored weights need hidden"):
        cry.train("mlp", data=cries, **further | {"settings": {"hidden": 8}})


@pytest.mark.slow
def test_the_main_entry_point_trains_three_models_and_compares_them(cries, client, experiment):
    done = mlflow_run("main", experiment, f"data={cries}", "folds=1", "epochs=2", "jobs=1", "json=true", stdout=-1)
    assert {run["model"] for run in json.loads(done.stdout)["runs"]} == {"tabnet", "mlp", "linear_svc"}
    names = sorted(
        run.info.run_name.split()[0] for run in runs_in(client, experiment, "attributes.status = 'FINISHED'")
    )
    assert names == ["compare", "linear_svc", "mlp", "tabnet"]
