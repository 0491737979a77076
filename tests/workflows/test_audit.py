import shutil
import uuid

import numpy as np
import pandas as pd
import pytest
import soundfile

import cry_experiments as cry
from cry_experiments.config import Config
from cry_experiments.data.named.synthetic import write_wav
from cry_experiments.splitting.folds import make_folds
from cry_experiments.tracking.history import find_run
from feature_store.audio import decode, find_audio
from tests.alterations import altered_copy
from tests.support import artifact, class_folders, load_corpus, manifest_of
from tests.tables import feature_table


def louder_and_trimmed(source, target):
    soundfile.write(target, 1.5 * decode(source)[700:], 16000)


def test_a_clean_corpus_has_no_findings(cries):
    audit = cry.audit(data=cries, jobs=1)
    assert (audit.clips, audit.subjects, audit.duplicate_groups, audit.leaked_subjects) == (102, 18, 0, 0)
    assert audit.metrics["uar_by_subject"] > 0.7


def test_a_table_whose_measures_each_tell_a_little_can_support_a_claim(tmp_path):
    report = cry.audit(data=feature_table(tmp_path / "table.csv"), jobs=1).report
    assert [shortcut.above_chance for shortcut in report.shortcuts] == [True]
    assert report.sentence.endswith("can support a claim about unseen infants.")


def test_labels_that_cannot_be_learnt_support_no_claim_yet(tmp_path):
    table = pd.read_csv(feature_table(tmp_path / "table.csv"))
    table.assign(label=table["label"].sample(frac=1, random_state=0).to_numpy()).to_csv(tmp_path / "t.csv", index=False)
    assert "supports no claim about unseen infants yet" in cry.audit(data=tmp_path / "t.csv", jobs=1).report.sentence


def test_planted_faults_are_counted_and_reported(cries, client, tmp_path):
    pain = find_audio(cries / "pain")
    shutil.copy(pain[0], tmp_path / "same.wav")
    shutil.copy(pain[1], tmp_path / "relabelled.wav")
    louder_and_trimmed(pain[2], tmp_path / "near.flac")
    write_wav(tmp_path / "quiet&.wav", np.zeros(8000))
    planted = {"same.wav": "pain", "relabelled.wav": "hunger", "near.flac": "hunger", "quiet&.wav": "pain"}

    def spoil(table):
        rows = [{"file": tmp_path / name, "label": label, "subject": name} for name, label in planted.items()]
        return pd.concat([table, pd.DataFrame(rows)]).assign(partition=["test"] + ["train"] * 105)

    audit = cry.audit(data=manifest_of(cries, tmp_path / "m.csv", spoil), jobs=1)
    assert (audit.clips, audit.unusable, audit.leaked_subjects) == (105, 1, 1)
    assert (audit.duplicate_groups, audit.conflicting_groups) == (3, 2)
    report = artifact(client, audit.run_id, "report.html").read_text(encoding="utf-8")
    assert all(text in report for text in ("near.flac", "near-copy", "quiet&amp;.wav", "silent"))


def test_a_sample_rate_that_goes_with_the_label_is_a_shortcut(cueless_cries, tmp_path):
    folder = class_folders(cueless_cries, tmp_path / "folders")
    for path in find_audio(folder / "pain"):
        soundfile.write(path, decode(path)[::2], 8000)
    audit = cry.audit(data=folder, classes="hunger,pain", jobs=1)
    assert (audit.metrics["shortcut_uar/sample rate"], audit.metrics["shortcut_uar/codec"]) == (1, 0.5)
    assert "can't support a claim" in audit.report.sentence
    assert find_run(audit.run_id).tags.score == "Can't support a claim: subjects are missing"


@pytest.mark.parametrize("by", ["subject", "clip"])
def test_near_copies_stay_on_one_side(cries, tmp_path, by):
    folder = class_folders(cries, tmp_path / "folders")
    originals = find_audio(folder / "pain")[:8]
    for number, original in enumerate(originals):
        louder_and_trimmed(original, folder / f"hunger/new{number}_0.flac")
    folds = make_folds(load_corpus(folder, subject_pattern="(.+)_").clips, Config(split=by)).clips.set_index("clip")
    copies = [f"hunger/new{number}_0.flac" for number in range(8)]
    assert list(folds["fold"][copies]) == list(folds["fold"][[f"pain/{path.name}" for path in originals]])


@pytest.mark.corpora
def test_altered_copies_of_real_cries_are_found(corpora, tmp_path):
    folder = shutil.copytree(corpora / "donateacry", tmp_path / "repackaged", copy_function=shutil.copyfile)
    (folder / "new").mkdir()
    rng, clips = np.random.default_rng(2026), find_audio(folder)
    planted = {
        altered_copy(clips[row], folder / "new" / f"{uuid.UUID(bytes=rng.bytes(16))}-1-1-m-04-hu", rng): clips[row]
        for row in rng.choice(len(clips), 50, replace=False)
    }
    audit = cry.audit(data=folder)
    groups = {folder / clip.clip: clip.group for clip in audit.report.findings.duplicates.itertuples()}
    found = sum(copy in groups and groups[copy] == groups.get(original) for copy, original in planted.items())
    assert audit.duplicate_groups == found >= 45


@pytest.mark.corpora
def test_no_two_recordings_of_emodb_are_joined(corpora):
    assert load_corpus(corpora / "emodb").clips["recording"].nunique() == 535
