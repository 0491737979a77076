"""What every scored run checks beside its model."""

from collections.abc import Callable, Iterator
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
from cry_experiments.evaluation.confounds import ALL_PROPERTIES, DURATION
from cry_experiments.evaluation.confounds import DECAY as DECAY_SHORTCUT
from cry_experiments.evaluation.predictions import (
    COLUMN_PREFIX,
    FEATURE_PREFIX,
    OTHER_COLUMN_PREFIX,
    SHORTCUT_PREFIX,
    WHOLE_NUMBERS_PREFIX,
)
from cry_experiments.evaluation.task import task_from_labels
from cry_experiments.models.ridge import fit_ridge
from cry_experiments.selection.filters import fisher_ratios
from cry_experiments.splitting.folds import TEST, Folds
from cry_experiments.splitting.voices import check_subject_ids
from feature_store.recording_statistics import BACKGROUND, CLIPPING, DECAY, DEVIATION, LOW_BANDS, MEAN, OFFSET


def add_checks(folds: Folds, corpus: Corpus, config: Config) -> Folds:
    """Adds the shortcuts' answers, and any doubt about the subject ids."""
    with threadpool_limits(1):  # as in the fits, so that the number of cores changes no result
        return replace(add_shortcuts(folds, corpus, config), doubt=find_subject_doubt(corpus, config))


def find_subject_doubt(corpus: Corpus, config: Config) -> str | None:
    rows, voices = corpus.clips.index, None
    if corpus.kind == "audio":
        means = corpus.statistics[rows, MEAN]
        voices = np.hstack([means - means.mean(axis=1, keepdims=True), corpus.statistics[rows, DEVIATION]])
    elif config.subject_pattern or len(corpus.unvetted_columns) < len(corpus.feature_names) / 2:
        voices = corpus.features[rows, :: 1 + len(corpus.feature_names) // 1000]  # any other table may hold no sound
    return check_subject_ids(corpus.clips, voices, bool(config.distinct_subjects))


Encoder = Callable[[pd.DataFrame], np.ndarray]
"""From the training clips, a matrix with a row for each row of the corpus's features."""

_STEPS, _STEPS_IN_A_BAND, _MOST_LEVELS = 32, 4, 300
_DIGITS_OF_A_TIE = 9
"""A value that no training clip has scores every class alike, and rounding errors must not choose among them."""


def add_shortcuts(folds: Folds, corpus: Corpus, config: Config) -> Folds:
    """Adds a column `shortcut/<name>` for each shortcut, with what it answers where a clip is held out."""
    return _with_answers(folds, _encoders(corpus, config))


def add_matched_shortcuts(folds: Folds, statistics: np.ndarray) -> Folds:
    """Does the same for the background and the decay, from the statistics of matched clips. They have no low bands."""
    parts = {"background": BACKGROUND, DECAY_SHORTCUT: DECAY}
    return _with_answers(folds, ((name, partial(_spectrum, statistics[:, part])) for name, part in parts.items()))


def _with_answers(folds: Folds, encoders: Iterator[tuple[str, Encoder]]) -> Folds:
    clips = folds.clips.drop(columns=folds.clips.filter(regex=f"^{SHORTCUT_PREFIX}").columns)
    splits = [(folds.training(fold), own) for fold in (*folds.numbers, TEST) if len(own := folds.held_out(fold))]
    for name, encode in encoders:
        answers = pd.Series(None, clips.index, clips["label"].dtype)
        for training, held_out in splits:
            answers[held_out.index] = _answers(encode(training), training, held_out)
        clips[SHORTCUT_PREFIX + name] = answers
    return replace(folds, clips=clips)


def _answers(values: np.ndarray, training: pd.DataFrame, held_out: pd.DataFrame) -> np.ndarray:
    labels, penalty = training["label"], 1 + values.shape[1] / 4
    if labels.nunique() < 2 or not np.ptp(values[training.index], axis=0).any():
        return np.repeat(labels.mean() if is_numeric(labels) else labels.min(), len(held_out))
    if is_numeric(labels):
        coef, intercept = fit_ridge(values[training.index], labels.to_numpy(float)[:, None], penalty)
        return (values[held_out.index] @ coef + intercept)[:, 0]
    classes, codes, counts = np.unique(labels.tolist(), return_inverse=True, return_counts=True)
    balanced = (counts.mean() / counts)[codes]
    coef, intercept = fit_ridge(values[training.index], np.eye(len(classes))[codes], penalty, balanced)
    return classes[(values[held_out.index] @ coef + intercept).round(_DIGITS_OF_A_TIE).argmax(axis=1)]


def _encoders(corpus: Corpus, config: Config) -> Iterator[tuple[str, Encoder]]:
    def at_rows(values: pd.Series) -> pd.Series:
        return values.reindex(range(len(corpus.features)))

    if corpus.kind == "audio":
        clips, statistics = corpus.clips, corpus.statistics
        properties: dict[str, Encoder] = {
            DURATION: partial(_steps, at_rows(clips["seconds"].round(2)).to_numpy()),
            "sample rate": partial(_levels, at_rows(clips["source_rate"])),
            "codec": partial(_levels, at_rows(clips["codec"])),
            "loudness": partial(_steps, at_rows(clips["loudness"]).to_numpy()),
        }
        yield from properties.items()
        yield ALL_PROPERTIES, partial(_joined, list(properties.values()))
        yield "clipping", partial(_steps, statistics[:, CLIPPING])
        yield "DC offset", partial(_steps, statistics[:, OFFSET].round(4))
        yield "background", partial(_background, statistics)
        yield DECAY_SHORTCUT, partial(_spectrum, statistics[:, DECAY])
    of_the_recording = find_possible_confounds(corpus.metadata, config.label, config.confounds)
    for name, column in corpus.other_columns.map(casefold).items():
        if column.nunique() < 2 and name not in of_the_recording:
            continue
        orders = [partial(_steps, at_rows(order).to_numpy(float)) for order in _orders(column)]
        kind = COLUMN_PREFIX if name in of_the_recording else OTHER_COLUMN_PREFIX
        if name.startswith(AUDIO_CONFOUND_PREFIX):
            kind = ""
        yield kind + name, partial(_joined, [partial(_levels, at_rows(column)), *orders])
    if corpus.unvetted_columns:
        yield from _single_features(corpus)


def _background(statistics: np.ndarray, training: pd.DataFrame) -> np.ndarray:
    """The few low bands are given more weight, or the many of the spectrum would drown them."""
    return np.hstack(
        [_spectrum(statistics[:, BACKGROUND], training), 2 * _spectrum(statistics[:, LOW_BANDS], training)]
    )


def _single_features(corpus: Corpus) -> Iterator[tuple[str, Encoder]]:
    """Whole numbers are more likely a score or a count than a measure of sound, so they are tried on their own."""
    table = pd.DataFrame(corpus.features, columns=corpus.feature_names)[corpus.unvetted_columns]
    whole = (table.fillna(0) % 1 == 0).all()
    for kind, columns in {WHOLE_NUMBERS_PREFIX: table.loc[:, whole], FEATURE_PREFIX: table.loc[:, ~whole]}.items():
        if columns.shape[1]:
            yield f"{kind}{_most_telling(columns, corpus.clips).name}", partial(_one_column, columns)


def _one_column(columns: pd.DataFrame, training: pd.DataFrame) -> np.ndarray:
    return _steps(_most_telling(columns, training).to_numpy(), training)


def _most_telling(columns: pd.DataFrame, clips: pd.DataFrame) -> pd.Series:
    ranks = columns.iloc[clips.index].rank(na_option="top").to_numpy(np.float32)
    return columns.iloc[
        :,
        fisher_ratios(
            task_from_labels(clips["label"]).rows(ranks, clips["label"].to_numpy(), clips.index.to_numpy())
        ).argmax(),
    ]


def _joined(encoders: list[Encoder], training: pd.DataFrame) -> np.ndarray:
    return np.hstack([encode(training) for encode in encoders])


def _steps(values: np.ndarray, training: pd.DataFrame, steps: int = _STEPS) -> np.ndarray:
    """Thresholds, by which a linear model can tell apart classes that lie in the middle of a range."""
    values = np.nan_to_num(values, nan=-np.inf)
    ordered = np.sort(values[training.index])
    ends = (
        pd.Series(values[training.index])
        .groupby(classes_or_all(training["label"]).to_numpy())
        .quantile([0.02, 0.98], "nearest")
    )
    return (values[:, None] > np.unique([*ordered[len(ordered) * np.arange(steps) // steps], *ends])).astype("f")


def _levels(values: pd.Series, training: pd.DataFrame) -> np.ndarray:
    commonest = values[training.index].value_counts().index[:_MOST_LEVELS]
    return (commonest.get_indexer(values)[:, None] == np.arange(len(commonest))).astype("f") * 4


def _spectrum(bands: np.ndarray, training: pd.DataFrame) -> np.ndarray:
    """Its level and its shape in each band, standardised and as thresholds."""
    values = pd.DataFrame(np.hstack([bands, bands - bands.mean(axis=1, keepdims=True)]))
    known = values.iloc[training.index]
    edges = known.quantile(np.arange(1, _STEPS_IN_A_BAND) / _STEPS_IN_A_BAND).to_numpy()
    standard = ((values - known.mean()) / known.std()).fillna(0).clip(-3, 3)
    return np.hstack([standard, *(2 * (values.to_numpy() > edge) for edge in edges)]).astype("f")


def _orders(column: pd.Series) -> Iterator[pd.Series]:
    """The ways in which its values may be ordered: as numbers, or as dates with the day or the month first."""
    filled = (column != "").sum()
    numbers = pd.to_numeric(column.str.replace(",", "."), errors="coerce")
    if numbers.count() > filled / 2:
        yield numbers
    elif column.str.contains(r"\d").sum() > filled / 2:
        yield column.rank()
        for day_first in (False, True):
            dates = pd.to_datetime(column, errors="coerce", format="mixed", dayfirst=day_first, utc=True)
            if dates.count() > filled / 2:
                yield from (dates.rank(), dates.dt.hour)
