"""A corpus changes: challengers on its new version, and reruns of its old one."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

import cry_experiments as cry
from cry_experiments.config import resolve_config
from cry_experiments.data.logged_manifest import parse_manifest
from cry_experiments.workflows.experiment import Experiment
from feature_store.audio import find_audio
from feature_store.errors import InputError
from tests.support import artifact, log_released_run, manifest_of, predictions_of, run_cry

QUICK = {"features": "mfcc", "augment": "none", "folds": 2, "jobs": 1}


def with_columns(table):
    """Two infants fewer, with a column that is logged rounded, and a confound that is not logged."""
    table = table[table["subject"] < "infant18"]
    return table.assign(weight=table["subject"].str[-2:].astype(int) * 37 + 3001, nurse="Sister " + table["label"])


def corrected(table):
    return table.assign(label=table["label"].mask(table.index == 0, "pain"), nurse="Sister")


def hand_over(client, run, folder):
    return Path(shutil.copytree(artifact(client, run.run_id, ""), folder))


def scatter(cries, folder):
    """Copy the audio under names and folders that tell nothing."""
    for number, path in enumerate(reversed(find_audio(cries))):
        (folder / str(number % 3)).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / str(number % 3) / f"{number}.wav")
    return folder


def assert_repeated(client, run, tmp_path, data):
    files = hand_over(client, run, tmp_path / "artifacts")
    again = cry.train(config=files / "config.yaml", manifest=files / "manifest.csv", data=data, jobs=1)
    pd.testing.assert_frame_equal(
        predictions_of(client, again.run_id), predictions_of(client, run.run_id), check_exact=True
    )
    assert not any("doesn't repeat" in note for note in again.report.notes)
    return again


@pytest.fixture(scope="module")
def first(cries, client, tmp_path_factory):
    """A run, its artifacts, and its manifest, in which a label has been corrected and two infants added since."""
    folder = tmp_path_factory.mktemp("first")
    manifest = manifest_of(cries, folder / "ward.csv", with_columns)
    run = cry.train("linear_svc", data=manifest, confounds="nurse", experiment="first", **QUICK)
    return run, hand_over(client, run, folder / "artifacts"), manifest_of(cries, manifest, corrected)


def test_the_manifest_holds_no_more_of_a_column_than_the_predictions_do(first):
    manifest = pd.read_csv(first[1] / "manifest.csv")
    assert set(manifest["metadata/nurse"]) == {"(withheld)"}
    assert (manifest["metadata/weight"] % 100 == 0).all()


def test_a_rerun_on_a_changed_corpus_stops_and_names_the_difference(first, tmp_path):
    _, files, data = first
    alone = shutil.copy(files / "config.yaml", tmp_path)  # its manifest is then found in the tracking store
    for config in (files / "config.yaml", alone):
        with pytest.raises(
            InputError, match=r"(?s)2 whole subjects \(infant18, infant19\).*1 clip relabelled.*--data.*--manifest"
        ):
            cry.train(config=config, jobs=1)
    asked = Experiment.of(resolve_config(config=alone, data=data, jobs=1))
    assert any("doesn't repeat the run" in note for note in asked.notes)


def test_a_run_is_repeated_exactly_on_audio_that_was_moved_and_renamed(first, cries, client, tmp_path):
    run = first[0]
    again = assert_repeated(client, run, tmp_path, scatter(cries, tmp_path / "audio"))
    assert again.verdict == run.verdict == "confounded"


def test_a_lossless_copy_is_found_and_a_missing_recording_is_named(first, cries, tmp_path):
    files = first[1]
    audio = Path(shutil.copytree(cries, tmp_path / "audio"))
    converted, lost = (Path(name) for name in pd.read_csv(files / "manifest.csv")["file"][:2])
    soundfile.write(audio / "copy.flac", *soundfile.read(converted, dtype="int16"))
    for path in (converted, lost):
        (audio / path.relative_to(cries)).unlink()
    with pytest.raises(InputError, match=rf"lacks 1 of the run's \d+ recordings: {lost}"):
        cry.train(config=files / "config.yaml", manifest=files / "manifest.csv", data=audio, jobs=1)


def test_mistakes_in_repeating_get_a_message(first, cries, tmp_path):
    _, files, data = first
    edited = tmp_path / "edited.csv"
    edited.write_text((files / "manifest.csv").read_text().replace(",pain,", ",Pain,", 1))
    mistakes = {
        "didn't log its covariates nurse": {"manifest": files / "manifest.csv", "covariates": "nurse"},
        "a label in two spellings": {"manifest": edited},
        "add --manifest": {"data": tmp_path / "gone"},
        "A manifest of your own goes to --data": {"manifest": data},
        "Leave out --classes": {"manifest": files / "manifest.csv", "classes": "pain,hunger"},
    }
    for message, options in mistakes.items():
        with pytest.raises(InputError, match=message):
            cry.train(config=files / "config.yaml", jobs=1, **options)


def test_a_manifest_gives_its_cells_back_and_refuses_a_newer_format():
    text = (
        "clip;label;subject;partition;fold;audio_sha256;row_sha256;format_version\n'=a;3.50;007;test;;a;a;1\n;;;;;;;\n"
    )
    assert parse_manifest(text, "m").iloc[:, :3].to_numpy().tolist() == [["=a", "3.50", "007"]]
    with pytest.raises(InputError, match="format version 2"):
        parse_manifest(text.replace(";1\n", ";2\n"), "m")


@pytest.mark.slow
def test_segments_and_sites_are_repeated_from_the_command_line_in_another_folder(cries, client, tmp_path, monkeypatch):
    def with_marks(table):
        sites = table["subject"].str[-1].astype(int) % 4
        return table.assign(start=0.1234567, end=0.7, site=sites.map("ward {}".format))

    data = manifest_of(cries, tmp_path / "marks.csv", with_marks)
    run = cry.train("linear_svc", data=data, window=0.3, hop=0.25, group="site", test_size=0.3, **QUICK)
    colleague = tmp_path / "colleague"
    hand_over(client, run, colleague / "run")
    scatter(cries, colleague / "audio")
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    options = ["--config=run/config.yaml", "--manifest=run/manifest.csv", "--data=audio", "--jobs=1"]
    done = run_cry("train", *options, cwd=colleague)
    assert done.returncode == 0, done.stderr
    (repeated,) = (colleague / "mlruns").rglob("predictions.parquet")
    assert repeated.read_bytes() == (colleague / "run" / "predictions.parquet").read_bytes()


@pytest.mark.slow
def test_a_frame_of_features_is_repeated_from_a_table_in_another_order_and_paired_by_its_rows(
    client, tmp_path, experiment
):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(96, 4)), columns=["a", "b", "c", "d"]).assign(subject=np.arange(96) // 6)
    frame["label"] = frame["a"] + 0.1 * rng.normal(size=96)
    frame.loc[1, ["a", "b", "c", "d"]] = frame.loc[90, ["a", "b", "c", "d"]]  # conflicting labels, which join subjects
    run = cry.train("linear_svc", data=frame[:-2], folds=2, jobs=1, experiment=experiment)

    today = frame.assign(label=frame["label"].mask(frame.index == 7, 0)).sample(frac=1, random_state=0)
    today.to_parquet(tmp_path / "today.parquet", index=False)
    assert_repeated(client, run, tmp_path, tmp_path / "today.parquet")

    cry.train("majority", data=today, folds=2, jobs=1, experiment=experiment)
    comparison = cry.compare(experiment=experiment)
    assert sorted(change["change"] for change in comparison.changes) == ["added", "added", "relabelled"]
    assert (comparison.runs[0]["run_id"], comparison.metric) == (run.run_id, "paired_r2")


def test_a_run_of_the_last_release_is_paired_by_its_names(first, client, experiment):
    comparison = cry.compare(log_released_run(client, experiment), first[0].run_id)
    assert "89 held-out clips of 16 subjects" in comparison.title
    assert {(change["change"], change["subject"]) for change in comparison.changes} == {
        ("added", "infant18"),
        ("added", "infant19"),
    }


@pytest.mark.corpora
def test_on_a_corrected_and_grown_corpus_only_the_better_model_becomes_the_champion(
    corpora, client, tmp_path, experiment
):
    def as_it_was(table):
        table = table[~table["subject"].isin(["VIC", "ZEP"])]
        mistaken = table[table["label"] == "pain"].drop_duplicates("subject").index[:5]
        return table.assign(label=table["label"].mask(table.index.isin(mistaken), "discomfort"))

    def train_and_register(model, **options):
        run = cry.train(model, data=data, augment="none", experiment=experiment, **options)
        return cry.register(run.run_id, name=experiment)

    data = manifest_of(corpora / "pain-cries", tmp_path / "manifest.csv", as_it_was)
    champion = train_and_register("naive_bayes")
    manifest_of(corpora / "pain-cries", data)
    worse = train_and_register("linear_svc", select="anova", settings={"keep": 10})
    better = train_and_register("linear_svc")

    assert [version.aliases for version in (champion, worse, better)] == [["champion"], [], ["champion"]]
    assert worse.objection == "the champion, version 1, is better on the clips that they share"
    assert "255 held-out clips of 20 subjects" in better.evidence[0]
    comparison = cry.compare(experiment=experiment)
    assert [run["run_id"] for run in comparison.runs] == [version.run_id for version in (better, champion, worse)]
    assert pd.DataFrame(comparison.changes)["change"].value_counts().to_dict() == {"added": 29, "relabelled": 5}
    assert cry.register(experiment=experiment, name=experiment).run_id == better.run_id

    files = artifact(client, champion.run_id, "")
    cry.train(config=files / "config.yaml", manifest=files / "manifest.csv", experiment=experiment)
    assert cry.register(experiment=experiment, name=experiment).run_id == better.run_id
