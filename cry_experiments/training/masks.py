"""Averaging the attention masks of a fitted TabNet, for each decision step and class."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cry_experiments.common.text import sorted_names
from cry_experiments.data.labels import classes_or_all
from cry_experiments.data.rows import FeatureRows
from cry_experiments.pipeline.predictor import Predictor

_MAX_CLIPS_PER_CLASS = 500


def compute_mean_masks(
    predictor: Predictor, features: FeatureRows, labels: pd.Series, names: Sequence[str]
) -> pd.DataFrame:
    """Return the `share` of each `step`'s mask that a `feature` gets in the clips of a `class`, where it gets any.

    The index of `labels` holds their rows in `features`. The table is empty if the model has no learnt masks.
    """
    if predictor.columns is None or not predictor.model.learns_masks:
        return pd.DataFrame()

    classes = classes_or_all(labels)
    kept = np.asarray(names)[predictor.columns]
    tables = []
    for label in sorted_names(classes):
        rows = labels.index[classes == label].to_numpy()
        sample = rows[:: math.ceil(len(rows) / _MAX_CLIPS_PER_CLASS)]
        masks = predictor.model.masks(predictor.weights, predictor.preprocessor.transform(features[sample]))
        for step, mask in enumerate(masks, start=1):
            tables.append(pd.DataFrame({"step": step, "class": label, "feature": kept, "share": mask.mean(axis=0)}))

    table = pd.concat(tables).sort_values("step", kind="stable")
    return table[table["share"] > 0].reset_index(drop=True)
