"""One temperature, which changes how sure a model sounds and never what it answers."""

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from cry_experiments.evaluation.predictions import classes_of


def at_temperature(predictions: pd.DataFrame, temperature: float | np.ndarray) -> pd.DataFrame:
    """Gives the predictions with the probabilities that the stored model would give."""
    columns = [f"p_{name}" for name in classes_of(predictions)]
    scaled = softmax(np.log(predictions[columns].to_numpy().clip(min=1e-300)) / temperature, axis=1)
    return predictions.assign(**dict(zip(columns, scaled.T, strict=True)))


def fit_temperature(out_of_fold: pd.DataFrame) -> float:
    """Minimises the log loss with every class weighted equally."""
    classes = classes_of(out_of_fold)
    logits = np.log(out_of_fold[[f"p_{name}" for name in classes]].to_numpy().clip(min=1e-300))
    truth = out_of_fold["label"].map(classes.index).to_numpy()
    weights = 1 / np.bincount(truth)[truth]
    # Platt's smoothing: without it, a few clips that are all right would drive every probability to 0 or 1.
    doubt = 1 / (len(truth) + 2)

    def loss(log_temperature: float) -> float:
        log_p = log_softmax(logits / np.exp(log_temperature), axis=1)
        possible = np.average(log_p, axis=1, weights=logits > -690)
        return -np.average((1 - doubt) * log_p[np.arange(len(truth)), truth] + doubt * possible, weights=weights)

    return float(np.exp(minimize_scalar(loss, bounds=(np.log(0.01), np.log(1000)), method="bounded").x))
