"""Answers held-out clips again, as if they had been recorded under worse conditions."""

from collections.abc import Mapping
from contextlib import suppress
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

_MOST_CLIPS = (1000, 200, 100, 50, 25)
"""The smaller samples are for when a time limit leaves no room for more."""


@dataclass(frozen=True)
class StressTest:
    spec: FeatureSpec
    noise: UserNoise
    store: FeatureStore

    @classmethod
    def of(cls, config: Config, spec: FeatureSpec, heard: pd.Series, store: FeatureStore) -> Self | None:
        """Gives None unless one is asked for. `heard` has the peaks of all that was trained on, by digest."""
        if not (config.stress or config.stress_noise):
            return None
        if not spec.takes_audio:
            raise InputError("These are features in a table, and only audio can be altered. Leave out --stress.")
        noise = UserNoise.read(config.stress_noise, "--stress-noise", store)
        if known := noise.find_duplicates(heard):
            raise InputError(
                f"--stress-noise holds audio that training has too: {abbreviate(known)}. Use other recordings."
            )
        return cls(spec, noise, store)

    def added_to(
        self,
        predictions: pd.DataFrame,
        clips: pd.DataFrame,
        by_fold: Mapping[int, Predictor],
        cries: TrainingCries | None,
    ) -> pd.DataFrame:
        """Adds the answers under each condition. Each of the `clips` is answered by the predictor that held it out.

        A model of `cries` first checks for a cry, as it does in use.
        """
        held_out = predictions["clip"].where(predictions["part"].isin(["cv", "test"]))
        for most in _MOST_CLIPS:
            with suppress(OutOfTime):
                answers = self._answers(sample_clips(clips, most), by_fold, cries)
                return predictions.assign(**{name: held_out.map(column) for name, column in answers.items()})
        raise OutOfTime

    def _answers(
        self, clips: pd.DataFrame, by_fold: Mapping[int, Predictor], cries: TrainingCries | None
    ) -> pd.DataFrame:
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
            answers = [
                by_fold[fold].answers(features, rows.get_indexer(of_fold.index))["label"].set_axis(of_fold.index)
                for fold, of_fold in clips.loc[rows].groupby("fold")
            ]
            table[STRESS_PREFIX + condition.name] = pd.concat(answers) if answers else None
        return table.set_axis(clips["clip"])[~clips["clip"].duplicated().to_numpy()]
