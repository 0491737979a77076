"""Rebuilds the verifier of the shipped cry detector, and scores that on subjects and sounds that it hasn't heard.

    python -m scripts.fit_detector CORPORA [--validate | --score-only]

CORPORA holds cry-marks, donateacry, emodb, esc10, other-sounds and pain-cries. Nothing is fitted on pain-cries.

The detector's first network is that of release 0.3.0, whose copy of this script has its recipe. The verifier starts
from its weights. Those have heard the validation part of cry-marks, so --validate flatters the F1 scores.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.ndimage import binary_closing, binary_opening

from cry_experiments.data.marks import CRY
from cry_experiments.data.marks.label_files import read_marks
from feature_store.audio import SAMPLE_RATE, Stream
from feature_store.segmenters import network
from feature_store.segmenters.cries import Cries
from feature_store.segmenters.detector import SHIPPED_WEIGHTS, Detector, earlier_detector
from feature_store.segmenters.fitting import MarkedRecording, fit_detector
from feature_store.segmenters.metrics import event_f1, frame_f1
from feature_store.segmenters.spectrogram import FRAME_RATE, mel_filters, power_spectra
from scripts.other_sounds import CRY_HERTZ, SPEECH_HERTZ, beeps, in_a_home, melody, reintoned, siren, sped_up, sung
from tests.sounds import CRIES, OTHERS, boundaries_within, cry_at, demo_cry, ward

STEPS = 3000
LEARNING_RATE = 2.5e-3
SHARES = {
    "cry-marks": 0.38,
    "baby_cry": 0.05,
    "emodb": 0.04,
    "esc10 voices": 0.07,
    "esc10 others": 0.03,
    "child_speech": 0.08,
    "adult_speech": 0.02,
    "singing": 0.08,
    "music": 0.02,
    "animal": 0.03,
    "sung speech": 0.1,
    "generated wards": 0.06,
    "generated clips": 0.01,
    "generated others": 0.03,
}
"""How often training draws from each source."""
N_GENERATED = 100
"""How many recordings each generated source has."""
VOICES = ("rooster", "dog_bark", "person_sneeze")
SPEECH = ("emodb", "child_speech", "adult_speech")
EMODB_PARTS = {"11": "validation", "14": "validation", "12": "test", "13": "test", "15": "test", "16": "test"}
ESC10_PARTS = {4: "validation", 5: "test"}
OTHER_PARTS = {"nit-song070": "validation", "sms-tools": "validation", "vocadito": "test"}
SHARE_ALIKE = "^(?:scratch|jamendolyrics|asterisk-moh)/|^mod-sounds/(?:duck|loon|toucan|trumpeter)"
"""The files of other-sounds under CC BY-SA. They are only tested on, so that their terms don't pass to the weights."""


def list_clips(corpora: Path) -> pd.DataFrame:
    """Return each clip's `path`, `part`, `marks` if it has any, and `source`, which is the kind of sound."""
    marked, emodb, esc10, pain, other = (
        pd.read_csv(corpora / name / "manifest.csv", dtype={"subject": str}).assign(corpus=name)
        for name in ("cry-marks", "emodb", "esc10", "pain-cries", "other-sounds")
    )
    marked["marks"] = [
        [mark.span for mark in read_marks(corpora / "cry-marks" / name) or () if mark.text == CRY]
        for name in marked["label_file"]
    ]

    marked["part"] = deal_subjects(marked)
    pain["part"] = "test"
    emodb["part"] = emodb["subject"].map(EMODB_PARTS).fillna("train")
    esc10["part"] = esc10["fold"].map(ESC10_PARTS).fillna("train")
    other["part"] = other["source"].map(OTHER_PARTS).fillna("train")
    other.loc[other["source"] == "speechocean762", "part"] = deal_subjects(other)
    other.loc[other["file"].str.contains(SHARE_ALIKE), "part"] = "test"

    kinds = {"baby_cry": "baby_cry"} | dict.fromkeys(VOICES, "esc10 voices")
    esc10["source"] = esc10["label"].map(kinds).fillna("esc10 others")
    other["source"] = other["kind"].replace({"laughter": "animal", "other": "animal"})
    clips = pd.concat([marked, emodb, esc10, pain, other], ignore_index=True)
    clips["source"] = clips["source"].fillna(clips["corpus"])
    return clips.assign(path=[corpora / clip.corpus / clip.file for clip in clips.itertuples()])


def deal_subjects(clips: pd.DataFrame) -> pd.Series:
    """Return each clip's part: a fifth of the subjects are for validation, and a fifth for the test."""
    fifths = pd.factorize(clips["subject"], sort=True)[0] % 5
    return pd.Series(np.array(["train", "train", "train", "validation", "test"])[fifths], clips.index)


def loud_stretches(samples: np.ndarray) -> np.ndarray:
    """Return the spans within 22 dB of the loudest frame. They stand in for marks in a clip that is all crying."""
    power = (np.concatenate(list(power_spectra([samples]))) @ mel_filters()).mean(axis=1)
    tenth = np.ones(FRAME_RATE // 10)
    loud = np.pad(power > power.max() * 10**-2.2, len(tenth))
    loud = binary_opening(binary_closing(loud, tenth), tenth)[len(tenth) : -len(tenth)]
    return np.flatnonzero(np.diff(loud, prepend=False, append=False)).reshape(-1, 2) / FRAME_RATE


def excerpt(samples: np.ndarray, seconds: float, rng: np.random.Generator) -> np.ndarray:
    length = int(seconds * SAMPLE_RATE)
    start = rng.integers(max(len(samples) - length, 0) + 1)
    return samples[start : start + length]


def altered_versions(samples: np.ndarray, source: str, rng: np.random.Generator) -> list[np.ndarray]:
    """Return a clip as other voices might have made it. Sounds that are no cry are mostly raised to a cry's pitch."""
    if source in ("cry-marks", "baby_cry"):
        return [samples, reintoned(samples, CRY_HERTZ, rng.uniform(350, 550), 1)]
    if source in SPEECH:  # as one talks to an infant
        lilting = reintoned(excerpt(samples, 6, rng), SPEECH_HERTZ, rng.uniform(250, 430), rng.uniform(1, 2.2))
        return [excerpt(samples, 8, rng), *(sped_up(voice, rng.uniform(1, 1.4)) for voice in (samples, lilting))]
    if source == "singing":
        return [sped_up(excerpt(samples, 10, rng), factor) for factor in (1, 1.1, 1.25, 1.4, 1.6, 1.9)]
    if source in ("esc10 voices", "animal", "music"):
        return [samples[::-1], sped_up(samples, 0.75), sped_up(samples, 1.3)]
    return []


def real_recordings(clips: pd.DataFrame) -> Iterator[tuple[str, MarkedRecording]]:
    """Yield the corpora's clips and altered versions of them, each with its source."""
    for clip in clips.itertuples():
        rng = np.random.default_rng(clip.Index)
        samples = np.concatenate(list(Stream(clip.path)))
        if clip.source == "cry-marks":
            cries = np.reshape(clip.marks, (-1, 2))
        else:
            # Many clips are padded with silence, which would fill most excerpts.
            samples = samples[: np.flatnonzero(np.abs(samples) > 1e-3 * np.abs(samples).max())[-1]]
            cries = loud_stretches(samples) if clip.source == "baby_cry" else np.empty((0, 2))

        yield clip.source, MarkedRecording([samples], cries)
        for version in altered_versions(samples, clip.source, rng):
            yield clip.source, MarkedRecording([in_a_home(version, rng)], cries * len(version) / len(samples))
        if clip.source in SPEECH:
            for _ in range(1 if clip.source == "emodb" else 2):
                yield "sung speech", MarkedRecording([in_a_home(sung(excerpt(samples, 4, rng), rng), rng)])


def generated_recordings() -> Iterator[tuple[str, MarkedRecording]]:
    """Yield generated wards with cries and without, and clips of one generated cry."""
    rng = np.random.default_rng(1000)
    cries = (*CRIES, *CRIES, *cry_at(360), *cry_at(560))
    for _ in range(N_GENERATED):
        samples, spans = ward(rng, 15, cries)
        yield "generated wards", MarkedRecording([samples], spans)
        samples, _ = ward(rng, 12, (), (*OTHERS, melody, melody, siren, beeps))
        yield "generated others", MarkedRecording([samples], ())
        samples = demo_cry(rng)
        yield "generated clips", MarkedRecording([samples], [(0, len(samples) / SAMPLE_RATE)])


def fit(clips: pd.DataFrame) -> Detector:
    """Fit a verifier on these clips and on generated sounds, drawing from each source by its share."""
    torch.set_num_threads(1)  # the order of sums, and so the weights, would depend on the number of cores
    sourced = [*real_recordings(clips), *generated_recordings()]
    sizes = Counter(source for source, _ in sourced)
    recordings = [recording._replace(weight=SHARES[source] / sizes[source]) for source, recording in sourced]
    first = earlier_detector()
    fitted = fit_detector(recordings, with_verifier(first), steps=STEPS, learning_rate=LEARNING_RATE)
    return Detector(fitted.weights | first.weights)


def with_verifier(detector: Detector) -> Detector:
    """Add a verifier that starts as a copy of the detector. Its further layers start small and random."""
    rng = np.random.default_rng(0)
    verifier = dict(detector.weights)
    for name, shape in network.VERIFIER_SHAPES.items():
        if name in verifier:
            continue
        if len(shape) == 1:
            verifier[name] = np.zeros(shape)
        else:
            gain = 1 if name.startswith("evidence") else 0.1
            verifier[name] = rng.normal(scale=gain / np.sqrt(shape[1]), size=shape)
    return Detector(detector.weights | {network.VERIFIER + name: array for name, array in verifier.items()})


def score(cries: Cries, clips: pd.DataFrame) -> dict[str, float]:
    """Return the F1 scores on the marked clips, and the share of each source's clips in which a cry is found."""
    found = clips["path"].map(lambda path: cries.find(Stream(path)))
    is_marked = clips["source"] == "cry-marks"
    marks = clips["marks"][is_marked]
    shares = (found.map(len) > 0).groupby(clips["source"]).mean()
    return {"frame F1": frame_f1(marks, found[is_marked]), "event F1": event_f1(marks, found[is_marked]), **shares}


def report(cries: Cries, clips: pd.DataFrame) -> None:
    """Print the scores on these clips, and on ten minutes of a generated ward."""
    sizes = clips["source"].value_counts()
    for name, value in score(cries, clips).items():
        if name in sizes:
            print(f"{name}: a cry in {value * sizes[name]:.0f} of {sizes[name]} clips, {value:.1%}")
        else:
            print(f"{name}: {value:.3f}")

    samples, true = ward(np.random.default_rng(1), 600)
    spans = cries.find(np.array_split(samples, 150))
    print(f"{len(true)} generated cries, {len(spans)} found, {boundaries_within(spans, true):.1%} of ends within 0.1 s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpora", type=Path)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--validate", action="store_true", help="fit without the validation part, score it, save nothing")
    mode.add_argument("--score-only", action="store_true", help="score the shipped weights on the test part")
    arguments = parser.parse_args()

    clips = list_clips(arguments.corpora)
    if arguments.validate:
        report(Cries(fit(clips[clips["part"] == "train"])), clips[clips["part"] == "validation"])
        return
    if not arguments.score_only:
        fit(clips[clips["part"] != "test"]).save(SHIPPED_WEIGHTS)
    report(Cries(), clips[clips["part"] == "test"])


if __name__ == "__main__":
    main()
