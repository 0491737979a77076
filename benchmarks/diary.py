"""`cry segment` on assembled home recordings: its diary, its F0 and its speed.

    python -m benchmarks.diary CORPORA [days] [pitch] [hours]

The cries are those of `pain-cries`, and the sounds between them are those that the detector is tested on.
"""

import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from itertools import combinations, cycle
from pathlib import Path

import numpy as np
import pandas as pd
import parselmouth
import soundfile
from parselmouth.praat import call

import cry_experiments as cry
from benchmarks.long_recordings import whole_process
from feature_store.audio import SAMPLE_RATE, decode
from feature_store.extractors.prosody import Prosody
from feature_store.preprocessing import normalise, trim
from scripts.fit_detector import list_clips
from tests.sounds import alarm

_STARTS = ("2026-03-02_0930", "2026-03-02_2355", "2026-03-03_1400", "2026-03-04_0700")
_MINUTES = 10
_OTHER_SOURCES = ("singing", "child_speech", "adult_speech", "emodb", "music", "esc10 others")
_PADDING = SAMPLE_RATE // 2
"""Each clip of `pain-cries` has so much silence at each end."""


def days(corpora: Path, scratch: Path) -> None:
    """Compare each day's crying time with the truth, for two infants over three days."""
    rng = np.random.default_rng(0)
    cries, others = _list_sounds(corpora)
    truth = []
    for baby, infant in enumerate(rng.choice(cries["subject"].unique(), 2, replace=False), start=1):
        for start in _STARTS:
            path = scratch / f"baby{baby}_{start}.wav"
            seconds = np.flatnonzero(_write_home(path, _MINUTES, cries[cries["subject"] == infant], others, rng))
            clock = pd.to_datetime(start, format="%Y-%m-%d_%H%M") + pd.to_timedelta(10 * seconds, "ms")
            truth.append(pd.DataFrame({"subject": f"baby{baby}", "date": clock.date.astype(str)}))

    table = cry.segment(scratch, out=scratch / "found", pictures=False, measures=False).by_day
    table = table.join(pd.concat(truth).value_counts().rename("true_minutes") / 6000, on=["subject", "date"])
    table["error_percent"] = 100 * (table["crying_minutes"] / table["true_minutes"] - 1)
    print(table.round(1).to_string(index=False))


def pitch(corpora: Path, scratch: Path) -> None:
    """Compare each cry's median F0 with Praat's from the original file, and count the lengths that `prosody` gives."""
    for corpus in ("pain-cries", "cry-marks"):
        paths = [corpora / corpus / file for file in pd.read_csv(corpora / corpus / "manifest.csv")["file"][::4]]
        cries = cry.segment(paths, out=scratch / corpus, pictures=False).cries
        measured = pd.DataFrame(
            [row for file, rows in cries.groupby("file", sort=False) for row in _measure_again(file, rows)]
        )
        print(
            f"{corpus}: {len(cries)} cries, of which {cries['f0_median_hz'].count()} have an F0, "
            f"{(cries['breaths'] > 1).mean():.1%} are several breaths, "
            f"and {measured['length'].notna().mean():.1%} get a length from `prosody` when cut out."
        )
        measured["cries.csv"] = cries["f0_median_hz"]
        for one, other in combinations(["cries.csv", "Praat on the cry", "Praat on the whole file"], 2):
            percent = (100 * (measured[one] / measured[other] - 1)).abs().dropna()
            print(f"  {one} and {other}: {(percent <= 2).mean():.1%} within 2%, {percent.median():.2f}% at the median")


def hours(corpora: Path, scratch: Path) -> None:
    """Time the whole command on one file, with an empty feature store. The second run has only the measures to do."""
    rng = np.random.default_rng(0)
    _write_home(scratch / "part.wav", 30, *_list_sounds(corpora), rng)
    half_hour, _ = soundfile.read(scratch / "part.wav", dtype="int16")
    for minutes in (30, 480):
        name = f"baby1_2026-03-02_2000_{minutes}min.wav"
        with soundfile.SoundFile(scratch / name, "w", SAMPLE_RATE, 1) as file:
            for _ in range(minutes // 30):
                file.write(half_hour)
        command = [sys.executable, "-m", "cry_experiments", "segment", name, "--no-pictures"]
        finding = whole_process([*command, "--no-measures"], str(scratch), threads=2)
        measuring = whole_process(command, str(scratch), threads=2)
        print(f"{minutes} minutes: {finding} to find the cries, and then {measuring} to measure them.", flush=True)


def _measure_again(file: str, cries: pd.DataFrame) -> Iterator[dict[str, float]]:
    sound = parselmouth.Sound(file)
    whole = sound.to_pitch_ac(0.01, 150, pitch_ceiling=1550)
    samples = decode(Path(file))
    for start, end in zip(cries["start"], cries["end"], strict=True):
        part = sound.extract_part(start, end).to_pitch_ac(0.01, 150, pitch_ceiling=1550)
        clip = trim(samples[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)], SAMPLE_RATE, keep_pauses=True)
        yield {
            "Praat on the cry": call(part, "Get quantile", 0, 0, 0.5, "Hertz"),
            "Praat on the whole file": call(whole, "Get quantile", start, end, 0.5, "Hertz"),
            "length": Prosody()(clip)[Prosody().feature_names().index("cry_length_mean_s")],
        }


def _list_sounds(corpora: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the cries, and the song, talk and other sounds that the detector wasn't fitted on."""
    clips = list_clips(corpora).query("part == 'test'")
    return clips[clips["source"] == "pain-cries"], clips[clips["source"].isin(_OTHER_SOURCES)]


def _write_home(
    path: Path, minutes: int, cries: pd.DataFrame, others: pd.DataFrame, rng: np.random.Generator
) -> np.ndarray:
    """Write a recording, and return whether each 10 ms of it is in a bout of crying."""
    samples = 0.002 * rng.standard_normal(60 * minutes * SAMPLE_RATE, np.float32)
    is_crying = np.zeros(6000 * minutes, bool)
    position = 0
    for sound, is_bout in _draw_sounds(cries, others, rng):
        position += int(rng.uniform(1, 12) * SAMPLE_RATE)
        end = position + len(sound)
        if end > len(samples):
            break
        samples[position:end] += rng.uniform(0.3, 1) * sound
        is_crying[100 * position // SAMPLE_RATE : 100 * end // SAMPLE_RATE] = is_bout
        position = end
    soundfile.write(path, samples, SAMPLE_RATE)
    return is_crying


def _draw_sounds(
    cries: pd.DataFrame, others: pd.DataFrame, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, bool]]:
    """Yield a bout of one to four sequences of cries, then each kind of other sound, and so on."""
    sequences = cycle(cries["path"].sample(frac=1, random_state=rng))
    while True:
        yield np.concatenate([_read(next(sequences))[_PADDING:-_PADDING] for _ in range(rng.integers(1, 5))]), True
        for path in rng.permutation(others.groupby("source").sample(1, random_state=rng)["path"]):
            yield _read(path), False
        yield 0.1 * alarm(rng), False


@cache
def _read(path: Path) -> np.ndarray:
    return normalise(decode(path), SAMPLE_RATE)


if __name__ == "__main__":
    for name in sys.argv[2:] or ("days", "pitch", "hours"):
        with tempfile.TemporaryDirectory() as folder:
            {"days": days, "pitch": pitch, "hours": hours}[name](Path(sys.argv[1]).absolute(), Path(folder))
