"""The matched test, which takes the recording conditions away and sees what is left of a score."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cry_experiments.common.paths import open_feature_store
from cry_experiments.common.progress import say
from cry_experiments.data.extraction import extract_features
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.predictions import MATCHED_PREFIX, SHORTCUT_PREFIX, make_predictions_table
from cry_experiments.evaluation.task import without_tuning
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.splitting.folds import TEST, Folds
from cry_experiments.training.checks import add_matched_shortcuts
from cry_experiments.training.fold_jobs import FoldJob
from cry_experiments.training.variants import Variant, score_variants
from feature_store.augmentation import MatchedConditions
from feature_store.extractors import TransformedExtractor
from feature_store.recording_statistics import ClipStatistics
from feature_store.runtime.workers import Workers
from feature_store.store import FeatureStore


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
    held_out = predictions["clip"].where(predictions["part"].isin(["cv", "test"]))
    return predictions.assign(**{MATCHED_PREFIX + name: held_out.map(column) for name, column in answers.items()})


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
        rows, features = spec.measure_transformed(folds.clips, MatchedConditions(), store)
        clips = folds.clips.loc[rows].reset_index(drop=True)
        extractor = TransformedExtractor(ClipStatistics(), MatchedConditions(), "-altered")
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
