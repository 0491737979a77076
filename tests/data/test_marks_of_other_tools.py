"""The marks of Raven, classifiers, CHAT, ChildProject and the like are used, named or refused, and never misread."""

import json

import numpy as np
import pandas as pd
import pytest
import soundfile

from feature_store.errors import InputError
from tests.data.test_marks import CRIES, INFANT, eaf, textgrid
from tests.support import list_clips

RAVEN = "Selection|View|Channel|Begin Time (s)|End Time (s)|Low Freq (Hz)|High Freq (Hz)"


@pytest.fixture
def folder(tmp_path):
    """Two recordings of 2 s, each of another class."""
    for name in "ab":
        soundfile.write(tmp_path / f"{name}.wav", np.zeros(16000), 8000)
    (tmp_path / "manifest.csv").write_text("file,label\na.wav,pain\nb.wav,hunger\n")
    return tmp_path


def write(path, text):
    path.write_text(text.replace("|", "\t"), encoding="utf-8")


def cries(folder, clip="a.wav", manifest="manifest.csv", **options):
    """Return the spans of a recording, which must all have its class."""
    clips = list_clips(folder / manifest, **options).clips.query("clip == @clip")
    assert set(clips["label"]) <= {"pain" if clip == "a.wav" else "hunger"}
    return list(clips["span"])


def rttm(*lines):
    return "".join(f"SPEAKER {file} 1 {times} <NA> <NA> {speaker} <NA> <NA>\n" for file, times, speaker in lines)


VOICES = rttm(("a", "0.1 0.4", "KCHI"), ("a", "0.5 0.2", "CHI"), ("a", "0.8 0.4", "KCHI"), ("a", "0 2", "SPEECH"))
LABEL_FILES = [
    (
        "a.Table.1.selections.txt",
        f"{RAVEN}\n1|Waveform 1|1|0.1|0.5|0|9\n1|Spectrogram 1|1|0.1|0.5|0|9\n2|W|1|0.8|1.2|0|9",
    ),
    ("a.txt", f"{RAVEN}|Annotation|Notes\n1|S|1|0.1|0.5|3.0|9.0|cry|loud\n2|S|1|0.8|1.2|3.0|9.0||"),
    ("a.txt", f"{RAVEN}|Call type\n1|S|1|0.1|0.5|3.0|9.0|\n2|S|1|0.8|1.2|3.0|9.0|cry\n3|S|1|1.3|1.4|3.0|9.0|door"),
    ("a.rttm", VOICES),
    ("a.rttm", VOICES.replace(" ", "|")),
    ("a.rttm", VOICES.replace("SPEAKER", "Speaker.", 1) + "NON-SPEECH a 1 1.5 0.2 <NA> noise <NA> <NA> <NA>"),
    ("a.txt", "tmin|tier|text|tmax\n0.1|cry|cry|0.5\n0.5|cry|silent|0.8\n0.6|mother|hush|0.7\n0.8|cry|cry|1.2"),
    ("a.Table", "line|tmin|text|tmax\n1|0.1|cry|0.5\n2|0.8|cry|1.2"),
    ("a.csv", "onset_s,offset_s,label\n0.1,0.5,cry\n0.8,1.2,cry"),
    ("a.csv", "id,start,end,confidence,label\n1,0.1,0.5,0.93,cry\n2,0.8,1.2,0.5,"),
    ("a.tsv", "speaker|start|end|text\nCHI|0.1|0.5|cry\nMOT|0.5|0.8|\nCHI|0.8|1.2|cry"),
    (
        "a.csv",
        "segment_onset,segment_offset,speaker_type,vcm_type,raw_filename\n"
        "100,500,CHI,Y,a.eaf\n500,600,CHI,N,a.eaf\n600,700,FEM,NA,a.eaf\n800,1200,CHI,Y,a.eaf",
    ),
    ("a.csv", "segment_onset,segment_offset,speaker_type,set\n100,500,CHI,vtc\n600,700,FEM,vtc\n800,1200,CHI,vtc"),
    (
        "a.txt",
        "Temps de départ - ss.msec|temps de fin - ss.msec|Durée - ss.msec|CHI|MOT\n"
        "0.1|0.5|0.4|cry|\n0.55|0.75|0.2||chut\n0.8|1.2|0.4|cry|",
    ),
    ("a.txt", "Durée - msec|Temps de départ - msec|CHI\n400|100|cry\n400|800|cry"),
    ("a.txt", "Anfangszeit - msec|Endzeit - msec|MOT|CHI\n100|500||cry\n550|750|psst|\n800|1200||cry"),
    (
        "a.cha",
        "@Begin\n*CHI:|&=cries . \x15100_500\x15\n*MOT:|don't cry . \x15500_600\x15\n*CHI:|0 . \x15600_700\x15\n"
        "*CHI:|cry . \x15700_800\x15\n*CHI:|0 [=! crying] .\n|\x15800_1200\x15\n@End\n",
    ),
]


@pytest.mark.parametrize(("name", "text"), LABEL_FILES)
def test_a_label_file_of_another_tool_gives_the_cries(folder, name, text):
    write(folder / name, text)
    assert cries(folder) == CRIES
    assert not any("not read" in note or "No marks" in note for note in list_clips(folder).notes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Durée|Début|Texte\n0.1|0.5|cry", "line 1: the columns 'Durée, Début, Texte'"),
        ("Alku - ss.msec|Kesto - ss.msec|CHI\n0.1|0.4|cry", "Kesto - ss.msec"),
        ("onset_sample|offset_sample\n100|500", "onset_sample"),
        ("Qui|Durée|Début|Texte\nCHI|0.1|0.5|cry", "Qui"),
        ("1|1.2|1.9|cry", "line 1"),
        ("a|1|1.2|1.6|cry|0.9", "line 1"),
        ("von|wer|was|bis\n0.1|CHI|cry|0.5", "von"),
        (VOICES.replace("SPEAKER", "SPAEKER", 1), "line 1: 'SPAEKER' is no type"),
        ("start_ms|end_ms\n100|500\n800|1,200", "line 3.*thousands"),
        ("segment_onset|segment_offset|speaker_type\n100|500|CHI\n1.200|1.800|CHI", "line 3.*thousands"),
    ],
)
def test_an_unknown_layout_is_refused_without_advice_to_drop_it(folder, text, cause):
    write(folder / "a.txt", text)
    with pytest.raises(InputError, match=rf"a\.txt.*{cause}") as refusal:
        cries(folder)
    assert "--segment none" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "0.01,432.5\n0.02,433.1"),
        ("a.csv", "start,end,f0,energy\n0.0,0.02,432.5,0.1"),
        ("a.txt", "Fed at noon"),
        ("a.json", "[]"),
        ("a.cha", "*CHI:|&=cries ."),
        ("a_labels.txt", "0.1|0.5|cry"),
        ("all.rttm", VOICES),
    ],
)
def test_a_file_that_may_hold_marks_and_is_not_read_is_named(folder, name, text):
    write(folder / name, text)
    listing = list_clips(folder / "manifest.csv")
    assert not listing.is_segmented
    assert name in listing.notes[0]


def test_the_marks_of_a_recording_that_is_not_listed_get_no_note(folder):
    (folder / "c.wav").touch()
    (folder / "c.TextGrid").touch()
    assert list_clips(folder / "manifest.csv").notes == []


def test_marks_made_by_ear_count_before_a_classifiers(folder):
    (folder / "a.TextGrid").write_text(textgrid({"cry": INFANT[:1]}))
    write(folder / "a.rttm", VOICES)
    assert cries(folder) == CRIES[:1]
    assert "a.rttm" in list_clips(folder).notes[0]


def test_a_classifiers_marks_are_said_to_hold_more_than_cries(folder):
    write(folder / "a.rttm", VOICES)
    write(folder / "b.rttm", rttm(("b", "1 1", "KCHI")))
    assert sum("all of an infant's sounds" in note for note in list_clips(folder / "manifest.csv").notes) == 1


def test_one_rttm_file_marks_each_recording_and_another_child_is_not_the_infant(folder):
    write(folder / "b.rttm", rttm(("b", "1 1", "CHI")))
    write(folder / "a.rttm", VOICES)
    assert (cries(folder), cries(folder, "b.wav")) == (CRIES, [])

    write(folder / "all.rttm", VOICES + rttm(("b", "1 1", "KCHI")))
    write(folder / "manifest.csv", "file,label,label_file\na.wav,pain,all.rttm\nb.wav,hunger,all.rttm")
    assert (cries(folder), cries(folder, "b.wav")) == (CRIES, [(1, 2)])


def test_elans_offset_is_that_of_the_recording_among_the_linked_files(folder):
    document = eaf({"cry": INFANT})
    document.add_linked_file("file:///lab/a.mp4", mimetype="video/mp4", time_origin="9000")
    document.add_linked_file("file:///lab/a.wav", time_origin="500")
    document.to_file(str(folder / "a.eaf"))
    assert cries(folder) == [(0.6, 1), (1.3, 1.7)]

    (folder / "a.eaf").rename(folder / "b.eaf")
    with pytest.raises(InputError, match="different offsets"):
        cries(folder)


@pytest.mark.parametrize("short", [False, True])
@pytest.mark.parametrize(
    ("start", "end", "span"), [(1, 3, (0.2, 0.5)), (1, 1.8, (1.2, 1.5)), (1, 9, 0), (-0.5, 1.5, 0)]
)
def test_a_textgrid_that_does_not_start_at_0_goes_by_the_recordings_length(folder, start, end, span, short):
    lines = textgrid({"cry": [(1.2, 1.5, "cry")]}, short).splitlines()
    lines[3:5] = [str(start), str(end)] if short else [f"xmin = {start}", f"xmax = {end}"]
    write(folder / "a.TextGrid", "\n".join(lines))
    if span:
        assert cries(folder) == [span]
    else:
        with pytest.raises(InputError, match=f"runs from {start} to {end} s"):
            cries(folder)


def test_only_chats_codes_for_crying_are_cries(folder):
    others = [(0.6, 0.7, "0."), (1.3, 1.4, "&=laughs."), (1.5, 1.6, "xxx.")]
    eaf({"CHI": [(0.1, 0.5, "&=cries."), (0.8, 1.2, "0 [=! crying]."), *others]}).to_file(str(folder / "a.eaf"))
    eaf({"CHI": others}).to_file(str(folder / "b.eaf"))
    assert (cries(folder), cries(folder, "b.wav")) == (CRIES, [])


@pytest.mark.parametrize("tier", [None, "CHI", "vcm@CHI"])
@pytest.mark.parametrize("text", ["0.", ""])
def test_aclews_y_is_crying(folder, tier, text):
    document = eaf({"CHI": [(0.1, 0.5, text), (0.6, 0.7, text), (0.8, 1.2, text), (1.3, 1.4, text)]})
    document.add_linguistic_type("VCM", "Symbolic_Association", timealignable=False)
    document.add_tier("vcm@CHI", "VCM", parent="CHI")
    for time, code in {200: "Y", 650: "N", 900: "Y", 1350: ""}.items():
        document.add_ref_annotation("vcm@CHI", "CHI", time, code)
    document.to_file(str(folder / "a.eaf"))
    assert cries(folder, tier=tier) == CRIES
    assert list(list_clips(folder, tier=tier, classes="Y,N").clips["label"]) == ["Y", "N", "Y"]


def regions(label, *spans):
    cell = json.dumps([{"start": start, "end": end, "channel": 0, "labels": [label]} for start, end in spans])
    return '"' + cell.replace('"', '""') + '"'


MANIFESTS = [
    f"{RAVEN}|Begin File|File Offset (s)|Label\n"
    "1|S|1|0.1|0.5|3|9|a.wav|0.1|pain\n2|S|1|0.8|1.2|3|9|a.wav|0.8|pain\n3|S|1|3.5|4.0|3|9|b.wav|1.5|hunger",
    "recording_filename,segment_onset,segment_offset,Speaker Type,VCM Type,label\na.wav,1e+02,500,CHI,Y,pain\n"
    "a.wav,500,600,FEM,NA,pain\na.wav,600,700,CHI,L,pain\na.wav,800,1200,CHI,Y,pain\nb.wav,1500,2000,CHI,Y,hunger",
    "file,segment_onset,segment_offset,label\na.wav,100,500,pain\na.wav,800,1200,pain\nb.wav,1500,2000,hunger",
    "file,segment_onset,segment_offset,label\na.wav,0.1,0.5,pain\na.wav,0.8,1.2,pain\nb.wav,1.5,2,hunger",
    "file,start,end,label\na.wav,0 days 00:00:00.100000,0 days 00:00:00.500000,pain\n"
    "a.wav,0 days 00:00:00.8,0 days 00:00:01.2,pain\nb.wav,0 days 00:00:01.5,NaT,hunger",
    f"annotator,audio,id,label\n1,a.wav,1,{regions('pain', *CRIES)}\n1,b.wav,2,{regions('hunger', (1.5, 2))}",
    "file;Inicio - msec;Final - msec;label\na.wav;100;500;pain\na.wav;800;1200;pain\nb.wav;1500;2000;hunger",
    "file;onset;duration;label\na.wav;0,1;0,4;pain\na.wav;0,8;0,4;pain\nb.wav;1,5;0,5;hunger",
]


@pytest.mark.parametrize("text", MANIFESTS)
def test_a_manifest_of_another_tool_gives_the_cries(folder, text):
    write(folder / "manifest.csv", text)
    assert (cries(folder), cries(folder, "b.wav")) == (CRIES, [(1.5, 2)])


@pytest.mark.parametrize("name", ["m.csv", "m.parquet"])
def test_audformats_index_without_an_end_lasts_to_the_files(folder, name):
    def save(starts):
        times = {"start": pd.to_timedelta(starts, "s"), "end": pd.to_timedelta([None, None])}
        table = pd.DataFrame({"file": ["a.wav", "b.wav"], **times, "label": ["pain", "hunger"]})
        table = table.set_index(["file", "start", "end"])
        (table.to_csv if name == "m.csv" else table.to_parquet)(folder / name)

    save([0, 1.5])
    assert list(list_clips(folder / name).clips["span"]) == [(0, 2), (1.5, 2)]
    save([0, 0])
    assert not list_clips(folder / name).is_segmented


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{RAVEN}|Begin File|Label\n1|S|1|0.1|0.5|3|9|a.wav|pain\n2|S|1|2.1|2.5|3|9|b.wav|hunger", "File Offset"),
        ("file,start,end,label\na.wav,#REF!,#REF!,pain", "row 2: '#REF!'"),
        (f"audio,label\na.wav,{regions('pain', (3, 2))}", "row 2.*Label Studio"),
        ('audio,label\na.wav,"{""choices"": [""pain"", ""loud""]}"', "hold JSON"),
    ],
)
def test_a_manifest_whose_marks_cant_be_read_is_refused(folder, text, cause):
    write(folder / "manifest.csv", text)
    with pytest.raises(InputError, match=cause):
        cries(folder)
