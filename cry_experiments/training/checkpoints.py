"""What a fit has learnt. It is kept on disk until its run is logged, so that no finished training is lost."""

import json
from dataclasses import dataclass
from typing import Self

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from cry_experiments.fit_context import FitContext, ProgressEvent
from cry_experiments.models import Model
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.pipeline.preprocessing import preprocessing_of
from feature_store.runtime.files import atomically

_FILE = "learnt.safetensors"


@dataclass(frozen=True)
class Learnt:
    predictor: Predictor
    validating: np.ndarray
    class_weights: dict[str, float]
    epochs: list[ProgressEvent]
    seconds: float

    def kept(self, context: FitContext) -> Self:
        if context.checkpoints:
            groups = {
                "preprocessor": vars(self.predictor.preprocessor),
                "weights": self.predictor.weights,
                "rows": {"validating": self.validating},
            }
            arrays = {f"{group}/{key}": np.array(own[key], order="C") for group, own in groups.items() for key in own}
            records = json.dumps([self.class_weights, self.epochs, self.seconds], default=float)
            with atomically(context.checkpoints / _FILE) as temporary:
                temporary.write_bytes(save(arrays, {"records": records}))
            for superseded in context.checkpoints.glob("*.pt"):
                superseded.unlink(missing_ok=True)
        return self

    @classmethod
    def recall(cls, model: Model, context: FitContext) -> Self | None:
        """Its epochs are reported again."""
        if not context.checkpoints or not (context.checkpoints / _FILE).exists():
            return None
        groups: dict[str, dict[str, np.ndarray]] = {"preprocessor": {}, "weights": {}, "rows": {}}
        with safe_open(context.checkpoints / _FILE, "numpy") as file:
            class_weights, records, seconds = json.loads(file.metadata()["records"])
            for name, array in file.get_tensors().items():
                group, _, key = name.partition("/")
                groups[group][key] = array
        epochs = [ProgressEvent(*record) for record in records]
        for epoch in epochs:
            context.observer(epoch)
        preprocessor = preprocessing_of(model)(**groups["preprocessor"])
        predictor = Predictor(model.scoring_on(context.device), preprocessor, groups["weights"], tuple(class_weights))
        return cls(predictor, groups["rows"]["validating"], class_weights, epochs, seconds)
