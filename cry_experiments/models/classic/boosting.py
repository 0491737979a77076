"""Gradient-boosted trees."""

from typing import Any, ClassVar

from pydantic import PositiveFloat, PositiveInt
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from cry_experiments.models.base import BOTH_TASKS, Range
from cry_experiments.models.scikit_learn import ScikitLearnModel


class Boosting(ScikitLearnModel):
    """scikit-learn's histogram gradient boosting, by default on the features with the highest ANOVA F."""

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


MODEL = Boosting
