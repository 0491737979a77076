import numpy as np
import pandas as pd
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

from cry_experiments.config import Config
from cry_experiments.data.groups import subject_key
from cry_experiments.splitting.folds import TEST, make_folds
from feature_store.errors import InputError
from tests.support import clip_table

BALANCED = [(f"s{subject}", label) for subject in range(10) for label in "ab"]


def split(clips, **options):
    return make_folds(clips, Config.parse(options))


@given(
    st.lists(st.tuples(st.integers(0, 25), st.sampled_from("aabbc"), st.integers(0, 150)), min_size=25, max_size=70),
    st.sampled_from(["subject", "clip"]),
    st.integers(2, 7),
    st.sampled_from([None, 0.3]),
)
def test_nothing_is_on_both_sides_and_order_and_seed_change_nothing(rows, by, folds, test_size):
    audio = [f"{label}{sound}" for _, label, sound in rows]
    clips = clip_table([(f"s{subject}", label) for subject, label, _ in rows], audio=audio)
    try:
        made = split(clips, split=by, folds=folds, test_size=test_size)
    except InputError:
        reject()
    for fold in [*made.numbers, TEST]:
        training, held_out = made.training(fold), made.held_out(fold)
        assert set(held_out["label"]) <= set(training["label"])
        for column in ["audio", "subject"] if by == "subject" else ["audio"]:
            assert set(training[column]).isdisjoint(held_out[column])
    shuffled = split(clips.sample(frac=1, random_state=0), split=by, folds=folds, test_size=test_size, seed=7)
    assert shuffled.clips["fold"].sort_index().equals(made.clips["fold"])
    assert shuffled.fingerprint == made.fingerprint


def test_a_class_with_one_subject_trains_and_is_named_and_one_with_two_is_scored():
    made = split(clip_table([*BALANCED, ("s0", "lone"), ("s0", "lone"), ("s1", "pair"), ("s2", "pair")]))
    scored = pd.concat(map(made.held_out, made.numbers))
    assert scored["label"].value_counts().to_dict() == {"a": 10, "b": 10, "pair": 2}
    assert sum("lone" in set(made.training(fold)["label"]) for fold in made.numbers) == 4
    assert "Class 'lone' has one subject" in made.notes[0]


def test_rare_classes_are_spread_over_the_folds():
    made = split(clip_table([(f"s{number}", "rare" if number < 5 else "common") for number in range(100)]))
    assert pd.crosstab(made.clips["label"], made.clips["fold"]).to_numpy().tolist() == [[19] * 5, [1] * 5]


def test_one_fold_is_the_first_of_the_usual_ones():
    one, five = split(clip_table(BALANCED), folds=1), split(clip_table(BALANCED))
    assert one.numbers == [1]
    assert one.held_out(1).equals(five.held_out(1))
    assert one.fingerprint != five.fingerprint


def test_test_size_is_a_share_of_subjects():
    assert split(clip_table(BALANCED), test_size=0.3).held_out(TEST)["subject"].nunique() == 3


def test_test_clips_of_training_subjects_are_left_out_and_listed():
    partition = np.where(np.arange(20) >= 15, "test", "development")
    made = split(clip_table(BALANCED, partition=partition))
    assert made.skipped == [("15.wav", "seen in training: its subject is in the training part")]
    assert set(made.held_out(TEST)["subject"]) == {"s8", "s9"}


def test_a_test_part_of_only_training_subjects_stops_the_run():
    with pytest.raises(InputError, match="20 clips left out, seen in training"):
        split(clip_table(BALANCED * 2, partition=["development"] * 20 + ["test"] * 20))


def test_a_test_part_without_subjects_is_taken_as_given_less_its_copies():
    clips = clip_table([("", label) for _, label in BALANCED], partition=["development"] * 14 + ["test"] * 6)
    clips.loc[14, "recording"] = clips.loc[0, "recording"]
    made = split(clips)
    assert (made.kind, list(made.held_out(TEST).index)) == ("given", [15, 16, 17, 18, 19])


def test_subjects_for_only_some_clips_stop_the_run():
    with pytest.raises(InputError, match=r"1 of 21 clips have no subject \(20.wav\)"):
        split(clip_table([*BALANCED, ("", "a")], partition=["test"] * 4 + ["development"] * 17))


def test_given_folds_are_used_once_checked():
    folds = ["2"] * 8 + ["10"] * 12
    assert list(split(clip_table(BALANCED, fold=folds)).clips["fold"]) == [1] * 8 + [2] * 12
    with pytest.raises(InputError, match="several folds: s3"):
        split(clip_table(BALANCED, fold=["2"] * 7 + ["10"] * 13))
    with pytest.raises(InputError, match=r"no fold: 19\.wav"):
        split(clip_table(BALANCED, fold=[*folds[:-1], ""]))


def test_runs_that_score_different_classes_are_not_paired():
    clips = clip_table([*BALANCED, ("s0", "lone")])
    assert split(clips).fingerprint != make_folds(clips, Config(), seen=clips["label"] == "").fingerprint


def test_spellings_that_may_be_one_infant_stay_together():
    assert subject_key("Baby_03") == subject_key("baby3")
    assert len({subject_key(name) for name in ["1_11", "11_1", "10", "1", "100", "0"]}) == 6
    assert len({subject_key(name) for name in ["W3-12", "W3_12", "w3 012", "W3.12", "W03–12"]}) == 1


def test_subjects_that_share_a_recording_are_not_scored_across_given_folds():
    clips = clip_table(BALANCED, fold=["1"] * 10 + ["2"] * 10)
    clips.loc[10, "recording"] = clips.loc[0, "recording"]
    assert [skipped.clip for skipped in split(clips).skipped] == ["10.wav", "11.wav"]
