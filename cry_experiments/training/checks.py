"""What every scored run checks beside its model: its shortcuts, and its subject ids.

A shortcut tries to tell each clip's label without its cry, from something such as the sample rate, the background or a
column of the manifest. It is a ridge regression on an encoding of that property, fitted on the model's own folds.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cry_experiments.common.text import casefold
from cry_experiments.config import Config
from cry_experiments.data.corpus import Corpus
from cry_experiments.data.labels import classes_or_all, is_numeric
from cry_experiments.data.metadata import AUDIO_CONFOUND_PREFIX, find_possible_confounds
from cry_experiments.data.rows import subject_weights
from cry_experiments.evaluation.confounds import ALL_PROPERTIES, DURATION
from cry_experiments.evaluation.confounds import DECAY as DECAY_SHORTCUT
from cry_experiments.evaluation.predictions import (
    COLUMN_PREFIX,
    FEATURE_PREFIX,
    OTHER_COLUMN_PREFIX,
    SHORTCUT_PREFIX,
    WHOLE_NUMBERS_PREFIX,
)
from cry_experiments.evaluation.subjects import is_by_subject
from cry_experiments.evaluation.task import task_from_labels
from cry_experiments.models.linear_solvers import fit_ridge
from cry_experiments.selection.filters import fisher_ratios
from cry_experiments.splitting.folds import TEST, Folds
from cry_experiments.splitting.voices import check_subject_ids
from feature_store.recording_statistics import BACKGROUND, CLIPPING, DECAY, DEVIATION, LOW_BANDS, MEAN, OFFSET

Encoder = Callable[[pd.DataFrame], np.ndarray]
"""Takes the training clips, and returns a matrix with a row for each row of the corpus's features."""

_THRESHOLDS = 32
_QUANTILES_PER_BAND = 4
_MAX_CATEGORIES = 300
_TIE_DIGITS = 9
"""A value that no training clip has scores every class alike, and rounding errors must not choose among them."""


def add_checks(folds: Folds, corpus: Corpus, config: Config) -> Folds:
    """Return the folds with the shortcuts' answers, and with any doubt about the subject ids."""
    with threadpool_limits(1):  # as in the fits, so that the number of cores changes no result
        folds = add_shortcuts(folds, corpus, config)
        return replace(folds, doubt=find_subject_doubt(corpus, config))


def find_subject_doubt(corpus: Corpus, config: Config, option: str = "--distinct-subjects") -> str | None:
    """Return why the corpus's subject ids may not keep infants apart, or None if nothing suggests so."""
    rows = corpus.clips.index
    if corpus.kind == "audio":
        means = corpus.statistics[rows, MEAN]
        voices = np.hstack([means - means.mean(axis=1, keepdims=True), corpus.statistics[rows, DEVIATION]])
    elif config.subject_pattern or len(corpus.unvetted_columns) < len(corpus.feature_names) / 2:
        column_step = 1 + len(corpus.feature_names) // 1000
        voices = corpus.features[rows, ::column_step]
    else:
        voices = None  # any other table may hold no sound
    return check_subject_ids(corpus.clips, voices, bool(config.distinct_subjects), option)


def add_shortcuts(folds: Folds, corpus: Corpus, config: Config) -> Folds:
    """Return the folds with a column `shortcut/<name>` for each shortcut: its answer where a clip is held out."""
    encoders: list[tuple[str, Encoder]] = []
    if corpus.kind == "audio":
        encoders.extend(_make_audio_encoders(corpus).items())
    encoders.extend(_make_column_encoders(corpus, config))
    if corpus.unvetted_columns:
        encoders.extend(_make_feature_encoders(corpus))
    return _add_answers(folds, encoders)


def add_matched_shortcuts(folds: Folds, statistics: np.ndarray) -> Folds:
    """Return the folds with the answers of the background and the decay, from the statistics of matched clips.

    Matched clips have no low bands, so the background is their spectrum alone.
    """
    encoders: dict[str, Encoder] = {
        "background": partial(_encode_spectrum, statistics[:, BACKGROUND]),
        DECAY_SHORTCUT: partial(_encode_spectrum, statistics[:, DECAY]),
    }
    return _add_answers(folds, encoders.items())


def _add_answers(folds: Folds, encoders: Iterable[tuple[str, Encoder]]) -> Folds:
    """Cross-validate each encoder's shortcut. Its answers replace any that the folds have."""
    splits = []
    for fold in (*folds.numbers, TEST):
        held_out = folds.held_out(fold)
        if len(held_out):
            splits.append((folds.training(fold), held_out))

    clips = folds.clips.drop(columns=folds.clips.filter(regex=f"^{SHORTCUT_PREFIX}").columns)
    for name, encode in encoders:
        answers = pd.Series(None, clips.index, clips["label"].dtype)
        for training, held_out in splits:
            answers[held_out.index] = _fit_and_predict(encode(training), training, held_out)
        clips[SHORTCUT_PREFIX + name] = answers
    return replace(folds, clips=clips)


def _fit_and_predict(encoded: np.ndarray, training: pd.DataFrame, held_out: pd.DataFrame) -> np.ndarray:
    labels = training["label"]
    inputs = encoded[training.index]
    weights = subject_weights(training["subject"].to_numpy()) if is_by_subject(training) else None
    if labels.nunique() < 2 or not np.ptp(inputs, axis=0).any():
        constant = np.average(labels, weights=weights) if is_numeric(labels) else labels.min()
        return np.repeat(constant, len(held_out))

    penalty = 1 + encoded.shape[1] / 4
    if is_numeric(labels):
        coef, intercept = fit_ridge(inputs, labels.to_numpy(float)[:, None], penalty, weights)
        return (encoded[held_out.index] @ coef + intercept)[:, 0]

    classes, codes = np.unique(labels.tolist(), return_inverse=True)
    counts = np.bincount(codes, weights)
    balanced_weights = (counts.mean() / counts)[codes]
    if weights is not None:
        balanced_weights *= weights
    coef, intercept = fit_ridge(inputs, np.eye(len(classes))[codes], penalty, balanced_weights)
    class_scores = encoded[held_out.index] @ coef + intercept
    return classes[class_scores.round(_TIE_DIGITS).argmax(axis=1)]


def _make_audio_encoders(corpus: Corpus) -> dict[str, Encoder]:
    """Return the encoders of the files' properties and of the recording conditions, by the shortcut's name."""
    clips = corpus.clips[["seconds", "source_rate", "codec", "loudness"]].reindex(range(len(corpus.features)))
    properties: dict[str, Encoder] = {
        DURATION: partial(_encode_thresholds, clips["seconds"].round(2).to_numpy()),
        "sample rate": partial(_encode_categories, clips["source_rate"]),
        "codec": partial(_encode_categories, clips["codec"]),
        "loudness": partial(_encode_thresholds, clips["loudness"].to_numpy()),
    }
    return {
        **properties,
        ALL_PROPERTIES: partial(_encode_together, list(properties.values())),
        "clipping": partial(_encode_thresholds, corpus.statistics[:, CLIPPING]),
        "DC offset": partial(_encode_thresholds, corpus.statistics[:, OFFSET].round(4)),
        "background": partial(_encode_background, corpus.statistics),
        DECAY_SHORTCUT: partial(_encode_spectrum, corpus.statistics[:, DECAY]),
    }


def _make_column_encoders(corpus: Corpus, config: Config) -> Iterator[tuple[str, Encoder]]:
    """Yield a name and an encoder for each column that describes the clips."""
    feature_rows = range(len(corpus.features))
    possible_confounds = find_possible_confounds(corpus.metadata, config.label, config.confounds)
    for name, column in corpus.other_columns.map(casefold).items():
        if column.nunique() < 2 and name not in possible_confounds:
            continue
        if name in map(casefold, config.covariates) and name not in possible_confounds:
            continue  # it is meant to predict the label. A site stays a shortcut, as the model may still hear it

        encoders: list[Encoder] = [partial(_encode_categories, column.reindex(feature_rows))]
        for ordering in _find_orderings(column):
            encoders.append(partial(_encode_thresholds, ordering.reindex(feature_rows).to_numpy(float)))

        if name.startswith(AUDIO_CONFOUND_PREFIX):  # `cry store export` wrote this column, and its name says what it is
            shortcut = name
        elif name in possible_confounds:
            shortcut = COLUMN_PREFIX + name
        else:
            shortcut = OTHER_COLUMN_PREFIX + name
        yield shortcut, partial(_encode_together, encoders)


def _find_orderings(column: pd.Series) -> Iterator[pd.Series]:
    """Yield the ways to order a column of text: as numbers, or as dates with the day or the month first."""
    half_of_filled = (column != "").sum() / 2
    numbers = pd.to_numeric(column.str.replace(",", "."), errors="coerce")
    if numbers.count() > half_of_filled:
        yield numbers
    elif column.str.contains(r"\d").sum() > half_of_filled:
        yield column.rank()
        for day_first in (False, True):
            dates = pd.to_datetime(column, errors="coerce", format="mixed", dayfirst=day_first, utc=True)
            if dates.count() > half_of_filled:
                yield dates.rank()
                yield dates.dt.hour


def _make_feature_encoders(corpus: Corpus) -> Iterator[tuple[str, Encoder]]:
    """Yield a name and an encoder for the single feature of a table that best predicts the label.

    Whole numbers are more likely a score or a count than a measure of sound, so they are tried separately.
    """
    table = pd.DataFrame(corpus.features, columns=corpus.feature_names)[corpus.unvetted_columns]
    is_whole = (table.fillna(0) % 1 == 0).all()
    for prefix, columns in [(WHOLE_NUMBERS_PREFIX, table.loc[:, is_whole]), (FEATURE_PREFIX, table.loc[:, ~is_whole])]:
        if columns.shape[1]:
            best = _find_best_column(columns, corpus.clips)
            yield f"{prefix}{best.name}", partial(_encode_best_column, columns)


def _find_best_column(columns: pd.DataFrame, clips: pd.DataFrame) -> pd.Series:
    """Return the column whose ranks have the highest Fisher ratio over these clips."""
    ranks = columns.iloc[clips.index].rank(na_option="top").to_numpy(np.float32)
    rows = task_from_labels(clips["label"]).rows(ranks, clips["label"].to_numpy(), clips.index.to_numpy())
    return columns.iloc[:, fisher_ratios(rows).argmax()]


def _encode_best_column(columns: pd.DataFrame, training: pd.DataFrame) -> np.ndarray:
    return _encode_thresholds(_find_best_column(columns, training).to_numpy(), training)


def _encode_together(encoders: list[Encoder], training: pd.DataFrame) -> np.ndarray:
    return np.hstack([encode(training) for encode in encoders])


def _encode_thresholds(values: np.ndarray, training: pd.DataFrame) -> np.ndarray:
    """Compare a number with thresholds, so that a linear model can tell a class that lies in the middle of a range."""
    values = np.nan_to_num(values, nan=-np.inf)
    training_values = values[training.index]
    quantiles = np.sort(training_values)[len(training_values) * np.arange(_THRESHOLDS) // _THRESHOLDS]
    by_class = pd.Series(training_values).groupby(classes_or_all(training["label"]).to_numpy())
    class_ends = by_class.quantile([0.02, 0.98], "nearest")
    return (values[:, None] > np.unique([*quantiles, *class_ends])).astype(np.float32)


def _encode_categories(values: pd.Series, training: pd.DataFrame) -> np.ndarray:
    """One-hot encode the values that are most common in training."""
    categories = values[training.index].value_counts().index[:_MAX_CATEGORIES]
    one_hot = categories.get_indexer(values)[:, None] == np.arange(len(categories))
    return one_hot.astype(np.float32) * 4


def _encode_spectrum(bands: np.ndarray, training: pd.DataFrame) -> np.ndarray:
    """Encode a spectrum's level and its shape in each band, both standardised and as thresholds."""
    values = pd.DataFrame(np.hstack([bands, bands - bands.mean(axis=1, keepdims=True)]))
    training_values = values.iloc[training.index]
    standardised = ((values - training_values.mean()) / training_values.std()).fillna(0).clip(-3, 3)
    thresholds = training_values.quantile(np.arange(1, _QUANTILES_PER_BAND) / _QUANTILES_PER_BAND).to_numpy()
    above = [2 * (values.to_numpy() > threshold) for threshold in thresholds]
    return np.hstack([standardised, *above]).astype(np.float32)


def _encode_background(statistics: np.ndarray, training: pd.DataFrame) -> np.ndarray:
    spectrum = _encode_spectrum(statistics[:, BACKGROUND], training)
    low_bands = _encode_spectrum(statistics[:, LOW_BANDS], training)
    # The few low bands get more weight, or the many bands of the spectrum would drown them.
    return np.hstack([spectrum, 2 * low_bands])
