"""What `cry auto` tries: feature sets from the cheapest up, each with the models that suit it."""

from dataclasses import dataclass

from cry_experiments.data.feature_spec import DEFAULT_FEATURES
from feature_store.feature_set import FeatureSet

_GENERAL_MODELS = ("linear_svc", "kernel_ridge", "logistic", "tabnet", "random_forest")
_ON_AN_ENCODER = ("kernel_ridge", "logistic")


@dataclass(frozen=True)
class ModelFamily:
    features: str | None
    """None stands for a table's own."""
    models: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.features or "the table"


_AUDIO_FAMILIES = (
    ModelFamily(DEFAULT_FEATURES, ("linear_svc", "kernel_ridge", "tabnet")),
    ModelFamily("mfcc", ("fisher_vector", "ivector")),
    ModelFamily("whisper", _ON_AN_ENCODER),
    ModelFamily("whisper:openai/whisper-small", _ON_AN_ENCODER),
    ModelFamily("logmel", ("cnn",)),
)


def choose_model_families(is_table: bool, features: object) -> tuple[ModelFamily, ...]:
    """The user's own `features` take the place of all others."""
    if is_table or features is not None:
        return (ModelFamily(None if features is None else FeatureSet.spelling_of(features), _GENERAL_MODELS),)
    return _AUDIO_FAMILIES
