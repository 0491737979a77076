"""Labelling without a browser: the stretches, the decisions' store, the figures, and raters' rows as a corpus."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import av
import numpy as np
import pandas as pd
import pytest
import requests
from sklearn.metrics import cohen_kappa_score

from cry_experiments.config import Config
from cry_experiments.data.agreement import measure_agreement
from cry_experiments.data.corpus import read_labelled_clips
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.labelled_folder import read_decisions, save_decision
from cry_experiments.data.marks.given_segments import read_marked_cries
from cry_experiments.data.marks.heard_stretches import keep_heard_cries
from cry_experiments.data.named.synthetic import write_wav
from cry_experiments.data.raters import tidy_ratings
from cry_experiments.data.readers import read_corpus
from cry_experiments.data.sources import locate
from cry_experiments.data.stretches import MAX_SECONDS, Stretches
from cry_experiments.evaluation.heard_sample import HeardSample
from cry_experiments.web.labelling import Labelling
from cry_experiments.web.server import Site
from feature_store.audio import SAMPLE_RATE, Excerpt, Span, decode
from feature_store.errors import InputError
from feature_store.segmenters.cries import Cries
from tests.pages import parts_of
from tests.sounds import SOUNDS, ward
from tests.web.test_server import serving


def write_tables(folder, seconds, episodes, infants="ab"):
    """The tables of `cry segment`, with the same episodes for each infant."""
    recordings = pd.DataFrame({"file": [str(folder / f"{name}.wav") for name in infants], "subject": list(infants)})
    recordings.assign(seconds=seconds).to_csv(folder / "recordings.csv", index=False)
    rows = recordings.merge(pd.DataFrame(episodes, columns=["start", "end", "score"]), how="cross")
    rows.to_csv(folder / "episodes.csv", index=False)
    return recordings


@pytest.fixture
def folder(tmp_path):
    """Two recordings of 12 s. Each has two episodes, and a cry from 5 to 6 s that was missed."""
    recordings = write_tables(tmp_path, 12, [(0, 3, 0.9), (9, 12, 0.7)])
    recordings.assign(label_file=["a.txt", "b.txt"], site=["north", "south"]).to_csv(
        tmp_path / "manifest.csv", index=False
    )
    rng = np.random.default_rng(0)
    for name in "ab":
        samples = 0.001 * rng.normal(size=12 * SAMPLE_RATE)
        samples[5 * SAMPLE_RATE :][:8000] += 0.1 * SOUNDS["pain"][0](rng)[:8000]
        write_wav(tmp_path / f"{name}.wav", samples)
        (tmp_path / f"{name}.txt").write_text("1\t2\tcry\n10\t11\tcry\n")
    return tmp_path


def decide(folder, *decisions):
    for name, start, end, rater, label in decisions:
        stretch = pd.DataFrame({"file": [str(folder / f"{name}.wav")], "start": start, "end": end, "subject": name})
        save_decision(folder, stretch, rater, label)


def read(data, **options):
    config = Config.parse({"data": str(data), **options})
    return read_labelled_clips(locate(data), config, FeatureSpec.of(config, None))


@pytest.fixture
def page_of():
    """Starts a server for a folder, and gives a function that posts to it."""

    def start(folder, classes=()):
        address = servers.enter_context(serving(site=Site(routes=Labelling.open(folder, classes, None).routes)))
        return lambda route, **fields: requests.post(f"{address}/labelling/{route}", json=fields, timeout=60)

    with ExitStack() as servers:
        yield start


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.wav", "pcm_s16le"), ("a.flac", "flac"), ("a.mp3", "libmp3lame"), ("a.m4a", "aac"), ("a.webm", "libopus")],
)
def test_seeking_gives_the_sound_that_decoding_does(name, codec, tmp_path):
    samples = ward(np.random.default_rng(0), 6)[0]
    with av.open(tmp_path / name, "w") as container:
        stream = container.add_stream(codec, rate=SAMPLE_RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
        frame.sample_rate = SAMPLE_RATE
        frame.pts = 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    whole = decode(tmp_path / name)
    for start, end in [(0, 1.5), (3.5, 6)]:
        excerpt = Excerpt(tmp_path / name, Span(start, end), len(whole) / SAMPLE_RATE).read_all()
        assert len(excerpt) == pytest.approx((end - start) * SAMPLE_RATE, abs=320)
        lag = np.correlate(whole, excerpt[:16000], "valid").argmax() / SAMPLE_RATE
        assert lag == pytest.approx(start, abs=0.02)  # one frame of the detector


def test_a_days_sample_hides_which_stretches_were_found_and_the_doubtful_follow(tmp_path):
    rng = np.random.default_rng(0)
    episodes = [(start, start + rng.uniform(1, 40), rng.random()) for start in range(100, 80_000, 800)]
    write_tables(tmp_path, 86_400, [*episodes, (81_000, 84_600, 1)])
    stretches = Stretches.of(tmp_path)
    queue = stretches.queue.assign(length=stretches.queue["end"] - stretches.queue["start"])
    sample, rest = queue[:100], queue[100:]

    assert stretches.sample == 100
    assert stretches.found_seconds + stretches.other_seconds == pytest.approx(2 * 86_400)
    assert queue["length"][queue["found"]].sum() == pytest.approx(stretches.found_seconds, abs=0.5)
    assert queue["length"].max() <= MAX_SECONDS + 0.001
    assert 35 < sample["found"].sum() < 65
    assert np.ptp(sample.groupby("found")["length"].median()) < 1
    assert rest["found"].all()
    assert rest["start"].iloc[-1] >= 81_000 > rest["start"].iloc[0]
    assert list(Stretches.of(tmp_path, 300).queue.index[:100]) == list(sample.index)


def test_the_figures_weight_each_stratum_and_count_only_the_sample_as_far_as_it_was_heard(tmp_path):
    write_tables(tmp_path, 10_000, [(start, start + 10, 1) for start in range(0, 10_000, 100)])
    stretches = Stretches.of(tmp_path)
    queue = stretches.queue.reset_index(names="item").assign(rater="A")

    def estimate(rows, is_cry):
        return HeardSample.of(stretches, tidy_ratings(rows.assign(label=np.where(is_cry, "cry", "no cry"))))

    sample = queue[:100]
    n_found = sample["found"].sum()
    perfect = estimate(sample, sample["found"])
    assert perfect.precision == pytest.approx((1, 0.025 ** (1 / n_found), 1), abs=0.005)
    assert perfect.crying_seconds.value == 2000
    assert perfect.crying_seconds.high == pytest.approx(2000 + 18_000 * (1 - 0.025 ** (1 / (100 - n_found))), rel=0.03)

    one_miss = estimate(sample, sample["found"] | (sample.index == sample["found"].idxmin()))
    assert one_miss.recall.value == pytest.approx(2000 / (2000 + 18_000 / (100 - n_found)))
    assert estimate(queue, queue["found"] & (queue.index < 100)) == perfect
    assert estimate(sample.drop(40), sample["found"].drop(40)).heard == 40

    one_infant_wrong = estimate(sample, sample["found"] & (sample["subject"] == "a"))
    assert one_infant_wrong.precision.high - one_infant_wrong.precision.low > 0.8
    unsure = HeardSample.of(stretches, tidy_ratings(sample.assign(label=["unsure"] * 50 + ["cry"] * 50)))
    assert (unsure.unsure, unsure.precision.value) == (50, 1)
    assert unsure.precision.low < 0.6


def test_kappa_is_scikit_learns_and_its_interval_is_over_infants():
    rng = np.random.default_rng(0)
    first = rng.choice(["pain", "hunger", "no cry"], 120)
    second = np.where(np.arange(120) < 30, rng.choice(["pain", "tired"], 120), first)

    def agreement(answers, subjects):
        rows = pd.DataFrame({"item": range(120), "subject": subjects})
        ratings = pd.concat([rows.assign(rater="A", answer=first), rows.assign(rater="B", answer=answers)])
        return measure_agreement(ratings)[0]

    spread = agreement(second, np.arange(120) % 8)
    bunched = agreement(second, np.arange(120) // 15)
    assert spread.kappa == pytest.approx(cohen_kappa_score(first, second), abs=1e-12)
    assert bunched.low < spread.low < spread.kappa < spread.high < bunched.high
    assert agreement(first, np.arange(120) % 8).low < 0.97


def test_raters_decide_at_once_undo_and_see_nothing_of_each_other(folder, page_of):
    ask = page_of(folder, ["=pain", "../Schmerz ü"])
    raters = ["007", "=Zoë, <b>"]

    def label_all(rater, label):
        turn = ask("next", rater=rater).json()
        while turn["stretch"]:
            turn = ask("decide", rater=rater, stretch=turn["stretch"], label=label).json()
        return turn

    with ThreadPoolExecutor(2) as threads:
        last, _ = threads.map(label_all, raters, ["=pain", "../Schmerz ü"])
    counts = read_decisions(folder).groupby(["rater", "label"]).size().to_dict()
    assert counts == {("007", "=pain"): last["total"], ("=Zoë, <b>", "../Schmerz ü"): last["total"]}
    assert ",=" not in (folder / "labels.csv").read_text(encoding="utf-8")

    ask = page_of(folder)
    stretch = last["last"]["item"]
    assert ask("decide", rater="007", stretch=stretch).json()["stretch"] == stretch
    assert ask("next", rater="third").json()["done"] == 0
    assert ask("figures", rater="third").json()["disagreements"] == []
    assert len(ask("figures").json()["disagreements"]) == last["total"] - 1
    assert parts_of(ask("sound", stretch=stretch))["facts"]["cries"] == []

    good = {"rater": "A", "stretch": stretch, "label": "=pain"}
    for bad in [{"rater": "NA"}, {"rater": "Consensus"}, {"stretch": "../a.wav"}, {"label": "other"}]:
        assert ask("decide", **good | bad).status_code == 422
    (folder / "labelling.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="format version 2"):
        read(folder)


def test_a_labelled_folder_is_a_corpus_of_what_is_decided(folder):
    decide(
        folder,
        *[("a", 0, 3, "A", "pain"), ("a", 0, 3, "B", "cry, class unsure")],
        *[("a", 9, 12, "A", "pain"), ("a", 9, 12, "B", "hunger")],
        *[("b", 0, 3, "A", "no cry"), ("b", 0, 3, "B", "pain"), ("b", 0, 3, "consensus", "hunger")],
        *[("b", 3, 6, "A", "unsure"), ("b", 9, 12, "A", "no cry")],
    )
    corpus = read(folder)
    assert corpus.clips[["span", "label", "subject", "metadata/site"]].to_numpy().tolist() == [
        [(0, 3), "pain", "a", "north"],
        [(0, 3), "hunger", "b", "south"],
    ]
    assert dict(corpus.skipped) == {
        "a.wav@9.00-12.00": "its raters disagree: hunger or pain",
        "b.wav@3.00-6.00": "unsure: no rater gave a class",
        "b.wav@9.00-12.00": "no cry: its raters heard none",
    }
    assert list(read(folder, classes="pain,no cry").clips["label"]) == ["pain", "no cry"]


def test_a_row_of_totals_is_no_decision(folder):
    decide(folder, ("a", 0, 3, "1", "pain"), ("b", 9, 12, "2", "hunger"))
    with (folder / "labels.csv").open("a") as file:
        file.write("Total,9,15,,,3\n")
    assert list(read_decisions(folder)["rater"]) == ["1", "2"]
    assert list(read(folder).clips["label"]) == ["pain", "hunger"]


def test_a_detector_is_given_only_what_was_heard(folder):
    decide(
        folder,
        *[("a", 0, 3, "A", "pain"), ("a", 0, 3, "B", "hunger"), ("a", 3, 7, "A", "pain"), ("a", 9, 12, "A", "no cry")],
        *[("b", 0, 3, "A", "no cry"), ("b", 0, 3, "B", "pain"), ("b", 9, 12, "A", "unsure")],
    )
    marked = keep_heard_cries(read_marked_cries(read_corpus(folder), None), folder, Cries())
    assert marked.clips["heard"].tolist() == [[(0, 7), (9, 12)]]
    assert np.ravel(marked.clips["cries"].item()) == pytest.approx([1, 2, 5, 5.5], abs=0.15)
    assert "disagree on whether there is a cry: 1" in marked.notes[0]


def test_any_manifest_may_have_a_row_for_each_rater(folder):
    for name in "ab":
        (folder / f"{name}.txt").unlink()

    def read_rows(text, **options):
        (folder / "rated.csv").write_text(text)
        return read(folder / "rated.csv", **options)

    whole = read_rows("File;Label;Subject;Rater\na.wav;pain;;1\na.wav;Pain;s1;2\nb.wav;pain;s2;1\nb.wav;hunger;s2;2\n")
    assert whole.clips[["clip", "subject"]].to_numpy().tolist() == [["a.wav", "s1"]]
    assert whole.skipped == [("b.wav", "its raters disagree: hunger or pain")]
    assert "Cohen's kappa of 1 and 2 is 0.000" in whole.notes[1]

    rows = "a.wav,1,2,pain,A\na.wav,1.1,2.0,pain,B\na.wav,3,4,pain,A\na.wav,3.1,4,hunger,B\na.wav,5,6,hunger,B\n"
    segments = read_rows("file,start,end,label,annotator\n" + rows)
    assert list(segments.clips["span"]) == [(1, 2), (5, 6)]

    scores = read_rows(
        "file,score,rater\na.wav,2,A\na.wav,5,B\nb.wav,1,A\nb.wav,,B\n", label="score", task="regression"
    )
    assert list(scores.clips["label"]) == [3.5, 1]
