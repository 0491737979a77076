import pytest

from cry_experiments.data.erasure import Names, is_ordinary
from cry_experiments.data.subject_search import Entry, Listing, SubjectSearch

DIGEST = "ab12" * 16
NAMES = Names(
    ids=frozenset(["baby1", "7"]),
    ordinary_ids=frozenset(["7"]),
    files=frozenset(["pain/1.wav"]),
    digests=frozenset([DIGEST]),
    kept=frozenset(["old/pain/1.wav"]),
    has_rows=True,
)


@pytest.mark.parametrize(
    ("name", "content", "erased"),
    [
        ("any.csv", "Infant,score\nBaby_01,0.50\nbaby10,0.70\n", "Infant,score\nbaby10,0.70\n"),
        ("any.csv", "clip,x\npain/1.wav@0.00-1.00,7\npain/11.wav,7\n", "clip,x\npain/11.wav,7\n"),
        ("any.csv", f"audio_sha256,x\n{DIGEST}:0.000-1.000,1\n", "audio_sha256,x\n"),
        ("any.csv", f"subject,group,twin\n2,{DIGEST[:12]},baby1\n", "subject,group,twin\n2,forgotten,forgotten\n"),
        ("left.csv", "clip,reason\npain/1.wav,missing\n", "clip,reason\nforgotten,missing\n"),
        ("a.txt", "pain/1.wav, old/pain/1.wav, pain/11.wav", "forgotten, old/pain/1.wav, pain/11.wav"),
        ("a.txt", "7 subjects disagree: 17, 7, 70. 7 folds", "7 subjects disagree: 17, forgotten, 70. 7 folds"),
        ("a.tex", "Subject & UAR \\\\\n7 & 0.5 \\\\\n17 & 0.7 \\\\\n", "Subject & UAR \\\\\n17 & 0.7 \\\\\n"),
        ("pain/1.txt", "0.0\t1.0\tcry\n", None),
        ("pain/2.png", "a picture of another recording", "a picture of another recording"),
        ("scores.png", "a picture", None),
        ("report.html", "a page", None),
        ("cut.parquet", "PAR1", None),
    ],
)
def test_a_file_is_erased_by_its_kind(name, content, erased):
    assert NAMES.erase_file(name, content.encode(), beside=["pain/2.txt"]) == (erased and erased.encode())


def test_numbers_and_the_programs_words_are_ordinary_ids():
    assert [is_ordinary(subject) for subject in ("7", "test", "F1", "baby12", "Ottilie")] == [True] * 3 + [False] * 2


def test_an_infant_who_had_the_id_in_an_earlier_version_keeps_its_rows():
    def version(**sounds):
        return Listing("/ward", {Entry(f"{sound}.wav", "", subject, sound * 64) for subject, sound in sounds.items()})

    first, renumbered, today = version(b1="a", b2="b"), version(b1="a", b9="b", b2="c"), version(b1="a", b9="b")
    search = SubjectSearch("b2", None, today, [first, renumbered], {})
    assert (search.find_names(first), search.digests) == (None, {"c" * 64})
    assert search.find_names(renumbered).files == {"c.wav"}
