"""A support vector machine with a Gaussian kernel."""

from typing import Any, ClassVar

from pydantic import Field, PositiveFloat
from sklearn.svm import SVC

from cry_experiments.models.base import Range
from cry_experiments.models.scikit_learn import ScikitLearnModel


class RbfSvc(ScikitLearnModel):
    search_space: ClassVar = {"C": Range(low=0.1, high=100, log=True), "gamma": Range(low=0.05, high=3, log=True)}

    C: PositiveFloat = 2
    gamma: PositiveFloat = Field(0.5, description="In units of one over the number of features")

    def estimator(self, n_features: int) -> Any:
        return SVC(C=self.C, gamma=self.gamma / n_features)


MODEL = RbfSvc
