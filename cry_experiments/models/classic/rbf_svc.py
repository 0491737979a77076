"""A support vector machine with a Gaussian kernel."""

from typing import Any, ClassVar

from pydantic import Field, PositiveFloat
from sklearn.compose import TransformedTargetRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from cry_experiments.models.base import EITHER_TASK, Range
from cry_experiments.models.scikit_learn import ScikitLearnModel


class RbfSvc(ScikitLearnModel):
    tasks = EITHER_TASK
    search_space: ClassVar = {"C": Range(low=0.1, high=100, log=True), "gamma": Range(low=0.05, high=3, log=True)}

    C: PositiveFloat = 2
    gamma: PositiveFloat = Field(0.5, description="In units of one over the number of features")

    def estimator(self, n_features: int) -> Any:
        return SVC(C=self.C, gamma=self.gamma / n_features)

    def regressor(self, n_features: int) -> Any:
        return TransformedTargetRegressor(SVR(C=self.C, gamma=self.gamma / n_features), transformer=StandardScaler())


MODEL = RbfSvc
