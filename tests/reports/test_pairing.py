"""Runs on different versions of a corpus, made of the two tables that they log."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, r2_score

from cry_experiments.data.labels import find_unit
from cry_experiments.reports.pairing import Pairing
from cry_experiments.reports.run_record import RunRecord, RunTags
from feature_store.runtime.files import short_digest


@dataclass(frozen=True)
class Logged(RunRecord):
    table: pd.DataFrame
    tuning = None

    def artifact(self, name):
        return None

    def curves(self, names):
        return pd.DataFrame()

    @property
    def predictions(self):
        return self.table.drop(columns="audio_sha256")

    @property
    def manifest(self):
        return None if "released" in self.params else self.table[["clip", "label", "subject", "audio_sha256"]]


def clips(infants=10, seed=0, sound=""):
    """Four clips of each infant, with random answers."""
    rows = np.arange(4 * infants)
    p_pain = np.random.default_rng(seed).random(len(rows))
    table = pd.DataFrame({"clip": [f"{row}.wav" for row in rows], "subject": [f"baby{row // 4}" for row in rows]})
    table = table.assign(audio_sha256=[short_digest([sound, int(row)]) for row in rows], part="cv", fold=rows // 4 % 3)
    table["group"] = table.groupby("subject")["audio_sha256"].transform("min").str[:12]
    answers = {"predicted": np.where(p_pain > 0.5, "pain", "hunger"), "p_hunger": 1 - p_pain, "p_pain": p_pain}
    return table.assign(label=np.where(rows % 2, "pain", "hunger"), **answers)


def pair(old, new, old_params=None, new_params=None):
    runs = []
    for started, (name, table, params) in enumerate([("old", old, old_params), ("new", new, new_params)]):
        tags = RunTags(corpus=name, split="subject", unit=find_unit(table))
        runs.append(Logged(name, name, started, "FINISHED", tags, {"features": "mfcc", **(params or {})}, {}, table))
    return Pairing(runs), *runs


def test_clips_are_paired_by_their_audio_and_scored_by_todays_labels():
    before, after = clips(10), clips(12, seed=1)[4:]
    after = after.assign(clip="renamed/" + after["clip"].to_numpy()[::-1])
    after.loc[[4, 6], "label"] = "pain"
    pairing, old, new = pair(before, after.sample(frac=1, random_state=0))

    assert (pairing.find_obstacle(old), pairing.describe_shared()) == (None, "36 held-out clips of 9 subjects")
    today = after["label"].loc[4:39]
    for run, table in [(old, before), (new, after)]:
        expected = balanced_accuracy_score(today, table["predicted"].loc[4:39])
        assert pairing.scores(run).counts.score == pytest.approx(expected)
    assert pairing.list_changes()["change"].value_counts().to_dict() == {"added": 8, "removed": 4, "relabelled": 2}
    (note,) = pairing.notes()
    assert all(
        text in note
        for text in ("2 whole subjects (baby10, baby11)", "1 whole subject (baby0)", "from 'hunger' to 'pain'")
    )


def test_repeating_an_old_run_does_not_bring_its_labels_back():
    corrected, mistaken = clips(), clips()
    mistaken.loc[[1, 5], "label"] = "hunger"
    pairing, _, repeated = pair(corrected, mistaken, new_params={"manifest": "first-run/manifest.csv"})
    assert pairing.scores(repeated).predictions["label"].tolist() == corrected["label"].tolist()


def test_no_answer_counts_that_was_trained_on_or_tested_or_whose_infant_a_fit_knew():
    before, after = clips(), clips(seed=1)
    before.loc[before["subject"] == "baby0", "part"] = "train"
    after.loc[after["subject"] == "baby1", "part"] = "test"
    after.loc[after["subject"] == "baby3", ["subject", "group", "fold"]] = after.loc[
        8, ["subject", "group", "fold"]
    ].tolist()
    pairing, old, _ = pair(before, after)
    assert set(pairing.scores(old).predictions["subject"]) == {f"baby{number}" for number in range(4, 10)}
    assert "Not paired, although every run had them: 16 clips" in pairing.notes()[-1]


def test_segments_are_pooled_to_the_recordings_that_another_run_took_whole():
    halves = [clips(seed=seed) for seed in (1, 2)]
    segments = pd.concat(
        half.assign(clip=half["clip"] + f"@{start}-9", audio_sha256=half["audio_sha256"] + f":{start}-9")
        for start, half in enumerate(halves)
    )
    pairing, _, new = pair(clips(), segments.reset_index(drop=True), new_params={"window": "1"})
    pooled = np.where(halves[0]["p_pain"] + halves[1]["p_pain"] > 1, "pain", "hunger")
    assert pairing.scores(new).counts.score == pytest.approx(balanced_accuracy_score(clips()["label"], pooled))
    assert (pairing.describe_shared(), len(pairing.list_changes())) == ("40 held-out recordings of 10 subjects", 0)


def test_a_label_of_the_infant_is_scored_by_infant():
    before, after = (
        table.assign(label=np.where(table.index // 4 % 2, "pain", "hunger")) for table in (clips(), clips(12))
    )
    pairing, old, _ = pair(before, after)
    infants = before.groupby("subject").agg(label=("label", "first"), p_pain=("p_pain", "mean"))
    expected = balanced_accuracy_score(infants["label"] == "pain", infants["p_pain"] > 0.5)
    assert (len(pairing.scores(old).predictions), pairing.scores(old).counts.score) == (10, pytest.approx(expected))


def test_numbers_are_scored_against_todays():
    before = clips().assign(label=np.arange(40.0), predicted=np.arange(40.0) + 3, baseline=20.0).filter(regex="^(?!p_)")
    after = before.assign(label=before["label"].replace(0, 30))
    pairing, old, _ = pair(before, after)
    assert pairing.scores(old).counts.score == pytest.approx(r2_score(after["label"], before["predicted"]))


def test_classes_may_be_spelt_otherwise():
    before = clips().replace("pain", "Pain").rename(columns={"p_pain": "p_Pain"})
    pairing, old, new = pair(before, clips(11))
    assert (pairing.find_obstacle(), pairing.scores(old).score) == (None, pairing.scores(new).score)


@pytest.mark.parametrize(
    ("after", "params", "obstacle"),
    [
        (clips(4), {}, "5 subjects are needed"),
        (clips(20)[44:], {}, "36 held-out clips of 9 subjects, under half of the 80"),
        (clips(20, sound="other"), {}, "0 held-out clips"),
        (clips(24).query("label == 'hunger' or index > 80"), {}, "the class 'pain' needs"),
        (clips(20).assign(p_tired=0.0), {}, "predict other things"),
        (clips(20), {"label": "cause"}, "predict other things"),
        (clips(20), {"group": "site"}, "by subject, and by site"),
    ],
)
def test_what_cannot_be_paired(after, params, obstacle):
    pairing, old, _ = pair(clips(20), after, new_params=params)
    assert obstacle in pairing.find_obstacle(reference=old)


def test_a_run_without_a_manifest_pairs_by_name_but_not_with_other_audio_or_by_row_numbers():
    released = {"released": ""}
    moved = clips(12).assign(clip="pain/" + clips(12)["clip"])
    pairing, *_ = pair(clips(), moved, released)
    assert (pairing.describe_shared(), "by name" in pairing.notes()[-1]) == ("40 held-out clips of 10 subjects", True)

    rows = clips().assign(clip=[f"row {row}" for row in range(40)])
    for before, after in [(clips(), clips(sound="other")), (rows, rows)]:
        assert "0 held-out clips" in pair(before, after, released)[0].find_obstacle()
