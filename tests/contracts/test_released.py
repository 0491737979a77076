"""What earlier releases stored, in `released/`, opens whole."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from optuna.trial import TrialState

import cry_experiments as cry
from cry_experiments.config import Config, resolve_config
from cry_experiments.models import load_model
from cry_experiments.pipeline.storage import read_pipeline
from cry_experiments.tracking.history import find_run
from cry_experiments.tracking.served import ServedModel
from cry_experiments.tuning.search import Search
from cry_experiments.tuning.studies import join_study
from cry_experiments.workflows.resources import make_feature_spec
from feature_store.errors import InputError
from feature_store.extractors import load_extractor
from feature_store.maintenance import compact, list_stored_sets
from feature_store.segmenters.detector import earlier_detector
from feature_store.store import FeatureStore
from tests.support import ROOT, log_released_run

RELEASED = ROOT / "tests" / "released"
CLIPS = sorted(RELEASED.glob("*.wav"))


@pytest.fixture(params=sorted(RELEASED.glob("*/")), ids=lambda path: path.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


def test_its_feature_store_is_read_added_to_and_compacted(release, cries):
    extractor = load_extractor("egemaps")
    store, clips = FeatureStore(release / "features"), CLIPS
    assert store.features([*clips, next(cries.glob("pain/*"))], extractor).extracted == 1
    fresh = FeatureStore(release / "fresh").features(clips, extractor).values[1]
    for _ in range(2):
        found = store.features(clips, extractor)
        assert found.extracted == 0
        np.testing.assert_allclose(found.values[1], fresh, rtol=1e-3, atol=1e-3)
        compact(store.folder(extractor))
    assert [(stored.parts, stored.damaged) for stored in list_stored_sets(store.root)] == [(1, [])] * 2


def test_its_models_give_the_answers_that_they_gave(release):
    for name, expected in json.loads((release / "p_pain.json").read_text()).items():
        inputs = pd.read_csv(release / "egemaps.csv") if "table" in name else {"audio": map(Path.read_bytes, CLIPS)}
        answers = ServedModel(read_pipeline(release / name)).predict(pd.DataFrame(inputs))
        np.testing.assert_allclose(answers["p_pain"], expected, atol=1e-3, err_msg=name)


def test_its_models_keep_the_detector_that_they_were_trained_with(release):
    assert read_pipeline(release / "mlp").spec.cry_finder.detector == earlier_detector()


def test_a_config_file_of_0_3_0_finds_cries_as_it_did(tmp_path):
    (tmp_path / "config.yaml").write_text("format_version: 2\nsegment: cries\nfeatures: egemaps,prosody")
    spec = make_feature_spec(resolve_config(config=tmp_path / "config.yaml"))
    assert (spec.segmenter.detector, str(spec.feature_set)) == (earlier_detector(), "egemaps,prosody:1")


def test_its_models_still_know_their_subjects(release):
    stored = json.loads((release / "mlp" / "classifier.json").read_text())
    known = "infant00" if "salt" in stored else stored["seen_subjects"][0]
    clips = pd.DataFrame({"subject": [known.upper(), "stranger"]})
    assert list(read_pipeline(release / "mlp").provenance.has_seen_subject(clips)) == [True, False]


def test_its_config_file_repeats_its_run_at_the_level_of_the_clips():
    assert resolve_config(config=RELEASED / "0.2.0" / "config.yaml").level == "keep"


def test_its_exported_folder_gives_the_answers_that_it_gave():
    expected = json.loads((RELEASED / "0.3.0" / "p_pain.json").read_text())["linear_svc"]
    answers = cry.predict(RELEASED / "0.3.0" / "exported", *CLIPS).table
    np.testing.assert_allclose(answers["p_pain"], expected, atol=1e-3)


@pytest.mark.parametrize("release", [RELEASED / "0.1.0", RELEASED / "0.2.0"], indirect=True)
def test_its_study_resumes_with_the_trial_that_was_running(release):
    with closing(sqlite3.connect(release / "optuna.db")) as database:
        database.executescript((release / "studies.sql").read_text())
    search = Search.of(load_model("linear_svc", {}), Config())
    with join_study(f"sqlite:///{(release / 'optuna.db').as_posix()}", release, "released", search, seed=0) as study:
        began = study.get_attribute("cry")["identity"]
        assert study.identity["level"] == "keep"
        unaltered = {"hear": "recording", "level": "keep", "augment": "none", "copies": "0", "noise": "none"}
        study.begin({name: began[name] for name in ("model", "data", "folds", "features", "seed")} | unaltered)
        assert [trial.state for trial in study.trials] == [TrialState.COMPLETE] * 2 + [TrialState.WAITING]
        assert (study.ask(total=3).number, study.ask(total=3)) == (2, None)


def test_its_tabnet_study_keeps_the_defaults_and_the_search_space_that_it_began_with(tmp_path):
    then = {"keep": 1024, "n_steps": 3, "n_a": 8, "n_shared": 2, "steps": 200, "learning_rate": 0.02, "mixup": 0.4}
    space = {
        "n_steps": {"low": 1, "high": 4},
        "learning_rate": {"low": 3e-3, "high": 5e-2, "log": True},
        "n_d": "fixed",
    }
    began = Search.of(load_model("tabnet", then), Config(search_space=space))
    address, today = f"sqlite:///{(tmp_path / 'optuna.db').as_posix()}", Search.of(load_model("tabnet", {}), Config())
    with join_study(address, tmp_path, "released", today, seed=0) as study:
        study.set_attribute("cry", {"format_version": 1, "identity": began.describe()})
        study.restore_old_defaults(Config())
        study.begin({"hear": "recording", "level": "keep", "augment": "none", "copies": "0", "noise": "none"})
        assert (study.search.start, study.search.space) == (began.start, began.space)


def test_its_run_is_compared_reported_and_registered(client, experiment):
    run = find_run(log_released_run(client, experiment))
    assert cry.compare(experiment=experiment).runs[0]["cv_uar"] == pytest.approx(run.metrics["cv_uar"])
    assert cry.report(run.id).verdict == cry.register(run.id, name=experiment).verdict == run.tags.verdict


def test_its_config_file_hears_the_whole_recording():
    assert resolve_config(config=RELEASED / "0.3.0" / "run" / "config.yaml").hear == "recording"


def test_its_study_goes_on_with_the_clips_that_it_heard(cries, tmp_path, monkeypatch, experiment):
    with closing(sqlite3.connect(tmp_path / "optuna.db")) as database:
        database.executescript((RELEASED / "0.3.0" / "studies.sql").read_text())
        # Its runs were in another tracking store.
        database.executescript("DELETE FROM study_user_attributes WHERE key IN ('run_id', 'winner')")
    monkeypatch.setenv("CRY_OPTUNA_STORAGE", f"sqlite:///{(tmp_path / 'optuna.db').as_posix()}")
    options = {"data": cries, "features": "egemaps", "jobs": 1, "experiment": experiment}
    resumed = cry.sweep("linear_svc", study="released", trials=3, **options)
    assert (resumed.trials, find_run(resumed.best_run_id).config.hear) == (3, "recording")


def test_a_model_of_a_newer_format_is_refused(release):
    (release / "mlp" / "classifier.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
        read_pipeline(release / "mlp")
