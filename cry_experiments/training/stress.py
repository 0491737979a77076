"""The stress test, which predicts held-out clips again as if they had been recorded under worse conditions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import pandas as pd

from cry_experiments.common.deadline import OutOfTime, time_share
from cry_experiments.common.progress import say
from cry_experiments.common.text import abbreviate
from cry_experiments.config import Config
from cry_experiments.data.augmentation import UserNoise, sample_clips
from cry_experiments.data.extraction import compute_cry_scores
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.evaluation.predictions import NO_CRY_PREFIX, STRESS_PREFIX
from cry_experiments.pipeline.cry_check import TrainingCries
from cry_experiments.pipeline.predictor import Predictor
from feature_store.augmentation import CONDITIONS, USER_NOISE, StressCondition
from feature_store.errors import InputError
from feature_store.store import FeatureStore

_SAMPLE_SIZES = (1000, 200, 100, 50, 25)
"""The most clips to test. Each smaller size is tried when a time limit leaves no room for the one before."""


@dataclass(frozen=True)
class StressTest:
    """A test of a model under each of several conditions, such as rain or a phone line.

    The user's recordings of `noise`, if there are any, make one more condition.
    """

    spec: FeatureSpec
    noise: UserNoise
    store: FeatureStore

    @classmethod
    def of(cls, config: Config, spec: FeatureSpec, training_peaks: pd.Series, store: FeatureStore) -> Self | None:
        """Return the test that a config asks for, or None if it asks for none.

        `training_peaks` has the spectrogram peaks of all audio that was trained on, by digest.
        """
        if not (config.stress or config.stress_noise):
            return None
        if not spec.takes_audio:
            raise InputError("These are features in a table, and only audio can be altered. Leave out --stress.")

        noise = UserNoise.read(config.stress_noise, "--stress-noise", store)
        trained_on = noise.find_duplicates(training_peaks)
        if trained_on:
            raise InputError(
                f"--stress-noise holds audio that training has too: {abbreviate(trained_on)}. Use other recordings."
            )
        return cls(spec, noise, store)

    def add_answers(
        self,
        predictions: pd.DataFrame,
        clips: pd.DataFrame,
        by_fold: Mapping[int, Predictor],
        cries: TrainingCries | None,
    ) -> pd.DataFrame:
        """Return the predictions with a `stress/` column of answers for each condition.

        Each of the `clips` is answered by the predictor that held it out. A model of `cries` first checks for a cry, as
        it does in use, and a `no_cry/` column marks where it finds none.
        """
        held_out = predictions["clip"].where(predictions["part"].isin(["cv", "test"]))
        for size in _SAMPLE_SIZES:
            try:
                answers = self._predict_conditions(sample_clips(clips, size), by_fold, cries)
            except OutOfTime:
                continue
            return predictions.assign(**{name: held_out.map(column) for name, column in answers.items()})
        raise OutOfTime

    def _predict_conditions(
        self, clips: pd.DataFrame, by_fold: Mapping[int, Predictor], cries: TrainingCries | None
    ) -> pd.DataFrame:
        """Return the new columns, indexed by the clips' names."""
        conditions = [StressCondition(name) for name in CONDITIONS if name != USER_NOISE]
        if self.noise.folder:
            conditions.append(StressCondition(USER_NOISE, recordings=self.noise.recordings))

        table = pd.DataFrame(index=clips.index)
        for done, condition in enumerate(conditions):
            say(f"Stress test: {CONDITIONS[condition.name]}.")
            with time_share(1 / (len(conditions) - done)):
                rows, features = self.spec.measure_transformed(clips, condition, self.store)
                if cries:
                    scores = compute_cry_scores(clips.loc[rows], self.spec.cry_finder.detector, self.store, condition)
                    table[NO_CRY_PREFIX + condition.name] = (scores < cries.min_score).astype("boolean")

            labels = []
            for fold, fold_clips in clips.loc[rows].groupby("fold"):
                answers = by_fold[fold].answers(features, rows.get_indexer(fold_clips.index))
                labels.append(answers["label"].set_axis(fold_clips.index))
            table[STRESS_PREFIX + condition.name] = pd.concat(labels) if labels else None
        return table.set_axis(clips["clip"])[~clips["clip"].duplicated().to_numpy()]
