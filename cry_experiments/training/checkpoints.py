"""A finished fit is kept on disk until its run is logged, so that no training is lost."""

import json

import numpy as np

from cry_experiments.common.progress import FitContext, ProgressEvent
from cry_experiments.evaluation.task import Task
from cry_experiments.models.base import Model
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.training.fitting import Fit
from feature_store.runtime.files import atomically

_RECORD = "fit.json"
"""It is written last, so a folder without it holds no finished fit."""


def save_checkpoint(fit: Fit, context: FitContext) -> Fit:
    if folder := context.checkpoints:
        fit.predictor.save(folder)
        model = fit.predictor.model
        chosen = model.model_dump(include=set(model.adaptive))
        record = [fit.validating.tolist(), fit.class_weights, fit.events, fit.seconds, chosen]
        with atomically(folder / _RECORD) as temporary:
            temporary.write_text(json.dumps(record, default=float), encoding="utf-8")
        for superseded in folder.glob("*.pt"):
            superseded.unlink(missing_ok=True)
    return fit


def load_checkpoint(model: Model, task: Task, context: FitContext) -> Fit | None:
    """Gives the fit that was kept, if there is one, and reports its epochs again."""
    if not context.checkpoints or not (context.checkpoints / _RECORD).exists():
        return None
    validating, class_weights, records, seconds, chosen = json.loads((context.checkpoints / _RECORD).read_bytes())
    events = [ProgressEvent(*record) for record in records]
    for event in events:
        context.observer(event)
    predictor = Predictor.load(context.checkpoints, model.settled(chosen).scoring_on(context.device), task)
    return Fit(predictor, np.array(validating), class_weights, events, seconds)
