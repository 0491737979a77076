"""k-NN after PS + MCGP at its published budget, with selection inside the folds and outside them.

python -m benchmarks.ps_mcgp CORPUS [FEATURES]. The default features are `adult_praat`, below.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import repeat

import numpy as np
import pandas as pd
import parselmouth
from parselmouth.praat import call

import cry_experiments as cry
from cry_experiments.common.progress import FitContext
from cry_experiments.config import resolve_config
from cry_experiments.data.rows import Rows
from cry_experiments.evaluation.intervals import Estimate, SubjectCounts, difference_interval
from cry_experiments.models import load_model
from cry_experiments.pipeline.predictor import Preprocessor
from cry_experiments.reports.selection import compute_stability
from cry_experiments.training.estimator import Dataset
from feature_store.runtime.workers import Workers

RANDOM_SUBSETS = 20


def adult_praat(samples: np.ndarray, rate: int) -> dict[str, float]:
    """Gives 45 measures of the voiced frames, with Praat's default ranges, which are for adults."""
    sound = parselmouth.Sound(samples.astype(np.float64), rate)
    pitch, formants, mfcc = sound.to_pitch(), sound.to_formant_burg(), sound.to_mfcc(12)
    hertz = pitch.selected_array["frequency"]
    times, harmonicity, intensity = pitch.xs()[hertz > 0], sound.to_harmonicity_cc(), sound.to_intensity()
    defined = harmonicity.values[0] > -200
    series = {
        "pitch": hertz[hertz > 0],
        "intensity": np.interp(times, intensity.xs(), intensity.values[0]),
        "harmonicity": harmonicity.values[0][defined],
        **{f"formant{number}": [formants.get_value_at_time(number, time) for time in times] for number in (1, 2, 3)},
    }
    measures = {
        f"{name}_{statistic}": value
        for name, values in series.items()
        for statistic, value in pd.Series(values).agg(["mean", "std", "min", "median", "max"]).items()
    }
    for number, coefficient in enumerate(mfcc.to_array()[1:], start=1):
        measures[f"mfcc{number}_mean"] = np.interp(times, mfcc.xs(), coefficient).mean()
    pulses, periods = call([sound, pitch], "To PointProcess (cc)"), (0, 0, 0.0001, 0.02, 1.3)
    return measures | {
        "jitter": call(pulses, "Get jitter (local)", *periods),
        "shimmer": call([sound, pulses], "Get shimmer (local)", *periods, 1.6),
        "voiced_share": np.mean(hertz > 0),
    }


def selected(rows: Rows, settings: Mapping[str, object]) -> np.ndarray:
    """Gives the columns that a run with these settings would keep, if these were its training rows."""
    copied = replace(rows, features=rows.features.copy())
    return Preprocessor.fit_transform_in_place(load_model("knn", settings), copied, FitContext())[0].columns


def knn_counts(data: Dataset, speakers: pd.Series, columns_by_fold: Sequence[np.ndarray], scale: str) -> SubjectCounts:
    """Cross-validates k-NN on each fold's columns, and counts its right answers by speaker."""
    features, labels, hits = data.features.to_numpy(), data.labels.to_numpy(), pd.Series(False, data.labels.index)
    for (train, test), columns in zip(data.splitter.split(), columns_by_fold, strict=True):
        knn = cry.estimator("knn", scale=scale).fit(features[np.ix_(train, columns)], labels[train])
        hits.iloc[test] = knn.predict(features[np.ix_(test, columns)]) == labels[test]
    return SubjectCounts.of(pd.DataFrame({"group": speakers[hits.index], "fold": 0}), data.labels, hits)


def print_comparison(
    protocol: str,
    data: Dataset,
    speakers: pd.Series,
    ps: Sequence[np.ndarray],
    ps_mcgp: Sequence[np.ndarray],
    scale: str = "standard",
) -> None:
    """`ps` and `ps_mcgp` have the columns that were kept for each fold."""
    rng, varying = np.random.default_rng(0), np.flatnonzero(data.features.nunique() > 1)
    everything = [np.arange(data.features.shape[1])] * len(ps)
    draws = [
        knn_counts(data, speakers, [rng.choice(varying, len(columns), replace=False) for columns in ps_mcgp], scale)
        for _ in range(RANDOM_SUBSETS)
    ]
    ours = knn_counts(data, speakers, ps_mcgp, scale)
    for name, kept, counts in (
        ("All", everything, knn_counts(data, speakers, everything, scale)),
        ("PS", ps, knn_counts(data, speakers, ps, scale)),
        ("Random", ps_mcgp, replace(ours, hits=np.mean([draw.hits for draw in draws], axis=0))),
        ("PS + MCGP", ps_mcgp, ours),
    ):
        size, accuracy = np.mean([len(columns) for columns in kept]), counts.hits.sum() / counts.clips.sum()
        gain = "" if counts is ours else shown(difference_interval(ours, counts), "+.3f")
        print(f"| {protocol} | {name} | {size:.0f} | {accuracy:.3f} | {shown(counts.interval(), '.3f')} | {gain} |")


def shown(estimate: Estimate, form: str) -> str:
    return f"{estimate.value:{form}} ({estimate.low:{form}} to {estimate.high:{form}})"


def main(corpus: str, features: str = "benchmarks.ps_mcgp:adult_praat") -> None:
    by_speaker = cry.load(data=corpus, features=features, level="keep")
    by_clip = cry.load(data=corpus, features=features, level="keep", split="clip")
    speakers, folds = by_speaker.subjects, by_speaker.splitter.get_n_splits()
    rows = Rows.of(by_speaker.features.to_numpy(), by_speaker.labels.to_numpy(), speakers.to_numpy())
    parts = [*(rows[train] for train, _ in by_speaker.splitter.split()), rows]
    ps = [selected(part, {"select": "ps"}) for part in parts]
    with Workers.of(None).start() as executor:
        ps_mcgp = list(executor.map(selected, parts, repeat(resolve_config("knn", preset="loseva").settings)))
    inside, outside = (ps[:folds], ps_mcgp[:folds]), ([ps[-1]] * folds, [ps_mcgp[-1]] * folds)

    print("| Folds, selection | Features | Kept | Accuracy | UAR | PS + MCGP less this |\n|---|---|---|---|---|---|")
    print_comparison("By speaker, inside", by_speaker, speakers, *inside)
    print_comparison("By speaker, outside", by_speaker, speakers, *outside)
    print_comparison("By clip, outside", by_clip, speakers, *outside)
    print_comparison("By clip, outside, unscaled", by_clip, speakers, *outside, scale="none")
    for name, kept in zip(("PS", "PS + MCGP"), inside, strict=True):
        shares = np.bincount(np.concatenate(kept), minlength=rows.features.shape[1]) / folds
        print(f"Stability of {name}: {compute_stability(shares, folds):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
