"""A random forest."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, PositiveInt
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from cry_experiments.models.base import BOTH_TASKS, Range
from cry_experiments.models.scikit_learn import ScikitLearnModel


class RandomForest(ScikitLearnModel):
    """scikit-learn's RandomForestClassifier or RandomForestRegressor."""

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


MODEL = RandomForest
