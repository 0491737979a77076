"""A random forest."""

from typing import Any, ClassVar, Literal

from pydantic import PositiveInt
from sklearn.ensemble import RandomForestClassifier

from cry_experiments.models.base import Range
from cry_experiments.models.scikit_learn import ScikitLearnModel


class RandomForest(ScikitLearnModel):
    search_space: ClassVar = {"min_samples_leaf": Range(low=1, high=20, log=True), "max_features": ["sqrt", "log2"]}

    trees: PositiveInt = 200
    min_samples_leaf: PositiveInt = 5
    max_features: Literal["sqrt", "log2"] = "sqrt"

    def estimator(self, n_features: int) -> Any:
        return RandomForestClassifier(
            self.trees, min_samples_leaf=self.min_samples_leaf, max_features=self.max_features
        )


MODEL = RandomForest
