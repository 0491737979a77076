import json
import subprocess
import time
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest

import cry_experiments as cry
from cry_experiments.common.deadline import OutOfTime, check_time, time_limit, with_pace_check
from cry_experiments.models.classic._estimators import RbfSvc
from cry_experiments.tracking.history import PastRun, find_run
from cry_experiments.training.conditions import StressTest
from cry_experiments.tuning import families
from cry_experiments.tuning.families import ModelFamily
from cry_experiments.workflows import candidates
from cry_experiments.workflows.sweep import Sweep
from feature_store.errors import InputError
from tests.support import CRY, run_cry, runs_in, wait_until


@pytest.fixture
def few_families(monkeypatch, tmp_path):
    absent = f"whisper:{tmp_path / 'absent'}"
    cheap = [
        ModelFamily("compare13", ("linear_svc",)),
        ModelFamily(absent, ("linear_svc",)),
        ModelFamily("mfcc", ("linear_svc",)),
    ]
    monkeypatch.setattr(families, "_AUDIO_FAMILIES", tuple(cheap))


@pytest.mark.slow
def test_it_goes_from_audit_to_a_champion_without_what_it_cannot_load(few_families, cries, client, experiment):
    found = cry.auto(data=cries, minutes=60, folds=2, experiment=experiment)
    assert found.verdict == "above_chance"
    assert found.metrics["corrected_uar"] <= found.metrics["cv_uar"]
    assert "stress_uar/phone" in found.metrics
    assert any(note.startswith("Passed over linear_svc on whisper") for note in found.notes)
    runs = runs_in(client, experiment)
    assert [run.info.run_id for run in runs if "mlflow.parentRunId" not in run.data.tags] == [found.run_id]
    assert {run.data.tags["cry.kind"] for run in runs} == {"auto", "audit", "train", "sweep", "trial"}
    registered = cry.register(name=experiment, experiment=experiment)
    assert (registered.run_id, registered.aliases) == (found.best_run_id, ["champion"])
    for name in ("corrected_uar", "corrected_uar_low"):
        assert registered.metrics[name] == pytest.approx(found.metrics[name], abs=0.005)

    assert cry.auto(data=cries, minutes=60, folds=2, experiment=experiment).best_run_id == found.best_run_id
    assert len(runs_in(client, experiment)) == len(runs)


@pytest.mark.parametrize(
    ("with_copies", "member"), [(0.85, "linear_svc on mfcc, augmented"), (0.7, "linear_svc on mfcc")]
)
def test_a_promising_model_gets_copies_and_keeps_them_unless_they_ruin_it(
    monkeypatch, cries, experiment, with_copies, member
):
    monkeypatch.setattr(families, "_AUDIO_FAMILIES", (ModelFamily("mfcc", ("majority", "linear_svc")),))
    monkeypatch.setattr(candidates, "_FAMILIES_TO_TUNE", 0)
    monkeypatch.setattr(StressTest, "of", lambda *_: None)
    score = PastRun.score.fget
    monkeypatch.setattr(
        PastRun, "score", property(lambda run: min(score(run), with_copies if run.is_augmented else 0.9))
    )
    found = cry.auto(data=cries, minutes=60, folds=2, jobs=1, experiment=experiment)
    assert dict(zip(found.tried["Candidate"], found.tried["Augmented"], strict=True)) == {
        "majority on mfcc": "no",
        "linear_svc on mfcc": "no",
        "linear_svc on mfcc, augmented": "yes",
    }
    assert (found.best_settings["members"], found.trials) == ([member], 3)
    assert find_run(found.best_run_id).config.copies == (1 if "augmented" in member else None)


def test_labels_that_say_nothing_stay_at_chance(few_families, cueless_cries, experiment):
    found = cry.auto(data=cueless_cries, minutes=60, folds=3, augment="none", experiment=experiment, jobs=1)
    assert (found.verdict, found.trials) == ("chance", 2)


@pytest.mark.slow
def test_it_resumes_after_a_kill_and_prints_what_a_sweep_does(cueless_cries, client, experiment):
    arguments = ["auto", "--data", cueless_cries, "--features", "mfcc", "--augment", "none", "--folds", "2"]
    arguments += ["--experiment", experiment, "--json"]
    finished = "tags.`cry.step` LIKE '%on mfcc'"
    with subprocess.Popen([*CRY, *map(str, arguments)]) as process:
        (first,) = wait_until(lambda: runs_in(client, experiment, finished))[-1:]
        process.kill()
    printed = json.loads(run_cry(*arguments, check=True).stdout)
    assert printed.keys() == {field.name for field in fields(Sweep) if field.repr}
    assert first.data.tags["mlflow.parentRunId"] == printed["run_id"]
    assert len(runs_in(client, experiment, finished)) == printed["trials"] == 5
    assert not runs_in(client, experiment, "attributes.status = 'RUNNING'")


def test_too_little_time_is_said_plainly(few_families, cries, experiment):
    with pytest.raises(InputError, match="--minutes"):
        cry.auto(data=cries, minutes=1e-4, experiment=experiment)


def test_a_later_family_may_take_most_of_the_time_to_extract(monkeypatch, few_families, cueless_cries, experiment):
    load = candidates.Candidates._load

    def load_in_forty_minutes(self, config):
        check_time(still_needed=40 * 60)
        return load(self, config)

    monkeypatch.setattr(candidates.Candidates, "_load", load_in_forty_minutes)
    found = cry.auto(data=cueless_cries, minutes=60, folds=3, augment="none", experiment=experiment, jobs=1)
    assert "linear_svc on mfcc" in list(found.tried["Candidate"])


def test_work_stops_as_soon_as_its_pace_shows_that_it_cannot_end_in_time(monkeypatch):
    def steps_done(limit):
        done = []
        monkeypatch.setattr(time, "monotonic", lambda: len(done))
        advance = with_pace_check(lambda step, _: done.append(step))
        try:
            with time_limit(limit):
                for step in range(1, 101):
                    advance(step, 100)
        except OutOfTime:
            pass
        return len(done)

    assert steps_done(101) == 100
    assert steps_done(90) < 10


def test_a_table_in_memory_gets_a_winner_although_a_candidate_crashes(monkeypatch, experiment):
    monkeypatch.setattr(families, "_GENERAL_MODELS", ("rbf_svc", "linear_svc"))
    monkeypatch.setattr(RbfSvc, "fit", lambda *_: bytearray(2**62))
    monkeypatch.setattr(candidates, "_TRIALS", 2)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)), columns=["x", "y", "z"])
    table = table.assign(label=table.sum(axis=1), subject=[f"s{row // 3}" for row in range(120)])
    found = cry.auto(data=table, folds=2, jobs=1, experiment=experiment)
    assert (found.verdict, found.trials) == ("above_chance", 3)
    assert find_run(found.run_id).tags.score.endswith("corrected_r2")
    assert "MemoryError" in found.notes[0]
