import os
import signal
import sqlite3
import subprocess
import threading
from contextlib import closing, nullcontext
from types import SimpleNamespace

import mlflow
import optuna
import pandas as pd
import pytest
import yaml
from optuna.trial import TrialState

import cry_experiments as cry
from cry_experiments.common import waiting
from cry_experiments.common.progress import ProgressEvent
from cry_experiments.config import Config, resolve_config
from cry_experiments.models import load_model, model_names
from cry_experiments.pipeline.predictor import Preprocessor
from cry_experiments.tracking.history import find_run
from cry_experiments.tuning.pruning import EpochPruner, PrunedError
from cry_experiments.tuning.search import Search
from cry_experiments.tuning.studies import join_study
from feature_store.errors import InputError
from tests.rows import blobs
from tests.support import CRY, artifact, mlflow_run, predictions_of, runs_in, wait_until


def study_named(name):
    return optuna.load_study(study_name=name, storage=mlflow.get_tracking_uri().replace("mlflow.db", "optuna.db"))


def config_file(tmp_path, **values):
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(values))
    return tmp_path / "sweep.yaml"


@pytest.fixture
def sweep(cries, experiment):
    def run(model="linear_svc", **options):
        defaults = {"data": cries, "study": experiment, "experiment": experiment, "jobs": 1, "folds": 2}
        return cry.sweep(model, **defaults | options)

    return run


@pytest.mark.parametrize("name", [name for name in model_names() if name != "majority"])
def test_every_model_has_a_search_space_whose_points_are_valid(name):
    search = Search.of(load_model(name, {}), Config())
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    assert len({search.start.changed(study.ask(search.space).params) for _ in range(20)}) >= 18


def test_a_file_changes_the_space_and_a_setting_is_held_fixed(tmp_path):
    space = {"n_d": [8, 16], "gamma": "fixed", "epochs": {"low": 2, "high": 9}}
    config = resolve_config(config=config_file(tmp_path, search_space=space))
    search = Search.of(load_model("tabnet", {}), config.changed({"fixed_settings": ["mixup"]}))
    assert (search.space["n_d"].choices, search.space["epochs"].high) == ((8, 16), 9)
    assert {"gamma", "mixup"}.isdisjoint(search.space)
    assert search.start.changed(search.first_points[0]) == search.start


def test_starting_points_lie_in_the_space_and_follow_what_the_user_holds():
    for name in ("mlp", "tabnet"):
        search = Search.of(load_model(name, {}), Config())
        assert [set(point) for point in search.starts] == [set(search.space)] * len(search.start.starting_points)
        assert not any(search.start.changed(point).rivals(20_000, 11) for point in search.starts), "one fit a fold"
    held = Search.of(
        load_model("tabnet", {"n_steps": 2}), Config(fixed_settings=["n_steps"], search_space={"n_d": [9]})
    )
    assert all({"n_steps", "n_d"}.isdisjoint(point) for point in held.starts)


def test_after_its_starting_points_a_study_changes_a_few_settings_of_a_good_trial(tmp_path):
    search = Search.of(load_model("tabnet", {}), Config())
    with join_study(f"sqlite:///{(tmp_path / 'optuna.db').as_posix()}", tmp_path, "near", search, 0) as study:
        study.begin({})
        for number in range(len(search.first_points)):
            study.tell(study.ask(99), TrialState.COMPLETE, number)
        assert [trial.params for trial in study.trials[1:]] == search.starts
        for _ in range(5):
            asked = study.ask(99).params
            changes = [sum(asked[name] != point[name] for name in asked) for point in search.starts[-3:]]
            assert min(changes) <= 3


def test_a_hopeless_trial_is_pruned_in_its_first_fold(sweep, client, experiment, monkeypatch):
    monkeypatch.setattr("cry_experiments.models.neural.mlp.Mlp.starting_points", [{"learning_rate": 1e-9}])
    rows = blobs(120)
    table = pd.DataFrame(rows.features).add_prefix("x").assign(label=rows.labels, subject=rows.groups)
    space = {"learning_rate": [1e-9, 0.01]}
    result = sweep(
        "mlp", data=table, trials=2, search_space=space, settings={"hidden": 64, "epochs": 30, "batch_size": 8}
    )
    (pruned,) = runs_in(client, experiment, "tags.`cry.trial_state` = 'pruned'")
    assert (result.best_trial, pruned.data.metrics["folds_scored"]) == (0, 0)
    assert "Pruned in fold 1 at epoch 10 of 30, because its score" in pruned.data.tags["mlflow.note.content"]
    assert len(client.get_metric_history(pruned.info.run_id, "fold1/train_loss")) == 10


@pytest.mark.parametrize(("seconds_for_an_epoch", "is_pruned"), [(0.9, False), (1.1, True)])
def test_a_trial_that_would_take_too_long_is_pruned_in_its_first_epochs(seconds_for_an_epoch, is_pruned, monkeypatch):
    pruner, clock = EpochPruner(min_score=0.5, max_seconds=20), [0.0]
    monkeypatch.setattr("cry_experiments.tuning.pruning.time", SimpleNamespace(monotonic=lambda: clock[0]))
    with pytest.raises(PrunedError, match=r"epoch 2 of 20.*22 s") if is_pruned else nullcontext():
        for epoch in range(1, 21):
            clock[0] += seconds_for_an_epoch
            pruner(ProgressEvent(epoch, 20, {"batch_recall": 0.9}))


def test_a_study_is_a_parent_with_a_child_for_each_trial_and_a_refitted_winner(sweep, client, experiment, monkeypatch):
    fitted, fit_overwriting = [], Preprocessor.fit_transform_in_place
    monkeypatch.setattr(
        Preprocessor, "fit_transform_in_place", lambda *given: fitted.append(1) or fit_overwriting(*given)
    )
    result = sweep(trials=3, test_size=0.25)
    assert len(fitted) == 2 + 3, "each fold is scaled once for all trials, and the winner's three fits once each"

    children = runs_in(client, experiment, f"tags.mlflow.parentRunId = '{result.run_id}'")[::-1]
    assert [child.data.params["C"] == "auto" for child in children] == [True, False, False]
    tested = set(predictions_of(client, result.best_run_id).query("part == 'test'")["subject"])
    for child in children:
        assert {"cv_uar", "train_loss", "fold2/train_loss"} <= set(child.data.metrics)
        assert "class_weight/pain" in child.data.params
        assert artifact(client, child.info.run_id, "confusion_matrix.png").exists()
        assert tested.isdisjoint(predictions_of(client, child.info.run_id)["subject"])
    plots = {"history.png", "importances.png", "parallel_coordinates.png"}
    assert plots <= {file.path for file in client.list_artifacts(result.run_id)}

    trials = pd.read_csv(artifact(client, result.run_id, "trials.csv"))
    assert list(trials["C"]) == pytest.approx([float(child.data.params["resolved/C"]) for child in children], 1e-5)
    assert trials["C"][0] == pytest.approx(1.25 / 6373, 0.05)
    assert list(trials.index[trials["won"]]) == [result.best_trial]
    assert result.best_settings["C"] == pytest.approx(trials["C"][result.best_trial])

    winner = client.get_run(result.best_run_id).data
    assert winner.metrics["cv_uar"] == pytest.approx(max(child.data.metrics["cv_uar"] for child in children), abs=0.02)
    assert winner.metrics["corrected_uar"] == client.get_run(result.run_id).data.metrics["corrected_uar"]
    assert (
        resolve_config(config=artifact(client, result.run_id, "best_config.yaml")).settings["C"] == winner.params["C"]
    )

    parent = find_run(result.run_id)
    links, best, mattered, verdict = parent.description.split("  \n")
    assert links.startswith(f"[Report](#/experiments/{parent.experiment_id}/runs/{result.best_run_id}/artifacts/")
    assert (f"C={result.best_settings['C']:.3g}" in best, verdict[:8]) == (True, "Verdict:")
    assert mattered == "No setting clearly mattered in 3 trials."
    assert parent.tags.score == winner.tags["cry.score"]
    assert parent.tags.score.startswith(f"{winner.metrics['test_uar']:.3f} (")
    assert all(child.data.tags["cry.score"].endswith(") cv_uar") for child in children)

    assert sweep(trials=3, test_size=0.25) == result
    assert len(runs_in(client, experiment)) == 5


@pytest.mark.slow
def test_resuming_with_other_data_or_another_space_is_refused(sweep, cueless_cries, tmp_path, experiment):
    assert sweep(trials=5, timeout=0).trials == 1
    with pytest.raises(InputError, match="data: was 102 clips"):
        sweep(data=cueless_cries)
    with pytest.raises(InputError, match=r"search space of C: was 1e-05 to 1.0, logarithmic, is now 1.0 \| 2.0"):
        sweep(config=config_file(tmp_path, search_space={"C": [1, 2]}))
    with pytest.raises(InputError, match=f"is in the experiment '{experiment}'"):
        sweep(experiment="another")
    assert len(study_named(experiment).trials) == 1


@pytest.mark.slow
def test_a_grid_runs_each_point_once_and_outlives_a_failing_trial(sweep, tmp_path, client, experiment):
    config = config_file(tmp_path, grid={"learning_rate": [1e30, 1e-3]}, settings={"hidden": [8, 8], "epochs": 4})
    assert sweep("mlp", config=config).best_settings == {"learning_rate": 1e-3}
    assert [trial.state for trial in study_named(experiment).trials] == [TrialState.FAIL, TrialState.COMPLETE]
    assert len(runs_in(client, experiment, "attributes.status = 'FAILED'")) == 1


def test_poor_trials_are_pruned_by_fold_and_have_no_cv_uar(sweep, tmp_path, client, experiment):
    config = config_file(tmp_path, search_space={"keep": [1, 500]})
    sweep(trials=8, folds=3, config=config, select="anova")
    pruned = runs_in(client, experiment, "tags.`cry.trial_state` = 'pruned'")
    assert {(run.data.metrics["folds_scored"], "cv_uar" in run.data.metrics) for run in pruned} == {(2, False)}


@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
@pytest.mark.parametrize("stop", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_stopped_sweep_resumes_to_exactly_the_trials_asked_for(sweep, cries, client, experiment, stop):
    options = {"data": cries, "folds": 2, "trials": 5, "study": experiment}
    command = [*CRY, "sweep", "linear_svc", *(f"--{key}={value}" for key, value in options.items())]
    with subprocess.Popen([*command, "--experiment", experiment, "--jobs", "2"], stderr=subprocess.PIPE) as process:
        wait_until(lambda: len(runs_in(client, experiment)) > 3)
        process.send_signal(stop)
        process.communicate()  # returns only when the workers have gone too
    before = study_named(experiment).trials
    assert 0 < sum(trial.state.is_finished() for trial in before) < len(before)
    if stop == signal.SIGINT:
        assert not runs_in(client, experiment, "attributes.status = 'RUNNING'")
        assert TrialState.RUNNING not in {trial.state for trial in before}
        mlflow_run(
            "sweep", experiment, "model=linear_svc", "jobs=1", *(f"{key}={value}" for key, value in options.items())
        )
    else:
        sweep(trials=5)

    after = study_named(experiment).trials
    assert [trial.state for trial in after] == [TrialState.COMPLETE] * 5
    assert len({trial.params.get("C") for trial in after}) == 5
    assert all(old == new for old, new in zip(before, after, strict=False) if old.state.is_finished())
    assert {run.info.status for run in runs_in(client, experiment)} == {"FINISHED"}
    assert len(runs_in(client, experiment, "tags.`cry.kind` = 'trial'")) == 5


@pytest.fixture
def join(tmp_path):
    search = Search.of(load_model("linear_svc", {}), Config())
    return lambda: join_study(
        f"sqlite:///{(tmp_path / 'optuna.db').as_posix()}?timeout=0.1", tmp_path, "both", search, 0
    )


def test_a_worker_says_that_it_waits_for_a_paused_one_and_then_goes_on(join, tmp_path, monkeypatch):
    said = []
    monkeypatch.setattr(waiting, "say", said.append)
    monkeypatch.setattr(waiting, "_SECONDS_BEFORE_MESSAGE", 0)
    with join() as paused, join() as study, closing(sqlite3.connect(tmp_path / "optuna.db")) as database:
        beginning = threading.Thread(target=study.begin, args=({},))
        database.execute("BEGIN EXCLUSIVE")
        with paused.turn():
            beginning.start()
            wait_until(lambda: len(said) == 1)
        wait_until(lambda: len(said) == 2)
        database.rollback()
        beginning.join()
        assert ["holds the study." in said[0], "holds the studies' database" in said[1]] == [True, True]
        assert study.ask(1).number == 0


def test_a_worker_that_was_taken_for_dead_doesnt_finish_the_trial_that_another_now_has(join):
    with join() as late, join() as other:
        late.begin({})
        trial = late.ask(1)
        late.leave()
        assert other.ask(1).number == trial.number
        late.tell(trial, TrialState.COMPLETE, 1.0)
        assert other.finished == []


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
def test_ctrl_c_ends_a_shared_studys_run_only_in_its_last_worker(cries, client, experiment):
    command = [*CRY, "sweep", "linear_svc", f"--data={cries}", "--folds=2", "--jobs=1", "--trials=999"]
    workers = [subprocess.Popen([*command, f"--study={experiment}", f"--experiment={experiment}"]) for _ in range(2)]
    try:
        wait_until(lambda: runs_in(client, experiment))
        study = study_named(experiment)
        wait_until(lambda: len({trial.user_attrs.get("worker") for trial in study.trials} - {None}) == 2)
        for worker, status in zip(workers, ["RUNNING", "KILLED"], strict=True):
            worker.send_signal(signal.SIGINT)
            worker.wait(60)
            assert client.get_run(study.user_attrs["run_id"]).info.status == status
    finally:
        for worker in workers:
            worker.kill()
    assert not runs_in(client, experiment, "attributes.status = 'RUNNING'")
