"""A support vector machine with a Gaussian kernel."""

from functools import partial
from typing import Any, ClassVar

from pydantic import Field, PositiveFloat
from sklearn.compose import TransformedTargetRegressor
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from cry_experiments.models.base import BOTH_TASKS, Range
from cry_experiments.models.scikit_learn import ScikitLearnModel

_MANY_FEATURES = 1000


class RbfSvc(ScikitLearnModel):
    """scikit-learn's SVC, or its SVR on a standardised target."""

    tasks = BOTH_TASKS
    search_space: ClassVar = {"C": Range(low=0.1, high=100, log=True), "gamma": Range(low=0.05, high=3, log=True)}

    C: PositiveFloat = 2
    gamma: PositiveFloat = Field(0.5, description="In units of one over the number of features")

    def estimator(self, n_features: int) -> Any:
        return SVC(C=self.C, **self._kernel_params(n_features))

    def regressor(self, n_features: int) -> Any:
        return TransformedTargetRegressor(
            SVR(C=self.C, **self._kernel_params(n_features)), transformer=StandardScaler()
        )

    def _kernel_params(self, n_features: int) -> dict[str, Any]:
        gamma = self.gamma / n_features
        if n_features > _MANY_FEATURES:
            # On long rows, one matrix product is many times quicker than libsvm's kernel, which works pair by pair.
            return {"kernel": partial(rbf_kernel, gamma=gamma)}
        return {"gamma": gamma}


MODEL = RbfSvc
