import re
import shutil

import pandas as pd
import pytest
import soundfile

from cry_experiments.config import Config
from cry_experiments.data.named.synthetic import generate
from cry_experiments.splitting.folds import choose_split_kind
from feature_store.errors import InputError
from feature_store.runtime.files import file_digest
from tests.support import class_folders, list_clips, load_corpus

INSTALL = "0D1AD73E-4C5E-45F3-85C4-9A3CB71E8856"


def listed(folder, names, **options):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return list_clips(folder, **options)


def test_folders_give_label_and_partition(tmp_path):
    clips = listed(
        tmp_path, ["zip/Train_set/Pain/1.wav", "zip/test/pain /x/2.wav", "zip/val/Pain/3.wav", "zip/test/b/4.wav"]
    )
    assert clips.clips[["label", "partition"]].to_numpy().tolist() == [
        ["Pain", "development"],
        ["b", "test"],
        ["Pain", "test"],
        ["Pain", "development"],
    ]


def test_the_same_infant_in_two_class_folders_is_one_subject(tmp_path):
    names = ["hunger/Baby12_a.wav", "pain/baby12_b.wav", "pain/baby13_a.wav"]
    assert list(listed(tmp_path, names, subject_pattern="^([^_]+)_").clips["subject"]) == ["baby12", "baby12", "baby13"]


def test_a_pattern_with_a_slash_sees_the_path(tmp_path):
    names = ["hunger/b1/1.wav", "pain/b1/1.wav"]
    assert list(listed(tmp_path, names, subject_pattern="/(.+)/").clips["subject"]) == ["b1", "b1"]
    with pytest.raises(InputError, match=r"no subject in 2 names: hunger/b1/1\.wav"):
        listed(tmp_path, names, subject_pattern="(b.)")


@pytest.mark.parametrize(
    ("label", "expected"),
    [("label", ["discomfort", "tired"]), ("sex", ["male", "female"]), ("age", ["to_8_weeks", "to_6_months"])],
)
def test_donateacry_names_need_no_options(tmp_path, label, expected):
    names = [f"discomfort/{INSTALL}-14307-1.0-m-48-ch.wav", f"{INSTALL.lower()}-1.47-1-{INSTALL}-f-26-ti.caf.caf"]
    clips = listed(tmp_path, names, label=label).clips[::-1]
    assert list(clips["label"]) == expected
    assert set(clips["subject"]) == {INSTALL.lower()}


def test_an_unknown_reason_is_no_label(tmp_path):
    listing = listed(tmp_path, [f"{INSTALL}-1-1.0-m-04-dk.3gp", f"{INSTALL}-2-1.0-m-04-hu.3gp"])
    assert list(listing.clips["label"]) == ["hungry"]
    assert listing.skipped[0].reason.startswith("unlabelled")


def test_a_corpus_without_subjects_stops_and_suggests_a_pattern_that_works(cries, tmp_path):
    folder = class_folders(cries, tmp_path / "folders")
    with pytest.raises(InputError, match=r"(?s)`subject` column.*--split clip") as refusal:
        choose_split_kind(listed(folder, []).clips, Config())
    pattern = str(refusal.value).split("'")[1]
    assert load_corpus(folder, subject_pattern=pattern).fingerprint == load_corpus(cries).fingerprint


def test_the_fingerprint_follows_labels_and_subjects_but_not_order_or_location(cries, tmp_path):
    def fingerprint(table):
        table.assign(file=[cries / name for name in table["file"]]).to_csv(tmp_path / "m.csv", index=False)
        return load_corpus(tmp_path / "m.csv").fingerprint

    table = pd.read_csv(cries / "manifest.csv")
    assert fingerprint(table[::-1]) == load_corpus(cries).fingerprint
    changed = [table.assign(**{name: table[name].mask(table.index == 0, "other")}) for name in ("label", "subject")]
    assert len({fingerprint(version) for version in (table, *changed)}) == 3


def test_identical_audio_under_two_labels_is_left_out_and_listed(cries, tmp_path):
    folder = class_folders(cries, tmp_path / "folders")
    original = min((folder / "pain").iterdir())
    soundfile.write(folder / "hunger/copy.flac", *soundfile.read(original, dtype="int16"))
    shutil.copy(max((folder / "pain").iterdir()), folder / "pain/same label.wav")
    corpus = load_corpus(folder)
    assert {clip for clip, _ in corpus.skipped} == {"hunger/copy.flac", f"pain/{original.name}"}
    assert len(corpus.clips) == 102


def test_classes_keeps_those_named_and_refuses_others(cries):
    assert load_corpus(cries, classes="Pain, hunger").classes == ["hunger", "pain"]
    with pytest.raises(InputError, match="Did you mean 'hunger'"):
        load_corpus(cries, classes="hungry,pain")


def test_the_generator_follows_its_seed(tmp_path):
    def digests(name, seed):
        return [
            file_digest(path) for path in sorted(generate(tmp_path / name, {"pain": (3, 2)}, seed=seed).glob("*/*"))
        ]

    assert digests("a", 0) == digests("b", 0) != digests("c", 1)


def test_audio_under_two_labels_still_joins_its_subjects(cries, tmp_path):
    folder = class_folders(cries, tmp_path / "folders")
    original = min((folder / "pain").iterdir())
    shutil.copy(original, folder / "hunger" / max((folder / "hunger").iterdir()).name.replace(".wav", "b.wav"))
    corpus = load_corpus(folder, subject_pattern="^([^_]+)_")
    joined = corpus.clips[corpus.clips["subject"].isin(corpus.conflicting["subject"])]
    assert (joined["subject"].nunique(), joined["group"].nunique()) == (2, 1)


def test_a_flat_folder_is_refused_with_the_patterns_that_read_it(tmp_path):
    names = [
        f"{infant}_{kind}0{take}.wav" for infant in ("AMJ", "BEL", "CAA", "ZEP") for kind in "BD" for take in "123"
    ]
    with pytest.raises(InputError, match="None of the 24 clips has a label") as refusal:
        listed(tmp_path, names)
    first = {role: re.search(f"--{role}-pattern '(.+?)'", str(refusal.value))[1] for role in ("label", "subject")}
    clips = listed(tmp_path, [], label_pattern=first["label"], subject_pattern=first["subject"]).clips
    assert list(clips["subject"] + "_" + clips["label"]) == [name[:5] for name in names]


def test_a_full_stop_makes_no_class(tmp_path):
    assert list(listed(tmp_path, ["pain/1.wav", "pain/2.wav", "Pain./3.wav"]).clips["label"]) == ["pain"] * 3


def test_a_subject_of_two_sexes_gets_a_note(tmp_path):
    listing = listed(tmp_path, [f"{INSTALL}-1-1.0-m-04-hu.3gp", f"{INSTALL}-2-1.0-f-04-hu.3gp"])
    assert "1 subject disagree on `sex`" in listing.notes[-1]
