"""A folder that is handed over, and a run's errors to listen to."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import packages_distributions, requires

import pandas as pd
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import cry_experiments as cry
from cry_experiments.web.exported_folder import read_exported_card, read_exported_pipeline
from cry_experiments.web.server import Site
from cry_experiments.workflows.app import _AliasFollower, site_of_run
from feature_store.audio import decode, find_audio
from feature_store.errors import InputError
from tests.pages import running_app
from tests.sounds import labelled_wards
from tests.support import answers, manifest_of, predictions_of, run_cry

pytestmark = pytest.mark.slow


def train(data, **options):
    return cry.train("linear_svc", data=data, features="mfcc", folds=2, jobs=1, **options)


@pytest.fixture(scope="module")
def run(cries):
    return train(cries, experiment="export")


@pytest.fixture(scope="module")
def folder(run, tmp_path_factory):
    return cry.export(f"runs:/{run.run_id}/model", tmp_path_factory.mktemp("exported")).folder


def test_the_folder_names_no_subject_and_no_clip_and_is_never_overwritten(run, folder, cries):
    content = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert not re.search(rb"infant\d\d|_[BD]\d\d\.wav", content)
    assert (find_audio(folder), read_exported_pipeline(folder).provenance.subjects) == ([], [""])
    assert (read_exported_card(folder).verdict, "### Licence" in read_exported_card(folder).text) == (run.verdict, True)
    assert "synthetic" in (folder / "README.txt").read_text(encoding="utf-8")
    with pytest.raises(InputError, match="is not empty"):
        cry.export(run.model_uri, folder)


def test_what_a_class_meant_goes_from_the_registry_to_a_followed_page_and_a_folder(run, tmp_path):
    uri, site = "models:/explained@champion", Site()
    follow = _AliasFollower(uri)
    for given in ({"pain": "A prick"}, {"hunger": "Avant la tétée"}, None):
        cry.register(run.run_id, name="explained", meanings=given)
        follow(site)
    assert site.model.card.meanings == {"pain": "A prick", "hunger": "Avant la tétée"}

    done = run_cry(
        "export", uri, tmp_path / "ward", "--meaning", "Pain=NIPS >= 4, twice", "--meaning", "tiredness=Late"
    )
    assert done.returncode == 0, done.stderr
    expected = {"pain": "NIPS >= 4, twice", "hunger": "Avant la tétée", "tiredness": "Late"}
    assert read_exported_card(tmp_path / "ward").meanings == expected


def test_a_followed_page_keeps_its_model_if_a_new_card_fails_and_waits_before_it_tries_again(run, client, monkeypatch):
    site, follow = Site(), _AliasFollower("models:/flaky@champion")
    cry.register(run.run_id, name="flaky")
    follow(site)
    attempts = []

    def fail(source):
        attempts.append(source)
        raise InputError("The store is away.")

    monkeypatch.setattr("cry_experiments.workflows.app._open_warm_model", fail)
    client.update_model_version("flaky", 1, "A new card")
    follow(site)
    follow(site)
    assert attempts == ["models:/flaky/1"]
    assert site.model is not None


def test_its_own_program_predicts_with_no_store_and_only_its_requirements(run, folder, cries, tmp_path):
    clip = find_audio(cries)[0]
    command = [sys.executable, "-X", "importtime", folder / "cry", "predict", folder, clip, "--json", "--jobs=1"]
    environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
    expected = cry.predict(run.model_uri, clip).as_json()[0]["probabilities"]
    assert json.loads(done.stdout)[0]["probabilities"] == pytest.approx(expected)
    assert list(tmp_path.iterdir()) == []

    wanted, installed = (folder / "requirements.txt").read_text().split(), set()
    for each in map(Requirement, wanted):
        if (not each.marker or each.marker.evaluate({"extra": ""})) and canonicalize_name(each.name) not in installed:
            installed.add(canonicalize_name(each.name))
            wanted += requires(each.name) or []
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "mlflow" not in imported | installed
    source = "".join(path.read_text(encoding="utf-8") for path in (folder / "cry").rglob("*.py"))
    ours = imported & set(re.findall(r"(?m)^(?:from|import) (\w+)", source))
    owners = packages_distributions()
    needed = {
        canonicalize_name(owners[name][0]) for name in ours - {"cry_experiments", "feature_store"} if name in owners
    }
    assert {"numpy", "typer"} <= needed <= installed


def test_its_own_program_opens_it_unasked_and_says_what_it_lacks(folder, tmp_path):
    (tmp_path / "mlflow.py").write_text("raise ModuleNotFoundError(name='mlflow')")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path)}}
    with running_app(program=[sys.executable, folder / "cry"], **options) as address:
        assert answers(address)
    done = subprocess.run([sys.executable, folder / "cry", "app", "1a2b"], capture_output=True, text=True, **options)
    assert (done.returncode, "README.txt" in done.stderr) == (2, True)


def test_a_registered_version_gives_its_own_card_and_its_runs_verdict(run, client, tmp_path):
    version = str(cry.register(run.run_id, name="handed-over").version)
    client.update_model_version("handed-over", version, "Ours.\n\n### How to call it\nmodels:/a/1\n\n### Data\nSome.")
    for number, uri in enumerate([f"models:/handed-over/{version}", run.model_uri]):
        exported = cry.export(uri, tmp_path / str(number))
        assert (exported.verdict, read_exported_card(exported.folder).text) == (run.verdict, "Ours.\n\n### Data\nSome.")


def test_a_runs_errors_play_their_own_audio_and_never_other_audio(cueless_cries, client, tmp_path):
    corpus = shutil.copytree(cueless_cries, tmp_path / "corpus")
    run = train(corpus, classes="hunger,pain")
    moved = corpus.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="If it has moved, give --data"):
        site_of_run(run.run_id, None)
    errors = site_of_run(run.run_id, moved).errors
    listed, scored = pd.DataFrame(errors.description["errors"]), predictions_of(client, run.run_id)
    assert set(listed["clip"]) == set(scored.query("part == 'cv' and label != predicted")["clip"])
    assert listed["probability"].is_monotonic_decreasing
    first, second = (moved / name for name in listed["clip"][:2])
    assert (errors.read_audio(0).samples == decode(first)).all()

    shutil.copy(find_audio(moved / "tiredness")[0], first)
    for each in (errors, site_of_run(run.run_id, moved).errors):
        assert (each.read_audio(0).samples, each.read_audio(len(listed)).samples) == (None, None)
        assert (each.read_audio(1).samples == decode(second)).all()


def test_an_error_on_a_segment_plays_that_segment(tmp_path):
    table = pd.read_csv(manifest := labelled_wards(tmp_path) / "manifest.csv")
    table.assign(label=["a", "b", "b", "a"] * 2).to_csv(manifest, index=False)
    errors = site_of_run(train(tmp_path, window=5).run_id, None).errors
    file, start = re.fullmatch(r"(.*)@(\d+)\.00-.*", errors.description["errors"][0]["clip"]).groups()
    assert (errors.read_audio(0).samples == decode(tmp_path / file)[16000 * int(start) :][: 5 * 16000]).all()


def test_an_evaluation_and_a_numeric_run_can_be_listened_to(run, cueless_cries, tmp_path):
    evaluation = cry.evaluate(run.model_uri, data=cueless_cries, classes="hunger,pain", distinct_subjects=True, jobs=1)
    site = site_of_run(evaluation.run_id, None)
    assert (site.model, len(site.errors.clips)) == (None, len(site.errors.description["errors"]))

    manifest = manifest_of(cueless_cries, tmp_path / "m.csv", lambda table: table.assign(nips=table.index % 17 / 2))
    site = site_of_run(train(manifest, label="nips", task="regression").run_id, None)
    assert pd.DataFrame(site.errors.description["errors"])["error"].abs().is_monotonic_decreasing
    assert (site.model.card.target, site.model.card.mean_absolute_error > 1) == ("nips", True)
