"""The models that are stored as the scikit-learn estimators which they fit."""

from functools import partial
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, PositiveFloat, PositiveInt
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from cry_experiments.models.base import BOTH_TASKS, Range
from cry_experiments.models.scikit_learn import ScikitLearnModel

_MANY_FEATURES = 1000


class Logistic(ScikitLearnModel):
    """scikit-learn's LogisticRegression, by default with a penalty that grows with the number of features."""

    name: ClassVar[str] = "logistic"
    search_space: ClassVar = {"C": Range(low=1e-4, high=10, log=True)}

    C: PositiveFloat | Literal["auto"] = Field("auto", description="auto: 10 over the number of features")

    def automatic(self, rows: int, features: int) -> dict[str, Any]:
        return {"C": 10 / features}

    def estimator(self, n_features: int) -> Any:
        strength = self.resolved(rows=0, features=n_features).get("C", self.C)
        return LogisticRegression(C=strength, max_iter=1000)


class RbfSvc(ScikitLearnModel):
    """scikit-learn's SVC with a Gaussian kernel, or its SVR on a standardised target."""

    name: ClassVar[str] = "rbf_svc"
    tasks = BOTH_TASKS
    search_space: ClassVar = {"C": Range(low=0.1, high=100, log=True), "gamma": Range(low=0.05, high=3, log=True)}

    C: PositiveFloat = 2
    gamma: PositiveFloat = Field(0.5, description="In units of one over the number of features")

    def estimator(self, n_features: int) -> Any:
        return SVC(C=self.C, **self._kernel_params(n_features))

    def regressor(self, n_features: int) -> Any:
        svr = SVR(C=self.C, **self._kernel_params(n_features))
        return TransformedTargetRegressor(svr, transformer=StandardScaler())

    def _kernel_params(self, n_features: int) -> dict[str, Any]:
        gamma = self.gamma / n_features
        if n_features > _MANY_FEATURES:
            # On long rows, one matrix product is many times quicker than libsvm's kernel, which works pair by pair.
            return {"kernel": partial(rbf_kernel, gamma=gamma)}
        return {"gamma": gamma}


class RandomForest(ScikitLearnModel):
    """scikit-learn's RandomForestClassifier or RandomForestRegressor."""

    name: ClassVar[str] = "random_forest"
    tasks = BOTH_TASKS
    search_space: ClassVar = {
        "min_samples_leaf": Range(low=1, high=20, log=True),
        "max_features": Range(low=0.005, high=0.2, log=True),
    }

    trees: PositiveInt = 200
    min_samples_leaf: PositiveInt | Literal["auto"] = Field("auto", description="auto: 5, or 3 in a regression")
    max_features: Annotated[float, Field(gt=0, le=1)] | Literal["sqrt"] = "sqrt"

    def estimator(self, n_features: int) -> Any:
        min_leaf = 5 if self.min_samples_leaf == "auto" else self.min_samples_leaf
        return RandomForestClassifier(self.trees, min_samples_leaf=min_leaf, max_features=self.max_features)

    def regressor(self, n_features: int) -> Any:
        # Among few features, a regression tree needs more than their root to choose from.
        share = min(1.0, 3 / n_features**0.5) if self.max_features == "sqrt" else self.max_features
        min_leaf = 3 if self.min_samples_leaf == "auto" else self.min_samples_leaf
        return RandomForestRegressor(self.trees, min_samples_leaf=min_leaf, max_features=share)


class Boosting(ScikitLearnModel):
    """scikit-learn's histogram gradient boosting, by default on the features with the highest ANOVA F."""

    name: ClassVar[str] = "boosting"
    tasks = BOTH_TASKS
    search_space: ClassVar = {"learning_rate": Range(low=0.02, high=0.3, log=True), "max_depth": Range(low=1, high=6)}

    select: str = "anova"
    keep: PositiveInt = 256
    trees: PositiveInt = 100
    learning_rate: PositiveFloat = 0.1
    max_depth: PositiveInt = 3

    def estimator(self, n_features: int) -> Any:
        # Its own early stopping would validate on clips of subjects that it trains on.
        return HistGradientBoostingClassifier(
            learning_rate=self.learning_rate,
            max_iter=self.trees,
            max_depth=self.max_depth,
            min_samples_leaf=10,
            max_bins=63,
            early_stopping=False,
        )

    def regressor(self, n_features: int) -> Any:
        parameters = self.estimator(n_features).get_params()
        del parameters["loss"], parameters["class_weight"]
        return HistGradientBoostingRegressor(**parameters)


MODELS = (Logistic, RbfSvc, RandomForest, Boosting)
