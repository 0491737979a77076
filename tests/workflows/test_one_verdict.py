"""A run has one verdict wherever it appears, and what is learnt of a corpus holds for all runs on it."""

import errno
import hashlib
import json
import uuid

import mlflow
import numpy as np
import pandas as pd
import pytest
import soundfile

import cry_experiments as cry
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.reports.run_record import RunTags
from cry_experiments.tuning import families
from cry_experiments.web.uploads import PageModel
from cry_experiments.workflows import candidates
from cry_experiments.workflows.stored_models import open_card, open_pipeline
from feature_store.audio import decode, find_audio
from feature_store.errors import InputError
from tests.sounds import rustle
from tests.support import ROOT, artifact, class_folders, manifest_of, predictions_of

QUICK = {"jobs": 1, "folds": 3}
AUDIO = QUICK | {"features": "mfcc", "augment": "none"}


def infants(signal=0.8, seed=0, features=6):
    """Forty subjects with five rows each, and one label for each subject."""
    rng, subjects = np.random.default_rng(seed), np.arange(200) // 5
    values = rng.normal(size=(200, features)) + signal * (subjects % 2)[:, None]
    table = pd.DataFrame(values).add_prefix("measure")
    return table.assign(label=np.array(["ill", "well"])[subjects % 2], subject=[f"s{number}" for number in subjects])


def digests(table):
    """As an exported table has them, so that it stays one corpus whichever columns are used."""
    return [hashlib.sha256(f"{row}{subject}".encode()).hexdigest() for row, subject in table["subject"].items()]


@pytest.fixture
def table():
    """Its ids make it a corpus of its own, which owes nothing to what other tests have found."""
    return infants().assign(subject=lambda rows: uuid.uuid4().hex + rows["subject"])


@pytest.fixture
def options(experiment):
    return QUICK | {"experiment": experiment}


def test_one_verdict_from_compare_to_the_page(cries, client, experiment, tmp_path):
    def manifest(name, **columns):
        return manifest_of(
            cries, tmp_path / name, lambda rows: rows.assign(subject=experiment + rows["subject"], **columns)
        )

    run = cry.train("linear_svc", data=manifest("first.csv"), experiment=experiment, **AUDIO)
    assert cry.register(run.run_id, name=experiment).aliases == ["champion"]
    uri, clip = f"models:/{experiment}@champion", find_audio(cries)[0]
    assert cry.predict(uri, clip).table["how_often_right"].notna().all()

    cry.audit(data=manifest("second.csv", site=lambda rows: rows["label"] + " ward"), features="mfcc", jobs=1)
    served = mlflow.pyfunc.load_model(uri).predict({"audio": [clip.read_bytes()]})
    predicted = cry.predict(uri, clip)
    page = PageModel(open_pipeline(uri), open_card(uri))
    verdicts = {
        "the UI's table": client.get_run(run.run_id).data.tags["cry.verdict"],
        "the version": client.get_model_version(experiment, "1").tags["cry.verdict"],
        "serving": served["verdict"][0],
        "predict": predicted.table["verdict"][0],
        "the page": page.card.verdict,
        "compare": cry.compare(experiment=experiment).runs[0]["verdict"],
        "report": cry.report(run.run_id, out=tmp_path / "paper").verdict,
        "register": cry.register(run.run_id, name=experiment).verdict,
        "export": cry.export(uri, tmp_path / "folder").verdict,
        "the folder": cry.predict(tmp_path / "folder", clip).table["verdict"][0],
    }
    assert verdicts == dict.fromkeys(verdicts, "confounded")
    texts = [
        client.get_run(run.run_id).data.tags["mlflow.note.content"],
        client.get_model_version(experiment, "1").description,
        artifact(client, run.run_id, "report.html").read_text(encoding="utf-8"),
        (tmp_path / "paper" / "methods.md").read_text(encoding="utf-8"),
    ]
    for text in texts:
        assert ("from the column site" in text, "above chance on unseen" in text) == (True, False)
    assert (served["how_often_right"][0], predicted.as_json()[0]["how_often_right"]) == (None, None)
    assert "confounded" in predicted.notes[0]
    assert page.description["warnings"][0] == predicted.notes[0]


@pytest.mark.slow
def test_a_confound_found_later_holds_for_the_old_winner(table, options, client, experiment):
    sweep = {"trials": 2, "study": experiment, **options}
    first = cry.sweep("linear_svc", data=table, **sweep)
    assert first.verdict == "above_chance"
    with_site = table.assign(site=table["label"] + " ward")
    assert cry.train("linear_svc", data=with_site, **QUICK).verdict == "confounded"
    assert client.get_run(first.run_id).data.tags["cry.verdict"] == "confounded"
    assert [cry.sweep("linear_svc", data=data, **sweep).verdict for data in (table, with_site)] == ["confounded"] * 2
    assert cry.register(name=experiment, experiment=experiment).aliases == []
    assert "found in the same recordings" in cry.train("logistic", data=table, **options).report.sentence


def test_a_finding_on_some_clips_erases_none_on_the_others(table, options):
    table = table.assign(site=table["label"].mask(table.index < 5, "well") + " ward")
    whole = cry.train("linear_svc", data=table, **options)
    assert cry.train("linear_svc", data=table, **options | {"folds": 1}).metrics["shortcut_uar/column site"] == 1
    assert cry.report(whole.run_id).verdict == "confounded"


def test_leaving_out_a_feature_that_gave_the_label_away_clears_it(table, options):
    scores = np.random.default_rng(0).integers(4, size=200) + 4 * (table["label"] == "ill")
    table = table.assign(nips=scores, audio_sha256=digests(table))
    verdicts = [
        cry.train("linear_svc", data=table, ignore_columns=names, **options).verdict for names in (None, "nips")
    ]
    assert verdicts == ["confounded", "above_chance"]


def test_a_cohort_with_one_recording_each_needs_no_flag_that_lets_training_infants_in(table, options):
    uri = cry.train("linear_svc", data=table[:100], **options).model_uri
    follow_up = infants(seed=1).assign(subject=table["subject"])[::5]
    assert "add --one-recording-each" in cry.evaluate(uri, data=follow_up, jobs=1).report.sentence
    scored = cry.evaluate(uri, data=follow_up, one_recording_each=True, jobs=1).report.assessment
    assert (scored.doubt, scored.headline.subjects) == (None, 20)


def test_holding_out_whole_sites_answers_the_confound_that_another_run_found(table, options):
    table = table.assign(site="site " + (np.arange(200) // 5 % 20).astype(str).astype(object))
    verdicts = [cry.train("linear_svc", data=table, group=group, **options).verdict for group in (None, "site")]
    assert verdicts == ["confounded", "above_chance"]


@pytest.mark.parametrize("change", ["values", "columns"])
@pytest.mark.slow
def test_other_feature_values_are_another_experiment(table, options, experiment, monkeypatch, change):
    monkeypatch.setattr(families, "_GENERAL_MODELS", ("linear_svc",))
    monkeypatch.setattr(candidates, "_FAMILIES_TO_TUNE", 0)
    exported = table.assign(audio_sha256=digests(table))
    other = {"data": exported.assign(measure0=0.5 - exported["measure0"])}
    if change == "columns":
        other = {"data": exported, "ignore_columns": "measure0"}
    cry.sweep("linear_svc", data=exported, trials=1, study=experiment, **options)
    with pytest.raises(InputError, match="feature values: was 6 features"):
        cry.sweep("linear_svc", trials=1, study=experiment, **other, **options)
    assert cry.auto(data=exported, **options).run_id != cry.auto(**other, **options).run_id


def test_the_best_of_seven_that_is_barely_above_chance_has_one_verdict(options, client, experiment, tmp_path):
    table = infants(signal=0, seed=1, features=7)
    table["measure0"] += 0.62 * (table["label"] == "ill")
    table["audio_sha256"] = digests(table)
    runs = [
        cry.train("linear_svc", data=table, ignore_columns=[f"measure{n}" for n in range(7) if n != kept], **options)
        for kept in range(7)
    ]
    best = runs[0]
    assert best.verdict == "above_chance"
    verdicts = [
        client.get_run(best.run_id).data.tags["cry.verdict"],
        mlflow.pyfunc.load_model(best.model_uri).predict(table[:1])["verdict"][0],
        cry.compare(experiment=experiment).runs[0]["verdict"],
        cry.report(best.run_id, out=tmp_path).verdict,
        cry.register(best.run_id, name=experiment).verdict,
        cry.train("linear_svc", data=table, ignore_columns=[f"measure{n}" for n in range(1, 7)], **options).verdict,
    ]
    assert verdicts == ["chance"] * 6
    assert cry.report(best.run_id).metrics["cv_subject_p_value"] >= 0.05
    assert cry.predict(best.model_uri, table[:1]).table["unsure"].all()


def test_the_folds_alone_choose_and_the_test_part_then_judges(table, options, client, experiment):
    is_ill, is_tested = table["label"] == "ill", table.index >= 140
    table = table.assign(
        measure0=table["measure1"] + is_ill * np.where(is_tested, -1.5, -0.55),
        measure1=table["measure2"] + is_ill * np.where(is_tested, 0.8, -2.0),
        partition=np.where(is_tested, "test", "train"),
        audio_sha256=digests(table),
    ).drop(columns=["measure2", "measure3", "measure4", "measure5"])
    lucky, better = (cry.train("linear_svc", data=table, ignore_columns=f"measure{other}", **options) for other in "10")
    assert (lucky.verdict, better.verdict) == ("above_chance", "chance")
    assert lucky.metrics["cv_subject_uar"] < better.metrics["cv_subject_uar"]
    registered = cry.register(name=experiment, experiment=experiment)
    assert (registered.run_id, registered.aliases) == (better.run_id, [])
    card = client.get_model_version(experiment, "1").description
    scores = card.partition("### Scores\n")[2].partition("- Verdict")[0].splitlines()
    assert all(line.startswith(("- Cross-validation", "- Test part")) for line in scores)
    assert any(line.startswith("- Test part by subject, recall") for line in scores)


def test_a_site_that_equals_a_label_of_numbers_is_a_confound(table, options):
    codes = (table["label"] == "ill").astype(int)
    assert cry.train("linear_svc", data=table.assign(label=codes, site=codes), **options).verdict == "confounded"


def test_a_column_of_unknown_meaning_is_named_everywhere_and_changes_no_verdict(table, options, client, experiment):
    is_ill = table["label"] == "ill"
    columns = {
        "nicu": is_ill.astype(int),
        "camera": is_ill.map({True: "x", False: "y"}),
        "Station": "st " + table["label"],
    }
    run = cry.train("linear_svc", data=table.assign(**columns), **options)
    card = client.get_model_version(experiment, cry.register(run.run_id, name=experiment).version).description
    terminal = " ".join(line for line in run.summary() if isinstance(line, str))
    for text in (terminal, card, artifact(client, run.run_id, "report.html").read_text(encoding="utf-8")):
        assert all(f"the column {name.lower()} gives a UAR by subject of 1.000" in text for name in columns)
    assert run.verdict == "above_chance"


@pytest.mark.parametrize("file", ["table.csv", pytest.param("table.parquet", marks=pytest.mark.slow)])
def test_a_confound_of_the_audio_travels_with_its_table(cueless_cries, tmp_path, experiment, file):
    folder = class_folders(cueless_cries, tmp_path / "folders")
    for path in find_audio(folder / "pain"):
        samples = decode(path)
        soundfile.write(path, samples + np.random.default_rng(0).normal(0, 0.02, len(samples)), 16000)
    corpus = {"data": folder, "classes": "hunger,pain", "subject_pattern": "^([^_]+)_", "features": "mfcc", "jobs": 1}
    cry.store_export(tmp_path / file, **corpus)
    run = cry.train("linear_svc", data=tmp_path / file, experiment=experiment, **QUICK)
    assert (run.verdict, "from the audio's" in run.report.sentence) == ("confounded", True)


def test_an_id_for_each_clip_is_unverified_until_the_user_says_that_each_is_another_infant(table, options):
    numbered = table.assign(subject=table.index)
    assert "add --distinct-subjects" in cry.train("linear_svc", data=numbered, **options).report.sentence
    assert cry.train("linear_svc", data=numbered, distinct_subjects=True, **options).verdict == "above_chance"


def test_a_threshold_changes_no_verdict_and_a_champion_keeps_its_own(options, experiment):
    table = infants(signal=0.6).assign(ward=lambda rows: np.where(rows.index < 20, rows["label"], "ill"))
    plain = cry.train("linear_svc", data=table, **options)
    screening = cry.train("linear_svc", data=table, positive="ill", sensitivity=0.999, **options)
    assert screening.metrics["cv_uar_low"] < 0.5
    assert (plain.verdict, screening.verdict) == ("above_chance", "above_chance")
    assert f"{plain.report.assessment.headline.score} without it" in screening.report.sentence
    assert cry.register(screening.run_id, name=experiment).aliases == ["champion"]
    challenger = cry.register(plain.run_id, name=experiment)
    assert (challenger.aliases, "screens at a sensitivity of 0.999 for ill" in challenger.objection) == ([], True)


def test_a_users_notes_in_a_description_outlast_registering_again(table, options, client, experiment):
    run = cry.train("linear_svc", data=table, **options)
    cry.register(run.run_id, name=experiment)
    card = client.get_model_version(experiment, "1").description
    noted = "Approved by the ward.\n" + card.replace("### Limits", "Not for twins.\n### Limits") + "\nAsk the lab."
    client.update_model_version(experiment, "1", noted)
    cry.train("majority", data=table, **options)
    for _ in range(2):
        cry.register(run.run_id, name=experiment)
        text, notes = client.get_model_version(experiment, "1").description.split("### Notes")
        assert notes.split("\n\n")[1:] == ["Approved by the ward.", "Not for twins.", "Ask the lab."]
        assert "allows for the 2 runs" in text


def test_no_identifier_or_free_text_is_logged_unasked(table, options, client):
    infant = table.index // 5
    private = {
        "nhs_number": [f"943 476 {5900 + number}" for number in infant],
        "Versicherung": (9434765900 + infant).astype(str),
        "postcode": np.array(["SW1A 1AA", "M1 1AE"])[infant // 20],
        "zip": np.array(["90210", "10115"])[infant // 20],
        "observaciones": np.where(infant < 30, "", "mother says that she takes methadone"),
        "prénom": [f"{'ABCDEFGH'[number // 5]}nn{'aeiou'[number % 5]}" for number in infant],
        "case": (731 + infant).astype(str),
        "geboren": np.array(["01.02.2026", "2026-03-04"])[infant // 20],
    }
    plain = {"sex": np.array(["f", "m", "f"])[infant % 3], "age": np.array(["0-3 months", "4-6 months"])[infant // 20]}
    table = table.assign(
        **private,
        **plain,
        weight=2951 + 23 * infant,
        lat=51.500731 + infant / 1e4,
        apgar=np.where(infant == 7, "lost", "high"),
    )
    run = cry.train("linear_svc", data=table, **options)
    logged = predictions_of(client, run.run_id).filter(like="metadata/")
    assert set(logged) == {f"metadata/{name}" for name in (*plain, "weight", "lat", "apgar")}
    assert (logged["metadata/weight"].str.endswith("00").all(), set(logged["metadata/apgar"])) == (
        True,
        {"high", "(rare)"},
    )
    assert set(logged["metadata/lat"]) == {"51.5"}
    stored = json.dumps(client.get_run(run.run_id).to_dictionary(), default=str) + "".join(
        artifact(client, run.run_id, file.path).read_bytes().decode(errors="ignore")
        for file in client.list_artifacts(run.run_id)
    )
    assert not any(
        str(values[-1]) in stored for name, values in private.items() if name not in ("zip", "prénom", "case")
    )
    assert any("--log-columns" in note and "postcode" in note for note in run.report.notes)
    asked = cry.train("linear_svc", data=table, log_columns="Postcode", **options)
    assert set(predictions_of(client, asked.run_id)["metadata/postcode"]) == set(private["postcode"])


@pytest.mark.slow
def test_auto_says_what_train_says_of_a_class_that_cannot_be_scored(table, options, monkeypatch):
    monkeypatch.setattr(families, "_GENERAL_MODELS", ("linear_svc", "logistic"))
    monkeypatch.setattr(candidates, "_FAMILIES_TO_TUNE", 0)
    table = table.assign(label=table["label"].mask(table.index < 5, "rare"))
    trained = cry.train("linear_svc", data=table, **QUICK)
    for _ in range(2):
        found = cry.auto(data=table, **options)
        assert (found.verdict, set(trained.report.notes) <= set(found.notes)) == (trained.verdict, True)
        assert any("Class 'rare' has one subject" in note for note in found.notes)


@pytest.mark.parametrize("fault", [TypeError("a bug"), OSError(errno.ENOSPC, "No space left on device")])
def test_auto_passes_over_no_fault(table, options, monkeypatch, fault):
    def fail(*_):
        raise fault

    monkeypatch.setattr(families, "_GENERAL_MODELS", ("logistic", "kernel_ridge"))
    monkeypatch.setattr("cry_experiments.models.classic.kernel_ridge.KernelRidge.fit", fail)
    with pytest.raises(type(fault), match=fault.args[-1]):
        cry.auto(data=table, **options)


@pytest.mark.slow
def test_the_share_without_a_cry_stands_beside_the_score(cries, cueless_cries, tmp_path, experiment):
    run = cry.train("linear_svc", data=cries, stress=True, experiment=experiment, **AUDIO)
    rain = run.report.assessment.stress[0]
    drowned = run.report.assessment.predictions.assign(**{"no_cry/rain": True})
    stressed = Assessment(drowned, "subject").stress[0]
    assert (rain.no_cry_share < 0.1, stressed.no_cry_share, stressed.scores.score.value) == (True, 1, 0)
    folder = class_folders(cueless_cries, tmp_path / "folders")
    for number, path in enumerate(find_audio(folder / "pain")[:17]):
        soundfile.write(path, 0.1 * rustle(np.random.default_rng(number)), 16000)
    scored = cry.evaluate(run.model_uri, data=folder, subject_pattern="^([^_]+)_", distinct_subjects=True, jobs=1)
    assert scored.metrics["no_cry_share"] == pytest.approx(17 / 102, abs=0.03)
    assert f"{scored.metrics['no_cry_share']:.1%} of the clips, in which no cry" in scored.report.sentence


def test_no_name_of_a_tag_stands_outside_tracking():
    sources = [path for path in (ROOT / "cry_experiments").rglob("*.py") if path.parent.name != "tracking"]
    names = [f"cry.{field}{end}" for field in RunTags.model_fields for end in "\"'"]
    assert [path for path in sources if any(name in path.read_text(encoding="utf-8") for name in names)] == []
