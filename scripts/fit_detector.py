"""Rebuilds the cry detector that ships in the package, and scores it on subjects and sounds that it wasn't fitted on.

    python -m scripts.fit_detector CORPORA [--validate | --score-only]

CORPORA holds cry-marks, donateacry, emodb, esc10 and pain-cries. Nothing is fitted on pain-cries or chosen by it.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.ndimage import binary_closing, binary_opening
from scipy.signal import resample_poly

from cry_experiments.data.marks import CRY
from cry_experiments.data.marks.label_files import read_marks
from feature_store.audio import SAMPLE_RATE, Stream
from feature_store.segmenters.cries import Cries
from feature_store.segmenters.detector import SHIPPED_WEIGHTS, Detector
from feature_store.segmenters.fitting import MarkedRecording, fit_detector
from feature_store.segmenters.metrics import event_f1, frame_f1
from feature_store.segmenters.spectrogram import FRAME_RATE, mel_filters, power_spectra
from scripts.other_sounds import beeps, melody, siren
from tests.sounds import CRIES, OTHERS, boundaries_within, cry_at, demo_cry, ward

STEPS = 2200
LEARNING_RATES = (6e-3, 4e-3)
"""One for each round of `STEPS` steps. A round starts from the weights of the one before."""
SHARES = {
    "cry-marks": 0.42,
    "esc10 baby_cry": 0.05,
    "emodb": 0.11,
    "esc10 voices": 0.21,
    "esc10 others": 0.07,
    "generated wards": 0.07,
    "generated clips": 0.01,
    "generated others": 0.06,
}
"""How often training draws from each source."""
N_GENERATED = 100
"""How many recordings each generated source has."""
VOICES = ("rooster", "dog_bark", "person_sneeze")
EMODB_PARTS = {"11": "validation", "14": "validation", "12": "test", "13": "test", "15": "test", "16": "test"}
ESC10_PARTS = {4: "validation", 5: "test"}


def list_clips(corpora: Path) -> pd.DataFrame:
    """Return each clip's `path`, `part`, `marks` if it has any, `source` for training and `group` for scoring."""
    marked, emodb, esc10, pain = (
        pd.read_csv(corpora / name / "manifest.csv", dtype={"subject": str}).assign(corpus=name, source=name)
        for name in ("cry-marks", "emodb", "esc10", "pain-cries")
    )
    marked["marks"] = [
        [mark.span for mark in read_marks(corpora / "cry-marks" / name) or () if mark.text == CRY]
        for name in marked["label_file"]
    ]

    fifth = pd.factorize(marked["subject"], sort=True)[0] % 5
    marked["part"] = np.array(["train", "train", "train", "validation", "test"])[fifth]
    emodb["part"] = emodb["subject"].map(EMODB_PARTS).fillna("train")
    esc10["part"] = esc10["fold"].map(ESC10_PARTS).fillna("train")
    kinds = {"baby_cry": "baby_cry"} | dict.fromkeys(VOICES, "voices")
    esc10["source"] = "esc10 " + esc10["label"].map(kinds).fillna("others")

    clips = pd.concat([marked, emodb, esc10, pain.assign(part="test")], ignore_index=True)
    clips["group"] = clips["source"].replace(dict.fromkeys(["esc10 voices", "esc10 others"], "esc10 other sounds"))
    return clips.assign(path=[corpora / clip.corpus / clip.file for clip in clips.itertuples()])


def loud_stretches(samples: np.ndarray) -> np.ndarray:
    """Return the spans within 22 dB of the loudest frame. They stand in for marks in a clip that is all crying."""
    power = (np.concatenate(list(power_spectra([samples]))) @ mel_filters()).mean(axis=1)
    tenth = np.ones(FRAME_RATE // 10)
    loud = np.pad(power > power.max() * 10**-2.2, len(tenth))
    loud = binary_opening(binary_closing(loud, tenth), tenth)[len(tenth) : -len(tenth)]
    return np.flatnonzero(np.diff(loud, prepend=False, append=False)).reshape(-1, 2) / FRAME_RATE


def real_recordings(clips: pd.DataFrame) -> Iterator[MarkedRecording]:
    """Yield the corpora's clips, weighted so that each source gets its share of the training."""
    for source, source_clips in clips.groupby("source"):
        for clip in source_clips.itertuples():
            samples = np.concatenate(list(Stream(clip.path)))
            if source == "cry-marks":
                cries = clip.marks
            else:
                # Many clips are padded with silence, which would fill most excerpts.
                samples = samples[: np.flatnonzero(np.abs(samples) > 1e-3 * np.abs(samples).max())[-1]]
                cries = loud_stretches(samples) if source == "esc10 baby_cry" else ()

            versions = [samples]
            if source in ("esc10 voices", "emodb"):  # there are few of them, and they are the most like a cry
                versions += [samples, samples[::-1], resample_poly(samples, 3, 4), resample_poly(samples, 5, 4)]
            for version in versions:
                yield MarkedRecording([version], cries, SHARES[source] / len(source_clips) / len(versions))


def generated_recordings() -> Iterator[MarkedRecording]:
    """Yield generated wards with cries and without, and clips of one generated cry."""
    rng = np.random.default_rng(1000)
    cries = (*CRIES, *CRIES, *cry_at(360), *cry_at(560))
    for _ in range(N_GENERATED):
        samples, spans = ward(rng, 15, cries)
        yield MarkedRecording([samples], spans, SHARES["generated wards"] / N_GENERATED)
        samples, _ = ward(rng, 12, (), (*OTHERS, melody, melody, siren, beeps))
        yield MarkedRecording([samples], (), SHARES["generated others"] / N_GENERATED)
        samples = demo_cry(rng)
        yield MarkedRecording([samples], [(0, len(samples) / SAMPLE_RATE)], SHARES["generated clips"] / N_GENERATED)


def fit(clips: pd.DataFrame) -> Detector:
    """Fit a detector from random weights, on these clips and on generated sounds."""
    torch.set_num_threads(1)  # the order of sums, and so the weights, would depend on the number of cores
    recordings = [*real_recordings(clips), *generated_recordings()]
    detector = None
    for seed, learning_rate in enumerate(LEARNING_RATES):
        detector = fit_detector(recordings, detector, steps=STEPS, learning_rate=learning_rate, seed=seed)
    assert detector
    return detector


def score(cries: Cries, clips: pd.DataFrame) -> dict[str, float]:
    """Return the F1 scores on the marked clips, and the share of each group's clips in which a cry is found."""
    found = clips["path"].map(lambda path: cries.find(Stream(path)))
    is_marked = clips["source"] == "cry-marks"
    marks = clips["marks"][is_marked]
    shares = (found.map(len) > 0).groupby(clips["group"]).mean()
    return {"frame F1": frame_f1(marks, found[is_marked]), "event F1": event_f1(marks, found[is_marked]), **shares}


def report(cries: Cries, clips: pd.DataFrame) -> None:
    """Print the scores on these clips, and on ten minutes of a generated ward."""
    sizes = clips["group"].value_counts()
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
