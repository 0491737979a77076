"""Two tests that score held-out clips again under other recording conditions.

The matched test takes the conditions away, and sees what is left of a score. The stress test makes them worse.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cry_experiments.common.deadline import OutOfTime, time_share
from cry_experiments.common.paths import open_feature_store
from cry_experiments.common.progress import say
from cry_experiments.common.text import abbreviate
from cry_experiments.config import Config
from cry_experiments.data.augmentation import UserNoise, sample_clips
from cry_experiments.data.extraction import compute_cry_scores, extract_features
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.predictions import (
    MATCHED_PREFIX,
    NO_CRY_PREFIX,
    SHORTCUT_PREFIX,
    STRESS_PREFIX,
    make_predictions_table,
)
from cry_experiments.evaluation.task import without_tuning
from cry_experiments.pipeline.cry_check import TrainingCries
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.splitting.folds import TEST, Folds
from cry_experiments.training.checks import add_matched_shortcuts
from cry_experiments.training.fold_jobs import FoldJob
from cry_experiments.training.variants import Variant, score_variants
from feature_store.augmentation import CONDITIONS, USER_NOISE, MatchedConditions, StressCondition
from feature_store.errors import InputError
from feature_store.extractors import TransformedExtractor
from feature_store.recording_statistics import ClipStatistics
from feature_store.runtime.workers import Workers
from feature_store.store import FeatureStore

_SAMPLE_SIZES = (1000, 200, 100, 50, 25)
"""The most clips to test. Each smaller size is tried when a time limit leaves no room for the one before."""


def add_matched_test_if_needed(
    predictions: pd.DataFrame, job: FoldJob, spec: FeatureSpec, workers: Workers
) -> pd.DataFrame:
    """Return a job's predictions, with the matched test's answers if a recording condition predicts the label."""
    if not Assessment(predictions, job.folds.kind).predictive_conditions:
        return predictions
    test = MatchedTest.of(job.folds, spec, open_feature_store(workers))
    return add_matched_answers(predictions, test.refit(job, workers))


def add_matched_answers(predictions: pd.DataFrame, matched: pd.DataFrame) -> pd.DataFrame:
    """Return the predictions with each held-out clip's answers in the matched test, as `matched/` columns."""
    answers = matched.drop_duplicates("clip").set_index("clip").filter(regex=f"^(predicted$|p_|{SHORTCUT_PREFIX})")
    return _add_to_held_out(predictions, answers.add_prefix(MATCHED_PREFIX))


@dataclass(frozen=True)
class MatchedTest:
    """The clips of some folds, all altered to sound as if they had been recorded alike.

    `folds` also holds what the shortcuts still answer after matching.
    """

    folds: Folds
    features: np.ndarray

    @classmethod
    def of(cls, folds: Folds, spec: FeatureSpec, store: FeatureStore) -> Self:
        """Extract the features of the clips under matched conditions, and try the shortcuts on what is left."""
        say("The recording conditions tell the label, so the clips are scored again under matched ones.")
        extractor = TransformedExtractor(ClipStatistics(), MatchedConditions(), "-altered")
        rows, features = spec.measure_transformed(folds.clips, MatchedConditions(), store.with_by_products(extractor))
        clips = folds.clips.loc[rows].reset_index(drop=True)
        statistics = extract_features(clips, extractor, store, "Listening to what is left of the room").values

        unaugmented = replace(folds, clips=clips, augmented_rows=folds.augmented_rows[:0])
        with threadpool_limits(1):
            return cls(add_matched_shortcuts(unaugmented, statistics), features)

    def refit(self, job: FoldJob, workers: Workers) -> pd.DataFrame:
        """Fit the job's model again on each fold, and return its predictions for the held-out clips."""
        job = replace(job, folds=self.folds, operating_point=None)
        numbers = [fold for fold in (*self.folds.numbers, TEST) if len(self.folds.held_out(fold))]
        variant = Variant([job.for_fold(fold, "matched") for fold in numbers])
        scored = score_variants({"matched": variant}, self.features, workers, "Matched test")
        predictions = scored["matched"].predictions
        return predictions[predictions["part"].isin(["cv", "test"])]

    def predict_with(self, predictor: Predictor) -> pd.DataFrame:
        """Return the predictions of a stored model, which can't be fitted again."""
        without_threshold = replace(predictor, task=without_tuning(predictor.task))
        answers = without_threshold.answers(self.features, np.arange(len(self.features)))
        return make_predictions_table(self.folds.clips, "test", answers, predictor.task.columns)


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
        for size in _SAMPLE_SIZES:
            try:
                answers = self._predict_conditions(sample_clips(clips, size), by_fold, cries)
            except OutOfTime:
                continue
            return _add_to_held_out(predictions, answers)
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


def _add_to_held_out(predictions: pd.DataFrame, answers: pd.DataFrame) -> pd.DataFrame:
    """Add the columns of `answers`, which is indexed by the clips' names. Only held-out rows get values."""
    held_out = predictions["clip"].where(predictions["part"].isin(["cv", "test"]))
    return predictions.assign(**{name: held_out.map(column) for name, column in answers.items()})
