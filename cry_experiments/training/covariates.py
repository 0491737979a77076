"""Fitting the covariates alone, and the covariates with the sound, on a run's own folds.

The sound joins as the model's answer, and not as thousands of features among which a few covariates would drown. That
is stacking. The answers that it learns from come from a cross-validation within each fold's training clips, so no
held-out label reaches it. Both models get the same columns for the covariates, so they differ by the sound alone.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cry_experiments.data.labels import is_numeric
from cry_experiments.evaluation.predictions import COMBINED_PREFIX, COVARIATES, COVARIATES_PREFIX
from cry_experiments.evaluation.subjects import is_by_subject
from cry_experiments.evaluation.task import Task, task_from_predictions
from cry_experiments.splitting.folds import TEST

if TYPE_CHECKING:
    from sklearn.pipeline import FeatureUnion

_MIN_PROBABILITY = 1e-6
_MAX_CATEGORIES = 20
_MAX_COLUMNS_TO_MULTIPLY = 8
# The penalty shrinks a column the more, the smaller its scale.
_PRODUCT_SCALE = 0.3
_SPLINE_SCALE = 2


def add_covariate_answers(
    predictions: pd.DataFrame, inner: Mapping[int, pd.DataFrame], covariates: pd.DataFrame
) -> pd.DataFrame:
    """Return the predictions with the held-out answers of the covariates alone, and of those with the sound.

    `inner` has, for each fold and for `TEST`, the out-of-fold predictions within its training clips. `covariates` is
    indexed by the clips' names. Where the label belongs to the subject, so does each row that the models see.
    """
    task = task_from_predictions(predictions)
    by_subject = is_by_subject(predictions)
    held_out = predictions[predictions["part"].isin(["cv", "test"])]
    answers = []
    with threadpool_limits(1):
        for fold, rows in held_out.groupby(held_out["fold"].fillna(TEST)):
            answers.append(_answer_fold(task, inner[fold].reset_index(drop=True), rows, covariates, by_subject))
    return predictions.join(pd.concat(answers)).assign(**{COVARIATES: ",".join(covariates)})


def _answer_fold(
    task: Task, training: pd.DataFrame, held_out: pd.DataFrame, covariates: pd.DataFrame, by_subject: bool
) -> pd.DataFrame:
    """Fit both models on the `training` predictions, and return their answers to the `held_out` ones."""
    from sklearn.preprocessing import StandardScaler

    training_covariates = covariates.loc[training["clip"]].set_axis(training.index)
    # Knots and medians count a subject's value once, however many clips have it.
    is_repeat = pd.concat([training_covariates, training["group"]], axis=1).duplicated()
    encoder = _make_encoder(training_covariates[~is_repeat]).fit(training_covariates[~is_repeat])

    def encode(rows: pd.DataFrame, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the covariates' columns and the sound's, each as the mean over a unit's clips."""
        clinical = pd.DataFrame(encoder.transform(covariates.loc[rows["clip"]])).groupby(units).mean()
        sound = rows[list(task.columns) or ["predicted"]].groupby(units).mean().to_numpy()
        if task.classes:
            sound = np.log(sound.clip(min=_MIN_PROBABILITY))
            sound -= sound.mean(axis=1, keepdims=True)
        return clinical.to_numpy(), sound

    training_units = pd.factorize(training["subject"] if by_subject else training.index)[0]
    held_out_units = pd.factorize(held_out["subject"] if by_subject else held_out.index)[0]
    labels = training["label"].groupby(training_units).first()
    clinical, sound = encode(training, training_units)
    new_clinical, new_sound = encode(held_out, held_out_units)
    scaler = StandardScaler().fit(sound)
    combined = np.hstack([clinical, scaler.transform(sound)])
    new_combined = np.hstack([new_clinical, scaler.transform(new_sound)])

    answers = [
        _fit_and_answer(task, clinical, labels, new_clinical).add_prefix(COVARIATES_PREFIX),
        _fit_and_answer(task, combined, labels, new_combined).add_prefix(COMBINED_PREFIX),
    ]
    return pd.concat(answers, axis=1).iloc[held_out_units].set_axis(held_out.index)


def _make_encoder(covariates: pd.DataFrame) -> "FeatureUnion":
    """Return the transformer of the covariates.

    It is flexible, because whatever it misses of age's effect, and the sound picks up, would pass for a gain.
    """
    from sklearn.compose import ColumnTransformer, make_column_transformer
    from sklearn.impute import MissingIndicator, SimpleImputer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.preprocessing import (
        FunctionTransformer,
        OneHotEncoder,
        QuantileTransformer,
        SplineTransformer,
        StandardScaler,
    )

    numbers = [name for name, values in covariates.items() if is_numeric(values)]
    categories = [name for name in covariates if name not in numbers]
    scales = [name for name in numbers if covariates[name].nunique() > 2]

    impute = SimpleImputer(strategy="median", keep_empty_features=True)
    one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=_MAX_CATEGORIES, sparse_output=False)
    linear = make_pipeline(make_column_transformer((impute, numbers), (one_hot, categories)), StandardScaler())

    # On ranks, the knots lie at quantiles, and a skewed covariate or a mistyped value does no harm.
    ranks = QuantileTransformer(n_quantiles=len(covariates), subsample=None)
    knots = np.linspace(0, 1, max(4, round(1.3 * len(covariates) ** (1 / 3))))
    splines = make_pipeline(impute, ranks, SplineTransformer(knots=np.tile(knots[:, None], len(scales))))
    curved = ColumnTransformer(
        [("splines", splines, scales), ("gaps", MissingIndicator(features="all"), numbers)],
        transformer_weights={"splines": _SPLINE_SCALE},
    )
    return make_union(make_pipeline(linear, FunctionTransformer(_add_products)), curved)


def _add_products(standardised: np.ndarray) -> np.ndarray:
    """Return the columns with outliers cut back and, if they are few, with the product of each two."""
    columns = standardised.clip(-4, 4)
    if columns.shape[1] > _MAX_COLUMNS_TO_MULTIPLY:
        return columns
    first, second = np.triu_indices(columns.shape[1], 1)
    return np.hstack([columns, _PRODUCT_SCALE * columns[:, first] * columns[:, second]])


def _fit_and_answer(task: Task, inputs: np.ndarray, labels: pd.Series, new_inputs: np.ndarray) -> pd.DataFrame:
    """Fit a penalised linear model, and return `predicted` and any probabilities for the new inputs."""
    from sklearn.dummy import DummyClassifier
    from sklearn.linear_model import LogisticRegression, RidgeCV

    if not task.classes:
        ridge = RidgeCV(np.geomspace(0.01, 100, 9)).fit(inputs, labels)
        return pd.DataFrame({"predicted": ridge.predict(new_inputs)})

    logistic = LogisticRegression(class_weight="balanced", solver="newton-cholesky")
    model = (logistic if labels.nunique() > 1 else DummyClassifier()).fit(inputs, labels)
    probabilities = pd.DataFrame(model.predict_proba(new_inputs), columns=model.classes_)
    probabilities = probabilities.reindex(columns=list(task.classes), fill_value=0.0)
    return probabilities.add_prefix("p_").assign(predicted=probabilities.idxmax(axis=1))
