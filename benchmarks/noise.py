"""python -m benchmarks.noise CORPORA [COPIES]: the default TabNet on `pain-cries`, when held-out clips are changed.

Each clip is answered by the fit that held out its infant. A clip in which no cry is found counts as wrong.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from cry_experiments.common.paths import open_feature_store
from cry_experiments.config import resolve_config
from cry_experiments.data.augmentation import UserNoise
from cry_experiments.data.extraction import NO_CRY, compute_cry_scores
from cry_experiments.pipeline.cry_check import TrainingCries
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.training.pool import open_pool
from cry_experiments.workflows.experiment import Experiment
from feature_store.augmentation import USER_NOISE, Alteration, StressCondition
from feature_store.runtime import dedicate
from feature_store.store import FeatureStore

SEEDS = (0, 1, 2)
_NOISE_CLASSES = ("rain", "sea_waves", "fire_crackling", "helicopter", "chainsaw")


@dataclass(frozen=True)
class AddedQuiet(Alteration):
    """Adds digital silence, or noise 25 to 50 dB below the clip: 3 s in its middle, or 1 to 10 s at each end."""

    version = 1
    in_middle: bool

    def alter(self, samples: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
        level = rng.integers(2) * samples.std() * 10 ** (-rng.uniform(25, 50) / 20)
        if self.in_middle:
            return np.insert(samples, len(samples) // 2, rng.normal(0, level, 3 * rate))
        before, after = (rng.normal(0, level, int(rng.uniform(1, 10) * rate)) for _ in range(2))
        return np.concatenate([before, samples, after])


def list_conditions(corpora: Path, store: FeatureStore) -> dict[str, Alteration]:
    """The noise is from folds 4 and 5 of ESC-10, and the speech is of women reading. Training has neither."""
    events = pd.read_csv(corpora / "esc10" / "manifest.csv")
    events = events[events["label"].isin(_NOISE_CLASSES) & (events["fold"] >= 4)]
    sounds = pd.read_csv(corpora / "other-sounds" / "manifest.csv")
    readings = sounds[(sounds["kind"] == "adult_speech") & (sounds["source"] == "speechocean762")]
    return {
        "Real noise, 20 dB below it": _recorded("noise", corpora / "esc10", events["file"], store),
        "Real speech, 20 dB below it": _recorded("speech", corpora / "other-sounds", readings["file"], store),
        "A sample rate of 8 kHz": StressCondition("8 kHz"),
        "G.723.1, a phone's codec": StressCondition("phone"),
        "1 to 10 s of quiet at each end": AddedQuiet(in_middle=False),
        "3 s of quiet in its middle": AddedQuiet(in_middle=True),
    }


def _recorded(name: str, corpus: Path, files: pd.Series, store: FeatureStore) -> StressCondition:
    Path(name).mkdir()
    for file in files:
        shutil.copy(corpus / file, name)
    return StressCondition(USER_NOISE, recordings=UserNoise.read(name, "noise", store).recordings)


def fit_folds(experiment: Experiment) -> Iterator[dict[int, Predictor]]:
    """Yield each seed's predictors, by fold."""
    folds = experiment.folds.numbers
    with open_pool(experiment.corpus.features, experiment.workers) as pool:
        for seed in SEEDS:
            job = replace(experiment.job, context=replace(experiment.job.context, seed=seed))
            fits = pool.run([job.for_fold(fold) for fold in folds])
            yield {fold: fit.predictor for fold, fit in zip(folds, fits, strict=True)}


def answer(by_fold: dict[int, Predictor], clips: pd.DataFrame, features: np.ndarray) -> np.ndarray:
    labels = np.empty(len(clips), object)
    for fold, predictor in by_fold.items():
        rows = np.flatnonzero(clips["fold"] == fold)
        labels[rows] = predictor.answers(features, rows)["label"]
    return labels


def main(corpora: Path, copies: int | None = None) -> None:
    experiment = Experiment.of(resolve_config("tabnet", data=corpora / "pain-cries", copies=copies))
    store = open_feature_store(experiment.workers)
    clips = experiment.folds.clips
    spec = experiment.corpus.spec
    min_cry_score = TrainingCries.of(clips, spec, store).min_score
    fits = list(fit_folds(experiment))
    unchanged = [answer(by_fold, clips, experiment.corpus.features[clips.index]) for by_fold in fits]

    def show(condition: str, answers: list[np.ndarray]) -> None:
        scores = [(clips["label"] == labels).groupby(clips["label"]).mean().mean() for labels in answers]
        kept = np.mean(np.equal(answers, unchanged))
        print(f"| {condition} | {np.mean(scores):.3f} | {min(scores):.3f} to {max(scores):.3f} | {kept:.1%} |")

    print("| The clip gets | UAR | By seed | Keeps its label |\n|---|---|---|---|")
    show("Nothing", unchanged)
    for name, condition in list_conditions(corpora, store).items():
        _, features = spec.measure_transformed(clips, condition, store)
        has_cry = compute_cry_scores(clips, spec.cry_finder.detector, store, condition) >= min_cry_score
        show(name, [np.where(has_cry, answer(by_fold, clips, features), NO_CRY) for by_fold in fits])


if __name__ == "__main__":
    dedicate()
    folder = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        main(folder, *map(int, sys.argv[2:]))
