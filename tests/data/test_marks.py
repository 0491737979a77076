"""Marks from Praat, ELAN and Audacity give the infant's cries, or a message that names the cause."""

import re
import subprocess
import sys

import pytest
from pympi.Elan import Eaf

from cry_experiments.data.marks.label_files import read_marks
from feature_store.errors import InputError
from tests.support import list_clips

CRIES = [(0.1, 0.5), (0.8, 1.2)]
INFANT = [(*span, "cry") for span in CRIES]
MOTHER = [(0.55, 0.75, "hush")]


def textgrid(tiers, short=False):
    lines = ["xmin = 0", "xmax = 2", "tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for name, intervals in tiers.items():
        lines += ["item [1]:", 'class = "IntervalTier"', f'name = "{name}"', "xmin = 0", "xmax = 2"]
        lines.append(f"intervals: size = {len(intervals)}")
        for start, end, text in intervals:
            lines += ["intervals [1]:", f"xmin = {start}", f"xmax = {end}", f'text = "{text}"']
    if short:
        lines = [re.sub(r".* = |tiers\? ", "", line) for line in lines if not line.endswith(":")]
    return "\n".join(['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *lines, ""])


def eaf(tiers):
    document = Eaf()
    for name, annotations in tiers.items():
        document.add_tier(name)
        for start, end, text in annotations:
            document.add_annotation(name, round(1000 * start), round(1000 * end), text)
    return document


def save(path, tiers):
    if path.suffix == ".eaf":
        path.unlink(missing_ok=True)
        eaf(tiers).to_file(str(path))
    elif path.suffix == ".txt":
        rows = [(name, "", start, end, text) for name, marks in tiers.items() for start, end, text in marks]
        path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    else:
        path.write_text(textgrid(tiers))
    return path


@pytest.fixture
def audio(tmp_path):
    (tmp_path / "pain").mkdir()
    (tmp_path / "pain" / "a.wav").touch()
    return tmp_path / "pain" / "a.wav"


def listed(audio, **options):
    return list_clips(audio.parents[1], **options)


def spans(audio, **options):
    return list(listed(audio, **options).clips["span"])


each_format = pytest.mark.parametrize("suffix", [".TextGrid", ".eaf", ".txt"])


@each_format
@pytest.mark.parametrize("pause", ["-", "--", "…", "(.)", "?", "#", "_", " – "])
def test_punctuation_marks_no_cry(audio, suffix, pause):
    save(audio.with_suffix(suffix), {"silences": [INFANT[0], (0.5, 0.8, pause), INFANT[1]]})
    listing = listed(audio)
    assert (list(listing.clips["span"]), set(listing.clips["label"])) == (CRIES, {"pain"})
    assert f"1 mark ({pause.strip()})" in listing.notes[0]


def test_a_recording_with_only_pauses_is_not_taken_whole(audio):
    audio.with_suffix(".txt").write_text("0\t1\t-\n")
    listing = listed(audio)
    assert (len(listing.clips), listing.skipped) == (0, [("pain/a.wav", "no segments: its label file marks none")])


@each_format
def test_the_tier_is_the_infants_or_the_one_asked_for(audio, suffix):
    path = save(audio.with_suffix(suffix), {"MOT": MOTHER, "CHI": INFANT, "Twin": [(1.5, 1.9, "cry")]})
    assert spans(audio) == CRIES
    assert spans(audio, tier="twin") == [(1.5, 1.9)]
    with pytest.raises(InputError, match=r"no tier 'twins'.*MOT, CHI, Twin"):
        spans(audio, tier="twins")
    save(path, {"Anna": MOTHER, "Ben": INFANT})
    with pytest.raises(InputError, match=r"tiers Anna, Ben.*--tier"):
        spans(audio)


@each_format
def test_an_adults_tier_does_not_stand_in_for_a_quiet_infant(tmp_path, suffix):
    assert read_marks(save(tmp_path / f"a{suffix}", {"MOT": [(0.1, 0.5, "1")]})) == []


def test_a_recording_without_the_tier_is_listed_if_others_have_it(audio):
    audio.with_name("b.wav").touch()
    save(audio.with_suffix(".txt"), {"Anna": MOTHER, "Ben": INFANT})
    save(audio.with_name("b.txt"), {"Anna": MOTHER})
    listing = listed(audio, tier="Ben")
    assert (list(listing.clips["span"]), [clip for clip, _ in listing.skipped]) == (CRIES, ["pain/b.wav"])


@pytest.mark.parametrize("short", [False, True])
@pytest.mark.parametrize(
    ("encoding", "change"),
    [
        ("utf-16", str),
        ("utf-8-sig", lambda text: text.replace("\n", "\r\n")),
        ("utf-8", lambda text: text.replace("\n", "\r")),
        ("utf-8", lambda text: text.replace("\n\n", "\n").strip()),
        ("utf-8", lambda text: text.replace("item [", "item[")),
    ],
)
def test_a_textgrid_with_any_numbers_saved_in_any_way(audio, short, encoding, change):
    text = textgrid({"cry": [("-0.25", "5.0E-2", "cry"), ("1e-01", "1.5e+00", "cry")]}, short)
    audio.with_name("A.TEXTGRID").write_bytes(change(text).encode(encoding))
    assert spans(audio) == [(0, 0.05), (0.1, 1.5)]


@pytest.mark.parametrize("short", [False, True])
def test_a_textgrid_that_is_cut_off_anywhere_is_refused(tmp_path, short):
    lines = textgrid({"notes": MOTHER, "cry": INFANT}, short).splitlines()
    for kept in range(len(lines)):
        (tmp_path / "a.TextGrid").write_text("\n".join(lines[:kept]))
        with pytest.raises(InputError, match="cut off"):
            read_marks(tmp_path / "a.TextGrid")


def test_an_elan_file_with_dependent_tiers_empty_annotations_and_no_schema(audio):
    document = eaf({"MOT": MOTHER, "CHI": [(*span, "") for span in reversed(CRIES)]})
    document.add_linguistic_type("kind", "Symbolic_Association", timealignable=False)
    document.add_tier("vcm@CHI", "kind", parent="CHI")
    document.add_ref_annotation("vcm@CHI", "CHI", 900, "cry")
    document.to_file(str(path := audio.with_suffix(".eaf")))
    path.write_text(re.sub(r'xsi:noNamespaceSchemaLocation="[^"]*"', "", path.read_text()))
    assert spans(audio) == CRIES
    assert spans(audio, tier="vcm@CHI") == CRIES[1:]

    path.write_text(path.read_text().replace('TIME_VALUE="550"', ""))
    assert spans(audio) == CRIES
    with pytest.raises(InputError, match="'MOT' has annotations without times"):
        spans(audio, tier="MOT")
    path.write_text(path.read_text()[:-200])
    with pytest.raises(InputError, match=r"a\.eaf is cut off"):
        spans(audio)


@pytest.mark.parametrize("separator", "\t;,")
@pytest.mark.parametrize(
    "text",
    [
        "CHI|CHI|100|500|400|cry\nMOT|MOT|550|750|200|hush\nCHI|CHI|800|1200|400|cry",
        "CHI||0.1|0.5|1\nMOT||0.55|0.75|2\nCHI||0.8|1.2|3",
        "CHI|12|100|500|cry\nMOT|13|550|750|hush\nchi.|12|800|1200|cry",
        "Begin Time - ss.msec|Duration - ss.msec|CHI\n0.1|0.4|cry\n０．８|0.4|cry",
        "CHI|0.1|0.5|0.4|\nCHI|0.8|1.2|0.4|",
        '"#file:///C:/a.eaf -- Monday"\n\n'
        "CHI||00:00:00.100|0.1|100|00:00:00.500|0.5|500|00:00:00.400|0.4|400|cry|a.eaf\n"
        "CHI||00:00:00.800|0.8|800|00:00:01.200|1.2|1200|00:00:00.400|0.4|400|cry|a.eaf",
        "0.1|0.5|0.4|cry\n0.8|1.2|0.4|cry",
        "100|500|400|cry\n800|1200|400|cry",
        "Begin Time - ss.msec|End Time - ss.msec|Duration - ss.msec|MOT|CHI\n"
        "0.1|0.5|0.4||cry\n0.55|0.75|0.2|hush|\n0.8|1.2|0.4||cry",
        "Begin Time - hh:mm:ss.ms|Begin Time - msec|End Time - hh:mm:ss.ms|End Time - msec|default|File\n"
        "00:00:00.100|100|00:00:00.500|500|cry|a.eaf\n00:00:00.800|800|00:00:01.200|1200||a.eaf",
        "Tier|Begin Time - msec|End Time - msec|Annotation\nCHI|100|500|cry\nMOT|550|750|hush\nCHI|800|1200|cry",
        "Selection|View|Begin Time (s)|End Time (s)|Annotation\n1|Waveform|0.1|0.5|cry\n2|Waveform|0.8|1.2|cry",
    ],
)
def test_elans_text_export_in_its_layouts(audio, text, separator):
    audio.with_suffix(".txt").write_text(text.replace("|", separator))
    listing = listed(audio)
    assert (list(listing.clips["span"]), set(listing.clips["label"]), listing.skipped) == (CRIES, {"pain"}, [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("CHI\t\t00:00:00:02\t00:00:00:12\tcry", "line 1: '00:00:00:02'"),
        ("0.1\t0.5\tcry\n#DIV/0!\t1.2\tcry", "line 2"),
        ("CHI\t\t0.1\t0.5\tcry\nCHI\t\t0.8", "line 2"),
        ("Begin Time - msec\tEnd Time - msec\tCHI\tMOT\n100\t500\t\t", "line 2, which has no text"),
    ],
)
def test_an_export_that_cant_be_read_is_named(audio, text, cause):
    audio.with_suffix(".txt").write_text(text)
    with pytest.raises(InputError, match=rf"a\.txt.*{cause}"):
        listed(audio)


def test_a_table_of_notes_is_no_export(audio):
    audio.with_suffix(".txt").write_text("Apgar\t8\t9\t10\n")
    assert "span" not in listed(audio).clips


def test_an_export_may_lie_beside_its_elan_file_while_they_agree(audio):
    save(audio.with_suffix(".eaf"), {"CHI": INFANT})
    save(audio.with_suffix(".txt"), {"CHI": INFANT})
    assert spans(audio) == CRIES
    save(audio.with_suffix(".txt"), {"CHI": INFANT[:1]})
    with pytest.raises(InputError, match="several label files"):
        spans(audio)


@pytest.mark.parametrize("option", [{"segment": "given"}, {"tier": "CHI"}])
def test_asking_for_marks_where_there_are_none_is_refused(audio, option):
    with pytest.raises(InputError, match="needs marks"):
        listed(audio, **option)


@pytest.mark.parametrize(("classes", "labels"), [("cry", ["cry"] * 2), ("cry,hush", ["cry", "cry", "hush"])])
def test_cry_is_a_class_when_it_is_asked_for(audio, classes, labels):
    save(audio.with_suffix(".TextGrid"), {"sounds": INFANT + MOTHER})
    assert list(listed(audio, classes=classes).clips["label"]) == labels


def test_a_full_stop_after_a_mark_makes_no_other_sound(audio):
    audio.with_suffix(".txt").write_text("0.1\t0.5\tcry.\n0.8\t1.2\tPain.\n")
    assert spans(audio) == CRIES


@pytest.mark.parametrize(
    "text",
    [
        "Begin Time - msec,End Time - msec\n100,500\n800,1200",
        "Begin Time - ss.msec,Begin Time - msec,End Time - ss.msec,End Time - msec,Duration - msec\n"
        "0.1,100,0.5,500,400\n0.8,800,1.2,1200,400",
        "Tier,Begin Time - hh:mm:ss.ms,End Time - hh:mm:ss.ms\n"
        "CHI,00:00:00.1,00:00:00.5\nMOT,00:00:00.55,00:00:00.75\nCHI,00:00:00.8,00:00:01.2",
        "tmin,tmax\n0.1,0.5\n0.8,1.2",
        "t_start,t_end\n0.1,0.5\n0.8,1.2",
        "onset,duration\n0.1,0.4\n0.8,0.4",
        "start_ms,duration_ms\n100,400\n800,400",
    ],
)
def test_a_manifests_columns_of_times_are_used(audio, text):
    save_manifest(audio, text)
    assert spans(audio) == CRIES


def save_manifest(audio, times):
    header, *rows = times.splitlines()
    lines = [f"{header},label,File", *(f"{row},pain,pain/a.wav" for row in rows)]
    (audio.parents[1] / "manifest.csv").write_text("\n".join(lines))


@pytest.mark.parametrize("header", ["from,to", "start_sample,end_sample", "time,other"])
def test_other_columns_that_look_like_times_are_named(audio, header):
    name = f"'{header.partition(',')[0]}'"
    save_manifest(audio, f"{header}\n1,5\n8,12")
    with pytest.raises(InputError, match=rf"{name}.*one `start` and one `end`"):
        listed(audio)
    assert len(listed(audio, segment="none").clips) == 1
    save_manifest(audio, f"{header}\n1,5")
    assert name in listed(audio).notes[0]


def test_rows_that_differ_in_no_time_are_listed_twice(audio):
    save_manifest(audio, "tier,time\ngold,morning\nsilver,evening")
    assert listed(audio).skipped == [("pain/a.wav", "listed twice: rows 2, 3; the first is used")]


def test_a_time_of_day_and_a_duration_leave_a_recording_whole(audio):
    save_manifest(audio, "start_time,duration\n14:30,7")
    assert "span" not in listed(audio).clips


def test_a_named_label_file_is_found_in_any_letter_case(audio):
    save(audio.parents[1] / "Marks.eaf", {"CHI": INFANT})
    save_manifest(audio, "Label_File\nmarks.EAF")
    assert spans(audio) == CRIES


def test_what_a_served_model_imports_needs_no_reader_of_text():
    script = "import sys, cry_experiments.common.text, cry_experiments.data.extraction; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"chardet", "praatio", "pympi"} & set(loaded)


@pytest.mark.corpora
def test_real_praat_marks_give_their_cries_and_no_pause(corpora):
    clips = list_clips(corpora / "cry-marks/manifest.csv").clips
    assert (len(clips), clips["label"].nunique()) == (890, 5)
