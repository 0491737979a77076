"""Logistic regression."""

from typing import Any, ClassVar, Literal

from pydantic import Field, PositiveFloat
from sklearn.linear_model import LogisticRegression

from cry_experiments.models.base import Range
from cry_experiments.models.scikit_learn import ScikitLearnModel


class Logistic(ScikitLearnModel):
    """scikit-learn's LogisticRegression, by default with a penalty that grows with the number of features."""

    search_space: ClassVar = {"C": Range(low=1e-4, high=10, log=True)}

    C: PositiveFloat | Literal["auto"] = Field("auto", description="auto: 10 over the number of features")

    def automatic(self, rows: int, features: int) -> dict[str, Any]:
        return {"C": 10 / features}

    def estimator(self, n_features: int) -> Any:
        strength = self.resolved(rows=0, features=n_features).get("C", self.C)
        return LogisticRegression(C=strength, max_iter=1000)


MODEL = Logistic
